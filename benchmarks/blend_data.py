"""Simulated competitions, for the blending benchmarks and tests.

Each member sees the evidence for a row through noise, of which it shares most with its family and
the rest of the members, as real models do. A group shares part of its noise too.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ensembling.inputs import to_probabilities
from ensembling.metrics import METRICS
from ensembling.prediction_files import prediction_frame
from ensembling.submission import write_csv
from ensembling.table import Member, Problem, Task, Truth

SIZES = {
    "large": {"n_rows": 560_000, "n_members": 23, "metric": "auc", "kind": "binary"},
    "small": {"n_rows": 2_000, "n_members": 23, "metric": "auc", "kind": "binary"},
    "wide": {"n_rows": 30_000, "n_members": 30, "metric": "log_loss", "n_classes": 121},
    "wide_auc": {
        "n_rows": 30_000,
        "n_members": 30,
        "metric": "auc",
        "kind": "multiclass",
        "n_classes": 121,
    },
    "tenfold": {"n_rows": 5_600_000, "n_members": 23, "metric": "auc", "kind": "binary"},
}
TEST_SHARE = 226 / 560
"""G2Net's test rows for each training row."""


def competition(
    metric="auc", kind=None, n_rows=400, n_test=0, n_members=4, n_classes=4, group_size=1, seed=0
):
    """A problem, with its test rows' labels as the solution, and members of varied skill."""
    rng = np.random.default_rng(seed)
    kind = kind or METRICS[metric].kinds[0]
    classes = {"binary": ("no", "yes"), "regression": (), "ordinal": map(str, range(n_classes))}
    task = Task(kind, "target", tuple(classes.get(kind, (f"c{k}" for k in range(n_classes)))))
    shape = (n_rows + n_test, len(task.columns))
    groups = np.arange(shape[0]) // group_size

    def noise():
        return rng.standard_normal(shape, np.float32)

    labels, signal = _labels_and_signal(task, shape, rng)
    shared = noise() if group_size == 1 else 0.6 * noise()[groups] + 0.8 * noise()
    families = [signal + shared + 0.3 * noise() for _ in range(min(4, n_members))]
    members = []
    for at in range(n_members):
        seen = families[at % len(families)] + rng.uniform(0.15, 0.6) * noise()
        if kind in ("ordinal", "regression"):
            scores = 0.5 * seen + (labels.mean() - 0.5 * signal.mean())
        else:
            scores = to_probabilities(task, seen * np.float32(rng.uniform(0.8, 1.2) * _gap(task)))
        members.append(Member(f"m{at:02d}", scores[:n_rows], scores[n_rows:] if n_test else None))

    ids = np.char.add("r", np.arange(shape[0]).astype(str)).astype(object)
    rows = Truth(ids, labels, groups % 5, groups if group_size > 1 else None)
    problem = Problem(task, metric, "id", rows.take(np.arange(n_rows)))
    if n_test:
        solution = rows.take(np.arange(n_rows, shape[0]))
        problem = replace(problem, test_ids=solution.ids, solution=solution)
    return problem, members


def _gap(task):
    """How far the truth stands out, in units of the shared noise."""
    return 1.0 + 0.55 * np.log(len(task.classes)) if task.kind == "multiclass" else 1.7


def _labels_and_signal(task, shape, rng):
    if task.kind == "regression":
        labels = rng.normal(10, 2, shape[0])
        return labels, labels[:, None].astype(np.float32)
    if task.kind == "multilabel":
        labels = (rng.random(shape) < 0.3).astype(np.int64)
        return labels, (_gap(task) * (labels - 0.5)).astype(np.float32)
    labels = rng.integers(len(task.classes), size=shape[0])
    if task.kind == "multiclass":
        return labels, np.eye(shape[1], dtype=np.float32)[labels] * np.float32(_gap(task))
    scale, middle = (_gap(task), 0.5) if task.kind == "binary" else (1, 0)
    return labels, (scale * (labels[:, None] - middle)).astype(np.float32)


def write_competition(folder, problem, members):
    """`target.csv`, and `oof_NAME.csv` and `sub_NAME.csv` in `predictions/`."""
    task, truth = problem.task, problem.train
    if task.kind == "multilabel":
        labels = dict(zip(task.classes, truth.labels.T, strict=True))
    else:
        labels = {"target": np.array(task.classes)[truth.labels] if task.classes else truth.labels}
    groups = {} if truth.groups is None else {"group": truth.groups}
    table = pd.DataFrame({"id": truth.ids, **labels, "fold": truth.folds, **groups})
    write_csv(folder / "target.csv", table)
    for member in members:
        for part, prefix in (("oof", "oof"), ("test", "sub")):
            if (scores := getattr(member, part)) is not None:
                file = folder / "predictions" / f"{prefix}_{member.name}.csv"
                write_csv(file, prediction_frame(problem, part, scores))
