"""A page's boxes as one cell of a table, in which a few fields repeat with spaces between."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ensembling.boxes.pages import (
    CONFIDENCE,
    LABEL,
    UNKNOWN,
    WIDTH,
    Boxes,
    Pages,
    joined,
    pages_of,
    points,
    tidied,
)
from ensembling.csv_tables import place
from ensembling.errors import InputError, suggest

ANY_CLASS = "box"
"""The one class of a task whose labels are ignored."""
_FOUR_NUMBERS = r"(?:\s+[-+]?[\d.]+){4}"
PATTERN = rf"^(?:\S+{_FOUR_NUMBERS}(?:\s+|$))+$|[^\s\d.,;|]\d*{_FOUR_NUMBERS}"
"""Found in a cell of true boxes, and in most that were meant to be one."""

_TRUE = ("label", "x", "y", "width", "height")
_PREDICTED = (*_TRUE, "confidence")


def classes_in(cells: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({name for cell in cells for name in cell.split()[:: len(_TRUE)]}))


def shown_name(name: str) -> str:
    """The character itself, for a class that is named by its code point."""
    code = int(name[2:], 16) if re.fullmatch(r"U\+[0-9A-Fa-f]{4,5}", name) else 0
    return chr(code) if unicodedata.category(chr(code))[0] not in "CZ" else name


def read_true(
    frame: pd.DataFrame, column: str, source: Path | str, classes: Sequence[str]
) -> Pages:
    """A class that is not among `classes` stays, as a box that nothing can match."""
    return _read(frame, column, source, classes, _TRUE)


def read_predicted(
    frame: pd.DataFrame, column: str, source: Path | str, classes: Sequence[str]
) -> Pages:
    return pages_of(map(tidied, _read(frame, column, source, classes, _PREDICTED)))


def predicted_cells(pages: Pages, classes: Sequence[str]) -> list[str]:
    return [
        " ".join(
            f"{classes[int(label)]} {x:.8g} {y:.8g} {right - x:.8g} {bottom - y:.8g} {sure:g}"
            for x, y, right, bottom, label, sure in boxes.tolist()
        )
        for boxes in pages
    ]


def point_cells(pages: Pages, classes: Sequence[str]) -> list[str]:
    return [
        " ".join(
            f"{classes[int(label)]} {int(x)} {int(y)}"
            for label, (x, y) in zip(boxes[:, LABEL].tolist(), points(boxes).tolist(), strict=True)
        )
        for boxes in pages
    ]


def _read(
    frame: pd.DataFrame,
    column: str,
    source: Path | str,
    classes: Sequence[str],
    fields: Sequence[str],
) -> Pages:
    codes = {name: at for at, name in enumerate(classes)}
    unknown = 0 if tuple(classes) == (ANY_CLASS,) else UNKNOWN
    pages = []
    for line, cell in frame[column].fillna("").astype(str).items():
        words = cell.split()
        try:
            names, boxes = _parse(words, fields)
            boxes[:, LABEL] = [codes.get(name, unknown) for name in names]
            if fields == _PREDICTED and (odd := boxes[:, LABEL] == UNKNOWN).any():
                name = names[odd.argmax()]
                raise ValueError(f"{name!r} is not a training class. {suggest(name, classes)}"[:-1])
        except ValueError as error:
            raise InputError(
                f"{place(frame, line, source)}: {error}. Each box in {column!r} is written as"
                f" `{' '.join(fields)}`, where x and y are its top left corner. Only spaces part"
                " the fields and the boxes, so a label cannot have one."
            ) from None
        pages.append(boxes)
    if len(every := joined(pages)) and every[:, :LABEL].max() <= 2:
        raise InputError(f"{source} has boxes as parts of the image. Give them in pixels.")
    return pages_of(pages)


def _parse(words: list[str], fields: Sequence[str]) -> tuple[list[str], Boxes]:
    if len(words) % len(fields):
        raise ValueError(f"its {len(words)} fields are not a multiple of {len(fields)}")
    names = words[:: len(fields)]
    del words[:: len(fields)]
    numbers = np.array(words, float).reshape(len(names), len(fields) - 1)
    boxes = np.ones((len(names), WIDTH))
    boxes[:, :2], boxes[:, 2:4] = numbers[:, :2], numbers[:, :2] + numbers[:, 2:4]
    if fields == _PREDICTED:
        boxes[:, CONFIDENCE] = numbers[:, -1]
    faults = {
        "a number that is not finite": ~np.isfinite(numbers).all(axis=1),
        "a negative size": (numbers[:, 2:4] < 0).any(axis=1),
        "a confidence outside 0 to 1": np.abs(boxes[:, CONFIDENCE] - 0.5) > 0.5,
    }
    for fault, has_it in faults.items():
        if has_it.any():
            raise ValueError(f"box {has_it.argmax() + 1} has {fault}")
    return names, boxes
