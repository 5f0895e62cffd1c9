"""After a network: its features over many views, then a small network on a row and its partner.

This is team o_O's per-patient blend. The partner gives features and never a label.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ensembling.table import Scores, Task
from trainables import team
from trainables.best_epoch import OTHER_CHECKPOINTS
from trainables.data.dataset import Fold, Rows, evenly
from trainables.data.layout import Layout
from trainables.data.pairing import Pairing, Partners, pair_columns
from trainables.digests import seed_from
from trainables.families.base import Context, Past, Predictor, Stage
from trainables.families.features import all_features
from trainables.families.layers import Maxout, Pooled
from trainables.feed import feed_for
from trainables.loop import DivergedError, Training
from trainables.model import Batch, Model, Standardise, read_weights, saved_weights
from trainables.sampling import Replaced
from trainables.stepping import Phase
from trainables.targets import target_for
from trainables.training_settings import Pairs, RateDecay, Rules, Schedule
from trainables.transforms.base import Front, Unchanged
from trainables.units import Fitted

_ROWS_TO_STANDARDISE = 4096
_DROPS = (0.6, 0.8, 0.9)


class Checkpoints:
    """A trained network as it was at one epoch or three."""

    def __init__(self, new_model: Callable[[], Model], file: Path, settings: Pairs) -> None:
        names = (None, *OTHER_CHECKPOINTS)[: settings.checkpoints]
        self.models, self.views = [new_model() for _ in names], settings.views
        for model, name in zip(self.models, names, strict=True):
            model.load_state_dict(read_weights(file, name))

    def features(self, batch: Batch) -> Scores:
        """(rows, checkpoints, 2 * width): the means over the views, and then the deviations."""
        described = []
        for turn, model in enumerate(self.models):
            n_views = model.augmentation.distinct_views(self.views)
            numbers = model.augmentation.view_numbers(n_views, turn)
            views = torch.stack([_pooled(model, batch, number) for number in numbers])
            spread, mean = torch.std_mean(views, dim=0, correction=min(1, n_views - 1))
            described.append(torch.cat([mean, spread], dim=1))
        return torch.stack(described, dim=1).cpu().numpy()


def _pooled(model: Model, batch: Batch, view: int) -> Tensor:
    """What goes into the network's `Pooled` mark, or else into its last dense layer."""
    layers, seen = list(model.network.modules()), list[Tensor]()
    marks = [one for one in layers if isinstance(one, Pooled)]
    dense = [one for one in layers if isinstance(one, nn.Linear)]
    if not marks and not dense:
        return model.outputs(batch, view).flatten(1)
    with (marks or dense)[-1].register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        model.outputs(batch, view)
    rows = len(batch.prepared)
    return seen[-1].flatten(1) if marks else seen[-1].reshape(rows, -1, seen[-1].shape[-1]).mean(1)


@dataclass
class ViewFeatures(Stage):
    new_model: Callable[[], Model]
    settings: Pairs

    def identity(self) -> object:
        return "features", self.settings.views, self.settings.checkpoints

    def fit(self, fold: Fold, past: Past) -> Generator[float, None, Fitted]:
        checkpoints = Checkpoints(self.new_model, past.earlier[-1].weights, self.settings)
        model = checkpoints.models[0]
        features, speed = yield from all_features(
            model,
            feed_for(model.front, fold),
            len(fold.inputs),
            past.checkpoint,
            checkpoints.features,
        )
        return Fitted({"features": features}, safetensors.torch.save({}), {}, speed, True)


class _Dense(nn.Module):
    """A dense layer for each checkpoint, from (rows, checkpoints, inputs)."""

    def __init__(self, copies: int, inputs: int, outputs: int) -> None:
        super().__init__()
        kernels = [nn.init.orthogonal_(torch.empty(outputs, inputs)) for _ in range(copies)]
        self.weight = nn.Parameter(torch.stack(kernels))
        self.bias = nn.Parameter(torch.full((copies * outputs,), 0.01))

    def forward(self, features: Tensor) -> Tensor:
        biases = self.bias.view(len(self.weight), -1)
        return torch.einsum("rci,coi->rco", features, self.weight) + biases


class PairNetwork(nn.Module):
    """The checkpoints' networks share no weight, so training them together changes none."""

    def __init__(self, shape: Sequence[int], width: int, outputs: int) -> None:
        super().__init__()
        (copies, inputs), self.layers = shape, nn.Sequential()
        self.head_weights, self.standardise = (1.0,) * copies, Standardise(copies * inputs)
        for each in (inputs, width):
            self.layers.extend(nn.Sequential(_Dense(copies, each, 2 * width), nn.ReLU(), Maxout()))
        self.layers.append(_Dense(copies, width, outputs))

    def forward(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.layers(self.standardise(features.flatten(1)).view_as(features))
        return outputs


class _Paired:
    """Fetches rows of features, each beside its partner's."""

    def __init__(
        self,
        features: Scores,
        metadata: NDArray[Any],
        pairing: Pairing | None,
        layout: Layout,
        settings: Pairs,
    ) -> None:
        assert pairing is not None
        self.features, self.metadata, self.settings = features, metadata, settings
        self.partners = Partners(pairing, pair_columns(layout), settings.partner)

    def __call__(self, rows: Rows) -> Batch:
        parts = self.partners(self.features, rows), self.metadata[rows]
        return Batch(*(torch.from_numpy(part).to(team.device()) for part in parts))

    def new_model(self, task: Task) -> Model:
        front, target = Front(), target_for(task)
        front.shape = tuple(self(np.arange(1)).prepared.shape[1:])
        network = PairNetwork(front.shape, self.settings.width, target.outputs)
        model = Model(front, Unchanged(0), network, target, 1, self.metadata.shape[1])
        return model.to(team.device())

    def scores(self, model: Model, rows: Rows) -> Scores:
        return np.concatenate(list(model.predict(self, rows)))


@dataclass
class FitPairs(Stage):
    settings: Pairs
    seed: int
    cost = 0.05

    def identity(self) -> object:
        return "pairs", self.settings.model_dump(mode="json"), self.seed

    def fit(self, fold: Fold, past: Past) -> Generator[float, None, Fitted]:
        features, seed = past.earlier[-1].predictions("features"), seed_from(self.seed, fold.number)
        paired = _Paired(features, fold.metadata, fold.pairing, fold.layout, self.settings)
        torch.manual_seed(seed)
        model = paired.new_model(fold.task)
        assert isinstance(model.network, PairNetwork)
        some = paired(evenly(fold.train_rows, _ROWS_TO_STANDARDISE))
        model.network.standardise.fit(some.prepared.flatten(1))
        model.standardise.fit(some.metadata)
        model.target.fit(model.target.encode(fold.train_labels))

        training = Training(model, [self._phase(model, paired, fold)], "float32", False, seed)
        losses = yield from training.resuming(past.checkpoint)
        predictions = {part: paired.scores(model, rows) for part, rows in fold.to_predict.items()}
        if not all(np.isfinite(scores).all() for scores in predictions.values()):
            raise DivergedError("the predictions are not finite")
        return Fitted(predictions, saved_weights(model), {"pairs_loss": losses}, 0.0, True)

    def _phase(self, model: Model, paired: _Paired, fold: Fold) -> Phase:
        own, device = self.settings, team.device()
        examples = Replaced(
            paired,
            fold.train_rows,
            model.target.encode(fold.train_labels).to(device),
            torch.from_numpy(fold.train_weights).float().to(device),
            len(fold.train_rows),
            labels=fold.train_labels,
            balanced=own.balanced if fold.task.has_one_class_a_row else 0,
            uniform=own.uniform,
        )
        decay = RateDecay(kind="steps", at_epochs=tuple(round(at * own.epochs) for at in _DROPS))
        rules = Rules(rate_decay=decay, l1_penalty=own.l1_penalty, l2_penalty=own.l2_penalty)
        schedule = Schedule(learning_rate=own.learning_rate, warm_up=0)
        return Phase(examples, model.target.loss, own.epochs, own.batch_size, schedule, 0, 0, rules)


def load_pairs(
    new_model: Callable[[], Model], settings: Pairs, context: Context, files: Sequence[Path]
) -> Predictor:
    """Of one fold."""
    checkpoints, state = Checkpoints(new_model, files[0], settings), read_weights(files[-1])
    describe = partial(checkpoints.models[0].predict_raw, work=checkpoints.features)

    def predict(raw: NDArray[Any], metadata: NDArray[Any], pairing: Pairing | None) -> Scores:
        paired = _Paired(describe(raw, metadata), metadata, pairing, context.layout, settings)
        model = paired.new_model(context.task)
        model.load_state_dict(state)
        return paired.scores(model, np.arange(len(raw)))

    return predict
