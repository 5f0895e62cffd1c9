"""Columns of the table as a model's inputs: numbers as they are, and text as categories."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ensembling.csv_tables import find_column, numbers
from trainables.data import images
from trainables.data.layout import Column
from trainables.data.listing import Listing

_MOST_CATEGORIES = 100
_MISSING = ("", "na", "n/a", "nan", "null")
_NUMBER = r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?"


def describe(frame: pd.DataFrame, names: Sequence[str], path: Path) -> tuple[Column, ...]:
    """From the training rows. It reads no label, so one description serves every fold."""
    columns = []
    for name in (find_column(frame, name, path) for name in names):
        cells = frame[name]
        # A few odd cells among numbers are mistakes, for `encode` to name, and not categories.
        if cells[_is_given(cells)].str.fullmatch(_NUMBER).mean() > 0.9:
            columns.append(Column(name=name, categories=None))
        else:
            commonest = cells.value_counts().index[:_MOST_CATEGORIES]
            columns.append(Column(name=name, categories=tuple(sorted(commonest))))
    return tuple(columns)


def encode(frame: pd.DataFrame, columns: Sequence[Column], path: Path | str) -> NDArray[np.float32]:
    """(rows, the columns' widths), with NaN for a missing number and zeros for a new category."""
    parts = [np.empty((len(frame), 0))]
    for column in columns:
        name = find_column(frame, column.name, path)
        if column.categories is None:
            given, values = _is_given(frame[name]), np.full(len(frame), np.nan)
            values[given] = numbers(frame[given], name, path)
            parts.append(np.column_stack([values, ~given]))
        else:
            positions = pd.Index(column.categories).get_indexer(pd.Index(frame[name]))
            parts.append(positions[:, None] == np.arange(column.width))
    return np.hstack(parts, dtype=np.float32)


def of_listing(listing: Listing, columns: Sequence[Column], with_size: bool) -> NDArray[np.float32]:
    encoded = encode(listing.frame, columns, listing.path)
    if not with_size:
        return encoded
    sizes = np.log([images.original_size(item) for item in listing.items])
    return np.hstack([encoded, sizes], dtype=np.float32)


def original_sizes(metadata: NDArray[Any]) -> NDArray[np.float64]:
    """(rows, 2) of widths and heights, back from where `of_listing` put them."""
    return np.asarray(np.exp(metadata[:, -2:].astype(float)).round())


def _is_given(cells: pd.Series[str]) -> NDArray[np.bool_]:
    return ~cells.str.casefold().isin(_MISSING).to_numpy()
