"""Greedy selection with replacement (Caruana and others, 2004), alone or in bags."""

import numpy as np

from ensembling.blenders.base import Formula, Sample
from ensembling.blenders.objective import Objective
from ensembling.metrics.base import Floats

_N_BAGS = 20


def fit_greedy(sample: Sample) -> Formula:
    picks, losses = greedy_path(Objective(sample, averages_only=True), sample.options.steps)
    # Of equally good lengths the longest, as averaging more is the safer guess.
    best = len(losses) - int(np.argmin(losses[::-1]))
    return Formula(weights_of(picks[:best], sample.n_members))


def fit_bagged_greedy(sample: Sample) -> Formula:
    """Averages selections from random halves of the members, so no lucky one wins every time."""
    rng = np.random.default_rng(sample.options.seed)
    weights = np.zeros(sample.n_members)
    for _ in range(_N_BAGS):
        bag = sorted(rng.permutation(sample.n_members)[: sample.n_members // 2 + 1])
        weights[bag] += fit_greedy(sample.members(bag)).weights / _N_BAGS
    return Formula(weights)


def best_members(sample: Sample, limit: int | None) -> list[int]:
    """At most `limit` members that work well together, within the time allowed for predicting."""
    objective = Objective(sample, averages_only=True)
    picks, _ = greedy_path(
        objective, max(sample.options.steps, 2 * (limit or 0)), limit, sample.time_shares
    )
    return sorted(set(picks))


def best_alone(sample: Sample, count: int) -> list[int]:
    objective = Objective(sample, averages_only=True)
    losses = objective.of_additions(np.zeros_like(objective.stack[0]), 0)
    return sorted(np.argsort(losses, kind="stable")[:count].tolist())


def greedy_path(
    objective: Objective, n_steps: int, limit: int | None = None, time_shares: Floats | None = None
) -> tuple[list[int], list[float]]:
    """The member added at each step and the loss after it. It ends rather than pass `limit`."""
    total = np.zeros_like(objective.stack[0])
    picks: list[int] = []
    losses: list[float] = []
    alone = objective.of_additions(total, 0)
    for step in range(n_steps):
        found = objective.of_additions(total, step) if step else alone
        too_slow = np.zeros(len(found), bool)
        if time_shares is not None:
            too_slow = time_shares + time_shares[list(set(picks))].sum() > 1
            too_slow[picks] = False
        pick = int(np.lexsort((alone, found, too_slow))[0])  # A tie goes to the better member.
        if len({*picks, pick}) > (limit or n_steps):
            break
        total += objective.stack[pick]
        picks.append(pick)
        losses.append(float(found[pick]))
    return picks, losses


def weights_of(picks: list[int], n_members: int) -> Floats:
    return np.bincount(picks, minlength=n_members) / len(picks)
