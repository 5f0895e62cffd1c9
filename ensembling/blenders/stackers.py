"""Linear models of the members: regularised weights, and a free linear stacker."""

from dataclasses import replace

import numpy as np

from ensembling.blenders.base import Formula, Sample, centre_and_spread, weighted_sum
from ensembling.blenders.likelihood import Likelihood
from ensembling.inputs import to_logits, to_probabilities
from ensembling.metrics.base import Floats, indicators, row_weights

_SUM_PRECISION = 4.0
_BIAS_PRECISION = 16.0
_MOST_STEPS = 40
_NEGLIGIBLE = 0.01
"""A gain in log-likelihood, for each weight, that is not worth another step. Fitting a weight to
pure noise gains 0.5."""


def fit_weights(sample: Sample) -> Formula:
    """Weights that are not negative, pulled towards the plain mean, by Newton's method."""
    from scipy.optimize import nnls

    if sample.ignores_shifts:
        sample = _at_base_rate(sample)
    likelihood, prior = Likelihood(sample), _prior_precision(sample.n_members)
    equal = np.full(sample.n_members, 1 / sample.n_members)

    def penalised(weights: Floats) -> tuple[float, Floats]:
        loss, gradient = likelihood.loss_and_gradient(weights)
        pull = prior @ (weights - equal)
        return loss + float(pull @ (weights - equal)) / 2, gradient + pull

    weights: Floats = equal
    loss, gradient = penalised(weights)
    for _ in range(_MOST_STEPS):
        # The best step that keeps the weights at or above zero is a least-squares problem.
        values, vectors = np.linalg.eigh(likelihood.curvature(weights) + prior)
        roots = np.sqrt(np.maximum(values, 1e-14 * values.max()))
        root = roots[:, None] * vectors.T
        target = root @ weights - vectors.T @ gradient / roots
        step = nnls(root, target, maxiter=100 * len(weights))[0] - weights
        if -gradient @ step < 2 * _NEGLIGIBLE * len(weights):
            break
        for length in 0.5 ** np.arange(8):
            new_loss, new_gradient = penalised(weights + length * step)
            if new_loss < loss:
                weights, loss, gradient = weights + length * step, new_loss, new_gradient
                break
        else:
            break
    return Formula(weights if weights.any() else equal)


def fit_linear(sample: Sample) -> Formula:
    """Weights of either sign and a bias for each column: a logistic or ridge regression."""
    from scipy.optimize import minimize

    n_members, _, n_columns = sample.stack.shape
    likelihood, prior = Likelihood(sample), _prior_precision(n_members)
    equal = np.full(n_members, 1 / n_members)
    unit = 1.0 if sample.scale == "logits" else float(centre_and_spread(sample.stack)[1].mean())
    # Members are so alike that L-BFGS crawls unless it moves along their principal directions.
    values, vectors = np.linalg.eigh(likelihood.curvature(equal) + prior)
    directions = vectors / np.sqrt(np.maximum(values, 1e-14 * values.max()))
    bias_step = 1 / np.sqrt(_BIAS_PRECISION + len(sample.truth) / (4 * n_columns))

    def formula_at(point: Floats) -> Formula:
        return Formula(equal + directions @ point[:n_members], point[n_members:] * bias_step * unit)

    def penalised(point: Floats) -> tuple[float, Floats]:
        formula, bias = formula_at(point), point[n_members:] * bias_step
        loss, slope = likelihood.loss_and_slope(formula.predict(sample.stack))
        pull = prior @ (formula.weights - equal)
        loss += float(pull @ (formula.weights - equal) + _BIAS_PRECISION * bias @ bias) / 2
        by_weight = weighted_sum(slope.ravel(), sample.stack.reshape(n_members, -1).T) + pull
        by_bias = slope.sum(axis=0, dtype=np.float64) * unit + _BIAS_PRECISION * bias
        return loss, np.concatenate([by_weight @ directions, by_bias * bias_step])

    start = np.zeros(n_members + n_columns)
    limits = {"maxiter": 100, "gtol": _NEGLIGIBLE, "ftol": 1e-7}
    return formula_at(minimize(penalised, start, jac=True, method="L-BFGS-B", options=limits).x)


def _at_base_rate(sample: Sample) -> Sample:
    """Shifts the logits to predict each label as often as it occurs.

    Otherwise the likelihood would punish a member trained with class weights, which AUC does not.
    """
    task, shares = sample.task, row_weights(sample.truth) / row_weights(sample.truth).sum()
    means = sample.stack.mean(axis=1, keepdims=True)
    plain = sample.stack.mean(axis=0) - means.mean(axis=0)
    wanted = to_logits(task, shares @ indicators(task, sample.truth.labels), 1e-6)
    shift = wanted
    for _ in range(6):
        rate = shares @ to_probabilities(task, plain + shift.astype(plain.dtype))
        shift = shift + wanted - to_logits(task, rate, 1e-6)
    return replace(sample, stack=sample.stack + (shift - means).astype(plain.dtype))


def _prior_precision(n_members: int) -> Floats:
    """Weights differ from equal by about `1 / sqrt(n_members)`, and sum to 1 give or take 0.5."""
    return np.asarray(n_members * np.eye(n_members) + _SUM_PRECISION - 1)
