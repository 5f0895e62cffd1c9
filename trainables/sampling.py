"""Which training rows an epoch has, and how often: balanced, resampled, or fixed in advance.

All of it starts from a fold's training rows, after any inner split, so that no copy of a row is
ever on both sides.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainables.batches import Examples, Lesson
from trainables.data.dataset import Rows
from trainables.training_settings import Sampling

Labels = NDArray[np.int64]

_USUAL_GROWTH = {"none": 1.0, "median": 1.2, "max": 2.0}


def expected_growth(settings: Sampling) -> float:
    """Of an epoch. It is a guess, since what sizes a trial must not depend on the labels."""
    return 1.0 if settings.balance == "none" else _USUAL_GROWTH[settings.balance] * settings.scale


@dataclass(frozen=True, kw_only=True)
class Sampled(Examples):
    settings: Sampling
    labels: Labels
    draws: Tensor | None
    """(places, `offline`, draws). They stand for a set made in advance, at a part of its size."""
    is_plain: Tensor | None

    @classmethod
    def of(
        cls, examples: Examples, labels: Labels, settings: Sampling, n_draws: int, seed: int
    ) -> Sampled:
        rng, device = np.random.default_rng(seed), examples.wanted.device
        own = _balanced(labels, settings, rng)
        places = np.concatenate([own, np.arange(examples.n_labelled, len(examples.rows))])
        draws = torch.from_numpy(rng.random((len(places), settings.offline, n_draws), np.float32))
        is_first = torch.zeros(len(places), dtype=torch.bool)
        is_first[np.unique(places, return_index=True)[1]] = True
        return cls(
            examples.fetch,
            examples.rows[places],
            examples.wanted[places],
            examples.weights[places],
            len(own),
            examples.n_drawn,
            settings=settings,
            labels=labels[own],
            draws=draws.to(device) if settings.offline else None,
            is_plain=is_first.to(device) if settings.originals == "plain" else None,
        )

    def labelled(self, rng: np.random.Generator, epoch: int) -> Rows:
        if not self.settings.resample:
            return super().labelled(rng, epoch)
        share, final = self.settings.resample**epoch, np.array(self.settings.final_weights)
        weights = share * _evening(self.labels)
        weights += (1 - share) * (final[self.labels] if len(final) else 1)
        return rng.choice(self.n_labelled, self.n_labelled, p=weights / weights.sum())

    def lesson(self, places: Rows) -> Lesson:
        lesson = super().lesson(places)
        if self.draws is not None:
            copies = torch.randint(self.settings.offline, (len(places),))
            lesson = lesson._replace(draws=self.draws[torch.from_numpy(places), copies])
        return lesson if self.is_plain is None else lesson._replace(is_plain=self.is_plain[places])


@dataclass(frozen=True, kw_only=True)
class Replaced(Examples):
    """Some batches give way to a draw in which the classes are equal, and some to a uniform one."""

    labels: Labels
    balanced: float
    uniform: float

    def order(self, batch_size: int, rng: np.random.Generator, epoch: int) -> Rows:
        order, n_rows = super().order(batch_size, rng, epoch), self.n_labelled
        chance = rng.random(n_rows // batch_size + 1).repeat(batch_size)[:n_rows]
        order = np.where(chance >= 1 - self.uniform, rng.choice(n_rows, n_rows), order)
        if not self.balanced:
            return order
        weights = _evening(self.labels)
        even = rng.choice(n_rows, n_rows, p=weights / weights.sum())
        return np.where(chance < self.balanced, even, order)


def _evening(labels: Labels) -> NDArray[np.float64]:
    """Each row's weight: the total over the count of its class."""
    return np.asarray(len(labels) / np.bincount(labels)[labels])


def _balanced(labels: Labels, settings: Sampling, rng: np.random.Generator) -> Rows:
    if settings.balance == "none":
        return np.arange(len(labels))
    classes = [rng.permutation(np.flatnonzero(labels == one)) for one in np.unique(labels)]
    sizes = [len(rows) for rows in classes]
    usual = float(np.median(sizes)) if settings.balance == "median" else max(sizes)
    target = max(1, round(settings.scale * usual))
    return np.concatenate(
        [np.resize(rows, target if settings.trim else max(target, len(rows))) for rows in classes]
    )
