"""Scoring a submission with scikit-learn, apart from all of the product's own metrics."""

import numpy as np
import pandas as pd
from sklearn import metrics


def read_by_file(table):
    return pd.read_csv(table, dtype=str, index_col="file")


def score(metric, solution, submission):
    """Both are tables with a `file` column."""
    labels = read_by_file(solution).label
    submitted = read_by_file(submission).loc[labels.index]
    if metric == "log_loss":
        chances = submitted.astype(float)
        chances = chances.div(chances.sum(axis=1), axis=0).clip(1e-15).to_numpy()
        return -np.log(
            chances[np.arange(len(labels)), submitted.columns.get_indexer(labels)]
        ).mean()
    if metric == "auc":
        return metrics.roc_auc_score(labels.astype(int), submitted.label.astype(float))
    if metric == "kappa":
        levels = labels.astype(int), submitted.label.astype(int)
        return metrics.cohen_kappa_score(*levels, weights="quadratic")
    return metrics.accuracy_score(labels, submitted.label)
