"""A trial's predictions and scores, put together from its stored units."""

import math

import numpy as np

from ensembling.metrics import METRICS
from ensembling.prediction_files import Part
from ensembling.table import Scores, Truth
from platform.records import FoldRecord, TrialRecord
from platform.workspace import Workspace
from trainables.units import Unit


def fold_record(workspace: Workspace, number: int, keys: list[str]) -> FoldRecord:
    units = [Unit(workspace.units, key) for key in keys]
    truth = workspace.problem.train
    return FoldRecord(
        score=score(
            workspace, truth.take(np.asarray(truth.folds == number)), units[-1].predictions("oof")
        ),
        units=keys,
        seconds=sum(unit.seconds for unit in units),
    )


def predictions(workspace: Workspace, record: TrialRecord, part: Part) -> Scores:
    """Of a complete trial. Each `oof` row comes from its own fold; the others are fold means."""
    by_fold = (Unit(workspace.units, fold.units[-1]).predictions(part) for fold in record.folds)
    if part != "oof":
        mean: Scores = sum(by_fold, np.zeros(1, np.float32)) / len(record.folds)
        return mean
    problem = workspace.problem
    oof = np.empty((len(problem.train), len(problem.task.columns)), np.float32)
    for number, scores in enumerate(by_fold):
        oof[problem.train.folds == number] = scores
    return oof


def curves(workspace: Workspace, record: TrialRecord, fold: int) -> dict[str, list[float]]:
    """One fold's curves, with its stages end to end."""
    joined: dict[str, list[float]] = {}
    for key in record.folds[fold].units:
        for name, values in Unit(workspace.units, key).curves.items():
            joined.setdefault(f"fold_{fold}/{name}", []).extend(values)
    return joined


def score(workspace: Workspace, truth: Truth, scores: Scores) -> float | None:
    """None where the metric is undefined, as AUC is on a fold with one class."""
    problem = workspace.problem
    value = METRICS[problem.metric].score(problem.task, truth, scores)
    return value if math.isfinite(value) else None
