"""The smooth loss that stackers minimise: cross-entropy on logits, squared error otherwise."""

import numpy as np

from ensembling.blenders.base import Sample, weighted_sum
from ensembling.inputs import to_probabilities
from ensembling.metrics.base import Floats, perfect_scores, row_weights

_CURVATURE_VALUES = 2**17


class Likelihood:
    """A negative log-likelihood summed over the rows, so a prior counts for less as they grow."""

    def __init__(self, sample: Sample) -> None:
        self._task, self._stack = sample.task, sample.stack
        self._on_logits = sample.scale == "logits"
        self._targets = perfect_scores(sample.task, sample.truth.labels).astype(sample.stack.dtype)
        given = row_weights(sample.truth)
        weights: Floats = given / (given.mean() or 1.0)
        if not self._on_logits:
            variance = min(np.square(one - self._targets).mean() for one in sample.stack)
            weights = weights / max(variance, 1e-12 * self._targets.var(), 1e-30)
        self._weights: Floats = weights.astype(sample.stack.dtype)[:, None]

    def loss_and_slope(
        self, blended: Floats, rows: slice | np.ndarray = slice(None)
    ) -> tuple[float, Floats]:
        """The loss of (rows, columns), and its derivative by each of them."""
        targets, weights = self._targets[rows], self._weights[rows]
        if not self._on_logits:
            errors: Floats = blended - targets
            losses = np.square(errors) / 2
        else:
            errors = to_probabilities(self._task, blended)
            if self._task.kind == "multiclass":
                losses = -np.log(np.einsum("rc,rc->r", errors, targets))[:, None]
            else:
                softplus = np.maximum(blended, 0) + np.log1p(np.exp(-np.abs(blended)))
                losses = softplus - blended * targets
            errors -= targets
        errors *= weights
        return float((losses * weights).sum(dtype=np.float64)), errors

    def loss_and_gradient(self, weights: Floats) -> tuple[float, Floats]:
        """For the weights of a weighted sum."""
        loss, slope = self.loss_and_slope(weighted_sum(weights, self._stack))
        return loss, (self._stack.reshape(len(weights), -1) @ slope.ravel()).astype(np.float64)

    def curvature(self, weights: Floats) -> Floats:
        """The Hessian for those weights, from enough of the rows to steer by."""
        n_members, n_rows, n_columns = self._stack.shape
        every = max(1, n_rows // max(_CURVATURE_VALUES // n_columns, 40 * n_members))
        stack = self._stack[:, ::every].astype(np.float64)
        importance = self._weights[::every] * (n_rows / stack.shape[1])
        if self._on_logits:
            probabilities = to_probabilities(self._task, weighted_sum(weights, stack))
            importance = importance * probabilities
            if self._task.kind == "multiclass":
                stack -= np.einsum("mrc,rc->mr", stack, probabilities)[..., None]
            else:
                importance *= 1 - probabilities
        stack *= np.sqrt(importance)
        flat = stack.reshape(n_members, -1)
        return np.asarray(flat @ flat.T)
