"""Reading what a spec's `data` names into a problem, with an item for each of its rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ensembling.boxes.cells import ANY_CLASS, classes_in
from ensembling.csv_tables import (
    find_column,
    match_name,
    place,
    read_table,
    sample_weights,
)
from ensembling.errors import InputError, some_of, suggest
from ensembling.joining import unique_ids
from ensembling.labels import encode_as, encode_labels, filled_cells, with_positive
from ensembling.table import Ids, Problem, Task, Truth
from trainables.data import metadata, pairing
from trainables.data.arrays import Item, file_of, is_array
from trainables.data.box_checks import check_boxes
from trainables.data.coco import is_coco, read_rows
from trainables.data.folds import Codes
from trainables.data.layout import Column, PairColumns
from trainables.data.listing import (
    Listing,
    list_array,
    list_class_folders,
    list_folder,
    list_table,
)
from trainables.data.locating import folded
from trainables.data.spec import DataSpec

SAMPLE_NAMES = ("sample_submission.csv", "sampleSubmission.csv")


@dataclass(frozen=True)
class Reading:
    problem: Problem
    extra: Truth | None
    items: list[Item]
    """Of the train rows, then the extra rows, then the test rows."""
    columns: tuple[Column, ...]
    metadata: NDArray[np.float32]
    pairs: PairColumns | None
    pairing: pairing.Pairing | None
    ids_are_stems: bool


def read_data(spec: DataSpec, root: Path, metric: str) -> Reading:
    if not root.is_dir():
        raise InputError(f"The data folder {root} does not exist.{_nearest_file(root)}")
    return _Reader(spec, root).read(metric)


class _Reader:
    def __init__(self, spec: DataSpec, root: Path) -> None:
        self.spec, self.root = spec, root
        self.label_names = [spec.label] if isinstance(spec.label, str) else spec.label
        self.test_path = self.path("test", "test.csv", "test")
        self.extra_path = self.path("extra")
        self.folders: list[str] = []
        """The training classes, where they are numbered."""

    def read(self, metric: str) -> Reading:
        spec = self.spec
        train_path = self.path("train", "train.csv", "train") or self.root
        train = self.labelled(train_path, spec.train_files, self.path("labels"))
        self.ids_are_stems = (
            isinstance(first := train.items[0], Path) and train.ids[0] == first.stem
        )
        kind = "multilabel" if spec.label_separator else spec.task
        task, labels = encode_labels(*self.labels(train.frame, train.path), metric, kind)
        task = replace(task, separator=spec.label_separator or task.separator)
        if spec.positive is not None:
            task, labels = with_positive(task, labels, spec.positive)
        self.check_features(train)
        if spec.task is None and task.kind != "multilabel" and task.classes:
            _refuse_misspelt_classes(train, task, labels)
        extra = self.labelled(self.extra_path, spec.extra_files) if self.extra_path else None
        if task.kind == "detection":
            if (classes := self.box_classes(task, extra)) != task.classes:
                task = replace(task, classes=classes)
                labels = encode_as(task, *self.labels(train.frame, train.path))
        elif spec.ignore_labels:
            raise InputError("data.ignore_labels is for detection, whose metric is point_f1.")
        groups, extra_groups = self.groups(train, extra)
        folds = _codes(cells) if (cells := self.optional(train, "fold")) is not None else None
        if folds is not None:
            _check_own_folds(train, folds, groups)
        truth = Truth(train.ids, labels, folds, groups, self.weights(train))
        problem, test = self.with_test(Problem(task, metric, train.id_column, truth))

        listings = [listing for listing in (train, extra, test) if listing]
        columns = metadata.describe(train.frame, spec.features, train.path)
        described = [metadata.of_listing(each, columns, spec.original_size) for each in listings]
        extra_truth = self.extra_truth(task, extra, extra_groups) if extra else None
        if task.kind == "detection":
            for labelled in zip(
                listings, filter(None, (truth, extra_truth)), described, strict=False
            ):
                check_boxes(*labelled)
        items = [item for listing in listings for item in listing.items]
        inputs = items, columns, np.vstack(described), *self.pairs(listings)
        return Reading(problem, extra_truth, *inputs, self.ids_are_stems)

    def table(self, path: Path) -> pd.DataFrame:
        return read_rows(path, self.spec.file, self.label_names[0])

    def box_classes(self, task: Task, extra: Listing | None) -> tuple[str, ...]:
        if self.spec.ignore_labels:
            return (ANY_CLASS,)
        more = extra.frame[find_column(extra.frame, task.label_column, extra.path)] if extra else ()
        return tuple(sorted({*task.classes, *classes_in(more)}))

    def pairs(self, listings: list[Listing]) -> tuple[PairColumns | None, pairing.Pairing | None]:
        if (side := self.spec.side) is None:
            return None, None
        train = listings[0]
        if (group := self.optional(train, "group")) is None:
            raise InputError("data.side tells the rows of a group apart, so it needs data.group.")
        if match_name(self.label_names, side):
            raise InputError(f"data.side is the label {side!r}, which gives it away.")
        columns = pairing.describe(train.frame, str(group.name), side, train.path)
        firsts = np.cumsum([0, *(len(each.items) for each in listings[:-1])])
        tables = zip(listings, firsts, strict=True)
        return columns, np.vstack(
            [pairing.encode(one.frame, columns, one.path, at) for one, at in tables]
        )

    def path(self, key: str, *usual: str) -> Path | None:
        """The path under `key`; where the spec is silent, the first usual one that exists."""
        if key not in self.spec.model_fields_set:
            return next((self.root / name for name in usual if (self.root / name).exists()), None)
        if getattr(self.spec, key) is None:
            return None
        path: Path = self.root / getattr(self.spec, key).expanduser()
        if not file_of(path).exists():
            raise InputError(f"data.{key}: {path} does not exist.{_nearest_file(path)}")
        return path

    def labelled(self, path: Path, files: Path, labels: Path | None = None) -> Listing:
        return self.listed(path, files, labels).with_name_parts(self.spec.name_pattern)

    def listed(self, path: Path, files: Path, labels: Path | None) -> Listing:
        spec, label = self.spec, self.label_names[0]
        if path.is_dir():
            others = [other for other in (self.test_path, self.extra_path) if other]
            listing = list_class_folders(path, spec.file, label, skip=others)
            if spec.number_classes:
                names = listing.frame[label]
                self.folders = self.folders or sorted(names.unique())
                numbers = {name: str(at) for at, name in enumerate(self.folders)}
                listing.frame[label] = [numbers.get(name, name) for name in names]
            return listing
        if not is_array(path):
            return list_table(self.table(path), path, self.root / files, spec.file, spec.id)
        if labels is None:
            raise InputError(f"{path} is an array, so it needs its labels in data.labels.")
        return list_array(path, spec.id, labels, label)

    def labels(
        self, frame: pd.DataFrame, path: Path, task: Task | None = None
    ) -> tuple[pd.DataFrame, list[str], Path]:
        """The label's columns. A list of labels in one cell becomes a column of flags for each."""
        columns = [find_column(frame, name, path) for name in self.label_names]
        if (separator := self.spec.label_separator) is None:
            return frame, columns, path
        parted = frame[columns[0]].str.replace(rf"\s*{re.escape(separator)}\s*", "\n", regex=True)
        flags = parted.str.get_dummies("\n")
        if task and (unknown := sorted(set(flags.columns) - set(task.classes))):
            raise InputError(f"{path} has labels that the training rows lack: {some_of(unknown)}.")
        names = list(task.classes if task else flags.columns)
        return flags.reindex(columns=names, fill_value=0).astype(str), names, path

    def check_features(self, train: Listing) -> None:
        features = {find_column(train.frame, name, train.path) for name in self.spec.features}
        if both := features & {match_name(train.frame.columns, name) for name in self.label_names}:
            raise InputError(f"data.features has the label {both.pop()!r}, which gives it away.")

    def optional(self, listing: Listing, key: str) -> pd.Series[str] | None:
        """The group or fold of each row. A column of that very name counts unless told not to."""
        name = getattr(self.spec, key)
        if key not in self.spec.model_fields_set and not match_name(self.label_names, key):
            name = match_name(listing.frame.columns, key)
        if name is None:
            return None
        column = find_column(listing.frame, name, listing.path)
        return filled_cells(listing.frame, column, listing.path)

    def groups(self, train: Listing, extra: Listing | None) -> tuple[Codes | None, Codes | None]:
        """One numbering for both, so that a group's extra rows can follow its fold."""
        if (own := self.optional(train, "group")) is None:
            return None, None
        if extra is None or not match_name(extra.frame.columns, str(own.name)):
            return _codes(own), None
        codes = _codes(pd.concat([own, self.optional(extra, "group")]))
        return codes[: len(own)], codes[len(own) :]

    def weights(self, listing: Listing) -> NDArray[np.float64] | None:
        if self.spec.weight is None:
            return None
        frame, path = listing.frame, listing.path
        return sample_weights(frame, find_column(frame, self.spec.weight, path), path)

    def extra_truth(self, task: Task, extra: Listing, groups: Codes | None) -> Truth:
        labels = encode_as(task, *self.labels(extra.frame, extra.path, task))
        has_weights = match_name(extra.frame.columns, self.spec.weight or "")
        return Truth(extra.ids, labels, None, groups, self.weights(extra) if has_weights else None)

    def with_test(self, problem: Problem) -> tuple[Problem, Listing | None]:
        if (path := self.test_path) is None:
            return problem, None
        spec, sample_path = self.spec, self.path("sample_submission", *SAMPLE_NAMES)
        sample = read_table(sample_path) if sample_path else None
        if is_array(path) and (table := self.path("test_table")):
            test = list_array(path, spec.id, table, "")
        elif is_array(path):  # Its rows have no names, so they take the sample's in order.
            test = list_array(path, None if sample is None else sample.columns[0], sample_path, "")
        elif not path.is_dir():
            test = list_table(
                self.table(path), path, self.root / spec.test_files, spec.file, spec.id
            )
        elif sample_path and sample is not None:
            test = list_table(sample, sample_path, path, sample.columns[0], None)
        else:
            test = list_folder(path, problem.id_column)
            test = test.with_stems_as_ids() if spec.name_pattern and self.ids_are_stems else test
        test = test.with_name_parts(spec.name_pattern)
        if sample_path and sample is not None:
            id_column = match_name(sample.columns, test.id_column) or sample.columns[0]
            wanted = unique_ids(sample, id_column, sample_path)
            test = test.take(_positions(wanted, sample_path, test.ids, test.path))
            problem = replace(problem, id_column=id_column, submission_columns=(*sample.columns,))
        if solution_path := self.path("solution"):
            frame = self.table(solution_path)
            id_column = (spec.id or spec.file) if is_coco(solution_path) else frame.columns[0]
            ids = unique_ids(frame, find_column(frame, id_column, solution_path), solution_path)
            labels = encode_as(problem.task, *self.labels(frame, solution_path, problem.task))
            order = _positions(test.ids, test.path, ids, solution_path)
            problem = replace(problem, solution=Truth(test.ids, labels[order]))
        return replace(problem, test_ids=test.ids), test


def _nearest_file(path: Path) -> str:
    names = sorted(entry.name for entry in path.parent.iterdir()) if path.parent.is_dir() else []
    return f" {suggest(path.name, names)}" if names else ""


def _positions(wanted: Ids, wanted_path: Path, ids: Ids, path: Path) -> Sequence[int]:
    """Where each wanted id is among `ids`. The two files must have the same rows."""
    if absent := sorted(set(wanted) - set(ids)):
        raise InputError(f"{wanted_path} has ids that {path} lacks: {some_of(absent)}.")
    if absent := sorted(set(ids) - set(wanted)):
        raise InputError(f"{path} has ids that {wanted_path} lacks: {some_of(absent)}.")
    return list(pd.Index(ids).get_indexer(pd.Index(wanted)))


def _codes(cells: pd.Series[str]) -> Codes:
    """Shorter names first, which puts fold 2 before fold 10."""
    in_order = sorted(cells.unique(), key=lambda cell: (len(cell), cell))
    return np.asarray(pd.Index(in_order).get_indexer(pd.Index(cells)), np.int64)


def _refuse_misspelt_classes(train: Listing, task: Task, labels: Codes) -> None:
    """`a` and `A` may be two classes, but hardly when one is common and the other is not."""
    counts, usual = np.bincount(labels), dict[str, int]()
    for at in np.argsort(-counts, kind="stable").tolist():
        name = task.classes[at]
        other = usual.setdefault(folded(name).strip(" .,;"), at)
        look_alike = normalize("NFC", name) == normalize("NFC", task.classes[other])
        if other != at and (look_alike or 4 * counts[at] <= counts[other]):
            line = train.frame.index[int(np.argmax(labels == at))]
            raise InputError(
                f"{place(train.frame, line, train.path)}: the label {name!r} looks like another "
                f"spelling of {task.classes[other]!r}. Write a class one way, or if they are "
                f"two, say so with `task: {task.kind}` under `data`."
            )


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
