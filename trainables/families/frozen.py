"""Features from a frozen pretrained network, and a head for each fold.

The features learn nothing from the labels, so they are computed once for all folds and all heads.
"""

from collections.abc import Callable, Generator, Sequence
from functools import cache, partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from pydantic import Field

from ensembling.errors import InputError
from ensembling.table import Scores
from trainables import dense, team
from trainables.data.dataset import Fold, Sizes
from trainables.data.pairing import Pairing, pair_columns
from trainables.families.backbones import Backbone
from trainables.families.base import Allowance, Context, Cost, Family, Past, Predictor, Stage
from trainables.families.depths import Depths
from trainables.families.features import all_features
from trainables.families.heads import FitKernelHead, FitLinearHead, Head, head_inputs, saved_head
from trainables.families.image_network import Sized
from trainables.families.inputs import picture_size, pictures
from trainables.model import FEWEST_FAST_ROWS, Batch, Model, saved_weights, through_front
from trainables.settings import Count, Views, only_when
from trainables.targets import Target
from trainables.timing import median_seconds, remembered
from trainables.transforms.image_augmentation import SYMMETRIES
from trainables.transforms.image_front import ImageFront
from trainables.units import Fitted

_OF_THE_HEAD = {"l2", "landmarks", "partner"}
_SIDES = (64, 96, 128, 160, 192, 224, 256)
_AMPLE_SIDE = 128
"""Above it, or above the stored size, more views gain as much as more pixels do."""
_LANDMARKS = (1024, 2048, 4096, 8192)
_HEADS_SHARE = 0.25
"""Of the time for the features, that each fold's head may take besides."""


class FrozenSettings(Backbone, Sized):
    backbone: str = Field(
        "mobilenetv3_large_100", description="A timm model's name, with or without a tag."
    )
    tta: Views | Literal["auto"] = Field(
        1,
        description="Views whose features are averaged. `auto` is one for each symmetry, or with "
        "a budget as many of those as fit.",
    )
    head: Literal["linear", "kernel"] = Field(
        "linear",
        description="`linear` reads the last features. `kernel` is ridge regression with a "
        "Gaussian kernel on those of four depths, and chooses its own penalty.",
    )
    l2: float = Field(
        100,
        gt=0,
        description="The head's penalty on its squared weights, against the summed loss.",
        json_schema_extra=only_when(head="linear"),
    )
    landmarks: Count | Literal["auto"] = Field(
        "auto",
        description="The most training rows that a new row is compared with. "
        "`auto` is 2,048, or with a budget from 1,024 to 8,192.",
        json_schema_extra=only_when(head="kernel"),
    )
    partner: bool = Field(
        False, description="Give the head the features of a row's partner too. Needs `data.side`."
    )

    @property
    def n_landmarks(self) -> int:
        return _LANDMARKS[1] if self.landmarks == "auto" else self.landmarks

    @property
    def most_views(self) -> int:
        return len(SYMMETRIES[self.augment.symmetry]) if self.tta == "auto" else self.tta

    def fit_head(self) -> FitLinearHead | FitKernelHead:
        if self.head == "kernel":
            return FitKernelHead(self.partner, self.n_landmarks)
        return FitLinearHead(self.partner, self.l2)


class Frozen(Family[FrozenSettings]):
    name = "frozen"
    settings = FrozenSettings
    input_kinds = ("image", "signal")
    auto_sizes: ClassVar = {"cpu": (128, 160), "cuda": (224, 224)}

    def check(self, settings: FrozenSettings, context: Context, has_test_rows: bool) -> None:
        pictures(settings, context.layout, self.size(settings, context))
        if settings.partner:
            pair_columns(context.layout)

    def fetch(self, settings: FrozenSettings, context: Context, spec_folder: Path) -> None:
        settings.fetch(context.pretrained, spec_folder)

    def size(self, settings: FrozenSettings, context: Context) -> int:
        return picture_size(settings.size, context.layout, self.auto_sizes)

    def resolve(
        self,
        settings: FrozenSettings,
        context: Context,
        sizes: Sizes,
        allowance: Allowance,
        timings: Path,
    ) -> FrozenSettings:
        side, views = self.size(settings, context), settings.most_views
        count = settings.n_landmarks
        if allowance.once is not None:
            costs, ladder = _Costs(settings, context, sizes, timings), _ladder(settings, context)
            fitting = (step for step in reversed(ladder) if costs.features(*step) <= allowance.once)
            side, views = next(fitting, ladder[0])
            if (settings.head, settings.landmarks) == ("kernel", "auto"):
                heads = (FitKernelHead(settings.partner, one) for one in reversed(_LANDMARKS))
                quick = (one for one in heads if costs.head(one) <= _HEADS_SHARE * allowance.once)
                count = next((one.n_landmarks for one in quick), _LANDMARKS[0])
        return settings.model_copy(update={"size": side, "tta": views, "landmarks": count})

    def is_cut(self, asked: FrozenSettings, resolved: FrozenSettings) -> bool:
        is_small = asked.size == "auto" and int(resolved.size) < _AMPLE_SIDE
        return is_small or resolved.most_views < asked.most_views

    def enlarged(
        self, asked: FrozenSettings, resolved: FrozenSettings, context: Context, time: float
    ) -> FrozenSettings | None:
        reached = int(resolved.size)  # On a GPU, it may be more than the driver's CPU would take.
        pixels = reached**2 * resolved.most_views
        for side, views in reversed(_ladder(asked, context, reached)):
            if side >= reached and pixels < side**2 * views <= time * pixels:
                return resolved.model_copy(update={"size": side, "tta": views})
        return None

    def stages(self, settings: FrozenSettings, context: Context) -> Sequence[Stage]:
        return [Features(settings, context, self.size(settings, context)), settings.fit_head()]

    def cost(self, settings: FrozenSettings, context: Context, sizes: Sizes, timings: Path) -> Cost:
        stage = Features(settings, context, self.size(settings, context))
        costs = _Costs(settings, context, sizes, timings)
        passes = 1 if stage.is_shared else sizes.folds
        seconds = passes * costs.features(stage.size, settings.most_views)
        seconds += sizes.folds * costs.head(settings.fit_head())
        stored = passes * (costs.weight_bytes + 4 * (sizes.train + sizes.predicted) * costs.width)
        landmarks = min(sizes.train, settings.n_landmarks) * (settings.head == "kernel")
        return Cost(seconds, stored + sizes.folds * 2 * landmarks * costs.width)

    def load(
        self, settings: FrozenSettings, context: Context, folds: Sequence[Sequence[Path]]
    ) -> Predictor:
        stage = Features(settings, context, self.size(settings, context))
        heads: dict[Path, list[Head]] = {}
        for extractor_file, head_file in folds:
            head = saved_head(safetensors.torch.load_file(head_file), context.task)
            heads.setdefault(extractor_file, []).append(head)
        extractors = {file: stage.extractor() for file in heads}
        for file, extractor in extractors.items():
            extractor.load_state_dict(safetensors.torch.load_file(file))

        def predict(raw: NDArray[Any], metadata: NDArray[Any], pairing: Pairing | None) -> Scores:
            scores = []
            for file, extractor in extractors.items():
                # Members that differ only in their heads have one extractor between them.
                if file not in context.memo:
                    context.memo[file] = extractor.predict_raw(raw, metadata)
                given = context.memo[file], metadata, pairing, context.layout, settings.partner
                scores += [head.scores(head_inputs(*given)) for head in heads[file]]
            return np.asarray(np.mean(scores, axis=0))

        return predict


class Features(Stage):
    def __init__(self, settings: FrozenSettings, context: Context, size: int) -> None:
        self.settings, self.context, self.size = settings, context, size
        front = pictures(settings, context.layout, size).front
        self.is_shared = isinstance(front, ImageFront) or not front.learns
        self.cost = 30.0

    def identity(self) -> object:
        return self.settings.model_dump(mode="json", exclude=_OF_THE_HEAD)

    def extractor(self) -> Model:
        settings = self.settings
        inputs = pictures(settings, self.context.layout, self.size)
        network: Any = settings.create(self.context.pretrained, inputs.shape, num_classes=0)
        if isinstance(inputs.front, ImageFront):
            inputs.front.fix(network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
        if settings.head == "kernel" and not hasattr(network, "forward_intermediates"):
            raise InputError(f"{settings.backbone} gives no inner maps. Use `head: linear`.")
        network = inputs.before(Depths(network) if settings.head == "kernel" else network)
        model = Model(inputs.front, inputs.augmentation, network, Target(0), settings.most_views)
        dense.speed_up(model.placed(self.context.layout.kind))
        return model

    def fit(self, fold: Fold, past: Past) -> Generator[float, None, Fitted]:
        model = self.extractor()
        if model.front.learns:
            model.front.cpu().fit(fold)
            model.front.to(team.device())
        fetch = partial(through_front, model.front, fold.inputs, fold.metadata)
        features, speed = yield from all_features(
            model, fetch, len(fold.inputs), past.checkpoint, model.scores
        )
        found = {"features": features}
        for depths in (one for one in model.modules() if isinstance(one, Depths)):
            # Each part counts the same, or the widest would drown the rest.
            found["shares"] = np.repeat(1 / np.array(depths.widths, np.float32), depths.widths)
        return Fitted(found, saved_weights(model), {}, speed)


def _ladder(settings: FrozenSettings, context: Context, reached: int = 0) -> list[tuple[int, int]]:
    """Ever dearer sides and views. First it reaches the picture's own detail, then each in turn."""
    stored = context.layout.shape[-1] if context.layout.kind == "image" else 0
    most = max(stored, reached, picture_size("auto", context.layout, Frozen.auto_sizes))
    sides = [side for side in _SIDES[settings.has_patches :] if side <= most]
    sides = sides if settings.size == "auto" else [settings.size]
    views = [2**power for power in range(settings.most_views.bit_length())]
    views = views if settings.tta == "auto" else [settings.tta]
    ladder = [(side, views[0]) for side in sides if side <= max(sides[0], min(stored, _AMPLE_SIDE))]
    for more, larger in zip_longest(views[1:], sides[len(ladder) :]):
        ladder += [(ladder[-1][0], more)] if more else []
        ladder += [(larger, ladder[-1][1])] if larger else []
    return ladder


class _Costs:
    """From one plain view at one size. The time of the features goes with their area."""

    def __init__(
        self, settings: FrozenSettings, context: Context, sizes: Sizes, timings: Path
    ) -> None:
        self._context, self._sizes, self._timings = context, sizes, timings
        usual = Frozen.auto_sizes[team.device().type][0]
        # A backbone with patches may take no other size than the one that it is given.
        self._side = settings.size if settings.has_patches and settings.size != "auto" else usual
        plain = settings.model_copy(update={"size": self._side, "tta": 1})
        extractor = cache(Features(plain, context, self._side).extractor)

        def known(name: str, measure: Callable[[Model], float]) -> float:
            key = name, plain.model_dump_json(exclude=_OF_THE_HEAD)
            return remembered(timings, key, lambda: measure(extractor()))

        self._row_seconds = known("seconds", self._time_a_row)
        self.width = int(known("width", lambda model: model.scores(self._blank(model, 1)).size))
        self.weight_bytes = int(
            known("bytes", lambda model: sum(one.nbytes for one in model.state_dict().values()))
        )

    def features(self, side: int, views: int) -> float:
        """The seconds of one pass over all the rows."""
        rows = self._sizes.train + self._sizes.predicted
        return self._row_seconds * (side / self._side) ** 2 * views * rows

    def head(self, head: FitLinearHead | FitKernelHead) -> float:
        """The seconds of one fold."""

        def a_product() -> float:
            square = torch.ones(1024, 1024, device=team.device())
            return median_seconds(lambda: dense.linear(square, square).sum().item()) / 1024**3

        products = head.arithmetic(self._sizes.train, self.width, len(self._context.task.columns))
        return products * remembered(self._timings, "a product", a_product)

    def _time_a_row(self, model: Model) -> float:
        batch = self._blank(model, FEWEST_FAST_ROWS)
        return median_seconds(lambda: model.scores(batch)) / FEWEST_FAST_ROWS / team.size()

    def _blank(self, model: Model, count: int) -> Batch:
        layout = self._context.layout
        raw = np.zeros((count, *layout.shape), layout.dtype)
        metadata = np.zeros((count, layout.metadata_width), np.float32)
        return through_front(model.front, raw, metadata, np.arange(count))
