"""Features from a frozen pretrained network, and a head for each fold.

The features learn nothing from the labels, so they are computed once for all folds and all heads.
"""

import math
from collections.abc import Generator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from ensembling.errors import InputError
from ensembling.table import Scores
from trainables import team
from trainables.data.dataset import Fold, Sizes
from trainables.data.pairing import Pairing
from trainables.families.backbones import Backbone
from trainables.families.base import Allowance, Context, Cost, Family, Past, Predictor, Stage
from trainables.families.features import all_features
from trainables.families.heads import FitKernelHead, FitLinearHead, Head, head_inputs, saved_head
from trainables.families.image_network import Sized
from trainables.families.inputs import picture_size, pictures
from trainables.families.pairs import pair_columns
from trainables.model import FEWEST_FAST_ROWS, Model, saved_weights, through_front
from trainables.settings import Count, only_when
from trainables.targets import Target
from trainables.timing import median_seconds, remembered
from trainables.transforms.image_front import ImageFront
from trainables.units import Fitted

_DEPTHS = 4
_OF_THE_HEAD = {"l2", "landmarks", "partner"}
_SIDES = (64, 96, 128, 160, 192, 224, 256)
_LANDMARKS = (1024, 2048, 4096, 8192)
_HEADS_SHARE = 0.25
"""Of the time for the features, that each fold's head may take besides."""
_MOST_CHANNELS_TO_QUARTER = 512


class FrozenSettings(Backbone, Sized):
    backbone: str = Field(
        "mobilenetv3_large_100", description="A timm model's name, with or without a tag."
    )
    tta: int = Field(1, ge=1, le=256, description="Views whose features are averaged.")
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
        "`auto` is 2,048, or in a planned search from 1,024 to 8,192.",
        json_schema_extra=only_when(head="kernel"),
    )
    partner: bool = Field(
        False, description="Give the head the features of a row's partner too. Needs `data.side`."
    )

    @property
    def n_landmarks(self) -> int:
        return _LANDMARKS[1] if self.landmarks == "auto" else self.landmarks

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
        side, count = self.size(settings, context), settings.n_landmarks
        if allowance.once is not None and settings.size == "auto":
            # The time goes with the area. Small pictures gain from being enlarged, up to a point.
            seconds = _features_seconds(Features(settings, context, side), sizes, timings)
            stored = context.layout.shape[-1] if context.layout.kind == "image" else 0
            most = min(max(side, stored), side * math.sqrt(allowance.once / seconds))
            side = max(one for one in _SIDES if one <= max(most, _SIDES[settings.has_patches]))
        if allowance.once is not None and (settings.head, settings.landmarks) == ("kernel", "auto"):
            count, seconds = _LANDMARKS[0], _HEADS_SHARE * allowance.once
            width = _width(Features(settings, context, side).extractor(), context)
            for more in _LANDMARKS[1:]:
                head = FitKernelHead(settings.partner, more)
                if _head_seconds(head, width, context, sizes, timings) <= seconds:
                    count = more
        return settings.model_copy(update={"size": side, "landmarks": count})

    def is_cut(self, asked: FrozenSettings, resolved: FrozenSettings) -> bool:
        return asked.size == "auto" and int(resolved.size) < self.auto_sizes["cpu"][0]

    def stages(self, settings: FrozenSettings, context: Context) -> Sequence[Stage]:
        return [Features(settings, context, self.size(settings, context)), settings.fit_head()]

    def cost(self, settings: FrozenSettings, context: Context, sizes: Sizes, timings: Path) -> Cost:
        stage = Features(settings, context, self.size(settings, context))
        model, passes = stage.extractor(), 1 if stage.is_shared else sizes.folds
        width = _width(model, context)
        heads = sizes.folds * _head_seconds(settings.fit_head(), width, context, sizes, timings)
        seconds = passes * _features_seconds(stage, sizes, timings) + heads
        stored = passes * (len(saved_weights(model)) + 4 * (sizes.train + sizes.predicted) * width)
        landmarks = min(sizes.train, settings.n_landmarks) * (settings.head == "kernel")
        return Cost(seconds, stored + sizes.folds * 2 * landmarks * width)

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


class Depths(nn.Module):
    """A backbone's maps at four depths, each averaged over the whole picture and its quarters.

    The last layer knows ImageNet's classes. Earlier ones keep more of what other tasks need.
    """

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.backbone = backbone
        self.widths: list[int] = []
        """Of the parts of the features, once there have been any."""

    def forward(self, pictures: Tensor) -> Tensor:
        maps = self.backbone.forward_intermediates(pictures, intermediates_only=True)
        # A transformer gives a map for each block, and a CNN one for each resolution.
        maps = maps[:: -max(1, len(maps) // _DEPTHS)][:_DEPTHS]
        parts = [
            functional.adaptive_avg_pool2d(one, cells).flatten(1)
            for one in maps
            for cells in ((1, 2) if one.shape[1] <= _MOST_CHANNELS_TO_QUARTER else (1,))
        ]
        self.widths = [part.shape[1] for part in parts]
        return torch.cat(parts, dim=1)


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
        model = Model(inputs.front, inputs.augmentation, network, Target(0), settings.tta)
        return model.placed(self.context.layout.kind)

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


def _blank_rows(context: Context, count: int) -> tuple[NDArray[Any], NDArray[np.float32]]:
    layout = context.layout
    metadata = np.zeros((count, layout.metadata_width), np.float32)
    return np.zeros((count, *layout.shape), layout.dtype), metadata


def _width(extractor: Model, context: Context) -> int:
    return int(extractor.predict_raw(*_blank_rows(context, 1)).shape[1])


def _features_seconds(stage: Features, sizes: Sizes, timings: Path) -> float:
    """Of one pass over all the rows."""

    key = stage.settings.model_copy(update={"size": stage.size}).model_dump_json(
        exclude=_OF_THE_HEAD
    )

    def a_row() -> float:
        model = stage.extractor()
        raw, metadata = _blank_rows(stage.context, FEWEST_FAST_ROWS)
        batch = through_front(model.front, raw, metadata, np.arange(FEWEST_FAST_ROWS))
        return median_seconds(lambda: model.scores(batch)) / FEWEST_FAST_ROWS / team.size()

    return remembered(timings, key, a_row) * (sizes.train + sizes.predicted)


def _head_seconds(
    head: FitLinearHead | FitKernelHead, width: int, context: Context, sizes: Sizes, timings: Path
) -> float:
    def a_product() -> float:
        square = torch.ones(1024, 1024, device=team.device())
        return median_seconds(lambda: (square @ square).sum().item()) / len(square) ** 3

    products = head.arithmetic(sizes.train, width, len(context.task.columns))
    return products * remembered(timings, "a product", a_product)
