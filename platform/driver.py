"""Following the trials that run: what each report means for its record. It knows nothing of Ray."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ensembling.metrics import METRICS
from ensembling.storage import write_text
from platform import results
from platform.budget import Budget
from platform.proposing import Proposer
from platform.racing import falls_behind
from platform.records import TrialRecord, ranked
from platform.spec import Search
from platform.workspace import Workspace
from trainables.data.dataset import ALL_ROWS
from trainables.messages import Job, Report


@dataclass
class Running:
    record: TrialRecord
    is_refit: bool
    started: float = field(default_factory=time.monotonic)
    reported: float = field(default_factory=time.monotonic)
    done: float = 0.0

    @property
    def seconds_to_go(self) -> float:
        elapsed = time.monotonic() - self.started
        return elapsed * (1 - self.done) / self.done if self.done else math.inf


class Driver:
    def __init__(self, search: Search, workspace: Workspace, budget: Budget) -> None:
        self.search, self.workspace, self.budget = search, workspace, budget
        self.listeners: list[Callable[[TrialRecord], None]] = []
        """Called after each change to a record is saved."""
        self.interrupted = False
        self.running: dict[int, Running] = {}
        self.records = workspace.trials()
        self.metric = METRICS[workspace.problem.metric]
        self.n_folds = workspace.n_folds
        self.n_screened = min(search.spec.screen or self.n_folds, self.n_folds)
        """The folds that a trial runs unless it is chosen to be finished."""
        self.most_trials = search.most_trials
        self._waiting = deque(self._to_resume())
        self._proposer: Proposer | None = Proposer(search, workspace, self.records)

    def only(self, records: Sequence[TrialRecord]) -> None:
        """Runs just these, whatever the budget: their remaining folds, or else a refit."""
        self.budget = Budget(None, self.budget.spent, time.monotonic())
        self._waiting, self._proposer, self.most_trials = deque(records), None, len(records)
        for record in records:
            if record.state != "complete":
                record.state, record.error, record.is_chosen = "unfinished", None, True

    def has_work(self) -> bool:
        proposable = self._proposer and self._proposer.open_spaces(self.budget.left)
        return self._may_train() and bool(self._waiting or proposable)

    def next_job(self, slots: int, threads: int) -> tuple[int, Job] | None:
        """A trial's number and its job, or None once no more will start."""
        if not self._may_train():
            return None
        if self._waiting:
            record = self._waiting.popleft()
        elif self._proposer and (proposed := self._proposer.propose(self.budget.left)):
            record = proposed
        else:
            return None
        is_refit = record.state == "complete"
        folds = [ALL_ROWS] if is_refit else [*range(len(record.folds), self._last_fold(record))]
        self.running[record.number] = Running(record, is_refit)
        self._save(record)
        waves = float(np.ceil(self.most_trials / slots))
        return record.number, Job(
            family=record.family,
            code=self.workspace.code(record.family),
            settings=record.resolved or record.settings,
            folds=folds,
            allowance=self.budget.allowance(waves, self.n_screened),
            data=self.workspace.data,
            data_key=self.workspace.manifest.data_key,
            units=self.workspace.units,
            pretrained=self.workspace.pretrained,
            threads=threads,
        )

    def on_report(self, number: int, report: Report) -> bool:
        """Whether the trial should go on."""
        running, now = self.running[number], time.monotonic()
        record, running.done = running.record, report.done
        if report.resolved is not None:  # Until now its worker may have been starting.
            running.started, record.resolved = now, report.resolved
            record.cut_for_budget = self.budget.seconds if report.is_cut else record.cut_for_budget
        elif not running.is_refit:
            record.wall_seconds += now - running.reported
        running.reported = now
        if report.error is not None:
            record.state, record.error = (
                record.state if running.is_refit else "failed",
                report.error,
            )
            write_text(self.workspace.error_log(record), report.traceback or report.error)
        elif report.fold_units is not None and running.is_refit:
            record.refit, record.error = report.fold_units, None
        elif report.fold_units is not None and report.fold == len(record.folds):
            # A worker that replaces a lost one reports the earlier folds again.
            record.folds.append(results.fold_record(self.workspace, record, report.fold_units))
            self._judge(record)

        has_ended = bool(report.error or report.fold_units) and record.state != "unfinished"
        in_time = not self.can_blend() or self.budget.allows_finishing_in(running.seconds_to_go)
        if has_ended or not in_time:
            del self.running[number]
        if has_ended and self._proposer:
            self._proposer.tell(record)
        if report.error or report.resolved or report.fold_units:
            self._save(record)
        return number in self.running

    def should_stop(self) -> bool:
        """Whether to stop at once, without waiting for the next reports."""
        return self.interrupted or (not self.budget.allows_finishing_in(0) and self.can_blend())

    def close(self, ended_by_itself: bool) -> None:
        """A budget too nearly spent to start a trial counts as spent, so a rerun only blends."""
        more_to_try = self._proposer and (
            self._proposer.open_spaces(math.inf)
            or any(r.state == "unfinished" and self.search.holds(r) for r in self.records)
        )
        self.running.clear()
        spent = self.budget.spent
        if ended_by_itself and more_to_try and math.isfinite(self.budget.seconds):
            spent = max(spent, self.budget.seconds)
        self._save_time(spent)

    def can_blend(self) -> bool:
        return any(record.can_blend for record in self.records)

    def ranked(self) -> list[TrialRecord]:
        return ranked(self.records, self.metric.sign)

    def _last_fold(self, record: TrialRecord) -> int:
        if record.is_chosen or len(record.folds) >= self.n_screened:
            return self.n_folds
        return self.n_screened

    def _judge(self, record: TrialRecord) -> None:
        n_run = len(record.folds)
        if n_run == self.n_folds or (n_run == self.n_screened and not record.is_chosen):
            record.score = results.pooled_score(self.workspace, record)
            record.state = "complete" if n_run == self.n_folds else "screened"
        elif self.search.spec.race and not (record.is_default or record.is_chosen):
            rivals = [r for r in self.records if r.space == record.space and r.can_blend]
            shared = min((len(rival.folds) for rival in rivals), default=0)
            table = np.array([[fold.score for fold in r.folds[:shared]] for r in rivals], float)
            scores = np.array([fold.score for fold in record.folds[:shared]], float)
            if rivals and falls_behind(self.metric.sign * scores, self.metric.sign * table):
                record.state = "pruned"

    def _to_resume(self) -> list[TrialRecord]:
        """Failed trials too where nothing else worked: the cause may have been mended since."""
        working = {record.space for record in self.records if record.can_blend}
        resumed = [
            record
            for record in self.records
            if record.state == "unfinished"
            or (record.state == "failed" and record.space not in working)
            if self.search.holds(record)
        ]
        for record in resumed:
            record.state, record.error = "unfinished", None
        return resumed

    def _may_train(self) -> bool:
        """Past the budget too while there is nothing to blend, and nothing on its way."""
        return not self.interrupted and (
            self.budget.left > 0 or not (self.running or self.can_blend())
        )

    def _save(self, record: TrialRecord) -> None:
        self.workspace.save_trial(record)
        if self.budget.spent > self.workspace.manifest.seconds_spent + 5:
            self._save_time(self.budget.spent)
        for listener in self.listeners:
            listener(record)

    def _save_time(self, seconds: float) -> None:
        if self._proposer is None:
            return  # Finishing and refitting are outside the budget.
        manifest = self.workspace.manifest
        self.workspace.save_manifest(manifest.model_copy(update={"seconds_spent": seconds}))
