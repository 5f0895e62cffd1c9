"""What all families of one network share: the model round it, and sizing it to a budget."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar, TypeVar

import numpy as np
import safetensors.torch
from torch import nn

from ensembling.errors import InputError
from trainables import team
from trainables.data.dataset import Sizes
from trainables.families.base import Allowance, Context, Cost, Family, Predictor, Stage
from trainables.families.inputs import Inputs, raw_signals
from trainables.families.rounds import Round, n_drawn
from trainables.model import Model, saved_weights
from trainables.targets import target_for
from trainables.timing import FORWARD_SHARE, available_precisions, seconds_a_row
from trainables.training_settings import NetworkSettings, Precision

N = TypeVar("N", bound=NetworkSettings)

_COMPILE_AFTER, _COMPILED_SHARE = 600.0, 0.9
"""Compiling takes about a minute, which a fold of ten minutes wins back if it gains a tenth."""
_ROWS_TO_COMPILE = 100_000
"""A fold that trains on fewer, over all its epochs, is not even timed for it."""


class NetworkFamily(Family[N]):
    """A subclass supplies a network and its settings."""

    most_epochs: ClassVar[int]
    """Where `epochs: auto` stops, however large the budget."""

    @abstractmethod
    def network(self, settings: N, context: Context, shape: tuple[int, ...]) -> nn.Module:
        """From batches of `shape` to (rows, len(context.task.columns))."""

    def inputs(self, settings: N, context: Context) -> Inputs:
        return raw_signals(settings, context.layout)

    def model(self, settings: N, context: Context) -> Model:
        inputs = self.inputs(settings, context)
        network = inputs.before(self.network(settings, context, inputs.shape))
        target, width = target_for(context.task), context.layout.metadata_width
        model = Model(inputs.front, inputs.augmentation, network, target, settings.tta, width)
        return model.to(team.device())

    def check(self, settings: N, context: Context, has_test_rows: bool) -> None:
        if settings.pseudo_label.rounds and not has_test_rows:
            raise InputError(
                "pseudo_label.rounds needs test rows to label, and the data has none. "
                "Set it to 0, or name them in data.test."
            )
        self.inputs(settings, context)

    def resolve(
        self, settings: N, context: Context, sizes: Sizes, allowance: Allowance, timings: Path
    ) -> N:
        precisions = (
            available_precisions() if settings.precision == "auto" else [settings.precision]
        )
        limited = settings.epochs == "auto" and allowance != Allowance()
        precision, compile = precisions[0], settings.compile is True
        epochs = self.most_epochs if settings.epochs == "auto" else settings.epochs
        may_compile = settings.compile == "auto" and epochs * sizes.train >= _ROWS_TO_COMPILE
        if limited or may_compile or len(precisions) > 1:
            model, batch_size = self.model(settings, context), min(settings.batch_size, sizes.train)

            def speed(precision: Precision, compile: bool) -> float:
                return seconds_a_row(model, batch_size, precision, compile, timings)

            def affordable(row_seconds: float) -> int:
                most = _affordable_epochs(settings, sizes, row_seconds, allowance)
                return max(1, math.floor(min(epochs, most))) if limited else epochs

            precision = min(precisions, key=partial(speed, compile=False))
            row_seconds = speed(precision, False)
            if may_compile and affordable(row_seconds) * sizes.train * row_seconds > _COMPILE_AFTER:
                compile = speed(precision, True) < _COMPILED_SHARE * row_seconds
            epochs = affordable(min(row_seconds, speed(precision, compile)))
        resolved = {"epochs": epochs, "precision": precision, "compile": compile}
        return settings.model_copy(update=resolved)

    def is_cut(self, asked: N, resolved: N) -> bool:
        return asked.epochs == "auto" and resolved.epochs != self.most_epochs

    def stages(self, settings: N, context: Context) -> Sequence[Stage]:
        rounds = range(settings.pseudo_label.rounds + 1)
        return [Round(partial(self.model, settings, context), settings, n) for n in rounds]

    def cost(self, settings: N, context: Context, sizes: Sizes, timings: Path) -> Cost:
        assert settings.epochs != "auto"
        assert settings.precision != "auto"
        model, stages = self.model(settings, context), 1 + settings.pseudo_label.rounds
        speed = seconds_a_row(
            model,
            min(settings.batch_size, sizes.train),
            settings.precision,
            settings.compile is True,
            timings,
        )
        _, all_stages, predicting = _work(settings, sizes)
        seconds = speed * (settings.epochs * all_stages + stages * predicting)
        return Cost(sizes.folds * seconds, sizes.folds * stages * len(saved_weights(model)))

    def load(self, settings: N, context: Context, folds: Sequence[Sequence[Path]]) -> Predictor:
        models = [self.model(settings, context) for _ in folds]
        for model, (weights,) in zip(models, folds, strict=True):
            model.load_state_dict(safetensors.torch.load_file(weights))
        return lambda *rows: np.mean([model.predict_raw(*rows) for model in models], axis=0)


def _work(settings: NetworkSettings, sizes: Sizes) -> tuple[float, float, float]:
    """In rows trained on: an epoch of the first stage, one of all stages, a stage's predicting."""
    pseudo = settings.pseudo_label
    epoch = sizes.train + FORWARD_SHARE * sizes.watched
    round_epoch = pseudo.length * (epoch + n_drawn(settings, sizes.train, sizes.test))
    return (
        epoch,
        epoch + pseudo.rounds * round_epoch,
        FORWARD_SHARE * settings.tta * sizes.predicted,
    )


def _affordable_epochs(
    settings: NetworkSettings, sizes: Sizes, row_seconds: float, allowance: Allowance
) -> float:
    first_stage, all_stages, predicting = _work(settings, sizes)
    stages = 1 + settings.pseudo_label.rounds
    first = (allowance.first_stage or math.inf) / row_seconds - predicting
    whole = (allowance.all_stages or math.inf) / row_seconds - stages * predicting
    return min(first / first_stage, whole / all_stages)
