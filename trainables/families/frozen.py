"""Features from a frozen pretrained network, and a linear head for each fold.

The features learn nothing from the labels, so they are computed once for all folds and all heads.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from ensembling.table import Scores, Task
from trainables import team
from trainables.data.dataset import Fold, Sizes
from trainables.data.layout import Layout
from trainables.data.pairing import Pairing, Partners
from trainables.families.backbones import Backbone
from trainables.families.base import Allowance, Context, Cost, Family, Past, Predictor, Stage
from trainables.families.features import all_features
from trainables.families.image_network import Sized
from trainables.families.inputs import picture_size, pictures
from trainables.families.pairs import pair_columns
from trainables.loop import DivergedError
from trainables.model import Model, Standardise, saved_weights, through_front
from trainables.targets import Target, target_for
from trainables.timing import median_seconds
from trainables.transforms.image_front import ImageFront
from trainables.units import Fitted

_HEAD_STEPS, _ITERATIONS_A_STEP = 6, 10


class FrozenSettings(Backbone, Sized):
    backbone: str = Field(
        "mobilenetv3_large_100", description="A timm model's name, with or without a tag."
    )
    tta: int = Field(1, ge=1, le=256, description="Views whose features are averaged.")
    l2: float = Field(
        100, gt=0, description="The head's penalty on its squared weights, against the summed loss."
    )
    partner: bool = Field(
        False, description="Give the head the features of a row's partner too. Needs `data.side`."
    )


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
        return settings.model_copy(update={"size": self.size(settings, context)})

    def stages(self, settings: FrozenSettings, context: Context) -> Sequence[Stage]:
        features = Features(settings, context, self.size(settings, context))
        return [features, FitHead(settings.l2, settings.partner)]

    def cost(self, settings: FrozenSettings, context: Context, sizes: Sizes, timings: Path) -> Cost:
        stage = Features(settings, context, self.size(settings, context))
        model, raw = stage.extractor(), np.zeros((8, *context.layout.shape), context.layout.dtype)
        seconds = median_seconds(lambda: model.predict_raw(raw, np.empty((8, 0), np.float32))) / 8
        passes = 1 if stage.is_shared else sizes.folds
        features = torch.randn(min(sizes.train, 2048), model.predict_raw(raw, raw[:, :0]).shape[1])
        weights = torch.randn(features.shape[1], len(context.task.columns))
        product = median_seconds(lambda: features @ weights) * sizes.train / len(features)
        heads = sizes.folds * 2.5 * _HEAD_STEPS * _ITERATIONS_A_STEP * product
        n_rows = sizes.train + sizes.predicted
        stored = len(saved_weights(model)) + 4 * n_rows * features.shape[1]
        return Cost(passes * seconds * n_rows + heads, passes * stored)

    def load(
        self, settings: FrozenSettings, context: Context, folds: Sequence[Sequence[Path]]
    ) -> Predictor:
        stage = Features(settings, context, self.size(settings, context))
        heads: dict[Path, list[Head]] = {}
        for extractor_file, head_file in folds:
            state = safetensors.torch.load_file(head_file)
            heads.setdefault(extractor_file, []).append(
                Head(len(state["standardise.mean"]), context.task)
            )
            heads[extractor_file][-1].load_state_dict(state)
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
                scores += [head.scores(_head_inputs(*given)) for head in heads[file]]
            return np.asarray(np.mean(scores, axis=0))

        return predict


class Features(Stage):
    def __init__(self, settings: FrozenSettings, context: Context, size: int) -> None:
        self.settings, self.context, self.size = settings, context, size
        front = pictures(settings, context.layout, size).front
        self.is_shared = isinstance(front, ImageFront) or not front.learns
        self.cost = 30.0

    def identity(self) -> object:
        return self.settings.model_dump(mode="json", exclude={"l2", "partner"})

    def extractor(self) -> Model:
        inputs = pictures(self.settings, self.context.layout, self.size)
        network: Any = self.settings.create(self.context.pretrained, inputs.shape, num_classes=0)
        if isinstance(inputs.front, ImageFront):
            inputs.front.fix(network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
        model = Model(
            inputs.front, inputs.augmentation, inputs.before(network), Target(0), self.settings.tta
        )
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
        return Fitted({"features": features}, saved_weights(model), {}, speed)


def _head_inputs(
    features: Scores, metadata: NDArray[Any], pairing: Pairing | None, layout: Layout, partner: bool
) -> Scores:
    if partner:
        assert pairing is not None
        features = Partners(pairing, pair_columns(layout))(features, np.arange(len(features)))
    return np.hstack([features, metadata])


class Head(nn.Module):
    def __init__(self, width: int, task: Task) -> None:
        super().__init__()
        self.standardise, self.target = Standardise(width), target_for(task)
        self.linear = nn.Linear(width, self.target.outputs)
        for weight in self.linear.parameters():
            nn.init.zeros_(weight)
        self.to(team.device())

    @torch.no_grad()
    def scores(self, features: NDArray[Any]) -> Scores:
        outputs = self.linear(self.standardise(torch.from_numpy(features).to(team.device())))
        return self.target.scores(outputs).cpu().numpy()


@dataclass
class FitHead(Stage):
    """A convex problem, which L-BFGS solves in a few dozen passes. A team's members all do so."""

    l2: float
    partner: bool

    def identity(self) -> object:
        return self.l2, self.partner

    def fit(self, fold: Fold, past: Past) -> Generator[float, None, Fitted]:
        features = past.earlier[-1].predictions("features")
        features = _head_inputs(features, fold.metadata, fold.pairing, fold.layout, self.partner)
        head, device = Head(features.shape[1], fold.task), team.device()
        training = torch.from_numpy(features[fold.train_rows]).to(device)
        wanted = head.target.encode(fold.train_labels).to(device)
        weights = torch.from_numpy(fold.train_weights).float().to(device)
        head.standardise.fit(training)
        head.target.fit(wanted)
        training = head.standardise(training)
        optimiser = torch.optim.LBFGS(
            head.parameters(),
            max_iter=_ITERATIONS_A_STEP,
            history_size=_ITERATIONS_A_STEP,
            line_search_fn="strong_wolfe",
        )

        def loss() -> Tensor:
            optimiser.zero_grad()
            fit = (head.target.loss(head.linear(training), wanted) * weights).mean()
            total = fit + self.l2 / (2 * len(training)) * head.linear.weight.square().sum()
            total.backward()
            return total.detach()

        losses = []
        for step in range(_HEAD_STEPS):
            losses.append(float(optimiser.step(loss)))
            if not np.isfinite(losses[-1]):
                raise DivergedError("the head's loss is not finite")
            yield (step + 1) / _HEAD_STEPS
        predictions = {part: head.scores(features[rows]) for part, rows in fold.to_predict.items()}
        return Fitted(
            predictions, saved_weights(head), {"train_loss": losses}, 0.0, needs_earlier=True
        )
