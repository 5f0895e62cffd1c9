"""Cohen's kappa with quadratic weights, on the positions of the levels."""

import numpy as np

from ensembling.metrics.base import Answers, Floats, Metric, Sums, Tally
from ensembling.table import Task, Truth


class Kappa(Metric):
    name = "kappa"
    greater_is_better = True
    kinds = ("ordinal", "binary", "multiclass")
    judges = "classes"
    fits_thresholds = True

    def tally(self, task: Task, truth: Truth, answers: Answers) -> Tally:
        # Quadratic weights need five moments rather than the whole confusion matrix.
        true, given = truth.labels.astype(np.float64), answers.astype(np.float64)
        return Sums.of(truth, [1.0, true, given, true**2 + given**2, (true - given) ** 2], _kappa)


def _kappa(sums: Floats) -> Floats:
    true, given, squares, disagreement = sums[1:] / sums[0]
    by_chance = squares - 2 * true * given
    return np.where(by_chance > 1e-12 * squares, 1 - disagreement / by_chance, np.nan)
