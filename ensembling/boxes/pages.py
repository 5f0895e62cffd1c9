"""How boxes are held in memory."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Boxes = NDArray[np.float64]
"""(boxes, 6): left, top, right and bottom in the original image's pixels, `LABEL`, `CONFIDENCE`.

True boxes keep the order of their file, and predicted ones have the surest first.
"""
Pages = NDArray[Any]
"""(rows,) of `Boxes`. It stands wherever another task has labels or scores."""

LABEL, CONFIDENCE, WIDTH = 4, 5, 6
UNKNOWN = -1
"""The label of a true box whose class no training page has."""
NO_BOXES: Boxes = np.empty((0, WIDTH))


def pages_of(boxes: Iterable[Boxes]) -> Pages:
    return np.fromiter(boxes, object)


def are_pages(values: NDArray[Any]) -> bool:
    return bool(values.dtype == object)


def counts_of(pages: Pages) -> NDArray[np.int64]:
    return np.fromiter(map(len, pages), np.int64)


def joined(pages: Iterable[Boxes]) -> Boxes:
    return np.concatenate([NO_BOXES, *pages])


def parted(boxes: Boxes, counts: NDArray[Any]) -> Pages:
    """The reverse of `joined`."""
    return pages_of(np.split(boxes, np.cumsum(counts))[:-1])


def centres(boxes: NDArray[Any]) -> NDArray[Any]:
    return np.asarray((boxes[:, :2] + boxes[:, 2:4]) / 2)


def points(boxes: Boxes) -> Boxes:
    """What is submitted and scored: each centre, in whole pixels."""
    return centres(boxes).round()


def tidied(boxes: NDArray[Any]) -> Boxes:
    """A page's predictions in order, and rounded so that a file holds them exactly."""
    rounded = np.hstack(
        [boxes[:, :LABEL].astype(float).round(2), boxes[:, LABEL:].astype(float).round(4)]
    )
    return rounded[np.argsort(-rounded[:, CONFIDENCE], kind="stable")]
