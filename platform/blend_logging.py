"""Recording a blend in MLflow, as a run that links to its members and holds the report."""

import json
import math
import re
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ensembling.options import BlendOptions
from ensembling.outputs import REPORT, SUBMISSION, SUMMARY, BlendResult
from ensembling.runs import KIND_TAG, MEMBERS_TAG, SEARCH_TAG, STATE_TAG, Shelf
from platform.mlflow_store import Store
from platform.workspace import Workspace

if TYPE_CHECKING:
    from mlflow.entities import Run

_TAG_LENGTH = 5000
"""What every MLflow store accepts. The whole list of members is in `summary.json`."""


def log_blend(
    store: Store,
    workspace: Workspace | None,
    result: BlendResult,
    options: BlendOptions,
    runs: Mapping[str, Run],
) -> None:
    """`runs` holds the run of each member that has one in this store."""
    from mlflow.entities import Metric, Param

    client, searches = store.client, [workspace.manifest.id] if workspace else []
    shelf = Shelf(client, [store.experiment_id], searches)
    earlier = list(shelf.runs(f"tags.`{KIND_TAG}` = 'blend'"))
    for run in earlier if workspace else ():  # Its blends take turns, so these were cut short.
        if run.info.status == "RUNNING":
            client.set_terminated(run.info.run_id, "KILLED")
    run_ids = [runs[name].info.run_id for name in result.members if name in runs]
    tags = {
        KIND_TAG: "blend",
        MEMBERS_TAG: json.dumps(run_ids[: _TAG_LENGTH // 40]),
        "mlflow.note.content": _description(result, runs),
        **({SEARCH_TAG: searches[0]} if searches else {}),
    }
    name = f"blend-{len(earlier) + 1:03d}"
    run_id = client.create_run(store.experiment_id, tags=tags, run_name=name).info.run_id
    scores = {
        "score": result.score,
        "interval_low": result.interval[0],
        "interval_high": result.interval[1],
        "best_single": result.best_single,
        "holdout_score": result.holdout_score,
        "solution_score": result.solution_score,
        "members": len(result.members),
    }
    settings = {**options.model_dump(), "metric": result.metric, "chosen": result.method}
    now = int(time.time() * 1000)
    client.log_batch(
        run_id,
        metrics=[
            Metric(k, v, now, 0) for k, v in scores.items() if v is not None and math.isfinite(v)
        ],
        params=[Param(f"blend.{key}", str(value)) for key, value in settings.items()],
    )
    for file in result.files:
        if file.name in (REPORT, SUMMARY, SUBMISSION):
            client.log_artifact(run_id, str(file))
    client.set_tag(run_id, STATE_TAG, "complete")
    client.set_terminated(run_id)


def _description(result: BlendResult, runs: Mapping[str, Run]) -> str:
    """Markdown, which the MLflow UI shows on the run's page."""
    text = "".join(f"{_plain(note)}\n\n" for note in result.notes)[: _TAG_LENGTH // 2]
    text += "\n\n| Member | Weight |\n| --- | --- |\n"
    for name, weight in result.members.items():
        cell = _plain(name)
        if run := runs.get(name):
            cell = f"[{cell}](#/experiments/{run.info.experiment_id}/runs/{run.info.run_id})"
        row = f"| {cell} | {weight:.3f} |\n"
        if len(text + row) > _TAG_LENGTH:
            break
        text += row
    return text.lstrip()


def _plain(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|!#&~$\n]", lambda mark: f"&#{ord(mark[0])};", text)
