"""The private-board mimic, from the third-place solution to G2Net.

It removes a subset of the rows that scores like the public leaderboard, fits weights on the rest
as a stand-in for the private one, repeats, and averages the weights.
"""

import numpy as np
from numpy.typing import NDArray

from ensembling.blenders.base import Formula, Sample
from ensembling.blenders.cma_es import search_weights
from ensembling.inputs import to_probabilities

_N_DRAWN = 512
_N_KEPT = 8
_SIDE_BY_SIDE = 64
_FALLBACK_SHARE = 0.16


def fit_mimic(sample: Sample) -> Formula:
    n_evaluations = max(1, sample.options.evaluations // 4)
    fits = [
        search_weights(sample.rows(~subset), sample.n_members, n_evaluations)
        for subset in public_like_subsets(sample)
    ]
    return Formula(np.mean(fits, axis=0))


def public_like_subsets(sample: Sample) -> list[NDArray[np.bool_]]:
    """Masks of the subsets on which the plain mean scores nearest to its public score.

    Without a public score, the mean's score on all the rows stands in for it.
    """
    task, truth, options = sample.task, sample.truth, sample.options
    plain = sample.stack.mean(axis=0)
    scores = to_probabilities(task, plain) if sample.scale == "logits" else plain
    tally = sample.metric.tally(task, truth, sample.metric.answers(task, scores))
    public = options.public_scores.get("mean", options.public_scores.get("blend", tally.score()))

    groups = np.arange(len(truth)) if truth.groups is None else truth.groups
    present, units = np.unique(groups, return_inverse=True)
    n_removed = round((options.public_share or _FALLBACK_SHARE) * len(present))
    n_removed = min(max(n_removed, 1), len(present) - 1)

    def subset(number: int) -> NDArray[np.bool_]:
        rng = np.random.default_rng([options.seed, number])
        removed = np.zeros(len(present), bool)
        removed[rng.choice(len(present), n_removed, replace=False)] = True
        return removed[units]

    found = [
        tally.resampled(np.stack([subset(number) for number in some], axis=1).view(np.uint8))
        for some in np.arange(_N_DRAWN).reshape(-1, _SIDE_BY_SIDE)
    ]
    return [subset(at) for at in np.argsort(np.abs(np.concatenate(found) - public))[:_N_KEPT]]
