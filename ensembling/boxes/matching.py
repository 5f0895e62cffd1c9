"""Which predicted boxes find which true ones, by the Kuzushiji competition's rule."""

import numpy as np
from numpy.typing import NDArray

from ensembling.boxes.pages import LABEL, Boxes, Pages, points

MISSED = -1


def matches(true: Boxes, predicted: Boxes, by_label: bool = True) -> NDArray[np.int64]:
    """For each predicted box, the place of the true one that it finds, or `MISSED`."""
    from ensembling.boxes.kernels import match

    true, labels = np.array(true), predicted[:, LABEL] * by_label
    true[:, LABEL] *= by_label
    matched = np.full(len(predicted), MISSED)
    match(true, points(predicted), labels, matched)
    return matched


def all_hits(true: Pages, predicted: Pages) -> NDArray[np.bool_]:
    """For each predicted box of every page, whether it finds one.

    The surest come first, so dropping those under any threshold leaves the others' answers.
    """
    each = (matches(*page) != MISSED for page in zip(true, predicted, strict=True))
    return np.concatenate([np.empty(0, bool), *each])


def all_found(true: Pages, predicted: Pages) -> NDArray[np.bool_]:
    """For each true box of every page, whether it is found."""
    pairs = zip(true, predicted, strict=True)
    return np.concatenate(
        [np.isin(np.arange(len(one)), matches(one, other)) for one, other in pairs]
    )
