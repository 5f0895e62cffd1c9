"""Adversarial validation: how well a classifier tells test rows from training rows.

The classifier is a ridge regression, because its leave-one-out scores have a closed form. Hundreds
of made-up splits then cost one matrix product, and show how high its AUC gets by chance.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, stdtrit
from scipy.stats import rankdata

from ensembling.table import Shift

FALSE_ALARMS = 0.01
_SPLITS = 300
_PENALTY = 0.2  # For each row, on features of variance 1.
_FEWEST_GROUPS = 3
_MOST_DIFFERENCES = 3

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


def compare(
    descriptors: pd.DataFrame,
    is_test: Mask,
    random: np.random.Generator,
    groups: NDArray[np.int64] | None = None,
    test_groups: int = 1,
) -> Shift:
    """`groups` are those of the training rows, and `test_groups` a guess at the test's number.

    Rows of a group are alike, so a classifier knows a test row by its group's other rows, and
    nothing says which those are. Chance is then what the same classifier reaches when whole
    training groups stand in for the test set.
    """
    values = descriptors.to_numpy(np.float64)
    features = _features(values)
    auc = float(_aucs(features, is_test[:, None])[0])
    if groups is None:
        units = len(is_test)
        by_chance = _aucs(features, random.permuted(np.tile(is_test, (_SPLITS, 1)), axis=1).T)
    elif (units := len(np.unique(groups))) >= _FEWEST_GROUPS:
        by_chance = _aucs(_features(values[~is_test]), _stand_ins(groups, test_groups, random))
    else:
        by_chance = np.array([0.0, 1.0])  # Nothing shows how far groups differ.

    # AUCs are about normal on the probit scale. Few groups give few distinct splits, whose
    # spread is itself uncertain, so the limits are those of Student's t.
    n_train, n_test = int((~is_test).sum()), int(is_test.sum())
    least = 0.5 / (n_train * n_test)
    probits = ndtri(np.clip([auc, *by_chance], least, 1 - least))
    freedom = max(1, units - 2)
    spread = probits[1:].std() * np.sqrt((units + 1) / freedom)
    limit = ndtr(probits[1:].mean() + stdtrit(freedom, 1 - FALSE_ALARMS) * spread)
    low, high = ndtr(probits[0] + stdtrit(freedom, [0.05, 0.95]) * spread)
    chance = float(max(limit, np.quantile(by_chance, 1 - FALSE_ALARMS, method="higher")))
    differs = min(auc, 1 - least) > chance  # Even a perfect AUC is short of some limits.
    return Shift(
        auc=auc,
        interval=(min(auc, float(low)), max(auc, float(high))),
        chance=chance,
        differs=differs,
        differences=_differences(features, is_test, list(descriptors)) if differs else (),
        train_rows=n_train,
        test_rows=n_test,
        by_group=groups is not None,
    )


def _features(values: Floats) -> Floats:
    """Normal scores, which no outlier can sway, and then their squares, which show spread."""
    ranks = rankdata(values, axis=0, nan_policy="omit")
    scores = np.nan_to_num(ndtri(ranks / (1 + np.isfinite(ranks).sum(axis=0))))
    features = np.hstack([scores, scores**2])
    features -= features.mean(axis=0)
    spread = features.std(axis=0)
    scaled: Floats = features / np.where(spread > 1e-9, spread, np.inf)
    return scaled


def _aucs(features: Floats, splits: Mask) -> Floats:
    """The leave-one-out AUC for each column of `splits`, which is true for the test side."""
    rows, width = features.shape
    projection = np.linalg.solve(
        features.T @ features + _PENALTY * rows * np.eye(width), features.T
    )
    leverage = np.einsum("ij,ji->i", features, projection)[:, None]
    targets = splits - splits.mean(axis=0)
    scores = (features @ (projection @ targets) - leverage * targets) / (1 - leverage)
    n_test = splits.sum(axis=0)
    wins = (rankdata(scores, axis=0) * splits).sum(axis=0) - n_test * (n_test + 1) / 2
    aucs: Floats = wins / (n_test * (rows - n_test))
    return aucs


def _stand_ins(groups: NDArray[np.int64], count: int, random: np.random.Generator) -> Mask:
    """(rows, splits): in each split, `count` whole groups, but at most half of them."""
    names, codes = np.unique(groups, return_inverse=True)
    chosen = np.arange(len(names)) < np.clip(count, 1, len(names) // 2)
    splits: Mask = random.permuted(np.tile(chosen, (_SPLITS, 1)), axis=1).T[codes]
    return splits


def _differences(features: Floats, is_test: Mask, names: list[Any]) -> tuple[str, ...]:
    """The descriptors on which the test rows stand out most, and which way."""
    level, spread = (features[is_test].mean(axis=0) - features[~is_test].mean(axis=0)).reshape(
        2, -1
    )
    # A change of level also moves the squares, so they speak only where they say clearly more.
    is_spread = np.abs(spread) > 1.5 * np.abs(level)
    gaps = np.where(is_spread, spread, level)
    ways = (("lower", "higher"), ("less varied", "more varied"))
    return tuple(
        f"{names[at]} ({ways[int(is_spread[at])][int(gaps[at] > 0)]})"
        for at in np.argsort(-np.abs(gaps))[:_MOST_DIFFERENCES]
        if abs(gaps[at]) > 0.6 * np.abs(gaps).max()
    )
