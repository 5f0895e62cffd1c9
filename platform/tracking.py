"""Mirroring the trial records in MLflow, one run a trial. Only the driver writes there."""

import json
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import Timeout

from ensembling.prediction_files import PARTS, ids_of, write_predictions
from ensembling.runs import (
    FAMILY_TAG,
    FOLDS_TAG,
    KIND_TAG,
    NUMBER_TAG,
    SEARCH_TAG,
    STATE_TAG,
    Shelf,
)
from platform import results
from platform.mlflow_store import Store, chosen_uri, connect
from platform.records import TrialRecord
from platform.workspace import Workspace

if TYPE_CHECKING:
    from mlflow.entities import Run

_SECONDS_BETWEEN_TRIES = 5.0
_REFIT_TAG = "unshaken.refit"
_STATUS = {
    "complete": "FINISHED",
    "screened": "FINISHED",
    "pruned": "KILLED",
    "failed": "FAILED",
    "unfinished": "KILLED",
}


def open_store(workspace: Workspace) -> Store:
    """The workspace's MLflow, brought up to date unless a live search is seeing to that."""
    store = connect_to(workspace)
    with suppress(Timeout), workspace.lock.acquire(timeout=0):
        Mirror(workspace, store).reconcile()
    return store


def connect_to(workspace: Workspace) -> Store:
    return connect(workspace.root, workspace.manifest.experiment, workspace.manifest.tracking_uri)


def trial_runs(workspace: Workspace, store: Store) -> dict[int, Run]:
    """By trial number. Runs deleted in the UI count too, so they are not made again."""
    mine = f"tags.`{SEARCH_TAG}` = '{workspace.manifest.id}' and tags.`{KIND_TAG}` = 'trial'"
    runs = Shelf(store.client, [store.experiment_id]).runs(mine, deleted_too=True)
    found: dict[int, Run] = {}
    for run in sorted(runs, key=lambda run: (STATE_TAG not in run.data.tags, run.info.start_time)):
        is_twin = found.setdefault(int(run.data.tags[NUMBER_TAG]), run) is not run
        if is_twin and run.info.lifecycle_stage == "active":
            # MLflow's client repeats a request whose answer was lost, also one that made a run.
            store.client.set_terminated(run.info.run_id, "KILLED")
            store.client.delete_run(run.info.run_id)
    return found


@dataclass
class _Logged:
    """How far a run has followed its record."""

    run_id: str
    folds: int = 0
    state: str = ""
    is_refit: bool = False
    status: str = "RUNNING"
    is_deleted: bool = False


class Mirror:
    def __init__(self, workspace: Workspace, store: Store) -> None:
        self.workspace, self.store = workspace, store
        self._logged = {
            number: _Logged(
                run.info.run_id,
                int(run.data.tags.get(FOLDS_TAG, 0)),
                run.data.tags.get(STATE_TAG, ""),
                _REFIT_TAG in run.data.tags,
                run.info.status,
                run.info.lifecycle_stage != "active",
            )
            for number, run in trial_runs(workspace, store).items()
        }

    def reconcile(self) -> None:
        for record in self.workspace.trials():
            self.update(record, is_live=False)

    def update(self, record: TrialRecord, is_live: bool) -> None:
        """Safe to repeat. The state's tag goes in only after the predictions are all there."""
        if record.resolved is None and record.state == "unfinished":
            return  # Its settings are not final, and MLflow's params can never change.
        logged = self._logged.get(record.number) or self._create(record)
        if logged.is_deleted:
            return
        stage = len(record.folds), record.state, bool(record.refit)
        if (logged.folds, logged.state, logged.is_refit) != stage:
            if record.can_blend:
                self._upload(record, logged.run_id)
            self._log(record, logged)
            logged.folds, logged.state, logged.is_refit = stage
        status = "RUNNING" if is_live and record.state == "unfinished" else _STATUS[record.state]
        if logged.status != status:
            self.store.client.set_terminated(logged.run_id, status)
            logged.status = status

    def _create(self, record: TrialRecord) -> _Logged:
        problem = self.workspace.problem
        tags = {
            KIND_TAG: "trial",
            SEARCH_TAG: self.workspace.manifest.id,
            FAMILY_TAG: record.family,
            NUMBER_TAG: str(record.number),
            "unshaken.metric": problem.metric,
        }
        if problem.notes:
            tags["mlflow.note.content"] = " ".join(problem.notes)  # The UI's description.
        run = self.store.client.create_run(self.store.experiment_id, None, tags, record.name)
        return self._logged.setdefault(record.number, _Logged(run.info.run_id))

    def _log(self, record: TrialRecord, logged: _Logged) -> None:
        from mlflow.entities import Metric, Param, RunTag

        now = int(time.time() * 1000)
        metrics = [
            Metric(name, value, now, step)
            for name, value, step in self._metrics(record, logged.folds)
            if value is not None
        ]
        params = [Param(name, str(value)) for name, value in record.used_settings().items()]
        tags = {STATE_TAG: record.state, FOLDS_TAG: str(len(record.folds))}
        if record.refit:
            tags[_REFIT_TAG] = "all rows"
        if record.error:
            tags["unshaken.error"] = record.error[:1000]
        self.store.client.log_batch(
            logged.run_id,
            metrics,
            [] if logged.folds else params,
            [RunTag(name, value) for name, value in tags.items()],
        )

    def _metrics(self, record: TrialRecord, first: int) -> Iterator[tuple[str, float | None, int]]:
        if record.can_blend:
            yield "score", record.score, len(record.folds)
            yield (
                "predict_ms",
                results.milliseconds_a_row(self.workspace, record),
                len(record.folds),
            )
        yield "seconds", record.seconds, len(record.folds)
        for fold in range(first, len(record.folds)):
            yield "fold_score", record.folds[fold].score, fold
            for name, values in results.curves(self.workspace, record, fold).items():
                yield from ((name, value, epoch) for epoch, value in enumerate(values))

    def _upload(self, record: TrialRecord, run_id: str) -> None:
        problem, curves = self.workspace.problem_of(len(record.folds)), dict[str, list[float]]()
        for fold in range(len(record.folds)):
            curves |= results.curves(self.workspace, record, fold)
        with tempfile.TemporaryDirectory() as scratch:
            for part in PARTS:
                if ids_of(problem, part) is not None:
                    scores = results.predictions(self.workspace, record, part)
                    write_predictions(Path(scratch, f"{part}.parquet"), problem, part, scores)
            Path(scratch, "curves.json").write_text(json.dumps(curves), encoding="utf-8")
            self.store.client.log_artifacts(run_id, scratch)


class LiveMirror:
    """Follows a running search from a thread, so that no worker ever waits for MLflow."""

    def __init__(
        self, workspace: Workspace, records: Sequence[TrialRecord], say: Callable[[str], None]
    ) -> None:
        self._workspace, self._say = workspace, say
        # At a search's very start, a server that does not answer has likely a wrong address.
        # Any other store is opened by the thread, while the workers start.
        is_in_doubt = chosen_uri(workspace.manifest.tracking_uri) and not records
        self._store = connect_to(workspace) if is_in_doubt else None
        # A driver that was killed has left its runs behind, and some of them as RUNNING.
        self._behind = {record.number: (record.model_copy(deep=True), False) for record in records}
        self._news, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)
        self._thread.start()

    def follow(self, record: TrialRecord) -> None:
        self._behind[record.number] = record.model_copy(deep=True), True
        self._news.set()

    def close(self) -> None:
        """What is still behind is left to the next `open_store`, which reconciles."""
        self._closed.set()
        self._news.set()
        self._thread.join()

    def _keep_up(self) -> None:
        mirror, is_down = None, False
        while not self._closed.is_set():
            self._news.clear()
            if not self._behind:
                self._news.wait(1)
                continue
            number = min(self._behind)
            latest = self._behind.pop(number)
            try:
                self._store = self._store or connect_to(self._workspace)
                mirror = mirror or Mirror(self._workspace, self._store)
                mirror.update(*latest)
                is_down = False
            except Exception as error:
                self._behind.setdefault(number, latest)
                if not is_down:
                    self._say(
                        f"MLflow cannot be written ({type(error).__name__}). "
                        "The search goes on; it will catch up."
                    )
                mirror, is_down = None, True  # A call that failed may have gone through.
                self._closed.wait(_SECONDS_BETWEEN_TRIES)
