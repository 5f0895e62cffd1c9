"""A finished blend on its own: it predicts new rows, and is kept as `blend.json`."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ensembling.blenders.base import Formula
from ensembling.errors import InputError, some_of
from ensembling.inputs import Inputs
from ensembling.metrics import METRICS, own
from ensembling.rule import Rule
from ensembling.storage import write_text
from ensembling.submission import Layout
from ensembling.table import Ids, Scores, Task
from ensembling.user_code import Code

FILE = "blend.json"
FORMAT = 1


@dataclass(frozen=True)
class Blend:
    members: list[str]
    """The names of the members whose scores `predict` takes, in order."""
    inputs: Inputs
    rule: Rule
    layout: Layout
    id_column: str

    @property
    def task(self) -> Task:
        return self.rule.task

    def predict(self, scores: Sequence[Scores]) -> Scores:
        """The blend's raw scores. Each row's depend on that row alone."""
        row = () if self.rule.scale == "boxes" else (len(self.task.columns),)
        shapes = [one.shape for one in scores]
        if not shapes or shapes != [(shapes[0][0], *row)] * len(self.members):
            raise InputError(
                f"The blend needs an array of ({some_of(['rows', *row])}) from each of"
                f" {some_of(self.members)}, but got {some_of(shapes) or 'none'}."
            )
        return self.rule.predict(self.inputs.stack(self.task, scores))

    def submission(self, ids: Ids, scores: Scores) -> pd.DataFrame:
        """From the scores that `predict` gave."""
        return self.layout.frame(ids, scores, self.rule.thresholds)

    def save(self, folder: Path) -> None:
        rule = self.rule
        described = {
            "format": FORMAT,
            "task": asdict(self.task),
            "metric": rule.metric.name,
            "metric_code": code.model_dump() if (code := own.code_of(rule.metric.name)) else None,
            "id_column": self.id_column,
            "submission": {"id_column": self.layout.id_column, "header": self.layout.header},
            "members": self.members,
            "scale": rule.scale,
            "formula": {k: v for k, v in vars(rule.formula).items() if v is not None},
            "slope": rule.slope,
            "shift": rule.shift,
            "thresholds": rule.thresholds,
            "inputs": self.inputs.learned,
        }
        write_text(folder / FILE, json.dumps(described, default=np.ndarray.tolist))


def load_blend(folder: Path | str) -> Blend:
    file = Path(folder) / FILE
    try:
        described = json.loads(file.read_bytes())
        is_newer = described["format"] > FORMAT
        if not is_newer:
            return _blend(described)
    except FileNotFoundError:
        raise InputError(f"{folder} is not a saved model: it has no {FILE}.") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged ({error!r}). Blend again to write it anew.") from error
    raise InputError(f"{file} was written by a newer unshaken. Upgrade to open it.")


def _blend(described: dict[str, Any]) -> Blend:
    task = replace(Task(**described["task"]), classes=tuple(described["task"]["classes"]))
    if described["metric_code"]:
        own.register(Code.model_validate(described["metric_code"]))
    members, scale, submission = described["members"], described["scale"], described["submission"]
    rule = Rule(
        task=task,
        metric=METRICS[described["metric"]],
        scale=scale,
        members=tuple(range(len(members))),
        formula=Formula(**{name: np.array(term) for name, term in described["formula"].items()}),
        slope=np.array(described["slope"]),
        shift=np.array(described["shift"]),
        thresholds=None if described["thresholds"] is None else np.array(described["thresholds"]),
    )
    layout = Layout(task, described["metric"], submission["id_column"], tuple(submission["header"]))
    inputs = Inputs(scale, np.array(described["inputs"]))
    return Blend(members, inputs, rule, layout, described["id_column"])
