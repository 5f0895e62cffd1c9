"""A workspace's rows, labels and folds on disk: `problem.json` and a Parquet table a part."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ensembling.boxes.pages import WIDTH, are_pages, pages_of
from ensembling.metrics import METRICS
from ensembling.table import Problem, Shift, Task, Truth

_OPTIONAL_COLUMNS = ("folds", "groups", "weights")
_LABELLED_PARTS = ("train", "holdout", "solution")
_SHIFT = "shift.json"
_BOXES = "boxes"


def write_problem(folder: Path, problem: Problem) -> None:
    for part in _LABELLED_PARTS:
        if (truth := getattr(problem, part)) is not None:
            write_truth(folder, part, truth)
    if problem.test_ids is not None:
        pd.DataFrame({"id": problem.test_ids}).to_parquet(folder / "test.parquet")
    if problem.shift is not None:
        (folder / _SHIFT).write_text(json.dumps(asdict(problem.shift), indent=1), encoding="utf-8")
    described = {
        "task": asdict(problem.task),
        "metric": problem.metric,
        "greater_is_better": METRICS[problem.metric].greater_is_better,
        "id_column": problem.id_column,
        "submission_columns": problem.submission_columns,
        "notes": problem.notes,
    }
    (folder / "problem.json").write_text(json.dumps(described, indent=1), encoding="utf-8")


def read_problem(folder: Path) -> Problem:
    described = _with_tuples(json.loads((folder / "problem.json").read_bytes()))
    del described["greater_is_better"]  # For readers that do not load the metrics.
    task = Task(**_with_tuples(described.pop("task")))
    for part in _LABELLED_PARTS:
        if (folder / f"{part}.parquet").exists():
            described[part] = read_truth(folder, part, task)
    if (file := folder / "test.parquet").exists():
        described["test_ids"] = pd.read_parquet(file)["id"].to_numpy(object)
    if (file := folder / _SHIFT).exists():
        described["shift"] = Shift(**_with_tuples(json.loads(file.read_bytes())))
    return Problem(task=task, **described)


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}


def write_truth(folder: Path, part: str, truth: Truth) -> None:
    labels: dict[str, Any]
    if are_pages(truth.labels):
        labels = {_BOXES: pages_of(map(np.ravel, truth.labels))}
    else:
        labels = {f"label_{i}": v for i, v in enumerate(truth.labels.reshape(len(truth), -1).T)}
    optional = {n: v for n in _OPTIONAL_COLUMNS if (v := getattr(truth, n)) is not None}
    pd.DataFrame({"id": truth.ids, **labels, **optional}).to_parquet(folder / f"{part}.parquet")


def read_truth(folder: Path, part: str, task: Task) -> Truth:
    frame = pd.read_parquet(folder / f"{part}.parquet")
    labels = np.array(frame.filter(like="label_"), order="C")
    optional = {name: np.array(frame[name]) for name in _OPTIONAL_COLUMNS if name in frame}
    ids = frame["id"].to_numpy(object)
    if _BOXES in frame:
        pages = pages_of(np.array(flat).reshape(-1, WIDTH) for flat in frame[_BOXES])
        return Truth(ids, pages, **optional)
    return Truth(ids, labels if task.kind == "multilabel" else labels[:, 0], **optional)
