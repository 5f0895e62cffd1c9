"""What every blender shares: it fits a `Formula` to a `Sample`, and the formula predicts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ensembling.boxes.fusion import fuse
from ensembling.boxes.pages import are_pages
from ensembling.inputs import Scale
from ensembling.metrics.base import Floats, Metric
from ensembling.table import Task, Truth

if TYPE_CHECKING:
    from ensembling.options import BlendOptions


@dataclass(frozen=True)
class Sample:
    """The rows that a blender may learn from. It is given no others."""

    task: Task
    metric: Metric
    truth: Truth
    stack: Floats
    """(members, rows, columns), on `scale`."""
    scale: Scale
    options: BlendOptions
    time_shares: Floats | None = None
    """Each member's share of the time allowed for predicting, where there is a limit."""

    @property
    def n_members(self) -> int:
        return len(self.stack)

    @property
    def fits_thresholds(self) -> bool:
        return self.metric.fits_thresholds and self.options.thresholds == "fitted"

    @property
    def ignores_shifts(self) -> bool:
        """Whether these are logits, and adding to a column of them leaves the score as it is."""
        by_order = self.metric.judges == "order" and self.task.kind != "multiclass"
        return by_order and self.scale == "logits"

    def rows(self, mask: NDArray[np.bool_]) -> Sample:
        # The ids are never read here, and copying Python objects would hold the GIL.
        nameless: Any = np.empty(len(mask), np.bool_)
        truth = replace(self.truth, ids=nameless).take(mask)
        return replace(self, truth=truth, stack=self.stack.compress(mask, axis=1))

    def members(self, positions: Sequence[int]) -> Sample:
        if list(positions) == list(range(self.n_members)):
            return self
        shares = None if self.time_shares is None else self.time_shares[list(positions)]
        return replace(self, stack=self.stack[list(positions)], time_shares=shares)


@dataclass(frozen=True)
class Formula:
    """Combines the members' scores for one row and column, in the same way for every column.

    With `x` those scores, it gives `weights @ x + bias`. With `z = (x - centre) / spread`, it adds
    `z @ pairs @ z` and `output @ tanh(hidden @ z + hidden_bias)` where it has those terms.
    """

    weights: Floats
    bias: Floats | None = None
    centre: Floats | None = None
    spread: Floats | None = None
    pairs: Floats | None = None
    hidden: Floats | None = None
    hidden_bias: Floats | None = None
    output: Floats | None = None

    @property
    def is_linear(self) -> bool:
        return self.centre is None

    def predict(self, stack: Floats) -> Floats:
        """From (members, rows, columns) to (rows, columns)."""
        if are_pages(stack):
            return fuse(self.weights, stack)
        blended = weighted_sum(self.weights, stack)
        if self.bias is not None:
            blended += self.bias
        if self.centre is not None and self.spread is not None:
            standard = standardise(stack, self.centre, self.spread)
            if self.pairs is not None:
                blended += (standard * weighted_sum(self.pairs, standard)).sum(axis=0)
            if self.hidden is not None and self.hidden_bias is not None and self.output is not None:
                units = weighted_sum(self.hidden, standard) + self.hidden_bias[:, None, None]
                blended += weighted_sum(self.output, np.tanh(units))
        return blended


@dataclass(frozen=True)
class Blender:
    fit: Callable[[Sample], Formula]
    prefers: Scale = "probabilities"
    """Its scale for probabilities under `inputs: auto`, except that AUC always takes logits."""
    max_members: int | None = None
    """Its own cap, where its cost grows quickly, when the user sets none."""
    shortlist: int | None = 200
    """Of more members than this it sees only the best, as its cost grows faster than they do."""
    averages: bool = False
    """Whether it only gives weights that are not negative and sum to one, as fusing boxes needs."""


def weighted_sum(weights: Floats, stack: Floats) -> Floats:
    """(..., members) with (members, rows, columns), in one product at the stack's precision."""
    flat = weights.astype(stack.dtype) @ stack.reshape(len(stack), -1)
    return flat.reshape(*weights.shape[:-1], *stack.shape[1:])


def standardise(stack: Floats, centre: Floats, spread: Floats) -> Floats:
    shifted = stack - centre.astype(stack.dtype)[:, None, None]
    return np.asarray(shifted / spread.astype(stack.dtype)[:, None, None])


def centre_and_spread(stack: Floats) -> tuple[Floats, Floats]:
    spread = np.array([one.std(dtype=np.float64) for one in stack])
    return stack.mean(axis=(1, 2), dtype=np.float64), np.where(spread > 0, spread, 1.0)


def total_weight(weights: Floats) -> Floats:
    """(..., 1): what makes (..., members) sum to one, without ever turning the blend over."""
    total, size = weights.sum(-1, keepdims=True), np.abs(weights).sum(-1, keepdims=True)
    return np.asarray(np.where(total > 0.05 * size, total, np.maximum(size, 1e-300)))
