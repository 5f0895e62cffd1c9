"""Laying scores out as a competition wants them, and writing tables quickly."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ensembling.alignment import class_columns
from ensembling.boxes.cells import point_cells
from ensembling.csv_tables import match_name
from ensembling.errors import InputError, some_of
from ensembling.metrics import METRICS
from ensembling.metrics.base import Floats, decide
from ensembling.prediction_files import own_name
from ensembling.storage import atomically
from ensembling.table import Ids, Problem, Scores, Task


@dataclass(frozen=True)
class Layout:
    """A submission's header: a column for the ids, and one for the label or for each class."""

    task: Task
    metric: str
    id_column: str
    header: tuple[str, ...]

    @classmethod
    def of(cls, problem: Problem) -> Layout:
        """Raises an `InputError` if the sample submission does not suit the task."""
        task, header = problem.task, problem.submission_columns
        if header is None:
            judges = METRICS[problem.metric].judges
            wide = task.kind == "multilabel" or judges == "probabilities"
            wide = wide or (task.kind, judges) == ("multiclass", "order")
            names = task.classes if wide else (task.label_column,)
            header = (own_name(problem.id_column, task), *names)
        id_column = match_name(header, own_name(problem.id_column, task)) or header[0]
        layout = cls(task, problem.metric, id_column, header)
        layout.frame(np.array([], object), np.empty((0, len(task.columns))))
        return layout

    def frame(self, ids: Ids, scores: Scores, thresholds: Floats | None = None) -> pd.DataFrame:
        names = [name for name in self.header if name != self.id_column]
        decided = METRICS[self.metric].judges == "classes"
        columns: dict[str, Any] = {self.id_column: pd.array(ids, dtype="str")}
        if self.task.kind == "detection" and names:
            found = METRICS[self.metric].answers(self.task, scores, thresholds)
            cells = pd.array(point_cells(found, self.task.classes), dtype="str")
            name = match_name(names, self.task.label_column) or names[0]
            columns |= dict.fromkeys(names, "") | {name: cells}
        elif by_class := class_columns(self.task, names):
            wide = self._flags(scores, thresholds) if decided else self._probabilities(scores)
            # A class that the sample has and the training rows lack is never predicted.
            columns |= dict.fromkeys(names, 0) | dict(zip(by_class, wide.T, strict=True))
        elif len(names) == 1 and decided:
            columns[names[0]] = pd.array(self._labels(scores, thresholds), dtype="str")
        elif len(names) == 1 and scores.shape[1] == 1:
            columns[names[0]] = scores[:, 0]
        else:
            raise InputError(
                f"The sample submission has the columns {some_of(self.header)}, but {self.metric}"
                f" on this task needs the id and then {some_of(self.task.columns)}."
            )
        return pd.DataFrame({name: columns[name] for name in self.header})

    def _probabilities(self, scores: Scores) -> Scores:
        return np.hstack([1 - scores, scores]) if self.task.kind == "binary" else scores

    def _flags(self, scores: Scores, thresholds: Floats | None) -> Any:
        decisions = decide(self.task, scores, thresholds)
        if self.task.kind == "multilabel":
            return decisions
        return np.eye(len(self.task.classes), dtype=np.int8)[decisions]

    def _labels(self, scores: Scores, thresholds: Floats | None) -> Sequence[str]:
        decisions, classes = decide(self.task, scores, thresholds), np.array(self.task.classes)
        if self.task.kind == "multilabel":
            return [self.task.separator.join(classes[row == 1]) for row in decisions]
        return list(classes.astype(object)[decisions])


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    """Like `frame.to_csv(path, index=False)`, but atomic and about ten times faster."""
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(frame.columns)
    text = (frame[name] for name in frame if pd.api.types.is_string_dtype(frame[name]))
    quoting = "needed" if any(cells.str.contains('[",\r\n]').any() for cells in text) else "none"
    with atomically(path) as draft, draft.open("wb") as file:
        file.write(header.getvalue().encode())
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
        pyarrow.csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), file, options)
