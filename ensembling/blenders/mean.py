"""Equal weights."""

import numpy as np

from ensembling.blenders.base import Formula, Sample


def fit_mean(sample: Sample) -> Formula:
    return Formula(np.full(sample.n_members, 1 / sample.n_members))
