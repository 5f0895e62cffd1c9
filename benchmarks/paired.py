"""Bootstrap intervals. Rivals are scored on the same resamplings, so their gaps are paired."""

import numpy as np


def resamplings(n_units, n_draws):
    """(1 + draws, units): how often each unit occurs. The first is the sample itself."""
    counts = np.random.default_rng(0).multinomial(n_units, np.full(n_units, 1 / n_units), n_draws)
    return np.vstack([np.ones(n_units, int), counts])


def with_interval(values, form="+.3f"):
    """The sample's value and its 90% interval, from a value for each of the `resamplings`."""
    low, high = np.quantile(values[1:], [0.05, 0.95])
    return f"{values[0]:{form}} ({low:{form}} to {high:{form}})"
