"""Weights that are not negative and sum to one, from SciPy's Nelder-Mead on the metric itself."""

import numpy as np

from ensembling.blenders.base import Formula, Sample
from ensembling.blenders.objective import Objective
from ensembling.metrics.base import Floats


def fit_nelder_mead(sample: Sample) -> Formula:
    from scipy.optimize import minimize

    objective = Objective(sample, averages_only=True)
    start = np.ones(sample.n_members)
    # SciPy's own first simplex is too small to cross the flat steps of AUC or accuracy.
    simplex = np.vstack([start, start + np.eye(sample.n_members) * sample.n_members / 2])
    found = minimize(
        lambda point: min(objective.of_weights(_shares(point)[None])[0], 1e300),
        start,
        method="Nelder-Mead",
        options={
            "maxfev": sample.options.evaluations,
            "initial_simplex": simplex,
            "adaptive": sample.n_members > 2,
            "xatol": 1e-2,
            "fatol": 1e-7,
        },
    )
    return Formula(_shares(found.x))


def _shares(point: Floats) -> Floats:
    kept = np.maximum(point, 0) if point.max() > 0 else np.ones_like(point)
    return np.asarray(kept / kept.sum())
