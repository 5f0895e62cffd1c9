"""The stage that trains a network: first on the labels, then with pseudo-labels."""

import math
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.torch
import torch

from trainables import team
from trainables.data.dataset import Fold
from trainables.digests import digest, seed_from
from trainables.families.base import Past, Stage
from trainables.feed import Feed, feed_for
from trainables.loop import DivergedError, Examples, Phase, Training
from trainables.model import Model, saved_weights
from trainables.timing import FORWARD_SHARE
from trainables.training_settings import NetworkSettings
from trainables.units import Fitted, Unit


def n_drawn(settings: NetworkSettings, n_train: int, n_test: int) -> int:
    """The test rows in each epoch of a pseudo-label round."""
    return min(n_test, math.ceil(settings.pseudo_label.share * n_train))


@dataclass
class Round(Stage):
    """Round 0 learns from the labels. Each later round goes on from the one before, and adds
    that round's soft predictions for the test rows. So fold k's only teacher is fold k's model."""

    new_model: Callable[[], Model]
    settings: NetworkSettings
    number: int

    def __post_init__(self) -> None:
        self.cost = 1.5 * self.settings.pseudo_label.length if self.number else 1.0

    def identity(self) -> object:
        # Later rounds do not change earlier ones, so trials that differ only in those share them.
        later: Any = {"pseudo_label": {"rounds"} if self.number else True}
        return self.number, self.settings.model_dump(mode="json", exclude=later)

    def fit(self, fold: Fold, past: Past) -> Generator[float, None, Fitted]:
        settings = self.settings
        assert settings.precision != "auto"
        assert settings.compile != "auto"
        seed = seed_from(settings.seed, fold.number, self.number)
        torch.manual_seed(seed)
        model = self.new_model()
        feed = feed_for(model.front, digest(model.front.shape, settings.signal.model_dump()), fold)
        model.front.load_state_dict(feed.front.state_dict())
        phase = self._phase(model, feed, fold, past.earlier[-1] if past.earlier else None)

        n_predicted = sum(map(len, fold.to_predict.values()))
        predicting = FORWARD_SHARE * model.views * n_predicted
        share = 1 - predicting / (predicting + phase.epochs * len(phase.examples))
        training = Training(model, [phase], settings.precision, settings.compile, seed)
        curves: dict[str, list[float]] = {"train_loss": [], "valid_loss": []}
        batches: dict[str, list[torch.Tensor]] = {part: [] for part in fold.to_predict}
        if saved := past.checkpoint.resume(
            lambda: {"training": training.state_dict(), "curves": curves, "batches": batches}
        ):
            training.load_state_dict(saved["training"])
            curves, batches = saved["curves"], saved["batches"]
        for beat in training:
            if beat.epoch_loss is not None:
                curves["train_loss"].append(beat.epoch_loss)
                if len(fold.watched_rows):
                    curves["valid_loss"].append(_watched_loss(model, feed, fold))
            yield share * beat.done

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

    def _phase(self, model: Model, feed: Feed, fold: Fold, teacher: Unit | None) -> Phase:
        settings = self.settings
        assert settings.epochs != "auto"
        rows, wanted = fold.train_rows, model.target.encode(fold.train_labels)
        model.target.fit(wanted)
        model.standardise.fit(torch.from_numpy(fold.metadata[rows]))
        epochs, drawn = settings.epochs, 0
        if teacher is not None:
            model.load_state_dict(safetensors.torch.load_file(teacher.weights))
            rows = np.concatenate([rows, fold.to_predict["test"]])
            wanted = torch.cat([wanted, torch.from_numpy(teacher.predictions("test"))])
            epochs = max(1, round(epochs * settings.pseudo_label.length))
            drawn = n_drawn(settings, len(fold.train_rows), len(fold.to_predict["test"]))
        weights = torch.ones(len(rows))
        weights[: len(fold.train_rows)] = torch.from_numpy(fold.train_weights)
        wanted, weights = wanted.to(team.device()), weights.to(team.device())
        return Phase(
            Examples(feed, rows, wanted, weights, len(fold.train_rows), drawn),
            model.target.loss,
            epochs,
            settings.batch_size,
            settings.learning_rate,
            settings.weight_decay,
        )


def _watched_loss(model: Model, feed: Feed, fold: Fold) -> float:
    outputs = torch.cat([model.outputs(feed(chunk)) for chunk in model.chunks(fold.watched_rows)])
    wanted = model.target.encode(fold.watched_labels).to(outputs.device)
    return model.target.loss(outputs, wanted).mean().item()
