"""A trial's predictions and scores, put together from its stored units."""

import math

import numpy as np

from ensembling.blenders.mean import mean_of
from ensembling.errors import InputError
from ensembling.metrics import METRICS
from ensembling.prediction_files import Part
from ensembling.table import PHASE_STARTS, Scores, Truth
from platform.records import FoldRecord, TrialRecord
from platform.workspace import Workspace
from trainables.messages import Report
from trainables.units import Unit, predicting_units


def fold_record(workspace: Workspace, record: TrialRecord, report: Report) -> FoldRecord:
    """Of the fold that comes after those in `record`."""
    keys = report.fold_units or []
    truth, units = workspace.problem.train, [Unit(workspace.units, key) for key in keys]
    held = truth.take(np.asarray(truth.folds == len(record.folds)))
    shared = {key for fold in record.folds for key in fold.units}
    return FoldRecord(
        score=_score(workspace, held, units[-1].predictions("oof")),
        units=keys,
        seconds=sum(unit.seconds for unit in units if unit.key not in shared),
        node=report.node,
    )


def pooled_score(workspace: Workspace, record: TrialRecord) -> float | None:
    covered = workspace.problem_of(len(record.folds)).train
    return _score(workspace, covered, predictions(workspace, record, "oof"))


def predictions(workspace: Workspace, record: TrialRecord, part: Part) -> Scores:
    """`oof` has the rows of the folds that ran, each from its own fold."""
    if part != "oof":
        chains = record.final_chains()
        each = [Unit(workspace.units, chain[-1]).predictions(part) for chain in chains]
        return mean_of(each)
    folds = np.asarray(workspace.problem_of(len(record.folds)).train.folds)
    each = [Unit(workspace.units, fold.units[-1]).predictions("oof") for fold in record.folds]
    return np.concatenate(each)[np.argsort(np.argsort(folds, kind="stable"))]


def milliseconds_a_row(workspace: Workspace, record: TrialRecord) -> float:
    """What predicting with the trial took one worker, over all its folds and views."""
    # A refit may have had no rows to predict, and costs what one fold does.
    timed = [fold.units for fold in record.folds[: 1 if record.refit else None]]
    chains = (predicting_units(workspace.units, chain) for chain in timed)
    distinct = {unit.key: unit for chain in chains for unit in chain}
    return 1000 * sum(unit.seconds_a_row for unit in distinct.values())


def curves(workspace: Workspace, record: TrialRecord, fold: int) -> dict[str, list[float]]:
    """One fold's curves, with its stages end to end."""
    joined: dict[str, list[float]] = {}
    for key in record.folds[fold].units:
        own = Unit(workspace.units, key).curves
        if own.get("train_loss") and (before := joined.get(f"fold_{fold}/train_loss")):
            joined.setdefault(f"fold_{fold}/{PHASE_STARTS}", []).append(len(before))
        for name, values in own.items():
            joined.setdefault(f"fold_{fold}/{name}", []).extend(values)
    return joined


def first_curve(workspace: Workspace, record: TrialRecord) -> list[float]:
    """The validation loss of the first stage of the first fold, by epoch, if it has one."""
    return Unit(workspace.units, record.folds[0].units[0]).curves.get("valid_loss", [])


def _score(workspace: Workspace, truth: Truth, scores: Scores) -> float | None:
    """None where the metric is undefined, as AUC is on a fold with one class."""
    problem = workspace.problem
    try:
        value = METRICS[problem.metric].score(problem.task, truth, scores)
    except InputError:  # A user's metric that took all the rows may refuse a fold without a class.
        return None
    return value if math.isfinite(value) else None
