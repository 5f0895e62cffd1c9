"""Splitting rows into folds and a holdout: stratified, and never through a group."""

import warnings
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembling.boxes.pages import counts_of
from ensembling.errors import InputError
from ensembling.table import Task, Truth

Codes = NDArray[np.int64]


def ties(copies: Sequence[object], groups: Codes | None) -> Codes:
    """One code for rows that must stay together: a group's, and exact copies of one another."""
    copy_codes = codes_of(np.asarray(copies))
    if groups is None:
        return copy_codes
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    n_groups = int(groups.max()) + 1
    nodes = n_groups + int(copy_codes.max()) + 1
    links = coo_array((np.ones(len(groups)), (groups, n_groups + copy_codes)), (nodes, nodes))
    return codes_of(connected_components(links, directed=False)[1][groups])


def follow(tied: Codes, their_tied: Codes, their_parts: Codes, otherwise: int) -> Codes:
    """For each row, the part of the other rows that it is tied to."""
    part_of_tie = np.full(max(tied.max(), their_tied.max()) + 1, otherwise)
    part_of_tie[their_tied] = their_parts
    return part_of_tie[tied]


def split(task: Task, truth: Truth, tied: Codes, parts: int, seed: int) -> Codes:
    """Each row's part. There are fewer parts than asked for when there are fewer groups."""
    tied = codes_of(tied)
    parts = min(parts, int(tied.max()) + 1)
    if parts < 2:
        raise InputError(
            "The training rows cannot be split into folds: they are all one group, "
            "or all copies of one file."
        )
    strata = _strata(task, truth.labels)
    if truth.groups is None:
        return _deal(strata, tied, parts, seed)
    return _balance_groups(strata, tied, parts, seed)


def set_aside(task: Task, truth: Truth, tied: Codes, share: float, seed: int) -> NDArray[np.bool_]:
    """A mask of about `share` of the rows."""
    ratio = Fraction(share).limit_denominator(20)
    part = split(task, truth, tied, ratio.denominator, seed)
    aside: NDArray[np.bool_] = part < max(1, round(share * (int(part.max()) + 1)))
    return aside


def codes_of(values: NDArray[Any]) -> Codes:
    return np.unique(values, return_inverse=True, axis=0)[1].reshape(-1).astype(np.int64)


def _strata(task: Task, labels: NDArray[Any]) -> Codes:
    if task.kind == "detection":
        return codes_of(counts_of(labels) > 0)
    if task.kind == "regression":
        return codes_of(np.searchsorted(np.quantile(labels, np.linspace(0.1, 0.9, 9)), labels))
    if task.kind == "multilabel":
        # A row's rarest label is the one that a fold is most likely to run short of.
        return codes_of(np.argmax(labels / np.maximum(labels.sum(axis=0), 1), axis=1))
    return codes_of(labels)


def _deal(strata: Codes, tied: Codes, parts: int, seed: int) -> Codes:
    """Deals shuffled rows class by class, which also spreads a class rarer than the parts."""
    first_rows = np.unique(tied, return_index=True)[1]
    order = np.lexsort((np.random.default_rng(seed).random(len(first_rows)), strata[first_rows]))
    part_of_tie = np.empty(len(order), np.int64)
    part_of_tie[order] = np.arange(len(order)) % parts
    return part_of_tie[tied]


def _balance_groups(strata: Codes, tied: Codes, parts: int, seed: int) -> Codes:
    from sklearn.model_selection import StratifiedGroupKFold

    if np.bincount(strata).max() < parts:
        strata = np.zeros_like(strata)
    part = np.empty(len(strata), np.int64)
    splitter = StratifiedGroupKFold(parts, shuffle=True, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Rare classes are kept.
        for number, (_, rows) in enumerate(splitter.split(strata, strata, tied)):
            part[rows] = number
    return codes_of(part)
