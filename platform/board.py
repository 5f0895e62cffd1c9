"""The leaderboard in the MLflow UI: its columns, and the stored views that show them."""

import heapq
import json
import math
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Literal

from ensembling.diagnostics import contributions, error_correlations, shares
from ensembling.metrics import METRICS
from ensembling.outcome import Outcome
from ensembling.runs import KIND_TAG, NUMBER_TAG, SEARCH_TAG, STATE_TAG, Shelf
from ensembling.table import Member
from platform import results
from platform.mlflow_store import Store
from platform.records import TrialRecord
from platform.workspace import Workspace

if TYPE_CHECKING:
    from mlflow.entities import Run

View = Literal["trials", "blends"]

WEIGHT, GAIN, CORRELATION = "blend_weight", "blend_gain", "error_correlation"
MOST_COMPARED = 200
"""Of the best trials, and of the blend's members. Each costs a write to MLflow."""

_MOST_SETTINGS = 16
"""As columns. A view has to fit in a tag of 5,000 characters."""


def publish(store: Store, workspace: Workspace, outcome: Outcome) -> None:
    """Logs how the search's trials, and the user's own members, stand to this blend."""
    records = {str(record.number): record for record in workspace.trials()}
    store_views(store, workspace, list(records.values()))
    offered, weights = {member.run_id: member for member in outcome.members}, shares(outcome)
    heaviest = set(islice(weights, MOST_COMPARED))
    runs = _to_compare(store, workspace, {i for i, one in offered.items() if one.name in heaviest})
    members = [offered.get(run.info.run_id) for run in runs]
    gains = contributions(outcome, [one.name for one in members if one and one.name in weights])
    for run, member in zip(runs, members, strict=True):
        name = member.name if member else ""
        record = records.get(run.data.tags.get(NUMBER_TAG, ""))
        if member is None and record and record.can_blend:
            # `--members` left it out of this blend, but it is a candidate for the next.
            member = Member(record.name, results.predictions(workspace, record, "oof"))
        figures = {WEIGHT: weights.get(name, 0.0), GAIN: gains.get(name, 0.0)}
        _log_changes(store, run, figures | {CORRELATION: _correlation(outcome, member)})


def store_views(store: Store, workspace: Workspace, records: Sequence[TrialRecord]) -> None:
    """In the UI's own format for shared views, which only the browser test can vouch for."""
    varied = list(dict.fromkeys(name for record in records for name in record.choices))
    lower_is_better = not METRICS[workspace.problem.metric].greater_is_better
    trials = [
        *_columns("metrics", "score", WEIGHT, GAIN, CORRELATION, "seconds", "predict_ms"),
        *_columns("params", *varied[:_MOST_SETTINGS]),
        *_columns("tags", STATE_TAG),
    ]
    blends = [
        *_columns("metrics", "score", "interval_low", "interval_high", "best_single", "members"),
        *_columns("params", "blend.chosen", "blend.metric"),
    ]
    views: dict[View, tuple[str, list[str], str, bool]] = {
        "trials": ("!=", trials, trials[0], lower_is_better),
        "blends": ("=", blends, "attributes.start_time", False),
    }
    mine = f"tags.`{SEARCH_TAG}` = '{workspace.manifest.id}'"
    for view, (comparison, columns, order, ascending) in views.items():
        state = {
            "searchFilter": f"tags.`{KIND_TAG}` {comparison} 'blend' and {mine}",
            "orderByKey": order,
            "orderByAsc": ascending,
            "selectedColumns": columns,
            "columnOrder": columns,
            "columnWidths": {column: max(110, 6 * len(column)) for column in columns},
        }
        tag = f"mlflow.sharedViewState.{_key(workspace, view)}"
        store.client.set_experiment_tag(store.experiment_id, tag, json.dumps(state))


def link(server: str, store: Store, workspace: Workspace, view: View) -> str:
    # Without `workflowType`, an experiment opens on MLflow's pages for language models.
    query = f"workflowType=machine_learning&viewStateShareKey={_key(workspace, view)}"
    return f"{server.rstrip('/')}/#/experiments/{store.experiment_id}/runs?{query}"


def _key(workspace: Workspace, view: View) -> str:
    """Several searches may share an experiment."""
    return f"{view}-{workspace.manifest.id[:8]}"


def _columns(kind: str, *names: str) -> list[str]:
    return [f"{kind}.`{name}`" for name in names]


def _to_compare(store: Store, workspace: Workspace, used: Collection[str | None]) -> list[Run]:
    """The best runs, those `used`, and any that an earlier blend's figures would be left on."""
    shelf = Shelf(store.client, [store.experiment_id], [workspace.manifest.id])
    runs = list(shelf.runs(f"tags.`{KIND_TAG}` != 'blend'"))
    sign = METRICS[workspace.problem.metric].sign
    scored = (run for run in runs if math.isfinite(run.data.metrics.get("score", math.nan)))
    best = heapq.nlargest(MOST_COMPARED, scored, key=lambda run: sign * run.data.metrics["score"])
    wanted = {*used, *(run.info.run_id for run in best)}
    return [run for run in runs if run.info.run_id in wanted or WEIGHT in run.data.metrics]


def _correlation(outcome: Outcome, member: Member | None) -> float:
    """Undefined for predictions that are not at hand, or that cover other rows."""
    if member is None or member.oof.shape != outcome.oof.shape:
        return math.nan
    return float(error_correlations(replace(outcome, members=[member]), [member.name])[0, 1])


def _log_changes(store: Store, run: Run, figures: Mapping[str, float]) -> None:
    from mlflow.entities import Metric

    now = int(time.time() * 1000)
    rounded = {name: float(f"{value:.3g}") for name, value in figures.items()}
    # Compared as text, so that NaN equals NaN.
    changed = [name for name in rounded if str(rounded[name]) != str(run.data.metrics.get(name))]
    if changed:
        store.client.log_batch(run.info.run_id, [Metric(n, rounded[n], now, 0) for n in changed])
