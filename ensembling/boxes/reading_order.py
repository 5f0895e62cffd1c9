"""The order in which a page is read: down each column, and the columns from right to left."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_ACROSS = 15
"""A step across counts as much as this many down, so that clusters are columns."""
_REACH = 0.15
_RIGHT_FIRST = 4
"""Enough that only the parts of one column are put in order by their height."""


def columns_of(places: NDArray[Any]) -> list[NDArray[np.int64]]:
    """From (characters, 2) of x and y as parts of the page, to each column's characters."""
    from sklearn.cluster import DBSCAN

    if not len(places):
        return []
    stretched = places * (_ACROSS, 1)
    found = DBSCAN(_REACH, min_samples=1, algorithm="kd_tree").fit_predict(stretched)
    downwards = np.argsort(places[:, 1], kind="stable")
    columns = [downwards[found[downwards] == column] for column in range(found.max() + 1)]
    return sorted(columns, key=lambda column: stretched[column].mean(axis=0) @ (-_RIGHT_FIRST, 1))


def reading_order(places: NDArray[Any]) -> NDArray[np.int64]:
    return np.concatenate([np.empty(0, np.int64), *columns_of(places)])
