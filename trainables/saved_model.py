"""Predicting with a search's `model/` folder. It needs no Ray, MLflow or Optuna."""

import json
import math
from collections.abc import Sequence
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from ensembling.csv_tables import match_name
from ensembling.errors import InputError, some_of
from ensembling.saved_blend import load_blend
from ensembling.submission import write_csv
from ensembling.table import Scores
from trainables.data import decoding, metadata, pairing
from trainables.data.arrays import file_of, is_array, open_array
from trainables.data.coco import read_rows
from trainables.data.listing import Listing, list_array, list_folder, list_table
from trainables.families import family_named
from trainables.families.base import Context
from trainables.saved_members import FORMAT, MEMBERS, SavedMembers

Location = str | PathLike[str]
Inputs = Location | Sequence[Location] | pd.DataFrame
"""A folder, a table (as a file or a frame), an array of rows, or files."""

_VALUES_A_CHUNK = 2**24


class SavedModel:
    def __init__(self, folder: Path) -> None:
        saved = _read_members(folder)
        self.blend, self.layout = load_blend(folder), saved.layout
        self.file_column = saved.layout.file_column or "file"
        self._context = Context(saved.layout, self.blend.task)
        if absent := [name for name in self.blend.members if name not in saved.members]:
            raise InputError(
                f"{some_of(absent)} came from outside the search, so {folder} has no weights for "
                "it. Blend without it to get a model that can predict."
            )
        self._members = []
        for member in (saved.members[name] for name in self.blend.members):
            family = family_named(member.family, member.code)
            settings = family.settings.model_validate(member.settings)
            folds = [[folder / file for file in fold] for fold in member.folds]
            self._members.append(family.load(settings, self._context, folds))

    def predict(self, inputs: Inputs, *, files: Location | None = None) -> pd.DataFrame:
        """Rows as in `submission.csv`. A table's files are looked for in `files`, or beside it."""
        listing = self._list(inputs, files)
        return self.blend.submission(listing.ids, self._scores(listing))

    def scores(self, inputs: Inputs, *, files: Location | None = None) -> Scores:
        """The blend's raw scores, before any threshold."""
        return self._scores(self._list(inputs, files))

    def _scores(self, listing: Listing) -> Scores:
        layout, n_rows = self.layout, len(listing.items)
        listing, groups, pairs = (
            listing.with_name_parts(layout.name_pattern),
            np.arange(n_rows),
            None,
        )
        needed = [column.name for column in layout.columns]
        needed += [layout.pairs.group, layout.pairs.side] if layout.pairs else []
        if needed and len(listing.frame.columns) == 1:
            names = some_of(needed)
            raise InputError(f"This model also takes {names}, so give it a table that has them.")
        columns = metadata.of_listing(listing, layout.columns, layout.original_size)
        if layout.pairs:
            pairs = pairing.encode(listing.frame, layout.pairs, listing.path)
            groups = pairs[:, 0]
        order = np.argsort(groups, kind="stable")
        rows = decoding.decode([listing.items[at] for at in order.tolist()], layout)
        step = max(1, min(8192, _VALUES_A_CHUNK // math.prod(layout.shape)))
        # A chunk starts where a group does, so that partners meet.
        starts = np.unique(np.searchsorted(groups[order], groups[order][::step]))
        blended: list[Scores] = []
        for chunk in np.split(order, starts[1:]):
            raw = np.stack(list(islice(rows, len(chunk))))
            given = raw, columns[chunk], None if pairs is None else pairs[chunk]
            self._context.memo.clear()
            blended.append(self.blend.predict([member(*given) for member in self._members]))
        return np.concatenate(blended)[np.argsort(order)]

    def _list(self, inputs: Inputs, files: Location | None) -> Listing:
        folder = None if files is None else Path(files).absolute()
        if isinstance(inputs, pd.DataFrame):
            frame = inputs.astype(str).fillna("").rename(columns=str).reset_index(drop=True)
            return self._table(frame, Path("the table"), folder or Path.cwd())
        names = [inputs] if isinstance(inputs, str | PathLike) else list(inputs)
        paths = [Path(name).expanduser().absolute() for name in names]
        if absent := [str(path) for path in paths if not file_of(path).exists()]:
            raise InputError(f"There is no {some_of(absent)}.")
        if len(paths) == 1 and paths[0].is_dir():
            listing = list_folder(paths[0], self.blend.id_column)
            return listing.with_stems_as_ids() if self.layout.ids_are_stems else listing
        if len(paths) == 1 and self._holds_many_rows(paths[0]):
            return list_array(paths[0], self.blend.id_column, None, "")
        if len(paths) == 1 and paths[0].suffix.lower() in (".csv", ".tsv", ".txt", ".json"):
            frame = read_rows(paths[0], self.file_column, self.blend.task.label_column)
            return self._table(frame, paths[0], folder or paths[0].parent)
        frame = pd.DataFrame({self.file_column: [str(name) for name in names]})
        return self._table(frame, Path("the files"), Path.cwd())

    def _table(self, frame: pd.DataFrame, path: Path, folder: Path) -> Listing:
        if frame.empty:
            raise InputError("There is nothing to predict.")
        id_name = match_name(frame.columns, self.blend.id_column)
        file = match_name(frame.columns, self.file_column) or id_name or self.file_column
        return list_table(frame, path, folder, file, id_name, ids_may_repeat=True)

    def _holds_many_rows(self, path: Path) -> bool:
        if not is_array(path):
            return False
        trained_on_one = self.layout.kind == "image" or self.layout.file_column is None
        return trained_on_one or open_array(path).ndim > 2


def load(folder: Location) -> SavedModel:
    """Opens the `model/` folder of a search, or the search's own folder."""
    folder = Path(folder).expanduser()
    return SavedModel(folder / "model" if (folder / "model" / MEMBERS).is_file() else folder)


def predict(
    model: Location, inputs: Inputs, out: Location | None = None, *, files: Location | None = None
) -> pd.DataFrame:
    """`load(model).predict(inputs)`, also written to `out` as CSV if that is given."""
    given = [inputs] if isinstance(inputs, str | PathLike) else inputs
    read = [] if isinstance(given, pd.DataFrame) else [Path(name).resolve() for name in given]
    if out is not None and (Path(out).is_dir() or Path(out).resolve() in read):
        raise InputError(f"{out} is a folder or an input. Name another file to write.")
    frame = load(model).predict(inputs, files=files)
    if out is not None:
        write_csv(Path(out), frame)
    return frame


def _read_members(folder: Path) -> SavedMembers:
    if not (folder / MEMBERS).is_file():
        raise InputError(f"{folder} is not the model folder of a search: it has no {MEMBERS}.")
    described = json.loads((folder / MEMBERS).read_bytes())
    if described["format"] > FORMAT:
        raise InputError(f"{folder} was written by a newer unshaken. Upgrade to open it.")
    return SavedMembers.model_validate(described)
