"""Whether a workspace's test rows differ from its training rows, judged on a sample of each."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ensembling.adversarial import compare
from ensembling.table import Shift
from trainables.data.dataset import Rows
from trainables.data.descriptors import describe_features, describe_rows
from trainables.data.folds import Codes
from trainables.data.layout import Layout

_MOST_TRAIN, _MOST_TEST = 2000, 1000
_FEWEST_ROWS = 10
_GROUPS_WANTED = 20


def measure_shift(
    inputs: NDArray[Any],
    metadata: NDArray[np.float32],
    layout: Layout,
    rows: dict[str, Rows],
    groups: Codes | None,
    seed: int,
) -> Shift | None:
    """None where either side has too few distinct rows. It reads no label."""
    n_train, n_test = len(rows["train"]), len(rows["test"])
    if min(n_train, n_test) < _FEWEST_ROWS:
        return None
    random = np.random.default_rng(abs(seed))
    test = random.permutation(rows["test"])[:_MOST_TEST]
    if groups is None:
        train = random.permutation(n_train)[:_MOST_TRAIN]
    else:
        train = _sample_by_group(groups, len(test) / n_test, len(test), random)
    sample = np.concatenate([rows["train"][train], test])
    described = describe_rows(inputs, sample, layout)
    # A copy would give its twin's side away. Keeping one at random favours neither side.
    kept = np.sort(described.sample(frac=1, random_state=random).drop_duplicates().index)
    is_test = kept >= len(train)
    if min(is_test.sum(), (~is_test).sum()) < _FEWEST_ROWS:
        return None
    descriptors = pd.concat([described, describe_features(metadata[sample], layout)], axis=1)
    if groups is None:
        return compare(descriptors.iloc[kept], is_test, random)
    test_groups = len(np.unique(groups)) * n_test // n_train
    return compare(
        descriptors.iloc[kept], is_test, random, groups[train[kept[~is_test]]], test_groups
    )


def _sample_by_group(groups: Codes, share: float, most: int, random: np.random.Generator) -> Rows:
    """Positions in some of the groups, which are to stand in for the test's.

    So each keeps at least the `share` of its rows that the test's groups keep, up to `most` rows,
    unless that would leave room for only a few groups.
    """
    share = max(share, _MOST_TRAIN / len(groups))
    sizes = np.bincount(groups)
    most = min(most, _MOST_TRAIN // min(int(np.count_nonzero(sizes)), _GROUPS_WANTED))
    quotas = np.minimum(random.binomial(sizes, min(1, share)), most)
    order = random.permutation(len(sizes))
    quotas[order[quotas[order].cumsum() > _MOST_TRAIN]] = 0
    candidates = random.permutation(np.flatnonzero(quotas[groups]))
    places = pd.Series(candidates).groupby(groups[candidates]).cumcount().to_numpy()
    chosen: Rows = candidates[places < quotas[groups[candidates]]]
    return chosen
