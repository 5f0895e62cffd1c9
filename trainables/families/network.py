"""What all families of one network share: the model round it, and sizing it to a budget."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np
from torch import nn

from ensembling.errors import InputError
from trainables import clean_signals
from trainables.data.dataset import Sizes
from trainables.data.pairing import pair_columns
from trainables.families.base import Allowance, Context, Cost, Family, Predictor, Stage
from trainables.families.inputs import Inputs, raw_signals
from trainables.families.layers import count_layers
from trainables.families.network_checks import check_phases, check_sampling, check_task
from trainables.families.pairs import (
    FitPairs,
    ViewFeatures,
    load_pairs,
)
from trainables.families.rounds import Earlier, Pretrain, Rank, Round, n_drawn, wants_teachers
from trainables.model import Model, read_weights, saved_weights
from trainables.sampling import expected_growth
from trainables.targets import target_for
from trainables.timing import FORWARD_SHARE, available_precisions, seconds_a_row
from trainables.training_settings import BLACK_HOLES, NetworkSettings, Precision

_COMPILE_AFTER, _COMPILED_SHARE = 600.0, 0.9
"""Compiling takes about a minute, which a fold of ten minutes wins back if it gains a tenth."""
_ROWS_TO_COMPILE = 100_000
"""A fold that trains on fewer, over all its epochs, is not even timed for it."""
_SOUND_EPOCHS, _SOUND_ROWS = 10, 60_000
"""With fewer epochs, or fewer rows over all of them, a smaller network does better in the time."""
_SOUND_SHARE = 0.6
"""Of a family's most epochs. The rest fills the time between one step of a ladder and the next."""
_SHORTEST_ROUND = 0.3
_STEP_GROWTH = 1.3
"""The least that a step up a ladder adds to the cost. It saves timing one that cannot fit."""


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


class NetworkFamily[N: NetworkSettings](Family[N]):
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
        return model.placed(context.layout.kind)

    def check(self, settings: N, context: Context, has_test_rows: bool) -> None:
        if settings.pseudo_label.rounds and not has_test_rows:
            raise InputError(
                "pseudo_label.rounds needs test rows to label, and the data has none. "
                "Set it to 0, or name them in data.test."
            )
        check_phases(settings)
        for phase in (*settings.earlier_phases().values(), settings):
            check_task(phase, context.task)
            check_sampling(phase, context.task)
        if settings.pairs.epochs:
            pair_columns(context.layout)
        if settings.pretraining.epochs and settings.pretraining.signals == BLACK_HOLES:
            clean_signals.check_black_holes(context.layout)
        self.inputs(settings, context)

    def minds_which_is_positive(self, settings: N) -> bool:
        return bool(settings.pretraining.epochs or settings.hard_positives)

    def excess(self, settings: N, context: Context) -> str | None:
        if settings.max_layers is None and settings.max_parameters is None:
            return None
        try:
            shape = self.inputs(settings, context).shape
            network = self.network(settings, replace(context, pretrained=None), shape)
        except InputError:
            return None  # Its trial will fail and say why, while the search goes on.
        sizes = {
            "layers": count_layers(network),
            "parameters": sum(weight.numel() for weight in network.parameters()),
        }
        for name, size in sizes.items():
            if size > (most := getattr(settings, f"max_{name}") or math.inf):
                return f"{size:,} {name}, and max_{name} is {most:,}"
        return None

    def fetch(self, settings: N, context: Context, spec_folder: Path) -> None:
        name = settings.pretraining.signals
        clean_signals.fetch(name, context.layout, context.pretrained, spec_folder)

    def resolve(
        self, settings: N, context: Context, sizes: Sizes, allowance: Allowance, timings: Path
    ) -> N:
        is_limited = settings.epochs == "auto" and allowance.all_stages is not None
        least, *larger = self.ladder(settings, context) if is_limited else [settings]
        resolved = self._fitted(self.usual(least, context), context, sizes, allowance, timings)
        sound = self._sound_epochs(sizes)
        for step in (step for step in larger if not self.excess(step, context)):
            if int(resolved.epochs) < _STEP_GROWTH * sound and self.is_cut(settings, resolved):
                break
            step = step.model_copy(update={"precision": resolved.precision})
            if int((step := self._fitted(step, context, sizes, allowance, timings)).epochs) < sound:
                break
            resolved = step
        return resolved

    def usual(self, settings: N, context: Context) -> N:
        """With the network's own `auto` settings as they are where time is no limit."""
        return settings

    def ladder(self, settings: N, context: Context) -> list[N]:
        """Ever larger networks. A trial takes the last that it has time to train soundly."""
        return [self.usual(settings, context)]

    def can_lengthen(self, settings: N) -> bool:
        return settings.epochs == "auto"

    def least_sound(self, settings: N, context: Context, sizes: Sizes) -> N:
        quick = {"epochs": self._sound_epochs(sizes), "compile": False}
        return self.ladder(settings, context)[0].model_copy(update=quick)

    def reseeded(self, settings: N, step: int) -> N:
        return settings.model_copy(update={"seed": settings.seed + step})

    def as_student(self, resolved: N, time: float, unlabelled: float) -> N | None:
        pseudo = resolved.pseudo_label
        length = min(1.0, round(time / (1 + min(pseudo.share, unlabelled)), 2))
        if pseudo.rounds or length < _SHORTEST_ROUND:
            return None
        taught = {"rounds": 1, "teacher": "ensemble", "oof": True, "length": length}
        return resolved.model_copy(update={"pseudo_label": pseudo.model_copy(update=taught)})

    def _sound_epochs(self, sizes: Sizes) -> int:
        most = round(_SOUND_SHARE * self.most_epochs)
        return min(most, max(_SOUND_EPOCHS, _SOUND_ROWS // sizes.train))

    def _fitted(
        self, settings: N, context: Context, sizes: Sizes, allowance: Allowance, timings: Path
    ) -> N:
        """With its epochs, its precision and whether to compile."""
        if excess := self.excess(settings, context):  # `size: auto` is larger on a GPU worker.
            raise InputError(f"on this worker the network has {excess}.")
        precisions = (
            available_precisions() if settings.precision == "auto" else [settings.precision]
        )
        limited = settings.epochs == "auto" and allowance.all_stages is not None
        precision, compile = precisions[0], settings.compile is True
        epochs = self.most_epochs if settings.epochs == "auto" else settings.epochs
        may_compile = settings.compile == "auto" and epochs * sizes.train >= _ROWS_TO_COMPILE
        if limited or may_compile or len(precisions) > 1:
            model, batch_size = self.model(settings, context), min(settings.batch_size, sizes.train)

            def speed(precision: Precision, compile: bool) -> float:
                return seconds_a_row(
                    model, batch_size, precision, compile, timings, settings.optimiser
                )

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
        assert settings.epochs != "auto"
        for name, phase in settings.earlier_phases().items():
            stages.append(Earlier(partial(self.model, phase, context), phase, name))
            stages[-1].cost = _worth(phase, settings) / settings.epochs
        stages += [Round(new_model, settings, n) for n in range(settings.pseudo_label.rounds + 1)]
        if settings.rank_loss.epochs:
            stages.append(Rank(new_model, settings, "rank"))
        if (pairs := settings.pairs).epochs:
            stages += [ViewFeatures(new_model, pairs), FitPairs(pairs, settings.seed)]
            stages[-2].cost = FORWARD_SHARE * pairs.views * pairs.checkpoints / settings.epochs
        return stages

    def work(self, settings: N, sizes: Sizes) -> tuple[Work, Work]:
        """Up to the end of training on the labels alone, and of all stages."""
        pseudo, before, after = settings.pseudo_label, settings.pretraining, settings.rank_loss
        epoch = sizes.train * expected_growth(settings.sampling) + FORWARD_SHARE * sizes.watched
        unlabelled = sizes.test + pseudo.oof * sizes.oof
        with_test = epoch + (n_drawn(settings, sizes.train, unlabelled) if pseudo.rounds else 0)
        predicting = FORWARD_SHARE * settings.tta * sizes.predicted
        earlier, pairs = settings.earlier_phases().values(), settings.pairs
        once = (before.epochs + sum(_worth(phase, settings) for phase in earlier)) * epoch
        described = bool(pairs.epochs) * pairs.views * pairs.checkpoints
        passed = (
            described * (sizes.train + sizes.predicted)
            + settings.norm_batches * settings.batch_size
        )
        once += predicting + FORWARD_SHARE * passed
        first = Work(once, epoch, 1 + bool(before.epochs) + len(earlier))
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
            settings.optimiser,
        )
        seconds = speed * (work.once + settings.epochs * work.an_epoch)
        return Cost(sizes.folds * seconds, sizes.folds * work.models * len(saved_weights(model)))

    def load(self, settings: N, context: Context, folds: Sequence[Sequence[Path]]) -> Predictor:
        new_model = partial(self.model, settings, context)

        def load_fold(files: Sequence[Path]) -> Predictor:
            if settings.pairs.epochs:
                return load_pairs(new_model, settings.pairs, context, files)
            model = new_model()
            model.load_state_dict(read_weights(files[-1]))
            return lambda raw, metadata, _: model.predict_raw(raw, metadata)

        predictors = [load_fold(files) for files in folds]
        return lambda *rows: np.mean([predict(*rows) for predict in predictors], axis=0)


def _worth(phase: NetworkSettings, last: NetworkSettings) -> float:
    """An earlier phase's work, in epochs of the last."""
    assert phase.epochs != "auto"
    area: float = (getattr(phase, "size", 1) / getattr(last, "size", 1)) ** 2
    return phase.epochs * area * expected_growth(phase.sampling) / expected_growth(last.sampling)
