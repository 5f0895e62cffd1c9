"""`model/` as an MLflow model: its `MLmodel` file, and the loader module that the file names."""

import base64
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pandas as pd
import yaml

from ensembling.csv_tables import match_name
from ensembling.errors import InputError, some_of

if TYPE_CHECKING:
    from trainables.data.locating import FileIndex

CONTENTS = "base64"
"""The column of file contents. Beside it, the file column gives only a name and a type."""
FILES_VARIABLE = "UNSHAKEN_FILES"


def write_mlmodel(folder: Path) -> None:
    """It names no environment, so the model runs where unshaken is already installed."""
    flavor = {
        "loader_module": __name__,
        "python_version": ".".join(map(str, sys.version_info[:3])),
        "config": {"files": None},
    }
    text = yaml.safe_dump({"flavors": {"python_function": flavor}})
    (folder / "MLmodel").write_text(text, encoding="utf-8")


class TableModel:
    """Whoever can reach a server chooses the paths, so only those under `files` are read."""

    def __init__(self, folder: Path, files: Path | None) -> None:
        from trainables.saved_model import load

        if files is not None and not files.is_dir():
            raise InputError(f"{files}, given as the folder of files to predict, is not a folder.")
        self._model, self._files = load(folder), files

    def predict(self, table: Any, params: object = None) -> pd.DataFrame:
        """The submission's rows, in the table's order."""
        from mlflow.exceptions import MlflowException

        try:
            return self._predict(_as_frame(table))
        except InputError as error:
            # MLflow's server hides the message of any other exception from the client.
            raise MlflowException.invalid_parameter_value(str(error)) from error

    def _predict(self, frame: pd.DataFrame) -> pd.DataFrame:
        column, blend = self._model.file_column, self._model.blend
        if column not in frame:
            raise InputError(
                f"The table needs a column {column!r} of file names, "
                f"but has {some_of(list(frame.columns)) or 'none'}."
            )
        if frame.empty:
            raise InputError("The table has no rows.")
        names = [str(name) for name in frame[column]]
        if pattern := self._model.layout.name_pattern:  # Sent contents get other names on disk.
            from trainables.data.listing import with_name_parts

            frame = with_name_parts(frame, [Path(name).name for name in names], pattern)
        with TemporaryDirectory() as scratch:
            if CONTENTS in frame:
                sent = enumerate(zip(names, frame.pop(CONTENTS), strict=True))
                paths = [_stored(Path(scratch, str(row)), *file) for row, file in sent]
            else:
                paths = self._allowed(names)
            try:
                rows = self._model.predict(frame.assign(**{column: list(map(str, paths))}))
            except InputError as error:
                message = str(error)
                for path, name in zip(paths, names, strict=True):
                    message = message.replace(str(path), name)
                raise InputError(message) from error
        if match_name(frame.columns, blend.id_column) in (None, column):
            rows[blend.layout.id_column] = names
        return rows

    def _allowed(self, names: list[str]) -> list[Path]:
        from trainables.data.locating import FileIndex

        if self._files is None:
            raise InputError(
                f"Send each file's contents in a column {CONTENTS!r}. To read paths instead, name "
                f"their folder in {FILES_VARIABLE}, or in model_config={{'files': FOLDER}}."
            )
        index = FileIndex(self._files)  # A new one each time, as files come and go.
        return [_found(index, name) for name in names]


def _load_pyfunc(folder: str, model_config: Mapping[str, Any] | None = None) -> TableModel:
    """What MLflow calls."""
    files = (model_config or {}).get("files") or os.environ.get(FILES_VARIABLE)
    root = Path(os.path.abspath(os.path.expanduser(files))) if files else None
    return TableModel(Path(folder), root)


def _as_frame(table: Any) -> pd.DataFrame:
    try:
        return pd.DataFrame(table).rename(columns=str).reset_index(drop=True)
    except (ValueError, TypeError) as error:
        raise InputError(f"The input should be a table with a row a file: {error}") from error


def _found(index: FileIndex, name: str) -> Path:
    # Without following links: a data folder is often made of them, by its owner.
    path = Path(os.path.normpath(index.folder / name.replace("\\", "/")))
    if not path.is_relative_to(index.folder):
        raise InputError(f"{name} is outside the folder that this model may read.")
    found = index.find(str(path.relative_to(index.folder)))
    if len(found) != 1:
        raise InputError(f"The model's folder of files has {len(found)} named {name}.")
    return found[0]


def _stored(stem: Path, name: str, contents: Any) -> Path:
    """Only the suffix of a client's name reaches the disk."""
    if not (suffix := re.search(r"\.[A-Za-z0-9]{1,8}\Z", name)):
        raise InputError(f"{name!r} does not tell the file's type. End it in one, as in a.png.")
    try:
        text = contents.decode("ascii") if isinstance(contents, bytes) else contents
        decoded = base64.b64decode("".join(text.split()), validate=True)
    except ValueError, AttributeError:
        raise InputError(f"The contents of {name} are not base64 text.") from None
    path = stem.with_suffix(suffix[0])
    path.write_bytes(decoded)
    return path
