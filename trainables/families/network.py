"""What all families of one network share: the model round it, and sizing it to a budget."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar, TypeVar

import numpy as np
import safetensors.torch
from torch import nn

from ensembling.errors import InputError
from ensembling.table import Task
from trainables import clean_signals, team
from trainables.data.dataset import Sizes
from trainables.families.base import Allowance, Context, Cost, Family, Predictor, Stage
from trainables.families.inputs import Inputs, raw_signals
from trainables.families.rounds import Pretrain, Rank, Round, n_drawn, wants_teachers
from trainables.model import Model, saved_weights
from trainables.targets import Classes, target_for
from trainables.timing import FORWARD_SHARE, available_precisions, seconds_a_row
from trainables.training_settings import BLACK_HOLES, NetworkSettings, Precision

N = TypeVar("N", bound=NetworkSettings)

_COMPILE_AFTER, _COMPILED_SHARE = 600.0, 0.9
"""Compiling takes about a minute, which a fold of ten minutes wins back if it gains a tenth."""
_ROWS_TO_COMPILE = 100_000
"""A fold that trains on fewer, over all its epochs, is not even timed for it."""


@dataclass(frozen=True)
class Work:
    """Of one fold, in rows trained on."""

    once: float
    an_epoch: float
    """For each of `epochs`."""
    models: int
    """That it stores."""

    def epochs_in(self, seconds: float | None, row_seconds: float) -> float:
        return ((seconds or math.inf) / row_seconds - self.once) / self.an_epoch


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
        _check_task(settings, context.task)
        if settings.pretraining.epochs and settings.pretraining.signals == BLACK_HOLES:
            clean_signals.check_black_holes(context.layout)
        self.inputs(settings, context)

    def minds_which_is_positive(self, settings: N) -> bool:
        return bool(settings.pretraining.epochs or settings.hard_positives)

    def fetch(self, settings: N, context: Context, spec_folder: Path) -> None:
        name = settings.pretraining.signals
        clean_signals.fetch(name, context.layout, context.pretrained, spec_folder)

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
                first, whole = self.work(settings, sizes)
                most = min(
                    first.epochs_in(allowance.first_stage, row_seconds),
                    whole.epochs_in(allowance.all_stages, row_seconds),
                )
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

    def wants_teachers(self, settings: N) -> bool:
        return wants_teachers(settings)

    def stages(self, settings: N, context: Context) -> Sequence[Stage]:
        new_model, stages = partial(self.model, settings, context), list[Stage]()
        if settings.pretraining.epochs:
            stages.append(Pretrain(new_model, settings, "pretraining", context.pretrained))
        stages += [Round(new_model, settings, n) for n in range(settings.pseudo_label.rounds + 1)]
        if settings.rank_loss.epochs:
            stages.append(Rank(new_model, settings, "rank"))
        return stages

    def work(self, settings: N, sizes: Sizes) -> tuple[Work, Work]:
        """Up to the end of training on the labels alone, and of all stages."""
        pseudo, before, after = settings.pseudo_label, settings.pretraining, settings.rank_loss
        epoch = sizes.train + FORWARD_SHARE * sizes.watched
        with_test = epoch + (n_drawn(settings, sizes.train, sizes.test) if pseudo.rounds else 0)
        predicting = FORWARD_SHARE * settings.tta * sizes.predicted
        first = Work(before.epochs * epoch + predicting, epoch, 1 + bool(before.epochs))
        n_later = pseudo.rounds + bool(after.epochs)
        return first, Work(
            first.once + after.epochs * with_test + n_later * predicting,
            epoch + pseudo.rounds * pseudo.length * with_test,
            first.models + n_later,
        )

    def cost(self, settings: N, context: Context, sizes: Sizes, timings: Path) -> Cost:
        assert settings.epochs != "auto"
        assert settings.precision != "auto"
        model, (_, work) = self.model(settings, context), self.work(settings, sizes)
        speed = seconds_a_row(
            model,
            min(settings.batch_size, sizes.train),
            settings.precision,
            settings.compile is True,
            timings,
        )
        seconds = speed * (work.once + settings.epochs * work.an_epoch)
        return Cost(sizes.folds * seconds, sizes.folds * work.models * len(saved_weights(model)))

    def load(self, settings: N, context: Context, folds: Sequence[Sequence[Path]]) -> Predictor:
        models = [self.model(settings, context) for _ in folds]
        for model, (weights,) in zip(models, folds, strict=True):
            model.load_state_dict(safetensors.torch.load_file(weights))
        return lambda *rows: np.mean([model.predict_raw(*rows) for model in models], axis=0)


def _check_task(settings: NetworkSettings, task: Task) -> None:
    if settings.pretraining.epochs and task.kind != "binary":
        raise InputError(
            "pretraining adds signals to the negative rows, so it needs a binary task, "
            f"and this one is {task.kind}."
        )
    need_classes = {
        "rank_loss.epochs": settings.rank_loss.epochs,
        "hard_positives": settings.hard_positives,
        "pseudo_label.labels: hard": settings.pseudo_label.labels == "hard",
        "best_epoch.by: auc": settings.best_epoch.by == "auc",
    }
    for name, is_on in need_classes.items():
        if is_on and not isinstance(target_for(task), Classes):
            raise InputError(f"`{name}` needs classes or labels, and the task is {task.kind}.")
