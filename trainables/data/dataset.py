"""Prepared data as a worker sees it: one shared array, and a fold's view of the labels."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembling.boxes.pages import are_pages, counts_of
from ensembling.table import Picture, Task, Truth
from trainables.data.layout import Layout
from trainables.data.metadata import original_sizes
from trainables.data.pairing import Pairing
from trainables.data.problem_files import read_problem, read_truth, write_truth

INPUTS = "inputs.npy"
_PAIRING = "pairing.npy"
ALL_ROWS = -1
"""The number of the fold that holds nothing back, for refitting."""
NO_FOLD = -2
"""The fold of an extra row that every fold may train on."""
_FEWEST_ASIDE = 2
"""Where a share comes to fewer groups, that many would cost too much, so rows are taken."""

Rows = NDArray[np.int64]
"""Positions in the shared array."""


@dataclass(frozen=True)
class Fold:
    """All that a stage may learn from. The labels of the rows it predicts are not among them."""

    number: int
    data_key: str
    inputs: NDArray[Any]
    metadata: NDArray[np.float32]
    layout: Layout
    task: Task
    train_rows: Rows
    train_labels: NDArray[Any]
    train_weights: NDArray[np.float64]
    """With a mean of 1."""
    to_predict: dict[str, Rows]
    """The `oof`, `test` and `holdout` rows, where there are any."""
    watched_rows: Rows
    watched_labels: NDArray[Any]
    """A few of the `oof` rows, for drawing the validation curve and nothing else."""
    train_groups: NDArray[np.int64] | None = None
    pairing: Pairing | None = None
    """Of every row in `inputs`."""

    def split(self, share: float) -> tuple[Fold, Fold]:
        """With the most of its training rows, and with a `share` that is set aside.

        It takes whole groups, spread over the labels of their first rows.
        """
        groups, labels = self.train_groups, self.train_labels
        if groups is None or round(share * len(np.unique(groups))) < _FEWEST_ASIDE:
            groups = np.arange(len(labels))
        labels = counts_of(labels) if are_pages(labels) else labels
        shuffled = np.random.default_rng(0).permutation(np.unique(groups, return_index=True)[1])
        by_label = shuffled[np.lexsort(labels[shuffled].reshape(len(shuffled), -1).T)]
        n_aside = max(_FEWEST_ASIDE, round(share * len(shuffled)))
        is_aside = np.isin(groups, groups[evenly(by_label, n_aside)])
        most, aside = (
            replace(
                self,
                train_rows=self.train_rows[taken],
                train_labels=self.train_labels[taken],
                train_weights=self.train_weights[taken],
                train_groups=groups[taken],
            )
            for taken in (~is_aside, is_aside)
        )
        return most, aside


@dataclass(frozen=True)
class Sizes:
    """The rows of a typical fold: all that a family needs to know to estimate its cost."""

    folds: int
    train: int
    oof: int
    test: int
    holdout: int

    @property
    def predicted(self) -> int:
        return self.oof + self.test + self.holdout

    @property
    def watched(self) -> int:
        """Few enough to cost about a thirtieth of an epoch."""
        return min(self.oof, 1024, max(16, self.train // 10))

    @classmethod
    def of(cls, folds: int, train: int, extra: int, test: int, holdout: int) -> Sizes:
        oof = math.ceil(train / folds)
        return cls(folds, train - oof + extra, oof, test, holdout)


class Dataset:
    def __init__(self, folder: Path, key: str) -> None:
        self.key = key
        self.problem = read_problem(folder)
        self.layout = read_layout(folder)
        self.inputs: NDArray[Any] = np.load(folder / INPUTS, mmap_mode="r")
        self.metadata: NDArray[np.float32] = np.load(folder / "metadata.npy")
        self.rows: dict[str, Rows] = dict(np.load(folder / "rows.npz"))
        self.pairing = np.load(folder / _PAIRING) if self.layout.pairs else None
        self._labelled = {"train": self.problem.train}
        if len(self.rows["extra"]):
            self._labelled["extra"] = read_truth(folder, "extra", self.problem.task)
        n_folds = len(np.unique(np.asarray(self.problem.train.folds)))
        self.sizes = Sizes.of(n_folds, **{part: len(rows) for part, rows in self.rows.items()})

    def picture(self, row_id: str) -> Picture:
        """Of a training row, where original sizes are kept."""
        at = self.rows["train"][self.problem.train.ids == row_id]
        width, height = original_sizes(self.metadata[at])[0]
        return self.inputs[at[0]], (width, height)

    def fold(self, number: int) -> Fold:
        train, own = self.problem.train, self.rows["train"]
        # Extra rows without weights of their own count as much as the mean training row.
        usual = 1.0 if train.weights is None else train.weights[train.folds != number].mean()
        rows, labels, weights, groups = [], [], [], []
        for part, truth in self._labelled.items():
            kept = np.asarray(truth.folds != number)
            rows.append(self.rows[part][kept])
            labels.append(truth.labels[kept])
            groups.append(-1 - rows[-1] if truth.groups is None else truth.groups[kept])
            weights.append(
                np.full(kept.sum(), usual) if truth.weights is None else truth.weights[kept]
            )
        held = np.flatnonzero(np.asarray(train.folds == number))
        watched = evenly(held, self.sizes.watched)
        wanted = {"oof": own[held], "test": self.rows["test"], "holdout": self.rows["holdout"]}
        return Fold(
            number=number,
            data_key=self.key,
            inputs=self.inputs,
            metadata=self.metadata,
            layout=self.layout,
            task=self.problem.task,
            train_rows=np.concatenate(rows),
            train_labels=np.concatenate(labels),
            train_weights=np.concatenate(weights) / np.concatenate(weights).mean(),
            to_predict={part: some for part, some in wanted.items() if len(some)},
            watched_rows=own[watched],
            watched_labels=train.labels[watched],
            train_groups=None if train.groups is None else np.concatenate(groups),
            pairing=self.pairing,
        )


def read_layout(folder: Path) -> Layout:
    return Layout.model_validate_json((folder / "layout.json").read_bytes())


def write_index(
    folder: Path,
    layout: Layout,
    rows: dict[str, Any],
    metadata: NDArray[Any],
    extra: Truth | None,
    pairing: Pairing | None,
) -> None:
    """`rows` has the positions of the `train`, `extra`, `test` and `holdout` rows."""
    (folder / "layout.json").write_text(layout.model_dump_json(indent=1), encoding="utf-8")
    np.savez(folder / "rows.npz", **rows)
    np.save(folder / "metadata.npy", metadata)
    if pairing is not None:
        np.save(folder / _PAIRING, pairing)
    if extra:
        write_truth(folder, "extra", extra)


def evenly(rows: Rows, most: int) -> Rows:
    """At most `most` of the rows, spread over all of them."""
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(np.int64)]
