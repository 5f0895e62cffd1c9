"""The stages that train a network: on injections, on the labels, with pseudo-labels, by rank.

Each goes on from the weights of the one before, and its identity leaves out what only later ones
use. So trials that differ in a late phase share the early ones.
"""

import math
import time
from abc import abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trainables import team
from trainables.batches import Examples
from trainables.best_epoch import Keeper, inner_split, outputs_of
from trainables.clean_signals import CleanSignals
from trainables.data.dataset import Fold
from trainables.digests import seed_from
from trainables.families.base import Past, Stage
from trainables.families.growing import carry_over
from trainables.families.layers import StochasticDepth
from trainables.feed import Feed, feed_for
from trainables.injection import Injections, Injector
from trainables.loop import DivergedError, Training, estimate_norms
from trainables.model import Model, read_weights, saved_weights
from trainables.sampling import Sampled
from trainables.stepping import Phase, Whole
from trainables.targets import Classes
from trainables.timing import FORWARD_SHARE
from trainables.training_settings import NetworkSettings, Rules, Sampling, Schedule
from trainables.units import Fitted

_NOT_TRAINING = ("max_layers", "max_parameters", "first_phase", "second_phase", "pairs")
_PHASES = dict.fromkeys(("pretraining", "pseudo_label", "rank_loss", *_NOT_TRAINING), True)
_AFTER_PRETRAINING = {
    *Schedule.model_fields,
    *Rules.model_fields,
    *_NOT_TRAINING,
    *("sampling", "label_smoothing"),
    *("epochs", "mixup", "hard_positives", "best_epoch", "tta", "pseudo_label", "rank_loss"),
}


def n_drawn(settings: NetworkSettings, n_train: int, n_unlabelled: int) -> int:
    """The rows with pseudo-labels in each epoch of a round."""
    return min(n_unlabelled, math.ceil(settings.pseudo_label.share * n_train))


def wants_teachers(settings: NetworkSettings) -> bool:
    return settings.pseudo_label.rounds > 0 and settings.pseudo_label.teacher == "ensemble"


@dataclass
class NetworkStage(Stage):
    """Trains one phase, and then predicts."""

    new_model: Callable[[], Model]
    settings: NetworkSettings
    name: int | str

    @property
    def epochs(self) -> int:
        """On the labels."""
        assert self.settings.epochs != "auto"
        return self.settings.epochs

    def start(self, model: Model, past: Past) -> None:
        model.load_state_dict(read_weights(past.earlier[-1].weights))

    @property
    def keeps_three(self) -> bool:
        return self.settings.pairs.epochs > 0 and self.settings.pairs.checkpoints == 3

    def keep(self, model: Model, keeper: Keeper) -> None:
        keeper.restore(model)

    def competes_with_start(self) -> bool:
        """Whether the weights that it starts from may be kept as the best."""
        return False

    def split(self, fold: Fold) -> tuple[Fold, Keeper]:
        """What to learn from and to predict, and what chooses the epoch to keep."""
        return inner_split(fold, self.settings)

    @abstractmethod
    def phase(self, model: Model, feed: Feed, fold: Fold, past: Past) -> Phase: ...

    def fit(self, fold: Fold, past: Past) -> Generator[float, None, Fitted]:
        settings = self.settings
        assert settings.precision != "auto"
        assert settings.compile != "auto"
        seed, began = seed_from(settings.seed, fold.number, self.name), time.monotonic()
        torch.manual_seed(seed)
        model = self.new_model()
        feed = feed_for(model.front, fold)
        model.front.load_state_dict(feed.front.state_dict())
        model.target.fit(model.target.encode(fold.train_labels))
        model.standardise.fit(torch.from_numpy(fold.metadata[fold.train_rows]))
        self.start(model, past)
        fold, keeper = self.split(fold)
        phase = self.phase(model, feed, fold, past)

        n_predicted = sum(map(len, fold.to_predict.values()))
        predicting = FORWARD_SHARE * model.views * n_predicted
        share = 1 - predicting / (predicting + phase.epochs * len(phase.examples))
        training = Training(model, [phase], settings.precision, settings.compile, seed)
        curves: dict[str, list[float]] = {"train_loss": [], "valid_loss": []}
        batches: dict[str, list[torch.Tensor]] = {part: [] for part in fold.to_predict}
        normed: int | None = None
        """Once training is over, the batches that batch norm has been estimated on."""
        if saved := past.checkpoint.resume(
            lambda: {
                "training": training.state_dict(),
                "curves": curves,
                "batches": batches,
                "keeper": keeper.state_dict(),
                "normed": normed,
            }
        ):
            training.load_state_dict(saved["training"])
            keeper.load_state_dict(saved["keeper"])
            curves, batches, normed = saved["curves"], saved["batches"], saved["normed"]
        elif self.competes_with_start():
            keeper.consider(model, feed, is_epoch=False)
        if normed is None:
            deadline = began + share * past.seconds
            for done_share in _train(training, keeper, feed, fold, curves, deadline):
                past.watched[:] = curves["valid_loss"]
                yield share * done_share
            model.load_state_dict(training.result.state_dict())
            self.keep(model, keeper)
            normed = 0
        for seen in estimate_norms(model, phase, seed, normed):
            normed = seen
            yield share

        before = done = sum(len(batch) for part in batches.values() for batch in part)
        start = time.perf_counter()
        for part, rows in fold.to_predict.items():
            for scores in model.predict(feed, rows[sum(map(len, batches[part])) :]):
                if not np.isfinite(scores).all():
                    raise DivergedError("the predictions are not finite")
                batches[part].append(torch.from_numpy(scores))
                done += len(scores)
                if done < n_predicted:  # So that a resumed stage has rows left to time.
                    yield share + (1 - share) * done / n_predicted
        speed = (time.perf_counter() - start) * team.size() / max(1, done - before)
        predictions = {part: torch.cat(some).numpy() for part, some in batches.items()}
        return Fitted(predictions, saved_weights(model, **keeper.others()), curves, speed)

    def _plain_phase(
        self, model: Model, examples: Examples, epochs: int, schedule: Schedule
    ) -> Phase:
        batch_size, decay = self.settings.batch_size, self.settings.weight_decay
        return Phase(examples, model.target.loss, epochs, batch_size, schedule, decay)

    def _examples(
        self, model: Model, feed: Feed, fold: Fold, past: Past, pseudo_labels: str | None
    ) -> Examples:
        """Every teacher belongs to this fold, so none has seen the labels that it holds back."""
        rows, wanted = fold.train_rows, model.target.encode(fold.train_labels)
        n_labelled = len(rows)
        if pseudo_labels is not None:
            has_oof = self.settings.pseudo_label.oof and "oof" in fold.to_predict
            parts = ("test", "oof") if has_oof else ("test",)
            unlabelled = np.concatenate([fold.to_predict[part] for part in parts])
            teachers, shares = zip(*past.teachers, strict=True)
            each = [np.concatenate([one.predictions(part) for part in parts]) for one in teachers]
            scores = torch.from_numpy(np.average(each, axis=0, weights=shares)).float()
            if pseudo_labels == "hard":
                assert isinstance(model.target, Classes)
                scores, is_sure = model.target.harden(scores, *self.settings.pseudo_label.unsure)
                scores, unlabelled = scores[is_sure], unlabelled[is_sure.numpy()]
            rows, wanted = np.concatenate([rows, unlabelled]), torch.cat([wanted, scores])
        weights = torch.ones(len(rows))
        weights[:n_labelled] = torch.from_numpy(fold.train_weights)
        wanted, weights = wanted.to(team.device()), weights.to(team.device())
        drawn = n_drawn(self.settings, n_labelled, len(rows) - n_labelled)
        return Examples(feed, rows, wanted, weights, n_labelled, drawn)


@dataclass
class Pretrain(NetworkStage):
    """Learns to find injected signals. It cannot overfit them, so it drops no paths."""

    pretrained: Path | None

    def __post_init__(self) -> None:
        self.cost = self.settings.pretraining.epochs / self.epochs

    @cached_property
    def signals(self) -> CleanSignals:
        return CleanSignals.fetched(self.settings.pretraining.signals, self.pretrained)

    def identity(self) -> object:
        settings = self.settings.model_dump(mode="json", exclude=_AFTER_PRETRAINING)
        return self.name, settings, self.signals.model_dump()

    def start(self, model: Model, past: Past) -> None:
        for layer in model.modules():
            if isinstance(layer, StochasticDepth):
                layer.enabled = False

    def split(self, fold: Fold) -> tuple[Fold, Keeper]:
        return replace(fold, to_predict={}), Keeper()

    def phase(self, model: Model, feed: Feed, fold: Fold, past: Past) -> Phase:
        injector = Injector(self.signals.draw(self.pretrained), self.settings, feed, fold)
        own = self.settings.pretraining
        return self._plain_phase(model, Injections.of(injector, fold), own.epochs, own)


@dataclass
class Round(NetworkStage):
    """Round 0 learns from the labels. Each later one adds the test rows, labelled anew."""

    @property
    def is_later(self) -> bool:
        return isinstance(self.name, int) and self.name > 0

    def __post_init__(self) -> None:
        if self.is_later:
            self.cost = 1.5 * self.settings.pseudo_label.length
            self.wants_teachers = wants_teachers(self.settings)

    def identity(self) -> object:
        others: Any = _PHASES | ({"pseudo_label": {"rounds"}} if self.is_later else {})
        return self.name, self.settings.model_dump(mode="json", exclude=others), self.keeps_three

    def start(self, model: Model, past: Past) -> None:
        if self.is_later:
            super().start(model, past)
        elif self.settings.pretraining.epochs or self.settings.earlier_phases():
            carry_over(model, read_weights(past.earlier[-1].weights))

    def competes_with_start(self) -> bool:
        earlier = list(self.settings.earlier_phases().values())
        sizes = {getattr(settings, "size", None) for settings in (self.settings, *earlier[-1:])}
        return not self.is_later and bool(earlier) and len(sizes) == 1

    def phase(self, model: Model, feed: Feed, fold: Fold, past: Past) -> Phase:
        settings, pseudo = self.settings, self.settings.pseudo_label
        examples = self._examples(model, feed, fold, past, pseudo.labels if self.is_later else None)
        epochs = max(1, round(self.epochs * pseudo.length)) if self.is_later else self.epochs
        target, loss = model.target, model.target.loss
        if settings.label_smoothing:
            assert isinstance(target, Classes)
            wanted = target.smoothed(examples.wanted, settings.label_smoothing)
            examples = replace(examples, wanted=wanted)
        if settings.hard_positives:
            assert isinstance(target, Classes)
            loss = partial(target.loss, hard=settings.hard_positives)
        if settings.sampling != Sampling():
            seed, n_draws = seed_from(settings.seed, self.name), model.augmentation.n_draws
            examples = Sampled.of(examples, fold.train_labels, settings.sampling, n_draws, seed)
        phase = self._plain_phase(model, examples, epochs, settings)
        return replace(phase, loss=loss, mixup=settings.mixup, rules=settings)


@dataclass
class Earlier(Round):
    """A phase on the labels before the last. Its `settings` are those in which it is the last."""

    def split(self, fold: Fold) -> tuple[Fold, Keeper]:
        return super().split(replace(fold, to_predict={}))

    def keep(self, model: Model, keeper: Keeper) -> None:
        if self.settings.best_epoch.carry == "best":
            keeper.restore(model)


@dataclass
class Rank(NetworkStage):
    """Finishes with the rank loss. That needs hard labels, so nothing is mixed."""

    def __post_init__(self) -> None:
        self.cost = self.settings.rank_loss.epochs / self.epochs
        self.wants_teachers = wants_teachers(self.settings)

    def identity(self) -> object:
        others = {"pretraining", *_NOT_TRAINING}
        return self.name, self.settings.model_dump(mode="json", exclude=others), self.keeps_three

    def phase(self, model: Model, feed: Feed, fold: Fold, past: Past) -> Phase:
        assert isinstance(model.target, Classes)
        own, has_rounds = self.settings.rank_loss, self.settings.pseudo_label.rounds > 0
        examples = self._examples(model, feed, fold, past, "hard" if has_rounds else None)
        phase = self._plain_phase(model, examples, own.epochs, own)
        return replace(phase, loss=Whole(model.target.rank_loss))


def _train(
    training: Training,
    keeper: Keeper,
    feed: Feed,
    fold: Fold,
    curves: dict[str, list[float]],
    deadline: float,
) -> Generator[float]:
    beats, began, done_before = iter(training), time.monotonic(), training.done / training.total
    while not keeper.has_given_up:
        training.rate_share = keeper.rate_share
        if (beat := next(beats, None)) is None:
            return
        if beat.epoch_loss is not None:
            curves["train_loss"].append(beat.epoch_loss)
            if len(fold.watched_rows):
                curves["valid_loss"].append(_watched_loss(training.result, feed, fold))
            keeper.consider(training.result, feed)
            if math.isfinite(deadline):
                used = team.agree((time.monotonic() - began) / max(1e-9, deadline - began))
                training.skip_to(done_before + (1 - done_before) * used)
        yield beat.done


def _watched_loss(model: Model, feed: Feed, fold: Fold) -> float:
    outputs = outputs_of(model, feed, fold.watched_rows)
    wanted = model.target.encode(fold.watched_labels).to(outputs.device)
    return model.over_heads(model.target.loss, outputs, wanted).mean().item()
