"""What a metric is: a way to score answers once, under many resamplings, and during a search."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from ensembling.table import Scores, Task, TaskKind, Truth

Floats = NDArray[np.floating[Any]]

Answers = NDArray[Any]
"""What is submitted: scores, or for a metric of classes, decisions laid out like `Truth.labels`."""

Counts = NDArray[Any]
"""(rows, draws): how often each row occurs in each resampling. Bytes are the fastest."""


class Tally(Protocol):
    """One set of answers, prepared so that scoring it again on resampled rows is cheap."""

    def score(self) -> float: ...

    def resampled(self, counts: Counts) -> Floats: ...


class Metric(ABC):
    name: str
    greater_is_better: bool
    kinds: tuple[TaskKind, ...]
    """The tasks that it suits. The first one decides how labels are read when no kind is given."""
    judges: Literal["order", "probabilities", "classes", "values"]
    fits_thresholds = False

    @property
    def sign(self) -> int:
        """Multiplies a score into something of which more is better."""
        return 1 if self.greater_is_better else -1

    @abstractmethod
    def tally(self, task: Task, truth: Truth, answers: Answers) -> Tally: ...

    def answers(self, task: Task, scores: Scores, thresholds: Floats | None = None) -> Answers:
        return decide(task, scores, thresholds) if self.judges == "classes" else scores

    def score(self, task: Task, truth: Truth, scores: Scores) -> float:
        """The score of raw predictions at the default thresholds; NaN where it is undefined."""
        return self.tally(task, truth, self.answers(task, scores)).score()

    def searcher(self, task: Task, truth: Truth) -> Callable[[Answers], Floats]:
        """Scores a stack of candidates' answers while weights are sought. It may approximate."""
        return lambda stack: np.array([self.tally(task, truth, one).score() for one in stack])

    def shortcut(self, task: Task, truth: Truth, stack: Floats) -> tuple[Task, Truth, Floats]:
        """A smaller problem on which averages of the members' probabilities score the same."""
        return task, truth, stack


def default_thresholds(task: Task) -> Floats:
    if task.kind == "ordinal":
        return np.arange(len(task.classes) - 1) + 0.5
    return np.full(len(task.columns), 0.5)


def decide(task: Task, scores: Scores, thresholds: Floats | None = None) -> NDArray[Any]:
    """The classes that (..., rows, columns) scores stand for.

    Thresholds are the cuts between levels, a cut for each label, or for a multiclass task what
    each probability is divided by before the largest is taken.
    """
    if task.kind == "multiclass":
        return np.asarray((scores if thresholds is None else scores / thresholds).argmax(axis=-1))
    cuts = default_thresholds(task) if thresholds is None else thresholds
    if task.kind == "multilabel":
        return (scores > cuts).astype(np.int8)
    return np.searchsorted(cuts, scores[..., 0])


def row_weights(truth: Truth) -> NDArray[np.float64]:
    return np.ones(len(truth)) if truth.weights is None else truth.weights


def indicators(task: Task, labels: NDArray[Any]) -> NDArray[np.bool_]:
    """(rows, columns): whether the class or label of each column of scores is true."""
    if task.kind == "multiclass":
        return np.asarray(labels[:, None] == np.arange(len(task.classes)))
    return labels.reshape(len(labels), -1).astype(bool)


def perfect_scores(task: Task, labels: NDArray[Any]) -> NDArray[Any]:
    """(rows, columns)"""
    return labels[:, None] if task.predicts_values else indicators(task, labels)


def constant_scores(task: Task, truth: Truth) -> Floats:
    """(rows, columns): the best that can be said without looking at a row."""
    weights = row_weights(truth)
    mean = weights @ perfect_scores(task, truth.labels) / max(weights.sum(), 1e-300)
    return np.tile(mean, (len(truth), 1))


@dataclass(frozen=True)
class Sums:
    """The tally of any metric that is a function of a few weighted sums over the rows."""

    terms: NDArray[np.float64]
    """(rows, terms), already multiplied by the rows' weights."""
    slots: NDArray[np.int32]
    """(rows, terms): the sum that each term goes to."""
    n_sums: int
    finish: Callable[[Floats], Floats]
    """From (sums, draws) to (draws,)."""

    @classmethod
    def of(cls, truth: Truth, terms: list[Any], finish: Callable[[Floats], Floats]) -> Sums:
        """A sum for each of `terms`, which are arrays over the rows or constants."""
        weights = row_weights(truth)
        table = np.stack([term * weights for term in terms], axis=1)
        slots = np.tile(np.arange(len(terms), dtype=np.int32), (len(truth), 1))
        return cls(table, slots, len(terms), finish)

    def score(self) -> float:
        sums = np.bincount(self.slots.ravel(), self.terms.ravel(), self.n_sums)
        return float(self._finished(sums[:, None])[0])

    def resampled(self, counts: Counts) -> Floats:
        from ensembling.kernels import add_counted_terms

        sums = np.zeros((self.n_sums, counts.shape[1]))
        add_counted_terms(self.terms, self.slots, counts, sums)
        return self._finished(sums)

    def _finished(self, sums: NDArray[Any]) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.finish(sums)
