"""Explaining a finished blend: what each member adds, and how the score grows with their number."""

from dataclasses import dataclass, replace

import numpy as np

from ensembling.blenders.base import total_weight, weighted_sum
from ensembling.blenders.greedy import greedy_path, weights_of
from ensembling.blenders.objective import Objective
from ensembling.boxes.fusion import fuse
from ensembling.boxes.matching import all_found
from ensembling.cross_fit import blend_folds
from ensembling.inputs import to_probabilities
from ensembling.metrics.base import Floats, perfect_scores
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
    blended = rule.formula.predict(stack)
    linear = (
        blended
        if rule.formula.bias is None and rule.formula.is_linear
        else weighted_sum(weights, stack)
    )

    def merit(values: Floats) -> float:
        answers = rule.answers(rule.finish(values))
        return pool.metric.sign * pool.metric.tally(pool.task, pool.truth, answers).score()

    def merit_without(name: str) -> float:
        at = outcome.blend.members.index(name)
        own, rest = float(weights[at]), float(weights.sum() - weights[at])
        if rest < 1e-6:
            return np.nan
        if rule.scale == "boxes":
            return merit(fuse(np.where(np.arange(len(weights)) == at, 0, weights / rest), stack))
        return merit(blended + own * ((linear - own * stack[at]) / rest - stack[at]))

    whole = merit(blended)
    return {n: whole - m for n, m in zip(names, in_parallel(merit_without, names), strict=True)}


def error_correlations(outcome: Outcome, names: list[str]) -> Floats:
    """Between these members and, last, the blend, in the part that the truth does not explain.

    Plain errors would correlate through the labels alone, even between two random guessers.
    """
    task, labels = outcome.problem.task, outcome.problem.train.labels
    if task.kind == "detection":
        return _miss_correlations(outcome, names)
    rows = slice(None, None, max(1, outcome.oof.size // _CORRELATED_VALUES))
    by_name = {member.name: member.oof for member in outcome.members}
    true = perfect_scores(task, labels[rows]).ravel()
    true = true - true.mean()
    scores = np.array([one[rows].ravel() for one in (*(by_name[n] for n in names), outcome.oof)])
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.corrcoef(scores - np.outer(scores @ true / (true @ true), true)))


def _miss_correlations(outcome: Outcome, names: list[str]) -> Floats:
    """In which of the true boxes they find."""
    pool, by_name = outcome.pool, {member.name: member.oof for member in outcome.members}
    answers = [*(pool.metric.answers(pool.task, by_name[name]) for name in names), outcome.answers]
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.corrcoef([all_found(pool.truth.labels, one) for one in answers]))


def size_curve(outcome: Outcome) -> SizeCurve:
    """The score of greedy selection held to each number of members, with nothing else fitted."""
    pool = outcome.pool
    if pool.task.kind == "detection":  # Fusing anew for each size would cost more than the blend.
        return SizeCurve([], np.empty(0), np.empty(0))
    options = pool.options.model_copy(update={"thresholds": "fixed"})
    sample = replace(pool.sample("greedy"), options=options)
    folds = blend_folds(pool.truth, options.seed)

    def best_of_each_size(fold: int) -> dict[int, tuple[Floats, float]]:
        objective = Objective(sample.rows(folds != fold), averages_only=True)
        picks, losses = greedy_path(objective, options.steps)
        best = {}
        for step in np.argsort(losses, kind="stable")[::-1]:
            some = picks[: step + 1]
            best[len(set(some))] = weights_of(some, sample.n_members), losses[step]
        return best

    paths = in_parallel(best_of_each_size, range(folds.max() + 1))
    means = sample.stack.mean(axis=1)

    def scores_at(size: int) -> tuple[float, float]:
        weights, losses = zip(*(path[min(size, len(path))] for path in paths), strict=True)
        by_fold = np.array(weights, sample.stack.dtype)
        blended = np.zeros_like(sample.stack[0])
        for at in np.flatnonzero(by_fold.any(axis=0)):
            blended += by_fold[folds, at, None] * sample.stack[at]
        if sample.ignores_shifts:
            blended -= (by_fold @ means)[folds]
        elif sample.scale == "logits":
            blended = to_probabilities(pool.task, blended)
        in_sample = -pool.metric.sign * float(np.mean(losses))
        return pool.metric.score(pool.task, pool.truth, blended), in_sample

    sizes = list(range(1, max(map(len, paths)) + 1))
    return SizeCurve(sizes, *np.transpose(in_parallel(scores_at, sizes)))
