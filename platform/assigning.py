"""Giving each row its part: a fold, the holdout, extra training, or the test set."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ensembling.table import Problem, Truth
from platform.spec import Spec
from trainables.data import folds
from trainables.data.dataset import NO_FOLD, Rows
from trainables.data.source import Source

_HOLDOUT = -3


def assign_rows(
    spec: Spec, source: Source, contents: Sequence[str]
) -> tuple[Problem, Truth | None, dict[str, Rows]]:
    """The problem and the extra rows with their folds, and where each part is in the array.

    `contents` has a digest of each row. Copies, like the rows of a group, are never parted.
    """
    problem, extra = source.problem, source.extra
    task, train = problem.task, problem.train
    n_train, n_labelled = len(train), len(train) + len(extra or ())
    groups = train.groups
    if groups is not None and extra:
        apart = groups.max() + 1 + np.arange(len(extra))
        groups = np.concatenate([groups, apart if extra.groups is None else extra.groups])
    all_tied = folds.ties(contents[:n_labelled], groups)
    tied, aside = all_tied[:n_train], np.zeros(n_train, bool)

    if spec.holdout:
        aside = folds.set_aside(task, train, tied, spec.holdout, spec.seed)
        problem = replace(problem, holdout=replace(train.take(aside), folds=None))
    kept, part = train.take(~aside), np.full(n_train, _HOLDOUT)
    if kept.folds is None:
        part[~aside] = folds.split(task, kept, tied[~aside], spec.folds, spec.seed)
    else:
        part[~aside] = folds.codes_of(kept.folds)
    notes = [*problem.notes]
    if (folds.follow(tied, tied, part, NO_FOLD) != part).any():
        notes.append("Your folds part exact copies of some rows, so the score may be too good.")
    if copies := len(set(contents[:n_labelled]) & set(contents[n_labelled:])):
        notes.append(f"Exact copies of training rows are among the test rows: {copies:,}.")

    extra_rows = np.arange(n_train, n_labelled)
    if extra:  # One that is tied to a training row must not be learnt from when that row is scored.
        followed = folds.follow(all_tied[n_train:], tied, part, NO_FOLD)
        usable = followed != _HOLDOUT
        extra, extra_rows = replace(extra, folds=followed).take(usable), extra_rows[usable]
    rows = {
        "train": np.flatnonzero(~aside),
        "holdout": np.flatnonzero(aside),
        "extra": extra_rows,
        "test": np.arange(n_labelled, len(contents)),
    }
    return replace(problem, train=replace(kept, folds=part[~aside]), notes=(*notes,)), extra, rows
