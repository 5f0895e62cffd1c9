"""Features of every row, for a later stage to learn from."""

import time
from collections.abc import Callable, Generator

import numpy as np
import torch

from ensembling.table import Scores
from trainables import team
from trainables.checkpoint import Checkpoint
from trainables.data.dataset import Rows
from trainables.model import Batch, Model


def all_features(
    model: Model,
    fetch: Callable[[Rows], Batch],
    n_rows: int,
    checkpoint: Checkpoint,
    work: Callable[[Batch], Scores],
) -> Generator[float, None, tuple[Scores, float]]:
    """What `work` gives for each row, and the seconds that one took."""
    features, done = torch.empty(n_rows, *work(fetch(np.arange(1))).shape[1:]), 0
    if saved := checkpoint.resume(lambda: {"features": features[:done].clone()}):
        done = len(saved["features"])
        features[:done] = saved["features"]
    n_timed, start = max(1, n_rows - done), time.perf_counter()
    for some in model.predict(fetch, np.arange(done, n_rows), work):
        features[done : done + len(some)] = torch.from_numpy(some)
        done += len(some)
        yield done / n_rows
    return features.numpy(), (time.perf_counter() - start) * team.size() / n_timed
