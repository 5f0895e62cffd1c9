"""The scales on which members are combined: probabilities, logits, ranks, plain values or boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ensembling.metrics.base import Floats
from ensembling.table import Scores, Task

Scale = Literal["probabilities", "logits", "ranks", "values", "boxes"]

_LOWEST_FLOOR = float(np.exp(-20))
_HIGHEST_FLOOR = 1e-3
_N_QUANTILES = 513


@dataclass(frozen=True)
class Inputs:
    """Puts members' scores on a scale. It learns from scores alone and never sees a label."""

    scale: Scale
    learned: Floats
    """By member: the floor under its probabilities for logits, (columns, quantiles) for ranks."""

    @classmethod
    def fit(cls, scale: Scale, members: Sequence[Scores]) -> Inputs:
        if scale == "ranks":
            grid = np.linspace(0, len(members[0]) - 1, _N_QUANTILES).round().astype(int)
            return cls(scale, np.array([np.sort(one, axis=0)[grid].T for one in members], float))
        return cls(scale, np.array([_floor(one) if scale == "logits" else 0.0 for one in members]))

    def take(self, members: Sequence[int]) -> Inputs:
        return Inputs(self.scale, self.learned[list(members)])

    def stack(self, task: Task, members: Sequence[Scores]) -> Floats:
        """(members, rows, columns). Values keep double precision, as their size is unknown."""
        if self.scale == "boxes":
            return np.stack(members)
        dtype = np.float64 if self.scale == "values" else np.float32
        stack = np.empty((len(members), *members[0].shape), dtype)
        for out, scores, learned in zip(stack, members, self.learned, strict=True):
            if self.scale == "logits":
                out[:] = to_logits(task, scores, float(learned))
            elif self.scale == "ranks":
                for column, quantiles in enumerate(learned):
                    out[:, column] = _ranks(scores[:, column], quantiles)
            elif task.kind == "multiclass":
                out[:] = scores / np.maximum(scores.sum(axis=1, keepdims=True), _LOWEST_FLOOR)
            else:
                out[:] = scores
        return stack


def to_logits(task: Task, probabilities: Floats, floor: float) -> Floats:
    logs = np.log(np.maximum(probabilities, floor))
    if task.kind == "multiclass":
        return logs
    return np.asarray(logs - np.log(np.maximum(1 - probabilities, floor)))


def to_probabilities(task: Task, logits: Floats) -> Floats:
    if task.kind != "multiclass":
        return np.asarray(1 / (1 + np.exp(-np.maximum(logits, -80))))
    # The floor keeps single precision clear of subnormal numbers, which are slow.
    powers = logits - logits.max(axis=-1, keepdims=True)
    np.exp(np.maximum(powers, -60, out=powers), out=powers)
    powers /= powers.sum(axis=-1, keepdims=True)
    return np.asarray(powers)


def _floor(probabilities: Scores) -> float:
    """What an exact zero stands for: half of the smallest probability that the member does give.

    A forest's zero means "none of the trees", and must not outvote every other member.
    """
    if probabilities.min() > 0 and probabilities.max() < 1:
        return _LOWEST_FLOOR
    doubts = np.minimum(probabilities, 1 - probabilities)
    smallest = doubts.min(where=doubts > 0, initial=1)
    return float(np.clip(smallest / 2, _LOWEST_FLOOR, _HIGHEST_FLOOR))


def _ranks(scores: Floats, quantiles: Floats) -> Floats:
    """Ranks among the training rows, from 0 to 1, so that a row's rank depends on it alone."""
    knots, first, repeats = np.unique(quantiles, return_index=True, return_counts=True)
    return np.asarray(np.interp(scores, knots, (first + repeats / 2) / len(quantiles)))
