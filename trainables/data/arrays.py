"""One array that holds many rows: `X.npy`, `data.npz`, or `data.npz:X_train`."""

import re
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembling.errors import InputError, look_up, some_of


@dataclass(frozen=True, slots=True)
class ArrayRow:
    array: Path
    row: int

    def load(self) -> NDArray[Any]:
        return np.asarray(open_array(self.array)[self.row])

    def __str__(self) -> str:
        return f"{self.array}, row {self.row}"


Item = Path | ArrayRow
"""Where one row's image or signal is."""


def file_of(array: Path) -> Path:
    """The path without an archive's key."""
    return Path(re.sub(r"(?i)(?<=\.npz):[^/]+$", "", str(array)))


def is_array(path: Path) -> bool:
    return file_of(path).suffix.lower() in (".npy", ".npz")


def keys_of(archive: Path) -> list[str]:
    try:
        with zipfile.ZipFile(archive) as members:
            return [name.removesuffix(".npy") for name in members.namelist()]
    except zipfile.BadZipFile as error:
        raise InputError(f"{archive} is not a NumPy archive.") from error


def open_array(array: Path) -> NDArray[Any]:
    return _open(array, file_of(array).stat().st_mtime_ns)


def rows_of(array: Path) -> list[ArrayRow]:
    if (values := open_array(array)).ndim < 2:
        raise InputError(f"{array} has the shape {values.shape}, not a row for each sample.")
    return [ArrayRow(array, row) for row in range(len(values))]


@lru_cache(maxsize=2)
def _open(array: Path, _changed: int) -> NDArray[Any]:
    file, key = file_of(array), None
    if file.suffix.lower() == ".npz":
        keys = keys_of(file)
        key = array.name.removeprefix(file.name).removeprefix(":")
        if not key and len(keys) != 1:
            raise InputError(f"{file} holds {some_of(keys)}. Name one, as in {file.name}:X.")
        key = look_up({name: name for name in keys}, key or keys[0], f"array in {file} named")
    try:
        loaded = np.load(file, mmap_mode="r")
        values: NDArray[Any] = loaded[key] if key else loaded
    except (ValueError, OSError, EOFError) as error:
        raise InputError(
            f"{array} is not a plain array of numbers or text. Pickled objects are never read."
        ) from error
    return values
