"""Reading the tables or class folders that a spec names into a problem and a list of files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ensembling.csv_tables import find_column, read_table
from ensembling.errors import InputError, some_of, suggest
from ensembling.labels import encode_as, encode_labels
from ensembling.table import Ids, Problem, Task, Truth
from trainables.data.folds import Codes
from trainables.data.locating import files_under, locate
from trainables.data.spec import DataSpec

_SAMPLE_NAMES = ("sample_submission.csv", "sampleSubmission.csv")


@dataclass(frozen=True)
class Listing:
    path: Path
    frame: pd.DataFrame
    id_column: str
    files: list[Path]

    @property
    def ids(self) -> Ids:
        return self.frame[self.id_column].to_numpy(object)


def list_rows(spec: DataSpec, root: Path, metric: str) -> tuple[Problem, list[Path]]:
    """The problem, and the file of each train row and then of each test row."""
    if not root.is_dir():
        raise InputError(f"The data folder {root} does not exist.{_nearest_file(root)}")
    train_path = _path(spec, "train", root, "train.csv", "train") or root
    test_path = _path(spec, "test", root, "test.csv", "test")
    sample_path = _path(spec, "sample_submission", root, *_SAMPLE_NAMES)
    label_names = [spec.label] if isinstance(spec.label, str) else spec.label

    if train_path.is_dir():
        train = _class_folders(train_path, spec.file, label_names[0], skip=test_path)
    else:
        train = list_table(train_path, root / spec.train_files, spec.file, spec.id)
    label_columns = [find_column(train.frame, name, train.path) for name in label_names]
    task, labels = encode_labels(train.frame, label_columns, train.path, metric, spec.task)
    groups, folds = _codes(train, spec, "group"), _codes(train, spec, "fold")
    truth = Truth(train.ids, labels, folds, groups)
    if folds is not None:
        _check_own_folds(train, folds, groups)
    if test_path is None:
        return Problem(task, metric, train.id_column, truth), train.files

    sample = read_table(sample_path) if sample_path else None
    if not test_path.is_dir():
        test = list_table(test_path, root / spec.test_files, spec.file, spec.id)
    elif sample_path and sample is not None:
        test = list_table(sample_path, test_path, sample.columns[0], None)
    else:
        test = list_folder(test_path, train.id_column)
    ids, files, id_column = test.ids, test.files, train.id_column
    if sample_path and sample is not None:
        id_column = sample.columns[0]
        ids = _unique_ids(sample, id_column, sample_path)
        files = [files[row] for row in _positions(ids, sample_path, test.ids, test.path)]
    solution_path = _path(spec, "solution", root)
    problem = Problem(
        task,
        metric,
        id_column,
        truth,
        test_ids=ids,
        submission_columns=None if sample is None else tuple(sample.columns),
        solution=_solution(solution_path, task, label_names, ids, test.path)
        if solution_path
        else None,
    )
    return problem, train.files + files


def list_table(path: Path, folder: Path, file: str, id_name: str | None) -> Listing:
    frame = read_table(path)
    if frame.empty:
        raise InputError(f"{path} has no rows.")
    file_column = find_column(frame, file, path)
    id_column = find_column(frame, id_name, path) if id_name else file_column
    _unique_ids(frame, id_column, path)
    return Listing(path, frame, id_column, locate(frame[file_column], folder, path))


def list_folder(folder: Path, id_column: str, skip: Path | None = None) -> Listing:
    """A row for each file, whose id is its path from `folder`."""
    files = [file for file in files_under(folder) if not (skip and file.is_relative_to(skip))]
    if not files:
        raise InputError(f"There are no images or .npy files in {folder}.")
    frame = pd.DataFrame({id_column: [file.relative_to(folder).as_posix() for file in files]})
    return Listing(folder, frame, id_column, files)


def _class_folders(folder: Path, id_column: str, label: str, skip: Path | None) -> Listing:
    inside = skip if skip and skip != folder and skip.is_relative_to(folder) else None
    listing = list_folder(folder, id_column, inside)
    loose = [name for name in listing.ids if "/" not in name]
    if loose:
        raise InputError(
            f"{folder} has files outside any class folder: {some_of(loose)}. Move each into "
            "the folder of its class, or name a table of labels in data.train."
        )
    listing.frame[label] = [name.split("/")[0] for name in listing.ids]
    return listing


def _path(spec: DataSpec, key: str, root: Path, *usual: str) -> Path | None:
    """The path under `key`; where the spec is silent, the first usual one that exists."""
    if key not in spec.model_fields_set:
        return next((root / name for name in usual if (root / name).exists()), None)
    if getattr(spec, key) is None:
        return None
    path: Path = root / getattr(spec, key).expanduser()
    if not path.exists():
        raise InputError(f"data.{key}: {path} does not exist.{_nearest_file(path)}")
    return path


def _nearest_file(path: Path) -> str:
    names = sorted(entry.name for entry in path.parent.iterdir()) if path.parent.is_dir() else []
    return f" {suggest(path.name, names)}" if names else ""


def _unique_ids(frame: pd.DataFrame, column: str, path: Path) -> Ids:
    ids = frame[column]
    blank = ids.index[ids.str.strip() == ""]
    if len(blank):
        raise InputError(f"{path}, line {blank[0]}: the column {column!r} is blank.")
    repeated = ids[ids.duplicated()]
    if len(repeated):
        lines = some_of(list(ids.index[ids == repeated.iloc[0]]))
        raise InputError(
            f"{path}: the {column} {repeated.iloc[0]!r} is repeated, on lines {lines}."
        )
    return ids.to_numpy(object)


def _positions(wanted: Ids, wanted_path: Path, ids: Ids, path: Path) -> Codes:
    """Where each wanted id is among `ids`. The two files must have the same rows."""
    for these, here, those, there in (
        (wanted, wanted_path, ids, path),
        (ids, path, wanted, wanted_path),
    ):
        if absent := sorted(set(these) - set(those)):
            raise InputError(f"{here} has ids that {there} lacks: {some_of(absent)}.")
    return pd.Index(ids).get_indexer(pd.Index(wanted)).astype(np.int64)


def _codes(train: Listing, spec: DataSpec, key: str) -> Codes | None:
    """The group or fold of each row. A column of that very name counts unless the spec differs."""
    name = getattr(spec, key)
    if key not in spec.model_fields_set:
        labels = [spec.label] if isinstance(spec.label, str) else spec.label
        taken = key in (label.casefold() for label in labels)
        name = key if not taken and key in train.frame.columns.str.casefold() else None
    if name is None:
        return None
    values = train.frame[find_column(train.frame, name, train.path)].str.strip()
    if (values == "").any():
        raise InputError(f"{train.path}, line {values.index[values == ''][0]}: {name!r} is blank.")
    in_order = sorted(values.unique(), key=lambda value: (len(value), value))
    return np.asarray(pd.Index(in_order).get_indexer(pd.Index(values)), np.int64)


def _check_own_folds(train: Listing, folds: Codes, groups: Codes | None) -> None:
    if folds.max() == 0:
        raise InputError(f"{train.path}: every row is in the same fold. Two folds are the least.")
    if groups is not None:
        astray = pd.Series(folds).groupby(groups).transform("nunique").to_numpy() > 1
        if astray.any():
            lines = some_of(list(train.frame.index[groups == groups[astray][0]]))
            raise InputError(
                f"{train.path}: lines {lines} are one group but in different folds, "
                "which would leak its labels."
            )


def _solution(path: Path, task: Task, label_names: list[str], ids: Ids, test: Path) -> Truth:
    frame = read_table(path)
    order = _positions(ids, test, _unique_ids(frame, frame.columns[0], path), path)
    columns = [find_column(frame, name, path) for name in label_names]
    return Truth(ids, encode_as(task, frame, columns, path)[order])
