"""Files of one model's predictions: writing ours, and opening anyone's CSV, Parquet or `.npy`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ensembling.boxes.cells import predicted_cells
from ensembling.csv_tables import read_numeric_table
from ensembling.errors import InputError
from ensembling.labels import to_levels
from ensembling.storage import atomically
from ensembling.table import Ids, Problem, Scores, Task

Part = Literal["oof", "test", "holdout"]
PARTS: tuple[Part, ...] = ("oof", "test", "holdout")
FOLD = "fold"
SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".npy")

Predictions = pd.DataFrame | NDArray[Any]


def ids_of(problem: Problem, part: Part) -> Ids | None:
    if part == "holdout":
        return None if problem.holdout is None else problem.holdout.ids
    return problem.train.ids if part == "oof" else problem.test_ids


def scores_frame(task: Task, id_column: str, ids: Ids, scores: Scores) -> pd.DataFrame:
    is_boxes = task.kind == "detection"
    values: Any = predicted_cells(scores, task.classes) if is_boxes else to_levels(task, scores)
    frame = pd.DataFrame(values, columns=list(task.columns))
    frame.insert(0, own_name(id_column, task), pd.Series(ids, dtype="str"))
    return frame


def own_name(name: str, task: Task) -> str:
    """The header for ids or folds, which gives way to a class that happens to have its name."""
    return own_name(f"{name}#", task) if name in task.columns else name


def prediction_frame(problem: Problem, part: Part, scores: Scores) -> pd.DataFrame:
    ids = ids_of(problem, part)
    if ids is None:
        raise InputError(f"There are {part} predictions, but the data has no {part} rows.")
    frame = scores_frame(problem.task, problem.id_column, ids, scores)
    if part == "oof" and problem.train.folds is not None and problem.id_column != FOLD:
        frame.insert(1, own_name(FOLD, problem.task), problem.train.folds)
    return frame


def write_predictions(path: Path, problem: Problem, part: Part, scores: Scores) -> None:
    with atomically(path) as draft:
        prediction_frame(problem, part, scores).to_parquet(draft, index=False)


def open_predictions(path: Path, text_columns: Iterable[str]) -> Predictions:
    """A file's contents, not yet checked. Nothing is ever unpickled."""
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".parquet", ".pq"):
        return read_numeric_table(path, text_columns)
    try:
        if suffix == ".npy":
            return np.asarray(np.load(path, allow_pickle=False))
        return tidy_frame(pd.read_parquet(path))
    except (OSError, ValueError, EOFError) as error:
        kind = "a plain array of numbers" if suffix == ".npy" else "Parquet"
        cause = f": {error.strerror}" if isinstance(error, OSError) and error.strerror else ""
        raise InputError(f"Cannot read {path} as {kind}{cause}.") from error


def tidy_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame from Parquet or Python, with a named index as a column and rows counted from 1."""
    is_named = frame.index.name is not None and frame.index.name not in frame.columns
    if is_named or pd.api.types.is_string_dtype(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    frame = frame.rename(columns=lambda name: str(name).strip())
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))
