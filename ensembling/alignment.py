"""From anyone's table or array of predictions to scores in the problem's rows and columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ensembling.boxes.cells import read_predicted
from ensembling.csv_tables import UNNAMED, fold_name, match_name, numbers, place
from ensembling.errors import InputError, some_of
from ensembling.joining import Rows, id_text
from ensembling.labels import class_position, encode_as, from_levels
from ensembling.metrics import METRICS
from ensembling.prediction_files import FOLD, Predictions, own_name, tidy_frame
from ensembling.table import Problem, Scores, Task, Truth

FOLD_NAMES = (FOLD, "kfold", "fold_id")
_NOT_SCORES = {fold_name(name) for name in (*FOLD_NAMES, "group", "weight", "split")}
_PREDICTION = r"oof|p$|(y_?)?(pred|prob|score|logit|conf)"
_ROUNDING = 1e-4
_FRACTION = r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?"


@dataclass(frozen=True)
class Aligned:
    scores: Scores
    folds: NDArray[np.int64] | None
    by_position: bool
    """The file had no ids, so its rows were taken in order."""
    reordered: bool


def text_columns(problem: Problem) -> list[str]:
    """The columns of a prediction file that need not be numbers."""
    names = [problem.id_column, *FOLD_NAMES, "group", "split"]
    names += [problem.task.label_column] * (problem.task.kind == "multiclass")
    numeric = () if problem.task.kind == "detection" else problem.task.columns
    return [name for name in (*names, *problem.task.columns) if name not in numeric]


def align(
    given: Predictions, source: str, problem: Problem, rows: Rows, truth: Truth | None = None
) -> Aligned:
    """Joins by id and by class name. With `truth`, also makes sure that no score is a label."""
    task = problem.task
    frame = given if isinstance(given, pd.DataFrame) else _array_frame(given, source, task)
    id_column = find_id_column(frame, problem, rows)
    positions = None if id_column is None else rows.find(frame, id_column, source)
    if positions is not None:
        frame = frame.iloc[positions]
    elif len(frame) != len(rows):
        raise InputError(
            f"{source} has {len(frame)} rows and no {problem.id_column!r} column, but"
            f" {rows.origin} has {len(rows)}. Add the ids, or save one row for each, in order."
        )
    names = _possible_scores(frame, id_column, task)
    labels = match_name(names, task.label_column) if len(names) > 1 else None
    if task.kind == "detection":  # Its predictions go by the label's name, as in a submission.
        names, labels = [labels] if labels else names, None
    if labels is not None and labels not in task.classes:
        names.remove(labels)
        if truth is not None and task.kind != "multilabel":
            _check_same_labels(frame, labels, source, task, truth, rows.origin)
    if len(task.columns) == 1 and class_columns(task, names) is None:
        names = [name for name in names if re.match(_PREDICTION, name.casefold())] or names
    scores = _scores(frame, names, source, problem)
    if truth is not None and task.kind != "detection":
        _refuse_labels_as_scores(scores, source, truth)
    others = [name for name in frame.columns if name not in (*names, id_column)]
    fold_column = next(
        filter(None, (match_name(others, own_name(n, task)) for n in FOLD_NAMES)), ""
    )
    folds = pd.factorize(frame[fold_column])[0].astype(np.int64) if fold_column else None
    return Aligned(scores, folds, id_column is None, positions is not None)


def _possible_scores(frame: pd.DataFrame, id_column: str | None, task: Task) -> list[str]:
    """The columns that are not ids, folds, paths or other text."""

    def is_known_otherwise(name: str) -> bool:
        return name == id_column or name.startswith(UNNAMED) or fold_name(name) in _NOT_SCORES

    def is_text(name: str) -> bool:
        if name in (task.label_column, *task.classes) or frame[name].dtype.kind in "fiub":
            return False
        return not frame[name].iloc[:100].astype(str).str.fullmatch(r"[-+\d.,eE]+").any()

    names = [name for name in frame.columns if name in task.columns or not is_known_otherwise(name)]
    return [name for name in names if not is_text(name)] or names


def find_id_column(frame: pd.DataFrame, problem: Problem, rows: Rows | None = None) -> str | None:
    """The column named like the labels' ids, or else the first that can only be ids."""
    task = problem.task
    if named := match_name(frame.columns, own_name(problem.id_column, task)):
        return named
    scored = class_columns(task, list(frame.columns)) or []
    counter = None
    for name in frame.columns if frame.shape[1] > 1 else ():
        if name in scored or fold_name(name) in (*_NOT_SCORES, fold_name(task.label_column)):
            continue
        head = id_text(frame[name].iloc[:1000])
        if name.startswith(UNNAMED) and list(head) == [str(at) for at in range(len(head))]:
            counter = name  # pandas saved its index, which may or may not be the ids.
        elif head.nunique() > 0.9 * len(head) and not head.str.fullmatch(_FRACTION).any():
            return name
    return counter if counter and rows is not None and rows.are(frame[counter]) else None


def class_columns(task: Task, names: Sequence[str]) -> list[str] | None:
    """The column of each class: named as it is, or all after one prefix, such as `prob_`."""
    if len(names) < len(task.classes) or not task.classes:
        return None
    if set(task.classes) <= set(names):
        return list(task.classes)
    prefixes = [
        name[: cut.end()] for name in names for cut in re.finditer(r"[\W_]+|\D(?=\d)", name)
    ]
    found = []
    for prefix in dict.fromkeys(["", *prefixes]):
        rests = {name.removeprefix(prefix): name for name in names if name.startswith(prefix)}
        if len(rests) >= len(task.classes):
            by_number = {class_position(task, rest): rest for rest in rests}
            matches = [
                match_name(rests, wanted) or by_number.get(at)
                for at, wanted in enumerate(task.classes)
            ]
            if len(set(matches) - {None}) == len(task.classes):
                found.append([rests[str(match)] for match in matches])
    return found[0] if found and all(other == found[0] for other in found) else None


def _array_frame(array: NDArray[Any], source: str, task: Task) -> pd.DataFrame:
    """An array has no names, so its columns are the classes in sorted order."""
    table = array[:, None] if array.ndim == 1 else array
    layouts = {len(names): names for names in (task.classes, task.columns)}
    if table.ndim != 2 or table.shape[1] not in layouts or table.dtype.kind not in "fiub":
        raise InputError(
            f"{source} is an array of {array.dtype} with the shape {array.shape}, but this task"
            f" needs numbers with the shape (rows, {len(task.columns)})."
        )
    return tidy_frame(pd.DataFrame(table.astype(np.float64), columns=layouts[table.shape[1]]))


def _scores(frame: pd.DataFrame, names: list[str], source: str, problem: Problem) -> Scores:
    task = problem.task
    if task.kind == "detection":
        if len(names) != 1:
            raise _wrong_columns(names, source, task)
        return read_predicted(frame, names[0], source, task.classes)
    by_class = class_columns(task, names)
    if by_class is None and (len(task.columns) > 1 or len(names) != 1):
        raise _wrong_columns(names, source, task)
    used = by_class or names
    # Wide tables are held in single precision; one column of values may need every digit.
    scores = np.empty((len(frame), len(used)), np.float32 if len(task.columns) > 1 else np.float64)
    block = frame[used]
    if all(dtype.kind == "f" for dtype in block.dtypes) and np.isfinite(block.to_numpy()).all():
        scores[:] = block.to_numpy()
    else:
        scores[:] = np.column_stack([numbers(frame, name, source) for name in used])

    if task.predicts_values and by_class is None:
        return from_levels(task, scores)
    if scores.min() >= -_ROUNDING and scores.max() <= 1 + _ROUNDING:
        np.clip(scores, 0, 1, out=scores)
    elif METRICS[problem.metric].judges != "order":
        row, column = np.argwhere((scores < -_ROUNDING) | (scores > 1 + _ROUNDING))[0]
        raise InputError(
            f"{place(frame, frame.index[row], source)}: {scores[row, column]:g} in column"
            f" {used[column]!r} is not a probability, which {problem.metric} needs. If these are"
            " logits, apply the sigmoid or softmax first."
        )
    if task.kind == "multiclass" and len(names) > len(used):
        _refuse_extra_classes(scores, sorted(set(names) - set(used)), source)
    if task.kind == "ordinal":
        expected = scores @ np.arange(len(used)) / np.maximum(scores.sum(axis=1), 1e-30)
        return np.asarray(expected[:, None])
    if task.kind == "binary" and by_class is None and class_position(task, used[0]) == 0:
        raise InputError(
            f"{source} has one column, {used[0]!r}, which is the negative class's name. Name it"
            f" {task.label_column!r} if it holds the probability of {task.classes[1]!r}, or else"
            " give both classes' columns."
        )
    return np.ascontiguousarray(scores[:, -1:]) if task.kind == "binary" else scores


def _wrong_columns(names: list[str], source: str, task: Task) -> InputError:
    if len(task.columns) == 1:
        return InputError(
            f"{source} needs one column of predictions, but has {some_of(names) or 'none'}."
            " Keep one model in each file."
        )
    missing = [wanted for wanted in task.classes if match_name(names, wanted) is None]
    unknown = [name for name in names if match_name(task.classes, name) is None]
    return InputError(
        f"{source} needs a column for each class, but has none for {some_of(missing)}."
        + (f" It has {some_of(unknown)}, which are not classes." if unknown else "")
    )


def _refuse_extra_classes(scores: Scores, extra: list[str], source: str) -> None:
    if np.abs(scores.sum(axis=1) - 1).mean() > 0.01:
        raise InputError(
            f"{source} has columns that are not classes of the labels ({some_of(extra)}), and"
            " without them its probabilities do not sum to 1."
        )


def _check_same_labels(
    frame: pd.DataFrame, column: str, source: str, task: Task, truth: Truth, origin: str
) -> None:
    """A file's own copy of the labels shows whether its rows really are the problem's."""
    theirs = encode_as(task, frame, [column], source)
    if len(wrong := np.flatnonzero(~np.isclose(theirs, truth.labels, rtol=1e-4, atol=1e-6))):
        raise InputError(
            f"{place(frame, frame.index[wrong[0]], source)}: its {column!r} differs from the label"
            f" of the id {truth.ids[wrong[0]]!r} in {origin}; {len(wrong)} rows differ in all."
            " If that column holds predictions rather than labels, remove it."
        )


def _refuse_labels_as_scores(scores: Scores, source: str, truth: Truth) -> None:
    if scores.size == truth.labels.size and (scores.ravel() == truth.labels.ravel()).all():
        raise InputError(
            f"The predictions in {source} are exactly the true labels. Leave that file out."
        )


def check_same_folds(expected: NDArray[Any], found: NDArray[Any], ids: Any, *sources: str) -> None:
    """Folds may be numbered differently, but must divide the rows in the same way."""
    for mine, theirs in ((expected, found), (found, expected)):
        _, firsts, codes = np.unique(mine, return_index=True, return_inverse=True)
        partners = firsts[codes]
        if len(apart := np.flatnonzero(theirs != theirs[partners])):
            together, separate = sources if mine is expected else sources[::-1]
            raise InputError(
                f"Different folds: the ids {ids[partners[apart[0]]]!r} and {ids[apart[0]]!r} share"
                f" a fold in {together} but not in {separate}. A blend of such members tends to"
                " score too well. Retrain on the same folds, or accept that with --no-check-folds."
            )
