"""Deciding whether a trial is worth going on with: within its first fold, and after each."""

import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_STANDARD_ERRORS = 1.0
_JUDGED_FROM, _JUDGED_UNTIL = 0.3, 0.8
_FEWEST_RIVALS = 2
_MARGIN = 1.05


def is_hopeless(done: float, lowest: float, rivals: Sequence[Sequence[float]]) -> bool:
    """Whether a network has yet to reach the loss that most of its rivals had at half its age.

    `done` is how far it has trained, from 0 to 1, and `rivals` have a loss for each epoch.
    """
    then = [min(curve[:epochs]) for curve in rivals if (epochs := int(done / 2 * len(curve)))]
    if len(then) < _FEWEST_RIVALS or not _JUDGED_FROM <= done <= _JUDGED_UNTIL:
        return False
    return lowest > _MARGIN * statistics.median_high(then)


def falls_behind(scores: NDArray[np.float64], rivals: NDArray[np.float64]) -> bool:
    """Whether a trial is clearly worse than the median of its family's complete trials.

    `scores` is (folds so far,) and `rivals` is (trials, all folds); higher is better and NaN is
    undefined. Scores are compared on the same folds, so a hard fold counts against nobody. The
    bar is the median and not the best, because a blend gains from good members that differ.
    """
    defined = np.isnan(rivals).sum(axis=0) == 0
    paired = defined[: len(scores)] & ~np.isnan(scores)
    if len(rivals) == 0 or not paired.any() or defined.sum() < 2:
        return False
    bar = np.median(rivals[:, : len(scores)][:, paired].mean(axis=1))
    gap_error = _fold_noise(rivals[:, defined]) * np.sqrt((1 + 1 / len(rivals)) / paired.sum())
    return bool(scores[paired].mean() < bar - _STANDARD_ERRORS * gap_error)


def _fold_noise(rivals: NDArray[np.float64]) -> float:
    """The spread of a fold's score that neither the trial nor the fold accounts for."""
    residuals = rivals - rivals.mean(axis=1, keepdims=True)
    if len(rivals) > 1:  # With one rival the folds' own spread stays in, which errs on patience.
        residuals -= residuals.mean(axis=0)
    freedom = max(1, len(rivals) - 1) * (rivals.shape[1] - 1)
    return float(np.sqrt(np.square(residuals).sum() / freedom))
