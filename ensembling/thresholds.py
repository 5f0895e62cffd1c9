"""Fitting the thresholds that turn scores into classes, for kappa and F1."""

from dataclasses import replace

import numpy as np

from ensembling.metrics.base import Floats, Metric, decide, default_thresholds, row_weights
from ensembling.table import Scores, Task, Truth

_N_CUTS = 200
_N_SWEEPS = 4


def fit_thresholds(metric: Metric, task: Task, truth: Truth, scores: Scores) -> Floats:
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

    # Rows with one label between two neighbouring places always go together: count them as one.
    n_classes = len(cuts) + 1
    cells = np.searchsorted(grid, scores) * n_classes + truth.labels.ravel()
    weights = np.bincount(cells, row_weights(truth)).astype(np.float64)
    filled = np.flatnonzero(weights)
    bins, labels = np.divmod(filled, n_classes)
    shape = (-1, *truth.labels.shape[1:])
    merged = Truth(filled.astype(object), labels.reshape(shape), weights=weights[filled])

    def quality(places: list[int]) -> float:
        answers = np.searchsorted(places, bins).reshape(shape)
        score = metric.sign * metric.tally(task, merged, answers).score()
        return -np.inf if np.isnan(score) else score

    places = [int(place) for place in np.searchsorted(grid, cuts)]
    for _ in range(_N_SWEEPS if len(cuts) > 1 else 1):
        before = list(places)
        for cut in range(len(places)):
            bounds = [0, *places, len(grid) - 1]
            tried = range(bounds[cut], bounds[cut + 2] + 1)
            found = np.array([quality([*places[:cut], at, *places[cut + 1 :]]) for at in tried])
            best = np.array(tried)[found == found.max()]
            if places[cut] not in best:
                places[cut] = int(best[len(best) // 2])
        if places == before:
            break
    return np.asarray(grid[places])
