"""The problem behind predictions that come with no search: a table of ids and labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ensembling.alignment import FOLD_NAMES
from ensembling.csv_tables import (
    UNNAMED,
    find_column,
    match_name,
    read_table,
    sample_weights,
)
from ensembling.errors import InputError, some_of
from ensembling.joining import unique_ids
from ensembling.labels import encode_labels, filled_cells
from ensembling.table import Problem, Truth

_LABEL_NAMES = ("target", "label", "class", "y")


@dataclass(frozen=True)
class Columns:
    """The user's names for a target table's columns. By default the id is first, then the label."""

    id: str | None = None
    labels: Sequence[str] = ()
    fold: str | None = None
    group: str | None = None
    weight: str | None = None


def read_target(path: Path, metric: str, columns: Columns) -> Problem:
    frame = read_table(path)

    def optional(given: str | None, *usual: str) -> str | None:
        if given:
            return find_column(frame, given, path)
        free = [name for name in frame.columns if name not in (columns.id, *columns.labels)]
        return next(filter(None, (match_name(free, name) for name in usual)), None)

    fold, group = optional(columns.fold, *FOLD_NAMES), optional(columns.group, "group")
    weight = optional(columns.weight)
    labels = [find_column(frame, name, path) for name in columns.labels]
    rest = [name for name in frame.columns if name not in (fold, group, weight, *labels)]
    if len(rest) > 2 - len(labels[:1]) and rest[0].startswith(UNNAMED) and frame[rest[1]].is_unique:
        del rest[0]  # pandas saved its index beside the real ids.
    id_column = optional(columns.id) or match_name(rest, "id") or next(iter(rest), None)
    rest = [name for name in rest if name != id_column]
    if id_column is None or not (labels or rest):
        raise InputError(f"{path} needs an id and a label, but has {some_of(list(frame.columns))}.")

    notes = []
    if not labels:
        labels = [next((name for name in rest if name.casefold() in _LABEL_NAMES), rest[0])]
        if unused := [name for name in rest if name not in labels]:
            notes.append(
                f"The label is the column {labels[0]!r} of {path.name}, and {some_of(unused)}"
                " went unused. --label, --fold, --group and --weight name other columns."
            )
    task, codes = encode_labels(frame, labels, path, metric)
    truth = Truth(
        ids=unique_ids(frame, id_column, path),
        labels=codes,
        folds=_codes(frame, fold, path),
        groups=_codes(frame, group, path),
        weights=None if weight is None else sample_weights(frame, weight, path),
    )
    return Problem(task, metric, id_column, truth, notes=tuple(notes))


def with_sample_submission(problem: Problem, path: Path) -> Problem:
    frame = read_table(path)
    id_column = match_name(frame.columns, problem.id_column) or frame.columns[0]
    ids = unique_ids(frame, id_column, path)
    return replace(problem, test_ids=ids, submission_columns=tuple(frame.columns))


def _codes(frame: pd.DataFrame, column: str | None, path: Path) -> NDArray[np.int64] | None:
    if column is None:
        return None
    return pd.factorize(filled_cells(frame, column, path), sort=True)[0].astype(np.int64)
