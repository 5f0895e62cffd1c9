"""Telling a table's label, group and fold apart, and a metric from the label."""

import re
from pathlib import Path

import pandas as pd

from ensembling.boxes.cells import PATTERN as BOXES
from ensembling.csv_tables import UNNAMED, find_column, match_name
from ensembling.errors import InputError, some_of
from platform.found import Found, Hints
from platform.spec_files import find_spec, read_tree

_LABEL = r"(label|target|class|category|y|diagnosis|level|grade|species)s?(.?(id|name))?"
_GROUP = (
    r"(group|patient|subject|speaker|person|participant|user|author|writer|session|study|case|site"
    r"|video|recording|book|slide|lesion)s?(.?(id|name|no|number))?"
)
_MOST_NUMBERED_CLASSES = 20


def add_columns(
    found: Found,
    frame: pd.DataFrame,
    path: Path,
    test: pd.DataFrame | None,
    submission: pd.DataFrame | None,
    taken: list[str],
    hints: Hints,
) -> None:
    """The label, the group and the fold, and from the label the metric."""
    roles = {
        role: find_column(frame, name, path) if name else match_name(frame.columns, role)
        for role, name in (("group", hints.group), ("fold", hints.fold))
    }
    labels = [find_column(frame, name, path) for name in hints.label]
    free = [c for c in frame.columns if c not in (*taken, *roles.values()) and UNNAMED not in c]
    labels = labels or _label_columns(frame, path, free, test, submission)
    free = [column for column in free if column not in labels]
    if roles["group"] is None:
        roles["group"] = next((c for c in free if _is_group(frame, c, test)), None)
    found.data["label"] = labels[0] if len(labels) == 1 else labels
    found.data |= {role: column for role, column in roles.items() if column not in (None, *labels)}
    known_later = (c for c in free if test is not None and match_name(test.columns, c))
    found.spare_columns = [column for column in known_later if column != roles["group"]]

    cells = frame[labels[0]]
    values = pd.to_numeric(pd.Series(cells.unique()).str.replace(",", "."), errors="coerce")
    if _are_boxes(boxed := cells[cells != ""]):
        found.metric, found.spare_columns = "point_f1", []
        if roles["group"] is None and boxed.str.startswith("U+").all():
            _group_by_book(found, frame[taken[0]])
    elif len(labels) > 1 or len(values) == 2:
        found.metric = "auc"
    elif values.notna().mean() > 0.8:  # A stray cell among numbers is named when they are read.
        values = values.dropna()
        is_quantity = (values % 1 != 0).any() or _has_gaps(values)
        found.metric = "rmse" if is_quantity else "accuracy"
        found.may_be_ordered = not is_quantity
    elif separator := _separator(cells):
        found.data["label_separator"], found.metric = separator, "f1"


def _are_boxes(cells: pd.Series[str]) -> bool:
    """Lists of numbered labels can look like boxes too, but not all of them."""
    return len(cells) > 0 and cells.iloc[:200].str.contains(BOXES).mean() > 0.8


def _group_by_book(found: Found, names: pd.Series[str]) -> None:
    """Pages of characters, as the Kuzushiji data set names them."""
    pattern = read_tree(find_spec("search_spaces/kuzushiji"))["data"]["name_pattern"]
    if names.map(lambda name: Path(name).name).str.extract(pattern)["book"].nunique() > 1:
        found.data |= {"name_pattern": pattern, "group": "book"}


def _label_columns(
    frame: pd.DataFrame,
    path: Path,
    free: list[str],
    test: pd.DataFrame | None,
    submission: pd.DataFrame | None,
) -> list[str]:
    asked_for = [c for c in free if submission is not None and match_name(submission.columns, c)]
    unknown = [c for c in free if test is None or not match_name(test.columns, c)] or free
    named = [c for c in unknown if re.fullmatch(_LABEL, c, re.I)]
    unknown = [c for c in unknown if not re.fullmatch(f"id|{_GROUP}", c, re.I)]
    for candidates in (asked_for, named, unknown):
        are_flags = frame[candidates].isin(["0", "1", "0.0", "1.0"]).all(axis=None)
        if len(candidates) == 1 or (candidates and are_flags):
            return candidates
    if not free:
        raise InputError(f"{path} has no column left to be the label.")
    raise InputError(f"Which column of {path} is the label? Pass --label: {some_of(free, 20)}.")


def _is_group(frame: pd.DataFrame, column: str, test: pd.DataFrame | None) -> bool:
    """By its name, or because its values repeat and the test set has only others."""
    values = set(frame[column])
    if not 1 < len(values) < 0.9 * len(frame) or "" in values:
        return False
    theirs = None if test is None else match_name(test.columns, column)
    is_apart = test is not None and theirs is not None and values.isdisjoint(test[theirs])
    return is_apart or bool(re.fullmatch(_GROUP, column, re.I))


def _has_gaps(values: pd.Series[float]) -> bool:
    """Numbered classes run on from 0 or 1. Many whole numbers that do not are a quantity."""
    is_run = values.min() in (0, 1) and values.max() - values.min() < len(values)
    return len(values) > _MOST_NUMBERED_CLASSES and not is_run


def _separator(cells: pd.Series[str]) -> str | None:
    """Where cells list labels, there are more combinations than labels."""
    distinct = cells.unique()
    for separator in "|;, ":
        labels = {label.strip() for cell in distinct for label in cell.split(separator)} - {""}
        # Names such as "apple rot" have fewer words than combinations too, but none stands alone.
        if len(labels) < len(set(distinct) - {""}) and labels & set(distinct):
            return separator
    return None
