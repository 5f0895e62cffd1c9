"""The report's two analyses: which settings mattered, and where the blend goes wrong."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ensembling.boxes.cells import shown_name
from ensembling.boxes.matching import all_hits
from ensembling.boxes.pages import LABEL, joined
from ensembling.metrics.base import decide, indicators, row_weights
from ensembling.outcome import Outcome
from ensembling.table import Member

FEWEST_FOR_SETTINGS = 4
_MOST_CLASSES = 40


@dataclass(frozen=True)
class Setting:
    name: str
    explained: float
    """The share of the variance in the members' ranks, less what chance would explain."""
    values: list[Any]
    """Numbers if all are, and otherwise text."""
    scores: list[float]


@dataclass(frozen=True)
class Errors:
    title: str
    header: tuple[str, ...]
    rows: list[tuple[Any, ...]]


def settings_that_mattered(members: Sequence[Member], scores: Mapping[str, float]) -> list[Setting]:
    """Every setting that varied, most telling first. Each is looked at alone."""
    table = pd.DataFrame(
        [{**one.settings, "family": one.family} for one in members],
        index=[one.name for one in members],
    )
    found = []
    for name in table.columns:
        cells = table[name].dropna()
        if len(cells) < FEWEST_FOR_SETTINGS or cells.nunique() < 2:
            continue
        numeric = pd.to_numeric(cells, errors="coerce")
        is_numeric = bool(np.isfinite(numeric).all())
        own = pd.Series([scores[member] for member in cells.index], index=cells.index)
        bins = cells
        n_bins = max(2, min(5, len(cells) // 4))
        if is_numeric and cells.nunique() > n_bins:
            bins = (numeric.rank() * n_bins / (len(cells) + 1)).astype(int)
        ranks, n_spare = own.rank(), len(cells) - bins.nunique()
        if n_spare and ranks.var() > 0:
            within = ((ranks - ranks.groupby(bins).transform("mean")) ** 2).sum() / n_spare
            values = list(numeric if is_numeric else cells)
            found.append(Setting(name, max(0.0, 1 - within / ranks.var()), values, list(own)))
    return sorted(found, key=lambda setting: -setting.explained)


def errors(outcome: Outcome) -> Errors:
    """From the cross-fitted predictions, worst first."""
    task, truth = outcome.problem.task, outcome.problem.train
    weights = row_weights(truth)
    if task.kind == "regression":
        return _by_size(truth.labels, outcome.oof[:, 0], weights)
    if task.kind == "detection":
        return _boxes_by_class(outcome)
    decided = _decisions(outcome)
    if task.kind == "multilabel":
        true, given = truth.labels.astype(bool), decided.astype(bool)
        counts, hits = true.sum(axis=0), weights @ (true & given)
        totals, called = weights @ true, weights @ given
        mistaken = [""] * len(task.classes)
    else:
        n = len(task.classes)
        cells, cell_of_row = np.unique(truth.labels * n + decided, return_inverse=True)
        amounts, (rows, columns) = np.bincount(cell_of_row, weights), np.divmod(cells, n)
        counts, hits = (
            np.bincount(truth.labels, minlength=n),
            np.bincount(rows, amounts * (rows == columns), n),
        )
        totals, called = np.bincount(rows, amounts, n), np.bincount(columns, amounts, n)
        mistaken = [""] * n
        for at in np.argsort(amounts):
            if rows[at] != columns[at] and amounts[at]:
                share = amounts[at] / totals[rows[at]]
                mistaken[rows[at]] = f"{task.classes[columns[at]]} ({share:.0%})"
    with np.errstate(divide="ignore", invalid="ignore"):
        recall, precision = hits / totals, hits / called
    table = [
        (
            task.classes[at],
            f"{counts[at]:,}",
            _percent(recall[at]),
            _percent(precision[at]),
            mistaken[at],
        )
        for at in np.argsort(recall, kind="stable")
    ]
    header = ("Class", "Rows", "Found", "Right when predicted", "Most often taken for")
    width = 4 if task.kind == "multilabel" else 5
    return Errors("Errors by class", header[:width], [row[:width] for row in table])


def _boxes_by_class(outcome: Outcome) -> Errors:
    classes, true, given = (
        outcome.problem.task.classes,
        outcome.problem.train.labels,
        outcome.answers,
    )
    true_labels, labels = (joined(pages)[:, LABEL].astype(int) for pages in (true, given))
    counts, called, hits = (
        np.bincount(some, minlength=len(classes))
        for some in (true_labels, labels, labels[all_hits(true, given)])
    )
    worst = np.argsort(2 * hits - counts - called, kind="stable")[:_MOST_CLASSES]
    with np.errstate(divide="ignore", invalid="ignore"):
        table = [
            (
                shown_name(classes[at]),
                f"{counts[at]:,}",
                *map(_percent, hits[at] / [counts[at], called[at]]),
            )
            for at in worst
        ]
    header = ("Class", "Boxes", "Found", "Right when predicted")
    return Errors("The classes with the most errors", header, table)


def _decisions(outcome: Outcome) -> NDArray[Any]:
    task, judges = outcome.problem.task, outcome.pool.metric.judges
    if judges == "classes":
        return outcome.answers
    if judges != "order" or task.kind == "multiclass":
        return decide(task, outcome.oof)
    rates = indicators(task, outcome.problem.train.labels).mean(axis=0)
    cuts = [np.quantile(one, 1 - rate) for one, rate in zip(outcome.oof.T, rates, strict=True)]
    return decide(task, outcome.oof, np.array(cuts))


def _by_size(true: NDArray[Any], given: NDArray[Any], weights: NDArray[Any]) -> Errors:
    fifths = np.searchsorted(np.quantile(true, [0.2, 0.4, 0.6, 0.8]), true)
    table: list[tuple[Any, ...]] = []
    for fifth in np.unique(fifths[weights > 0]):
        rows = fifths == fifth
        misses = given[rows] - true[rows]
        bias, size = (np.average(one, weights=weights[rows]) for one in (misses, np.abs(misses)))
        span = f"{true[rows].min():.4g} to {true[rows].max():.4g}"
        table.append((span, f"{rows.sum():,}", f"{bias:+.4g}", f"{size:.4g}"))
    header = ("True value", "Rows", "Mean error", "Mean absolute error")
    return Errors("Errors by the size of the target", header, table)


def _percent(share: float) -> str:
    return "" if np.isnan(share) else f"{share:.1%}"
