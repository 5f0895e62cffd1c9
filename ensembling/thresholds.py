"""Fitting the thresholds that turn scores into classes, for kappa and F1."""

from dataclasses import replace

import numpy as np

from ensembling.metrics.base import Floats, Metric, decide, default_thresholds, row_weights
from ensembling.metrics.point_f1 import best_cut
from ensembling.table import Scores, Task, Truth

_N_CUTS = 200
_N_SWEEPS = 10


def fit_thresholds(metric: Metric, task: Task, truth: Truth, scores: Scores) -> Floats:
    if task.kind == "detection":
        return best_cut(truth, scores)
    if task.kind == "multiclass":
        return _class_divisors(metric, task, truth, scores)
    if task.kind != "multilabel":
        return _cuts(metric, task, truth, scores[:, 0])
    one_label = replace(task, classes=task.classes[:1])
    columns = zip(truth.labels.T, scores.T, strict=True)
    return np.concatenate(
        [_cuts(metric, one_label, replace(truth, labels=y[:, None]), x) for y, x in columns]
    )


def _class_divisors(metric: Metric, task: Task, truth: Truth, scores: Scores) -> Floats:
    """Each class's frequency to one fitted power. A free threshold a class would overfit."""
    frequencies = np.bincount(truth.labels, minlength=len(task.classes)) + 1.0
    tried = [frequencies**power for power in (0, 0.25, 0.5, 0.75, 1)]
    found = [metric.tally(task, truth, decide(task, scores, one)).score() for one in tried]
    return np.asarray(tried[int(np.argmax(np.nan_to_num(found, nan=-np.inf)))])


def _cuts(metric: Metric, task: Task, truth: Truth, scores: Floats) -> Floats:
    """Moves one cut at a time to its best place, from the fixed cuts."""
    cuts = default_thresholds(task)
    # Quantiles alone would be too sparse among the highest scores, where a rare class's cut lies.
    spots = np.quantile(scores, np.linspace(0, 1, _N_CUTS // 2))
    grid = np.unique([*spots, *np.linspace(scores.min(), scores.max(), _N_CUTS // 2), *cuts])

    n_classes, n_bins = len(cuts) + 1, len(grid) + 1
    cells = truth.labels.ravel() * n_bins + np.searchsorted(grid, scores)
    histogram = np.bincount(cells, row_weights(truth), n_classes * n_bins).reshape(n_classes, -1)
    up_to = np.pad(histogram.cumsum(axis=1, dtype=np.float64), ((0, 0), (1, 0)))

    # With one row for each cell of the confusion matrix, a set of cuts is just a resampling.
    true, given = np.indices((n_classes, n_classes)).reshape(2, -1, *truth.labels.shape[1:])
    confusion = metric.tally(task, Truth(np.arange(len(true)).astype(object), true), given)

    places = np.array([-1, *np.searchsorted(grid, cuts), len(grid)])
    for _ in range(_N_SWEEPS):
        before = places.copy()
        for cut in range(1, n_classes):
            options = np.arange(max(places[cut - 1], 0), min(places[cut + 1] + 1, len(grid)))
            tried = np.tile(places[:, None], len(options))
            tried[cut] = options
            amounts = np.diff(up_to[:, tried + 1], axis=1).reshape(n_classes**2, -1)
            found = metric.sign * confusion.resampled(np.ascontiguousarray(amounts))
            found = np.nan_to_num(found, nan=-np.inf)
            best = options[found >= found.max() - 1e-12]
            if places[cut] not in best:
                places[cut] = best[len(best) // 2]
        if (places == before).all():
            break
    return np.asarray(grid[places[1:-1]])
