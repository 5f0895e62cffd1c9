"""The metrics that average something over the rows: log loss, accuracy, RMSE and MAE."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembling.metrics.base import Answers, Floats, Metric, Sums, Tally, row_weights
from ensembling.table import Task, Truth

_SMALLEST_PROBABILITY = float(np.finfo(np.float64).eps)  # As in scikit-learn.
_N_RIVALS = 7


class RowMean(Metric):
    @abstractmethod
    def by_row(self, task: Task, labels: NDArray[Any], answers: Answers) -> NDArray[Any]:
        """(..., rows), from answers that may have leading axes."""

    def finish(self, mean: Floats) -> Floats:
        return mean

    def tally(self, task: Task, truth: Truth, answers: Answers) -> Tally:
        exact = answers if self.judges == "classes" else answers.astype(np.float64, copy=False)
        terms = [self.by_row(task, truth.labels, exact), 1.0]
        return Sums.of(truth, terms, lambda sums: self.finish(sums[0] / sums[1]))

    def searcher(self, task: Task, truth: Truth) -> Callable[[Answers], Floats]:
        shares = row_weights(truth) / row_weights(truth).sum()
        return lambda stack: self.finish(self.by_row(task, truth.labels, stack) @ shares)


class LogLoss(RowMean):
    name = "log_loss"
    greater_is_better = False
    kinds = ("multiclass", "binary", "multilabel")
    judges = "probabilities"

    def by_row(self, task: Task, labels: NDArray[Any], answers: Answers) -> NDArray[Any]:
        if task.kind == "multiclass":
            totals = np.maximum(answers.sum(axis=-1), _SMALLEST_PROBABILITY)
            given = (answers[..., np.arange(len(labels)), labels] / totals)[..., None]
        elif labels.all():
            given = answers
        else:
            given = np.where(labels.reshape(len(labels), -1), answers, 1 - answers)
        logs = np.log(np.clip(given, _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY))
        return np.asarray(-(logs[..., 0] if logs.shape[-1] == 1 else logs.mean(axis=-1)))

    def shortcut(self, task: Task, truth: Truth, stack: Floats) -> tuple[Task, Truth, Floats]:
        """Only the probability given to the truth matters."""
        if task.kind == "multilabel":
            return task, truth, stack
        if task.kind == "binary":
            given = np.where(truth.labels, stack[..., 0], 1 - stack[..., 0])
        else:
            given = np.ascontiguousarray(stack[:, np.arange(len(truth)), truth.labels])
        always_true = replace(truth, labels=np.ones(len(truth), np.int8))
        return Task("binary", task.label_column), always_true, given[..., None]


class Accuracy(RowMean):
    """For a multi-label task, the share of rows with every label right."""

    name = "accuracy"
    greater_is_better = True
    kinds = ("multiclass", "binary", "multilabel", "ordinal")
    judges = "classes"

    def by_row(self, task: Task, labels: NDArray[Any], answers: Answers) -> NDArray[Any]:
        right = answers == labels
        return np.asarray(right.all(axis=-1) if task.kind == "multilabel" else right)

    def shortcut(self, task: Task, truth: Truth, stack: Floats) -> tuple[Task, Truth, Floats]:
        """Of many classes, only the few that some member rates highest can beat the true one."""
        if task.kind != "multiclass" or len(task.classes) <= 2 * _N_RIVALS:
            return task, truth, stack
        rows = np.arange(len(truth))
        highest = stack.max(axis=0)
        highest[rows, truth.labels] = -np.inf
        rivals = np.argpartition(highest, -_N_RIVALS, axis=1)[:, -_N_RIVALS:]
        kept = np.column_stack([rivals, truth.labels])
        return (
            replace(task, classes=task.classes[: _N_RIVALS + 1]),
            replace(truth, labels=np.full(len(truth), _N_RIVALS)),
            np.ascontiguousarray(stack[:, rows[:, None], kept]),
        )


class Mae(RowMean):
    name = "mae"
    greater_is_better = False
    kinds = ("regression",)
    judges = "values"

    def by_row(self, task: Task, labels: NDArray[Any], answers: Answers) -> NDArray[Any]:
        return np.asarray(np.abs(answers[..., 0] - labels))


class Rmse(Mae):
    name = "rmse"

    def by_row(self, task: Task, labels: NDArray[Any], answers: Answers) -> NDArray[Any]:
        return np.asarray(np.square(answers[..., 0] - labels))

    def finish(self, mean: Floats) -> Floats:
        return np.sqrt(mean)
