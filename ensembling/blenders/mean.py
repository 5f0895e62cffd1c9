"""Equal weights."""

from collections.abc import Sequence

import numpy as np

from ensembling.blenders.base import Formula, Sample
from ensembling.boxes.fusion import fuse
from ensembling.boxes.pages import are_pages
from ensembling.table import Scores


def fit_mean(sample: Sample) -> Formula:
    return Formula(np.full(sample.n_members, 1 / sample.n_members))


def mean_of(each: Sequence[Scores]) -> Scores:
    """Of several models' predictions for the same rows."""
    if are_pages(each[0]):
        return fuse(np.full(len(each), 1 / len(each)), np.stack(each))
    return sum(each[1:], each[0]) / len(each)
