"""The prediction table: what is to be predicted, for which rows, and what each member predicted."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

TaskKind = Literal["binary", "multiclass", "multilabel", "ordinal", "regression", "detection"]

Ids = NDArray[np.object_]
"""(rows,) of `str`, exactly as the user wrote them."""

Scores = NDArray[np.floating[Any]]
"""(rows, len(task.columns)): probabilities for classes and labels, otherwise values.

In detection, labels and scores alike are `boxes.pages.Pages`.
"""

PHASE_STARTS = "phase_starts"
"""Among curves: the number of epochs before each phase but the first."""


@dataclass(frozen=True)
class Task:
    """What a label is.

    `classes` holds the user's own text: the negative then the positive class, every class, the
    names of the labels, or the levels in rising order. It is empty for regression.
    """

    kind: TaskKind
    label_column: str
    classes: tuple[str, ...] = ()
    separator: str = " "
    """Between the labels of a multi-label row, where a submission has them in one cell."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of a member's scores. A binary task has one, the positive class's."""
        return self.classes if self.kind in ("multiclass", "multilabel") else (self.label_column,)

    @property
    def has_one_class_a_row(self) -> bool:
        return self.kind in ("binary", "multiclass", "ordinal")

    @property
    def predicts_values(self) -> bool:
        """Whether a score is on the scale of the labels, and is no probability."""
        return self.kind in ("ordinal", "regression")


@dataclass(frozen=True)
class Truth:
    """Labelled rows.

    `labels` is (rows,) of positions in `task.classes`, (rows, labels) of 0 and 1 for a multi-label
    task, or (rows,) of values for regression. `folds` and `groups` are codes counted from 0.
    """

    ids: Ids
    labels: NDArray[Any]
    folds: NDArray[np.int64] | None = None
    groups: NDArray[np.int64] | None = None
    weights: NDArray[np.float64] | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: NDArray[Any]) -> Truth:
        """The rows at these positions, or under this mask."""
        columns = (self.folds, self.groups, self.weights)
        optional: list[Any] = [None if column is None else column[rows] for column in columns]
        return Truth(self.ids[rows], self.labels[rows], *optional)


@dataclass(frozen=True)
class Shift:
    """How well a cross-validated classifier tells test rows from training rows."""

    auc: float
    interval: tuple[float, float]
    """90%."""
    chance: float
    """The AUC that a test set from the training rows' population stays under 99 times in 100."""
    differs: bool
    differences: tuple[str, ...]
    """What sets the test rows apart most, where they differ."""
    train_rows: int
    test_rows: int
    by_group: bool
    """Whether `chance` is for a test set of new groups."""

    @property
    def warnings(self) -> tuple[str, ...]:
        if not self.differs:
            return ()
        chance = "new groups alone reach" if self.by_group else "chance reaches"
        remedy = (
            "" if self.by_group else " If rows come in groups, such as patients, set data.group."
        )
        return (
            "The test rows differ from the training rows: a classifier tells them apart with AUC "
            f"{self.auc:.3f}, where {chance} {self.chance:.3f}. They stand out most in "
            f"{', '.join(self.differences)}. The estimate and its interval hold for rows like the "
            f"training rows, so the test score may fall outside them.{remedy}",
        )


Picture = tuple[NDArray[np.uint8], tuple[float, float]]
"""(channels, side, side) of pixels, and the width and height of the original."""


@dataclass(frozen=True)
class Problem:
    """Everything that a blend needs to know besides its members."""

    task: Task
    metric: str
    id_column: str
    train: Truth
    test_ids: Ids | None = None
    """In the order of the submission's rows."""
    submission_columns: tuple[str, ...] | None = None
    """The sample submission's header, where there is one."""
    holdout: Truth | None = None
    """Rows set aside from everything that adapts. They only score the finished blend."""
    solution: Truth | None = None
    """The labels of `test_ids`, where they are known. They only score the finished blend."""
    notes: tuple[str, ...] = ()
    """What a reader of the score must know, such as that the data is simulated."""
    shift: Shift | None = None
    """Where a search has compared the test rows' inputs with the training rows'."""
    picture_of: Callable[[str], Picture] | None = None
    """By a training row's id, where the report has boxes to draw and the pages are at hand."""


@dataclass(frozen=True)
class Member:
    """One model's predictions, row for row with the problem's train, test and holdout rows."""

    name: str
    oof: Scores
    test: Scores | None = None
    holdout: Scores | None = None
    run_id: str | None = None
    family: str | None = None
    settings: dict[str, str] = field(default_factory=dict)
    """Dotted setting names to values, as MLflow keeps them."""
    curves: dict[str, list[float]] = field(default_factory=dict)
    """A value an epoch, by the curve's name."""
    seconds: float | None = None
    predict_ms: float | None = None
    """What it takes to predict a row."""
