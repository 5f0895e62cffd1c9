"""Unbounded weights from CMA-ES on the metric itself. Negative weights occur."""

from collections.abc import Callable

import numpy as np

from ensembling.blenders.base import Formula, Sample, total_weight
from ensembling.blenders.objective import Objective
from ensembling.metrics.base import Floats

_SIGMA = 0.5


def fit_cma_es(sample: Sample) -> Formula:
    return Formula(search_weights(sample, sample.n_members))


def search_weights(sample: Sample, n_members: int, n_evaluations: int | None = None) -> Floats:
    """The first `n_members` weights start equal and end summing to one. Any others start at 0."""
    objective = Objective(sample, averages_only=False)
    # On logits, log loss also depends on the weights' sum, which is then a temperature.
    sum_is_free = sample.scale == "logits" and sample.metric.judges == "probabilities"

    def weights_at(points: Floats) -> Floats:
        return points / (n_members if sum_is_free else total_weight(points[:, :n_members]))

    best = minimise(
        lambda points: objective.of_weights(weights_at(points)),
        (np.arange(sample.n_members) < n_members).astype(float),
        n_evaluations or sample.options.evaluations,
        sample.options.seed,
    )
    return np.asarray(weights_at(best[None])[0])


def minimise(
    losses_of: Callable[[Floats], Floats], start: Floats, n_evaluations: int, seed: int
) -> Floats:
    """The best point seen. Each generation is scored in one call."""
    from cmaes import CMA

    if len(start) < 2:
        return start
    search = CMA(start.copy(), _SIGMA, seed=seed)
    best, lowest = start, losses_of(start[None])[0]
    for _ in range(n_evaluations // search.population_size):
        points = np.array([search.ask() for _ in range(search.population_size)])
        losses = np.minimum(losses_of(points), 1e300)
        search.tell(list(zip(points, losses.tolist(), strict=True)))
        if losses.min() < lowest:
            best, lowest = points[losses.argmin()], losses.min()
        if search.generation % 10 == 0 and search.should_stop():  # On few rows, asking is dear.
            break
    return best
