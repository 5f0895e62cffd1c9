"""Prepared data as a worker sees it: one shared array, and a fold's view of the labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembling.table import Problem, Task
from trainables.data.layout import Layout
from trainables.data.problem_files import read_problem

INPUTS = "inputs.npy"
LAYOUT = "layout.json"

Rows = NDArray[np.int64]
"""Positions in the shared array."""


@dataclass(frozen=True)
class Fold:
    """All that a stage may learn from. The labels of the rows it predicts are not among them."""

    number: int
    key: str
    inputs: NDArray[Any]
    layout: Layout
    task: Task
    train_rows: Rows
    train_labels: NDArray[Any]
    to_predict: dict[str, Rows]
    """The `oof` rows, and the `test` and `holdout` rows where there are any."""
    watched_rows: Rows
    watched_labels: NDArray[Any]
    """A few of the `oof` rows, for drawing the validation curve and nothing else."""


class Dataset:
    def __init__(self, folder: Path, key: str) -> None:
        self.key = key
        self.problem: Problem = read_problem(folder)
        self.layout = read_layout(folder)
        self.inputs: NDArray[Any] = np.load(folder / INPUTS, mmap_mode="r")
        self.rows: dict[str, Rows] = dict(np.load(folder / "rows.npz"))
        assert self.problem.train.folds is not None
        self.fold_of_row = self.problem.train.folds
        self.n_folds = int(self.fold_of_row.max()) + 1

    def fold(self, number: int) -> Fold:
        rows, labels = self.rows["train"], self.problem.train.labels
        held = self.fold_of_row == number
        # Watching costs about a thirtieth of an epoch at the most.
        watched = evenly(np.flatnonzero(held), min(1024, max(16, len(rows) // 12)))
        others = {part: rows for part, rows in self.rows.items() if part != "train"}
        return Fold(
            number=number,
            key=f"{self.key}/{number}",
            inputs=self.inputs,
            layout=self.layout,
            task=self.problem.task,
            train_rows=rows[~held],
            train_labels=labels[~held],
            to_predict={"oof": rows[held], **others},
            watched_rows=rows[watched],
            watched_labels=labels[watched],
        )


def read_layout(folder: Path) -> Layout:
    return Layout.model_validate_json((folder / LAYOUT).read_bytes())


def write_index(folder: Path, layout: Layout, rows: dict[str, Rows]) -> None:
    (folder / LAYOUT).write_text(layout.model_dump_json(indent=1), encoding="utf-8")
    filled: dict[str, Any] = {part: kept for part, kept in rows.items() if len(kept)}
    np.savez(folder / "rows.npz", **filled)


def evenly(rows: Rows, most: int) -> Rows:
    """At most `most` of the rows, spread over all of them."""
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(np.int64)]
