"""The order in which a page is read: down each column, and the columns from right to left."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembling.boxes.pages import centres

_ACROSS = 15
"""A step across counts as much as this many down, so that clusters are columns."""
_REACH = 0.15
_RIGHT_FIRST = 4
"""Enough that only the parts of one column are put in order by their height."""
_FEWEST_A_SIDE = 20
"""A page of larger characters is taken for a part of one, or no two would be in reach."""


def on_a_whole_page(boxes: NDArray[Any], size: Any) -> NDArray[Any]:
    """The centres as parts of the page's width and height."""
    usual = np.median(boxes[:, 2:4] - boxes[:, :2], axis=0)
    return np.asarray(centres(boxes) / np.maximum(size, _FEWEST_A_SIDE * usual))


def columns_of(boxes: NDArray[Any], size: Any) -> list[NDArray[np.int64]]:
    """The places of each column's boxes, on a page of this width and height."""
    from sklearn.cluster import DBSCAN

    if not len(boxes):
        return []
    places = on_a_whole_page(boxes, size) * (_ACROSS, 1)
    found = DBSCAN(_REACH, min_samples=1, algorithm="kd_tree").fit_predict(places)
    downwards = np.argsort(places[:, 1], kind="stable")
    columns = [downwards[found[downwards] == column] for column in range(found.max() + 1)]
    return sorted(columns, key=lambda column: places[column].mean(axis=0) @ (-_RIGHT_FIRST, 1))


def reading_order(boxes: NDArray[Any], size: Any) -> NDArray[np.int64]:
    return np.concatenate([np.empty(0, np.int64), *columns_of(boxes, size)])
