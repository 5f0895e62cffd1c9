"""A table, a folder or an array as a listing: a row of text and an item for each sample."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ensembling.csv_tables import find_column, read_table
from ensembling.errors import InputError, some_of
from ensembling.joining import unique_ids
from ensembling.labels import filled_cells
from ensembling.table import Ids
from trainables.data.arrays import Item, is_array, open_array, rows_of
from trainables.data.locating import files_under, locate


@dataclass(frozen=True)
class Listing:
    path: Path
    frame: pd.DataFrame
    id_column: str
    items: Sequence[Item]

    @property
    def ids(self) -> Ids:
        return self.frame[self.id_column].to_numpy(object)

    def take(self, rows: Sequence[int]) -> Listing:
        items = [self.items[row] for row in rows]
        return Listing(self.path, self.frame.iloc[list(rows)], self.id_column, items)

    def with_name_parts(self, pattern: str | None) -> Listing:
        if pattern is None:
            return self
        names = [item.name if isinstance(item, Path) else str(item) for item in self.items]
        return replace(self, frame=with_name_parts(self.frame, names, pattern))

    def with_stems_as_ids(self) -> Listing:
        stems = {self.id_column: [Path(name).stem for name in self.ids]}
        return replace(self, frame=self.frame.assign(**stems))


def with_name_parts(frame: pd.DataFrame, names: Sequence[str], pattern: str) -> pd.DataFrame:
    """With a column for each named group of `pattern`, unless it has them all already."""
    if set(re.compile(pattern).groupindex) <= set(frame.columns):
        return frame
    found = [re.search(pattern, name) for name in names]
    if odd := [name for name, match in zip(names, found, strict=True) if not match]:
        raise InputError(f"data.name_pattern, {pattern}, is not found in {some_of(odd)}.")
    parts = pd.DataFrame([match.groupdict("") for match in found if match], frame.index)
    return frame.assign(**{str(name): cells for name, cells in parts.items()})


def list_table(
    frame: pd.DataFrame,
    path: Path,
    folder: Path,
    file: str,
    id_name: str | None,
    ids_may_repeat: bool = False,
) -> Listing:
    file_column = find_column(frame, file, path)
    id_column = find_column(frame, id_name, path) if id_name else file_column
    if not ids_may_repeat:
        unique_ids(frame, id_column, path)
    names = filled_cells(frame, file_column, path)
    return Listing(path, frame, id_column, locate(names, folder, path))


def list_folder(folder: Path, id_column: str, skip: Sequence[Path] = ()) -> Listing:
    """A row for each file, whose id is its path from `folder`."""
    inside = [path for path in skip if path != folder and path.is_relative_to(folder)]
    files = files_under(folder, inside)
    if not files:
        raise InputError(f"There are no images, audio or .npy files in {folder}.")
    start = len(folder.parts)
    frame = pd.DataFrame({id_column: ["/".join(file.parts[start:]) for file in files]})
    return Listing(folder, frame, id_column, files)


def list_class_folders(folder: Path, id_column: str, label: str, skip: Sequence[Path]) -> Listing:
    listing = list_folder(folder, id_column, skip)
    if loose := [name for name in listing.ids if "/" not in name]:
        raise InputError(
            f"{folder} has files outside any class folder: {some_of(loose)}. Move each into "
            "the folder of its class, or name a table of labels in data.train."
        )
    listing.frame[label] = [name.split("/")[0] for name in listing.ids]
    return listing


def list_array(array: Path, id_name: str | None, table: Path | None, label: str) -> Listing:
    """`table`, a text table or an array of labels, goes with the array row for row."""
    items = rows_of(array)
    if table is None:
        frame = pd.DataFrame(index=range(len(items)))
    else:
        frame = label_frame(table, label) if is_array(table) else read_table(table)
    if len(frame) != len(items):
        raise InputError(f"{array} has {len(items):,} rows, but {table} has {len(frame):,}.")
    if id_name and table and not is_array(table):
        id_column = find_column(frame, id_name, table)
        unique_ids(frame, id_column, table)
    else:
        id_column = id_name or "id"
        frame[id_column] = np.arange(len(items)).astype(str)
    return Listing(table or array, frame, id_column, items)


def label_frame(array: Path, label: str) -> pd.DataFrame:
    """One column; or for several labels a row, the columns `0`, `1` and so on."""
    labels = np.asarray(open_array(array))
    labels = labels.reshape(len(np.atleast_1d(labels)), -1)
    if labels.dtype.kind == "b" or (labels.dtype.kind == "f" and (labels % 1 == 0).all()):
        labels = labels.astype(np.int64)
    if labels.shape[1] > 1 and labels.dtype.kind in "iu" and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)[:, None]  # One-hot.
    names = [label] if labels.shape[1] == 1 else [str(i) for i in range(labels.shape[1])]
    return pd.DataFrame(labels.astype(str), columns=names).rename_axis("row")
