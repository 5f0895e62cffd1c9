"""F1 of labelled points against true boxes, with the counts added over all pages."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembling.boxes.matching import all_hits
from ensembling.boxes.pages import CONFIDENCE, Pages, counts_of, joined, pages_of
from ensembling.metrics.base import (
    Answers,
    Floats,
    Metric,
    Sums,
    Tally,
    default_thresholds,
    row_weights,
)
from ensembling.table import Task, Truth

MOST_A_PAGE = 1200
_N_CUTS = 100


class PointF1(Metric):
    name = "point_f1"
    greater_is_better = True
    kinds = ("detection",)
    judges = "classes"
    fits_thresholds = True

    def answers(self, task: Task, scores: Pages, thresholds: Floats | None = None) -> Answers:
        (cut,) = default_thresholds(task) if thresholds is None else thresholds
        return pages_of(boxes[boxes[:, CONFIDENCE] >= cut][:MOST_A_PAGE] for boxes in scores)

    def tally(self, task: Task, truth: Truth, answers: Answers) -> Tally:
        return Sums.of(truth, [*page_terms(truth.labels, answers)], f1_of)


def page_terms(true: Pages, answers: Pages) -> Floats:
    """(2, pages): twice the hits, and the true and the predicted boxes together."""
    counts = counts_of(answers)
    hits = np.bincount(np.repeat(np.arange(len(true)), counts), all_hits(true, answers), len(true))
    return np.array([2 * hits, counts_of(true) + counts], float)


def f1_of(terms: Floats) -> Floats:
    return np.asarray(terms[0] / np.maximum(terms[1], 1e-300))


def best_cut(truth: Truth, pages: Pages) -> Floats:
    """The middle one of the thresholds that score best."""
    weights = row_weights(truth)
    by_cut = _f1_by_cut(
        joined(pages)[:, CONFIDENCE],
        all_hits(truth.labels, pages),
        np.repeat(weights, counts_of(pages)),
        float(weights @ counts_of(truth.labels)),
    )
    best = np.flatnonzero(by_cut == by_cut.max())
    return np.array([(1 + best[len(best) // 2]) / _N_CUTS])


class BestCutF1(Metric):
    """What blenders see in place of `PointF1`: rows are candidate boxes, and the cut is free.

    A true box that no candidate finds is a positive row to which every member gives 0.
    """

    name = "best_cut_f1"
    greater_is_better = True
    kinds = ("binary",)
    judges = "values"

    def tally(self, task: Task, truth: Truth, answers: Answers) -> Tally:
        raise NotImplementedError("It only guides a search for weights.")

    def searcher(self, task: Task, truth: Truth) -> Callable[[Answers], Floats]:
        hits, weights = truth.labels, row_weights(truth)
        n_true = weights @ hits
        return lambda stack: np.array(
            [_f1_by_cut(one[:, 0], hits, weights, n_true).max() for one in stack]
        )


def _f1_by_cut(confidences: Floats, hits: NDArray[Any], weights: Floats, n_true: float) -> Floats:
    """At each multiple of 1 / `_N_CUTS` above 0."""
    bins = (confidences * _N_CUTS + 1e-6).astype(np.int64)
    kept, found = (
        np.bincount(bins, each, _N_CUTS + 1)[::-1].cumsum()[::-1][1:]
        for each in (weights, weights * hits)
    )
    return f1_of(np.array([2 * found, n_true + kept]))
