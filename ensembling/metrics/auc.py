"""The area under the ROC curve, averaged over the classes or labels that have both outcomes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembling.metrics.base import Answers, Counts, Floats, Metric, Tally, indicators, row_weights
from ensembling.table import Task, Truth

POSITIVE, HALF_NEGATIVE, NEGATIVE = 0, 1, 2
"""The steps of a walk. Half of a step's value is the share of its row that counts as negative."""

_MOST_BINS = 16_384
_MOST_UNRESOLVED = 5e-3
"""A search sorts instead of binning when more than this share of the pairs fall in one bin."""


class Auc(Metric):
    name = "auc"
    greater_is_better = True
    kinds = ("binary", "multiclass", "multilabel")
    judges = "order"

    def tally(self, task: Task, truth: Truth, answers: Answers) -> Tally:
        columns = zip(answers.T, indicators(task, truth.labels).T, strict=True)
        walks = [_walk(scores, true) for scores, true in columns if true.any() and not true.all()]
        return _Walks(walks, truth.weights)

    def searcher(self, task: Task, truth: Truth) -> Callable[[Answers], Floats]:
        from ensembling.kernels import binned_areas

        positive = np.ascontiguousarray(indicators(task, truth.labels).T)
        usable = np.flatnonzero(positive.any(axis=1) & ~positive.all(axis=1))
        weights = row_weights(truth).astype(np.float32)
        n_bins = min(_MOST_BINS, 2 * len(truth) + 1024)

        def search(stack: Answers) -> Floats:
            areas = np.empty((len(usable), len(stack)))
            by_column = stack.transpose(2, 0, 1)
            for area, column in zip(areas, usable, strict=True):
                scores = np.ascontiguousarray(by_column[column], np.float32)
                unresolved = np.empty(len(stack))
                ends = scores.min(axis=1), scores.max(axis=1)
                binned_areas(scores, *ends, positive[column], weights, n_bins, area, unresolved)
                for crowded in np.flatnonzero(unresolved > _MOST_UNRESOLVED):
                    walk = _walk(scores[crowded], positive[column])
                    area[crowded] = _Walks([walk], truth.weights).score()
            return _mean_where_defined(areas)

        return search


Walk = tuple[NDArray[np.int32], NDArray[np.int8]]


def _walk(scores: Floats, positive: NDArray[np.bool_]) -> Walk:
    """The rows from the lowest score to the highest, and the step that each takes.

    A negative that ties with positives is visited twice at half its weight, before and after them,
    so that whoever follows the walk needs no case for ties.
    """
    rows = np.argsort(scores).astype(np.int32)
    ordered, is_positive = scores[rows], positive[rows]
    steps = np.where(is_positive, np.int8(POSITIVE), np.int8(NEGATIVE))
    rises = ordered[1:] != ordered[:-1]
    if (rises | (is_positive[1:] == is_positive[:-1])).all():
        return rows, steps
    level = np.concatenate([[0], np.cumsum(rises)])
    tied = ~is_positive & (np.bincount(level, is_positive) > 0)[level]
    steps[tied] = HALF_NEGATIVE
    order = np.argsort(np.append(3 * level + is_positive, 3 * level[tied] + 2), kind="stable")
    return np.append(rows, rows[tied])[order], np.append(steps, steps[tied])[order]


@dataclass(frozen=True)
class _Walks:
    walks: list[Walk]
    weights: NDArray[np.float64] | None

    def score(self) -> float:
        areas = np.full((len(self.walks), 1), np.nan)
        for area, (rows, steps) in zip(areas, self.walks, strict=True):
            weights: Any = 1.0 if self.weights is None else self.weights[rows]
            below, positives = np.cumsum(weights * steps / 2), weights * (steps == POSITIVE)
            if pairs := below[-1] * positives.sum():
                area[0] = (below * positives).sum() / pairs
        return float(_mean_where_defined(areas)[0])

    def resampled(self, counts: Counts) -> Floats:
        from ensembling.kernels import walk_counted_rows

        areas = np.empty((len(self.walks), counts.shape[1]))
        weights = np.empty(0) if self.weights is None else self.weights
        for area, (rows, steps) in zip(areas, self.walks, strict=True):
            walk_counted_rows(rows, steps, weights, counts, area)
        return _mean_where_defined(areas)


def _mean_where_defined(areas: Floats) -> Floats:
    defined = ~np.isnan(areas)
    with np.errstate(invalid="ignore"):
        return np.asarray(areas.sum(axis=0, where=defined) / defined.sum(axis=0))
