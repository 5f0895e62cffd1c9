"""What each trial adds to a running blend: cheap enough to know after every trial.

It goes by squared error on the first fold, which all trials run. That is smooth where a metric
such as accuracy is too coarse to tell trials apart on so few rows.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembling.metrics.base import constant_scores, perfect_scores, row_weights
from ensembling.table import Scores, Task, Truth
from trainables.data.dataset import evenly

_MOST_ROWS, _MOST_VALUES = 8192, 2**17
_STANDARD_ERRORS = 1.5
_BETTER_THAN_CHANCE = 0.99


class Contributions:
    def __init__(self, task: Task, truth: Truth) -> None:
        """`truth` has the rows that the scores will be for."""
        most = min(_MOST_ROWS, max(1, _MOST_VALUES // len(task.columns)))
        self._task, self._rows = task, evenly(np.arange(len(truth)), most)
        self._truth = truth.take(self._rows)
        weights = row_weights(self._truth)
        self._scale = np.sqrt(weights / max(weights.sum(), 1e-300))[:, None]
        self._misses: dict[int, NDArray[np.float64]] = {}
        """(values,), of the blend's members only."""
        self._row_errors: dict[int, NDArray[np.float32]] = {}
        self.weights: dict[int, float] = {}
        self.errors: dict[int, float] = {}
        """Of each trial alone."""
        self.blend_error = np.inf

    @cached_property
    def _wanted(self) -> NDArray[Any]:
        return perfect_scores(self._task, self._truth.labels)

    def add(self, number: int, scores: Scores) -> None:
        from scipy.optimize import nnls

        misses = self._misses_of(scores[self._rows])
        self._row_errors[number] = np.square(misses).sum(axis=1).astype(np.float32)
        self.errors[number] = float(np.square(misses).sum())
        self._misses[number] = misses.ravel()
        stack = np.stack(list(self._misses.values()))
        values, vectors = np.linalg.eigh(stack @ stack.T)
        root = np.sqrt(values.clip(0))[:, None] * vectors.T
        # Drawn towards a sum of 1, the weights are in proportion to the best that sum to 1.
        pull = np.full(len(root), np.sqrt(self.errors[number]) or 1.0)
        weights = nnls(np.vstack([root, pull]), np.append(np.zeros(len(root)), pull[0]))[0]
        weights /= weights.sum()
        self.blend_error = float(np.square(root @ weights).sum())
        self.weights = {n: float(w) for n, w in zip(self._misses, weights, strict=True) if w > 0}
        self._misses = {number: self._misses[number] for number in self.weights}

    def has_learnt(self, number: int) -> bool:
        """Whether it does better than giving every row the same scores."""
        chance = np.square(self._misses_of(constant_scores(self._task, self._truth))).sum()
        return bool(self.errors[number] < _BETTER_THAN_CHANCE * chance)

    def is_clearly_worse(self, number: int, than: int) -> bool:
        gaps = self._row_errors[number].astype(float) - self._row_errors[than]
        return bool(gaps.mean() > _STANDARD_ERRORS * gaps.std() / np.sqrt(len(gaps)))

    def _misses_of(self, scores: Scores) -> NDArray[np.float64]:
        return np.asarray((scores.astype(float) - self._wanted) * self._scale)
