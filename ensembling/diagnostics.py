"""Explaining a finished blend: what each member adds, and how the score grows with their number."""

from dataclasses import dataclass

import numpy as np

from ensembling.blenders.base import total_weight, weighted_sum
from ensembling.blenders.greedy import greedy_path, weights_of
from ensembling.blenders.objective import Objective
from ensembling.cross_fit import blend_folds
from ensembling.metrics.base import Floats, indicators
from ensembling.outcome import Outcome
from ensembling.parallel import in_parallel

_CORRELATED_VALUES = 200_000


@dataclass(frozen=True)
class SizeCurve:
    sizes: list[int]
    held_out: Floats
    in_sample: Floats


def shares(outcome: Outcome) -> dict[str, float]:
    """Each used member's weight, largest first. Of a nonlinear blend, its linear part's."""
    weights = outcome.blend.rule.formula.weights
    named = zip(outcome.blend.members, (weights / total_weight(weights)).tolist(), strict=True)
    return dict(sorted(named, key=lambda pair: -pair[1]))


def contributions(outcome: Outcome, names: list[str]) -> dict[str, float]:
    """How much worse the in-sample score is when the others take over a member's weight."""
    pool, rule = outcome.pool, outcome.blend.rule
    stack, weights = pool.sample(outcome.method).members(rule.members).stack, rule.formula.weights
    blended, linear = rule.formula.predict(stack), weighted_sum(weights, stack)

    def merit(values: Floats) -> float:
        answers = rule.answers(rule.finish(values))
        return pool.metric.sign * pool.metric.tally(pool.task, pool.truth, answers).score()

    def merit_without(name: str) -> float:
        at = outcome.blend.members.index(name)
        own, rest = float(weights[at]), float(weights.sum() - weights[at])
        if rest < 1e-6:
            return np.nan
        return merit(blended + own * ((linear - own * stack[at]) / rest - stack[at]))

    whole = merit(blended)
    return {n: whole - m for n, m in zip(names, in_parallel(merit_without, names), strict=True)}


def error_correlations(outcome: Outcome, names: list[str]) -> Floats:
    """Between the errors of these members and, last, of the blend."""
    task, labels = outcome.problem.task, outcome.problem.train.labels
    rows = slice(None, None, max(1, outcome.oof.size // _CORRELATED_VALUES))
    by_name = {member.name: member.oof for member in outcome.members}
    is_value = task.kind in ("ordinal", "regression")
    true = labels[rows, None] if is_value else indicators(task, labels[rows])
    errors = [(one[rows] - true).ravel() for one in (*(by_name[n] for n in names), outcome.oof)]
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.corrcoef(errors))


def size_curve(outcome: Outcome) -> SizeCurve:
    """The score of greedy selection held to each number of members, averaged over the folds."""
    pool = outcome.pool
    sample, folds = pool.sample("greedy"), blend_folds(pool.truth, pool.options.seed)

    def one_fold(fold: int) -> dict[int, tuple[float, float]]:
        fitting = Objective(sample.rows(folds != fold), averages_only=True)
        picks, losses = greedy_path(fitting, pool.options.steps)
        best_steps: dict[int, int] = {}
        for step in np.argsort(losses, kind="stable"):
            best_steps.setdefault(len(set(picks[: step + 1])), int(step))
        steps = list(best_steps.values())
        weights = np.array([weights_of(picks[: step + 1], sample.n_members) for step in steps])
        held_out = Objective(sample.rows(folds == fold), averages_only=True).of_weights(weights)
        return {n: (held_out[at], losses[steps[at]]) for at, n in enumerate(best_steps)}

    curves = in_parallel(one_fold, range(folds.max() + 1))
    sizes = list(range(1, max(map(len, curves)) + 1))
    losses = np.array([[curve[min(size, len(curve))] for size in sizes] for curve in curves])
    defined = losses[np.isfinite(losses).all(axis=(1, 2))]
    if not len(defined):
        return SizeCurve([], np.empty(0), np.empty(0))
    return SizeCurve(sizes, *(-pool.metric.sign * defined.mean(axis=0).T))
