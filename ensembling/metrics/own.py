"""A metric made from the user's own function."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from ensembling.errors import InputError, look_up
from ensembling.metrics import BUILT_IN, METRICS
from ensembling.metrics.base import Answers, Counts, Floats, Metric, Tally
from ensembling.table import Task, TaskKind, Truth
from ensembling.user_code import Code, describe, is_reference, parameters_of

Takes = Literal["probabilities", "classes", "values"]

DRAWS = 200
"""Of the leaderboard by default, as each costs a call of the user's function."""
_KINDS: dict[str, tuple[TaskKind, ...]] = {
    "probabilities": ("multiclass", "binary", "multilabel"),
    "classes": ("multiclass", "binary", "multilabel", "ordinal"),
    "values": ("regression", "ordinal"),
}


def metric[F: Callable[..., Any]](*, greater_is_better: bool, takes: Takes) -> Callable[[F], F]:
    """Marks `function(labels, predictions)` as a metric. It may also take `weights`."""
    look_up(_KINDS, takes, "kind of prediction")

    def mark(function: F) -> F:
        vars(function)["unshaken_metric"] = greater_is_better, takes
        return function

    return mark


class OwnMetric(Metric):
    def __init__(self, code: Code) -> None:
        self.code, self.name, self.function = code, code.function, code.load()
        if not hasattr(self.function, "unshaken_metric"):
            raise InputError(
                f"The metric {self.name} must say which way is better, and what it takes. Put "
                '@unshaken.metric(greater_is_better=True, takes="probabilities") above it.'
            )
        self.greater_is_better, self.judges = self.function.unshaken_metric
        self.kinds = _KINDS[self.judges]
        self.takes_weights = "weights" in parameters_of(self.function)

    def tally(self, task: Task, truth: Truth, answers: Answers) -> Tally:
        if truth.weights is not None and not self.takes_weights:
            raise InputError(f"The rows have weights, so {self.name} needs a `weights` argument.")
        return _Calls(self, truth, answers[:, 0] if answers.shape[1:] == (1,) else answers)


@dataclass(frozen=True)
class _Calls:
    metric: OwnMetric
    truth: Truth
    answers: Answers

    def score(self) -> float:
        return self._call(slice(None))

    def resampled(self, counts: Counts) -> Floats:
        rows = np.arange(len(counts))
        scores = np.full(counts.shape[1], np.nan)
        for at, draw in enumerate(counts.T):
            with suppress(InputError):  # A draw may lack a class, and then has no score.
                scores[at] = self._call(np.repeat(rows, draw))
        return scores

    def _call(self, rows: Any) -> float:
        weights = {} if self.truth.weights is None else {"weights": self.truth.weights[rows]}
        try:
            # Copies, in case the function writes to its arguments.
            labels, answers = self.truth.labels[rows].copy(), self.answers[rows].copy()
            return float(self.metric.function(labels, answers, **weights))
        except Exception as error:
            raise InputError(f"The metric {self.metric.name} fails: {describe(error)}") from error


def register(code: Code) -> str:
    """Makes the metric known by its function's name, which it returns."""
    if code.function in BUILT_IN:
        raise InputError(f"{code.function} is a built-in metric's name. Rename the function.")
    cast(dict[str, Metric], METRICS)[code.function] = OwnMetric(code)
    return code.function


def metric_name(asked: str, folder: Path) -> str:
    """The name in `METRICS`. A reference to the user's own metric is loaded and entered there."""
    return register(Code.read(asked, folder)) if is_reference(asked) else asked


def code_of(name: str) -> Code | None:
    found = METRICS.get(name)
    return found.code if isinstance(found, OwnMetric) else None
