"""A metric of your own."""

import numpy as np

import unshaken


@unshaken.metric(greater_is_better=False, takes="probabilities")
def brier(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """`labels` has each row's class as a position among the columns of `probabilities`."""
    truth = np.eye(probabilities.shape[1])[labels]
    return np.square(probabilities - truth).sum(axis=1).mean()
