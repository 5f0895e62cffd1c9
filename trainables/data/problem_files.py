"""A workspace's rows, labels and folds on disk: `problem.json` and a Parquet table a part."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ensembling.table import Problem, Task, Truth

_OPTIONAL_COLUMNS = ("folds", "groups", "weights")
_LABELLED_PARTS = ("train", "holdout", "solution")


def write_problem(folder: Path, problem: Problem) -> None:
    for part in _LABELLED_PARTS:
        if (truth := getattr(problem, part)) is not None:
            _frame(truth).to_parquet(folder / f"{part}.parquet")
    if problem.test_ids is not None:
        pd.DataFrame({"id": problem.test_ids}).to_parquet(folder / "test.parquet")
    described = {
        "task": asdict(problem.task),
        "metric": problem.metric,
        "id_column": problem.id_column,
        "submission_columns": problem.submission_columns,
        "notes": problem.notes,
    }
    (folder / "problem.json").write_text(json.dumps(described, indent=1), encoding="utf-8")


def read_problem(folder: Path) -> Problem:
    described = _with_tuples(json.loads((folder / "problem.json").read_bytes()))
    task = Task(**_with_tuples(described.pop("task")))
    for part in _LABELLED_PARTS:
        if (file := folder / f"{part}.parquet").exists():
            described[part] = _truth(pd.read_parquet(file), task)
    if (file := folder / "test.parquet").exists():
        described["test_ids"] = pd.read_parquet(file)["id"].to_numpy(object)
    return Problem(task=task, **described)


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}


def _frame(truth: Truth) -> pd.DataFrame:
    labels = {f"label_{i}": v for i, v in enumerate(truth.labels.reshape(len(truth), -1).T)}
    optional = {n: v for n in _OPTIONAL_COLUMNS if (v := getattr(truth, n)) is not None}
    return pd.DataFrame({"id": truth.ids, **labels, **optional})


def _truth(frame: pd.DataFrame, task: Task) -> Truth:
    labels = np.array(frame.filter(like="label_"), order="C")
    optional = {name: np.array(frame[name]) for name in _OPTIONAL_COLUMNS if name in frame}
    ids = frame["id"].to_numpy(object)
    return Truth(ids, labels if task.kind == "multilabel" else labels[:, 0], **optional)
