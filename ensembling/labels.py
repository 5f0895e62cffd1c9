"""From the labels in a user's table to a task and codes, and between levels and positions."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ensembling.boxes import cells as box_cells
from ensembling.csv_tables import numbers, place
from ensembling.errors import InputError, look_up, some_of, suggest
from ensembling.metrics import METRICS
from ensembling.table import Scores, Task, TaskKind

_FLAGS = {"0": 0, "0.0": 0, "false": 0, "no": 0, "1": 1, "1.0": 1, "true": 1, "yes": 1}


def encode_labels(
    frame: pd.DataFrame,
    columns: list[str],
    path: Path | str,
    metric: str,
    kind: TaskKind | None = None,
) -> tuple[Task, NDArray[Any]]:
    """The task that these label columns and this metric describe, and `Truth.labels` for it."""
    suitable = look_up(METRICS, metric, "metric").kinds
    if len(columns) > 1 and kind not in (None, "multilabel"):
        raise InputError(f"A {kind} task has one label column, but got {some_of(columns)}.")
    if len(columns) > 1 or kind == "multilabel":
        task = Task("multilabel", "labels", tuple(columns))
    elif (kind or suitable[0]) == "detection":
        task = Task("detection", columns[0], box_cells.classes_in(frame[columns[0]]))
        if not task.classes:
            raise InputError(f"No row of {path} has a box in {columns[0]!r}.")
    elif (kind or suitable[0]) == "regression":
        task = Task("regression", columns[0])
    else:
        task = _task_with_classes(frame, columns[0], path, kind, suitable[0] == "ordinal")
    if task.kind not in suitable:
        others = [name for name, other in METRICS.items() if task.kind in other.kinds]
        raise InputError(
            f"The metric {metric!r} does not suit the {task.kind} labels in {path}."
            f" Choose from {some_of(others, 20)}."
        )
    return task, encode_as(task, frame, columns, path)


def encode_as(
    task: Task, frame: pd.DataFrame, columns: list[str], path: Path | str
) -> NDArray[Any]:
    """`Truth.labels` for more rows of an existing task."""
    if task.kind == "detection":
        return box_cells.read_true(frame, columns[0], path, task.classes)
    if task.kind == "regression":
        return numbers(frame, columns[0], path)
    if task.kind == "multilabel":
        return np.stack([_flags(frame, column, path) for column in columns], axis=1)
    cells = filled_cells(frame, columns[0], path)
    codes = {text: class_position(task, text) for text in cells.unique()}
    for text, code in codes.items():
        if code is None:
            raise InputError(
                f"{place(frame, cells.index[cells == text][0], path)}: the label {text!r} is not"
                f" among the training classes. {suggest(text, task.classes)}"
            )
    return cells.map(codes).to_numpy(np.int64)


def class_position(task: Task, text: str) -> int | None:
    """Which class `text` names. `1.0` names the class `1`, as pandas often writes it so."""
    if text in task.classes:
        return task.classes.index(text)
    same = [at for at, name in enumerate(task.classes) if _number(name) == _number(text)]
    return same[0] if len(same) == 1 else None


def with_positive(task: Task, codes: NDArray[Any], name: str) -> tuple[Task, NDArray[Any]]:
    """The same labels, with that class as the second of two."""
    if task.kind != "binary":
        raise InputError(f"data.positive is for two classes, and this task is {task.kind}.")
    flags = [at for at, text in enumerate(task.classes) if text.casefold() == name.casefold()]
    if (position := next(iter(flags), class_position(task, name))) is None:
        raise InputError(f"data.positive is {name!r}, but the classes are {some_of(task.classes)}.")
    return (task, codes) if position else (replace(task, classes=task.classes[::-1]), 1 - codes)


def has_plain_positive(task: Task) -> bool:
    """Whether the classes' names say which is the positive, as 0 and 1 do."""
    return task.kind != "binary" or _FLAGS.get(task.classes[1].casefold()) == 1


def to_levels(task: Task, scores: Scores) -> Scores:
    """Ordinal scores count positions from 0, but files hold them on the scale of the labels."""
    levels = _levels(task)
    return scores if levels is None else _stretch(scores, np.arange(len(levels)), levels)


def from_levels(task: Task, scores: Scores) -> Scores:
    levels = _levels(task)
    return scores if levels is None else _stretch(scores, levels, np.arange(len(levels)))


def _levels(task: Task) -> NDArray[np.float64] | None:
    if task.kind != "ordinal":
        return None
    levels = np.array([_number(name) for name in task.classes])
    return levels if (np.diff(levels) > 0).all() else None


def _stretch(values: Scores, source: NDArray[Any], target: NDArray[Any]) -> Scores:
    """The piecewise linear map that takes `source` to `target`, continued beyond both ends."""
    piece = np.clip(np.searchsorted(source, values) - 1, 0, len(source) - 2)
    slopes = np.diff(target) / np.diff(source)
    return np.asarray(target[piece] + (values - source[piece]) * slopes[piece])


def _task_with_classes(
    frame: pd.DataFrame, column: str, path: Path | str, kind: TaskKind | None, ordered: bool
) -> Task:
    found = list(filled_cells(frame, column, path).unique())
    is_numeric = not any(math.isnan(_number(text)) for text in found)
    classes = tuple(sorted(found, key=_number if is_numeric else _natural_key))
    where = f"Column {column!r} of {path}"
    if len(classes) < 2:
        raise InputError(f"{where} has only one class, {classes[0]!r}.")
    for text in classes:
        if text.endswith(".0") and text.removesuffix(".0") in found:
            raise InputError(f"{where} has both {text[:-2]!r} and {text!r}. Write a class one way.")
    has_fractions = is_numeric and any(_number(text) % 1 for text in classes)
    if kind is None and len(classes) > max(20, 0 if has_fractions else 0.9 * len(frame)):
        raise InputError(
            f"{where} has {len(classes)} different values in {len(frame)} rows, so it does not"
            " look like classes. Name the label's column, or use rmse or mae for a quantity."
        )
    kind = kind or ("binary" if len(classes) == 2 else "ordinal" if ordered else "multiclass")
    if kind == "binary" and len(classes) > 2:
        raise InputError(f"{where} has more than a binary task's two classes: {some_of(classes)}.")
    if kind == "ordinal" and not all(re.search(r"\d", text) for text in classes):
        raise InputError(
            f"{where} has levels whose order is unknown: {some_of(classes)}."
            " Number them, such as 0, 1, 2 or 0_mild, 1_severe."
        )
    return Task(kind, column, classes)


def filled_cells(frame: pd.DataFrame, column: str, path: Path | str) -> pd.Series[str]:
    cells = frame[column].astype(str).fillna("")
    if len(blank := cells.index[cells == ""]):
        others = f" So are those of rows {some_of(list(blank[1:]))}." if len(blank) > 1 else ""
        raise InputError(f"{place(frame, blank[0], path)}: the {column!r} cell is blank.{others}")
    return cells


def _flags(frame: pd.DataFrame, column: str, path: Path | str) -> NDArray[np.int64]:
    cells = filled_cells(frame, column, path)
    flags = cells.str.casefold().map(_FLAGS)
    if len(bad := cells[flags.isna()]):
        raise InputError(
            f"{place(frame, bad.index[0], path)}: the label column {column!r} needs 0 or 1"
            f" but has {bad.iloc[0]!r}."
        )
    return np.asarray(flags, np.int64)


def _number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan


def _natural_key(text: str) -> tuple[list[Any], str]:
    """Puts `grade 2` before `grade 10`."""
    pieces = re.split(r"(\d+)", text.casefold())
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], text
