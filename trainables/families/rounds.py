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
import safetensors.torch
import torch

from trainables import team
from trainables.best_epoch import Keeper, inner_split, outputs_of
from trainables.clean_signals import CleanSignals
from trainables.data.dataset import Fold
from trainables.digests import seed_from
from trainables.families.base import Past, Stage
from trainables.families.layers import StochasticDepth
from trainables.feed import Feed, feed_for
from trainables.injection import Injections, Injector
from trainables.loop import DivergedError, Examples, Phase, Training, Whole
from trainables.model import Model, saved_weights
from trainables.targets import Classes
from trainables.timing import FORWARD_SHARE
from trainables.training_settings import NetworkSettings, Schedule
from trainables.units import Fitted

_PHASES = {"pretraining": True, "pseudo_label": True, "rank_loss": True}
_AFTER_PRETRAINING = {
    *Schedule.model_fields,
    *("epochs", "mixup", "hard_positives", "best_epoch", "tta", "pseudo_label", "rank_loss"),
}


def n_drawn(settings: NetworkSettings, n_train: int, n_test: int) -> int:
    """The test rows in each epoch of a pseudo-label round."""
    return min(n_test, math.ceil(settings.pseudo_label.share * n_train))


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
        model.load_state_dict(safetensors.torch.load_file(past.earlier[-1].weights))

    def split(self, fold: Fold) -> tuple[Fold, Keeper]:
        """What to learn from and to predict, and what chooses the epoch to keep."""
        return inner_split(fold, self.settings.best_epoch)

    @abstractmethod
    def phase(self, model: Model, feed: Feed, fold: Fold, past: Past) -> Phase: ...

    def fit(self, fold: Fold, past: Past) -> Generator[float, None, Fitted]:
        settings = self.settings
        assert settings.precision != "auto"
        assert settings.compile != "auto"
        seed = seed_from(settings.seed, fold.number, self.name)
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
        if saved := past.checkpoint.resume(
            lambda: {
                "training": training.state_dict(),
                "curves": curves,
                "batches": batches,
                "best": keeper.best,
            }
        ):
            training.load_state_dict(saved["training"])
            curves, batches, keeper.best = saved["curves"], saved["batches"], saved["best"]
        for beat in training:
            if beat.epoch_loss is not None:
                curves["train_loss"].append(beat.epoch_loss)
                if len(fold.watched_rows):
                    curves["valid_loss"].append(_watched_loss(model, feed, fold))
                keeper.consider(model, feed)
            yield share * beat.done
        keeper.restore(model)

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
        return Fitted(predictions, saved_weights(model), curves, speed)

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
            teachers, test = [past.earlier[-1], *past.teachers], fold.to_predict["test"]
            scores = torch.from_numpy(np.mean([t.predictions("test") for t in teachers], axis=0))
            if pseudo_labels == "hard":
                assert isinstance(model.target, Classes)
                scores, is_sure = model.target.harden(scores, *self.settings.pseudo_label.unsure)
                scores, test = scores[is_sure], test[is_sure.numpy()]
            rows, wanted = np.concatenate([rows, test]), torch.cat([wanted, scores])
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

    def __post_init__(self) -> None:
        if self.name:
            self.cost = 1.5 * self.settings.pseudo_label.length
            self.wants_teachers = wants_teachers(self.settings)

    def identity(self) -> object:
        others: Any = _PHASES | ({"pseudo_label": {"rounds"}} if self.name else {})
        return self.name, self.settings.model_dump(mode="json", exclude=others)

    def start(self, model: Model, past: Past) -> None:
        if self.name or self.settings.pretraining.epochs:
            super().start(model, past)

    def phase(self, model: Model, feed: Feed, fold: Fold, past: Past) -> Phase:
        settings, pseudo = self.settings, self.settings.pseudo_label
        examples = self._examples(model, feed, fold, past, pseudo.labels if self.name else None)
        epochs = max(1, round(self.epochs * pseudo.length)) if self.name else self.epochs
        phase = replace(self._plain_phase(model, examples, epochs, settings), mixup=settings.mixup)
        if not settings.hard_positives:
            return phase
        assert isinstance(model.target, Classes)
        return replace(phase, loss=partial(model.target.loss, hard=settings.hard_positives))


@dataclass
class Rank(NetworkStage):
    """Finishes with the rank loss. That needs hard labels, so nothing is mixed."""

    def __post_init__(self) -> None:
        self.cost = self.settings.rank_loss.epochs / self.epochs
        self.wants_teachers = wants_teachers(self.settings)

    def identity(self) -> object:
        return self.name, self.settings.model_dump(mode="json", exclude={"pretraining"})

    def phase(self, model: Model, feed: Feed, fold: Fold, past: Past) -> Phase:
        assert isinstance(model.target, Classes)
        own, has_rounds = self.settings.rank_loss, self.settings.pseudo_label.rounds > 0
        examples = self._examples(model, feed, fold, past, "hard" if has_rounds else None)
        phase = self._plain_phase(model, examples, own.epochs, own)
        return replace(phase, loss=Whole(model.target.rank_loss))


def _watched_loss(model: Model, feed: Feed, fold: Fold) -> float:
    outputs = outputs_of(model, feed, fold.watched_rows)
    wanted = model.target.encode(fold.watched_labels).to(outputs.device)
    return model.target.loss(outputs, wanted).mean().item()
