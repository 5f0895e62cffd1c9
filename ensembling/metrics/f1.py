"""Macro F1: the mean over the classes that are true or predicted, or over every label."""

import numpy as np

from ensembling.metrics.base import Answers, Floats, Metric, Sums, Tally, row_weights
from ensembling.table import Task, Truth


class F1(Metric):
    name = "f1"
    greater_is_better = True
    kinds = ("multiclass", "binary", "multilabel", "ordinal")
    judges = "classes"
    fits_thresholds = True

    def tally(self, task: Task, truth: Truth, answers: Answers) -> Tally:
        # The sums are each class's hits, then how often each class is true plus predicted.
        true = truth.labels
        if task.kind == "multilabel":
            return Sums.of(truth, [*(true * answers).T, *(true + answers).T], _over_labels)
        n_classes, weights = len(task.classes), row_weights(truth)
        terms = np.stack([weights * (true == answers), weights, weights], axis=1)
        slots = np.stack([true, true + n_classes, answers + n_classes], axis=1)
        return Sums(terms, slots.astype(np.int32), 2 * n_classes, _over_classes_seen)


def _over_labels(sums: Floats) -> Floats:
    hits, mentions = np.split(sums, 2)
    return np.asarray(np.nan_to_num(2 * hits / mentions).mean(axis=0))


def _over_classes_seen(sums: Floats) -> Floats:
    hits, mentions = np.split(sums, 2)
    return np.asarray(np.nansum(2 * hits / mentions, axis=0) / (mentions > 0).sum(axis=0))
