"""Choosing the epoch to keep, on training rows that are set aside for it."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from ensembling.metrics.auc import Auc
from ensembling.table import Truth
from trainables import team
from trainables.checkpoint import State
from trainables.data.dataset import Fold, Rows, evenly
from trainables.feed import Feed
from trainables.model import Model
from trainables.training_settings import BestEpoch


@dataclass
class Keeper:
    """Remembers the best weights so far. Without `inner` rows it leaves the last epoch's."""

    inner: Fold | None = None
    by: str = "loss"
    best: State = field(default_factory=dict)

    def consider(self, model: Model, feed: Feed) -> None:
        if self.inner is None:
            return
        merit = team.agree(self._merit(model, feed, self.inner))
        if merit >= self.best.get("merit", -math.inf):  # Never, where it is undefined.
            weights = {name: value.clone() for name, value in model.state_dict().items()}
            self.best = {"merit": merit, "weights": weights}

    def restore(self, model: Model) -> None:
        if self.best:
            model.load_state_dict(self.best["weights"])

    def _merit(self, model: Model, feed: Feed, inner: Fold) -> float:
        outputs, labels = outputs_of(model, feed, inner.train_rows), inner.train_labels
        if self.by == "auc":
            truth = Truth(inner.train_rows.astype(object), labels, weights=inner.train_weights)
            return float(Auc().score(inner.task, truth, model.target.scores(outputs).cpu().numpy()))
        losses = model.target.loss(outputs, model.target.encode(labels).to(outputs.device))
        return -float(losses.cpu().numpy() @ inner.train_weights)


def inner_split(fold: Fold, settings: BestEpoch) -> tuple[Fold, Keeper]:
    """The same in every phase, so that none has learnt from the rows that judge another."""
    if settings.by == "last":
        return fold, Keeper()
    n_rows = len(fold.train_rows)
    shuffled = np.random.default_rng(0).permutation(n_rows)
    by_label = shuffled[np.lexsort(fold.train_labels[shuffled].reshape(n_rows, -1).T)]
    is_inner = np.isin(np.arange(n_rows), evenly(by_label, max(2, round(settings.share * n_rows))))
    outer, inner = (
        replace(
            fold,
            train_rows=fold.train_rows[taken],
            train_labels=fold.train_labels[taken],
            train_weights=fold.train_weights[taken],
        )
        for taken in (~is_inner, is_inner)
    )
    return outer, Keeper(inner, settings.by)


def outputs_of(model: Model, feed: Feed, rows: Rows) -> Tensor:
    """Of the plain view."""
    return torch.cat([model.outputs(feed(chunk)) for chunk in model.chunks(rows)])
