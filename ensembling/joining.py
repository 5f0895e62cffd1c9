"""Joining a table to known rows by id."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

from ensembling.csv_tables import place
from ensembling.errors import InputError, some_of
from ensembling.table import Ids


def id_text(cells: pd.Series[Any]) -> pd.Series[str]:
    if pd.api.types.is_float_dtype(cells) and (cells % 1 == 0).all():
        cells = cells.astype(np.int64)
    if pd.api.types.is_integer_dtype(cells):
        return cells.astype("int64[pyarrow]").astype(pd.ArrowDtype(pa.string())).astype(str)
    return cells.astype(str).fillna("")


def unique_ids(frame: pd.DataFrame, column: str, source: Path | str) -> Ids:
    """A column of ids, or an error that names the rows where one is blank or repeated."""
    ids = id_text(frame[column])
    if len(blank := ids.index[ids == ""]):
        raise InputError(f"{place(frame, blank[0], source)}: the id in {column!r} is blank.")
    if not ids.is_unique:
        repeated = ids[ids.duplicated()].unique()
        rows = some_of(list(ids.index[ids == repeated[0]]))
        others = f" So are {some_of(list(repeated[1:]))}." if len(repeated) > 1 else ""
        raise InputError(
            f"{source}: the id {repeated[0]!r} in {column!r} is repeated, on"
            f" {frame.index.name or 'line'}s {rows}.{others}"
        )
    return ids.to_numpy(object)


class Rows:
    """The rows that every member must predict. `origin` says where their ids came from."""

    def __init__(self, ids: Ids, origin: str) -> None:
        self.origin = origin
        self._ids = pa.array(ids, pa.large_string())

    def __len__(self) -> int:
        return len(self._ids)

    def are(self, cells: pd.Series[Any]) -> bool:
        return self._positions(_arrow(cells)) is not None

    def find(self, frame: pd.DataFrame, column: str, source: Path | str) -> NDArray[Any] | None:
        """Where each row is in `frame`, or None if they are in order already.

        The frame must have them all, once each, and no others.
        """
        found = _arrow(frame[column])
        if found.equals(self._ids):
            return None
        if (positions := self._positions(found)) is not None:
            return positions if (np.diff(positions) < 0).any() else None
        wanted, given = pd.Index(self._ids.to_pylist()), pd.Index(unique_ids(frame, column, source))
        missing, extra = wanted[~wanted.isin(given)], ~given.isin(wanted)
        faults = []
        if len(missing):
            faults.append(
                f"lacks {len(missing)} of the ids in {self.origin} ({some_of(list(missing))})"
            )
        if extra.any():
            first = f"the first on {frame.index.name or 'line'} {frame.index[extra][0]}"
            listed = some_of(list(given[extra]))
            faults.append(
                f"has {extra.sum()} ids that are not in {self.origin} ({listed}; {first})"
            )
        raise InputError(f"{source} {' and '.join(faults)}. Members must cover the same rows.")

    def _positions(self, found: Any) -> NDArray[Any] | None:
        if len(found) != len(self):
            return None
        positions = pyarrow.compute.index_in(self._ids, found)
        if positions.null_count:
            # Reading `007` with pandas and saving it again gives `7`.
            wanted, found = (_without_padding(ids) for ids in (self._ids, found))
            positions = pyarrow.compute.index_in(wanted, found)
            if positions.null_count or len(positions.unique()) < len(self):
                return None
        return np.asarray(positions)


def _arrow(cells: pd.Series[Any]) -> Any:
    ids = pa.array(id_text(cells), pa.large_string())
    return ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids


def _without_padding(ids: Any) -> Any:
    return pyarrow.compute.replace_substring_regex(ids, r"^0*(\d+)(\.0)?$", r"\1")
