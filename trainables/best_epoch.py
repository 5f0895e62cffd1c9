"""Choosing the epoch to keep and when to slow or stop, on training rows set aside for it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ensembling.metrics import METRICS
from ensembling.table import Truth
from trainables import team
from trainables.checkpoint import State
from trainables.data.dataset import Fold, Rows
from trainables.feed import Feed
from trainables.model import Model
from trainables.training_settings import NetworkSettings, RateDecay

OTHER_CHECKPOINTS = ("loss", "last")


@dataclass
class Keeper:
    """Remembers the best weights so far, and how long they have stood.

    Without `inner` rows it leaves the last epoch's.
    """

    inner: Fold | None = None
    by: str = "loss"
    patience: int | None = None
    decay: RateDecay = field(default_factory=RateDecay)
    by_loss: Keeper | None = None
    """Where three checkpoints are kept."""
    best: State = field(default_factory=dict)
    last: State = field(default_factory=dict)
    merits: list[float] = field(default_factory=list)
    """Of this phase's epochs."""

    def consider(self, model: Model, feed: Feed, is_epoch: bool = True) -> None:
        """What an earlier phase passed on may stay the best, but is no epoch of this one."""
        if self.inner is None:
            return
        merit = team.agree(self._merit(model, feed, self.inner))
        self.merits += [merit] * is_epoch
        if merit >= self.best.get("merit", -math.inf):  # Never, where it is undefined.
            self.best = {"merit": merit, "weights": _copied(model)}
        if self.by_loss:
            self.by_loss.consider(model, feed, is_epoch)
            self.last = _copied(model)

    @property
    def has_given_up(self) -> bool:
        return self.patience is not None and self.patience in self._waits()

    @property
    def rate_share(self) -> float:
        if self.decay.kind != "plateau":
            return 1.0
        drops = sum(wait > 0 and wait % self.decay.patience == 0 for wait in self._waits())
        return self.decay.factor**drops

    def restore(self, model: Model) -> None:
        if self.best:
            model.load_state_dict(self.best["weights"])

    def others(self) -> dict[str, State]:
        if not self.by_loss:
            return {}
        weights = self.by_loss.best.get("weights", self.last), self.last
        return dict(zip(OTHER_CHECKPOINTS, weights, strict=True))

    def state_dict(self) -> State:
        by_loss = self.by_loss and self.by_loss.state_dict()
        return {"best": self.best, "last": self.last, "merits": self.merits, "by_loss": by_loss}

    def load_state_dict(self, state: State) -> None:
        self.best, self.last, self.merits = state["best"], state["last"], state["merits"]
        if self.by_loss:
            self.by_loss.load_state_dict(state["by_loss"])

    def _waits(self) -> Iterator[int]:
        """After each epoch, how many have passed since a better one. An undefined one is free."""
        top, wait = -math.inf, 0
        for merit in self.merits:
            if not math.isnan(merit):
                top, wait = (merit, 0) if merit > top else (top, wait + 1)
                yield wait

    def _merit(self, model: Model, feed: Feed, inner: Fold) -> float:
        outputs, labels = outputs_of(model, feed, inner.train_rows), inner.train_labels
        if self.by != "loss":
            truth = Truth(inner.train_rows.astype(object), labels, weights=inner.train_weights)
            scores = model.to_scores(outputs).cpu().numpy()
            return float(METRICS[self.by].score(inner.task, truth, scores))
        wanted = model.target.encode(labels).to(outputs.device)
        losses = model.over_heads(model.target.loss, outputs, wanted)
        return -float(losses.cpu().numpy() @ inner.train_weights)


def _copied(model: Model) -> State:
    return {name: value.clone() for name, value in model.state_dict().items()}


def inner_split(fold: Fold, settings: NetworkSettings) -> tuple[Fold, Keeper]:
    """The same in every phase, so that none has learnt from the rows that judge another."""
    own = settings.best_epoch
    if own.by == "last":
        return fold, Keeper()
    outer, inner = fold.split(own.share)
    by_loss = Keeper(inner) if settings.pairs.epochs and settings.pairs.checkpoints == 3 else None
    return outer, Keeper(inner, own.by, own.patience, settings.rate_decay, by_loss)


def outputs_of(model: Model, feed: Feed, rows: Rows) -> Tensor:
    """Of the plain view."""
    return torch.cat([model.outputs(feed(chunk)) for chunk in model.chunks(rows)])
