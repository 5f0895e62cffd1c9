"""Following the trials that run: what each report means for its record. It knows nothing of Ray."""

import math
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from ensembling.metrics import METRICS
from ensembling.storage import write_text
from platform import results
from platform.budget import Budget
from platform.jobs import job_for
from platform.nodes import NodeLostError
from platform.placing import Placing, has_room
from platform.planning import Planner
from platform.proposing import Proposer
from platform.racing import falls_behind, is_hopeless
from platform.records import TrialRecord, ranked
from platform.slots import Slots
from platform.spec import Search
from platform.teaching import defaults_of
from platform.weights import WeightCap, has_weights
from platform.workspace import Workspace
from trainables.data.dataset import ALL_ROWS
from trainables.messages import Job, Report
from trainables.names import CHECKPOINTS

_ALONE = Slots()
_REPORTS_A_SECOND = 16
_MOST_RIVAL_CURVES = 9
_NEARLY_DONE = 0.75
"""Stopping a trial after this would save little, and cost the blend a member."""


@dataclass
class Running:
    record: TrialRecord
    is_refit: bool
    share: float
    """Of a slot."""
    job: Job
    is_placed: bool = False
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
        self.retry_listeners: list[Callable[[TrialRecord, Report], None]] = []
        self.interrupted = False
        self.fault: str | None = None
        """What stops the whole search, and is no trial's doing."""
        self.running: dict[int, Running] = {}
        self.records = workspace.trials()
        self.metric = METRICS[workspace.problem.metric]
        self.n_folds = workspace.n_folds
        self.planner = Planner(search, workspace, budget, self.records)
        self.most_trials = search.most_trials
        self._placing = Placing()
        self._curves: dict[int, list[float]] = {}
        self._weights = WeightCap(workspace, search.spec.keep_weights, self.metric.sign)
        self._waiting = deque(self._to_resume())
        self._proposer: Proposer | None = Proposer(search, workspace, self.planner, self.records)

    def only(self, records: Sequence[TrialRecord], to_refit: bool = False) -> None:
        """Runs just these, whatever the budget: their remaining folds, or else a refit."""
        self.budget = Budget(None, self.budget.spent, time.monotonic())
        self.planner = Planner(self.search, self.workspace, self.budget, ())
        self._waiting, self._proposer, self.most_trials = deque(), None, len(records)
        for record in records:
            if not has_weights(self.workspace, record):
                record = record.again(self.records[-1].number + 1)
                self.records.append(record)
            self._waiting.append(record)
            if not (to_refit and record.can_blend):
                record.state, record.error, record.is_chosen = "unfinished", None, True

    def has_work(self) -> bool:
        proposable = self._proposer and self._proposer.open_spaces(self.budget.left)
        return self._may_train() and bool(self._waiting or proposable)

    def next_job(self, slots: Slots = _ALONE) -> tuple[int, Job] | None:
        """A trial's number and its job, or None if none should start at this moment."""
        self.planner.slots = max(1, slots.most)
        taken = [running.share for running in self.running.values()]
        if not self._may_train() or sum(taken) >= slots.open:
            return None
        if not self._waiting and self._proposer:
            record = self._proposer.behind() or self._proposer.propose(self.budget.left)
            self._waiting.extend(filter(None, [record]))
        if not self._waiting:
            return None
        share = self._placing.share(self._waiting[0], slots)
        unplaced = [running.share for running in self.running.values() if not running.is_placed]
        if not has_room(share, taken, unplaced, slots):
            return None
        record = self._waiting.popleft()
        if not record.folds and self.search.wants_teachers(record):
            spaces = [one for one in self.search.spaces if one.name not in self.planner.put_off]
            record.teachers = defaults_of(spaces, self.records)
        is_refit = record.can_blend
        first, last = len(record.folds), self._last_fold(record)
        folds = [ALL_ROWS] if is_refit else range(first, last if first < last else self.n_folds)
        weight = self._proposer.weight_of(record.space) if self._proposer else 1
        placed = {
            "allowance": self.planner.allowance(record, weight),
            "deadline": self.planner.deadline(record),
            "wants_cost": self.planner.is_on and record.resolved is None,
            "threads": max(1, int(share * slots.threads)),
            "gpu_share": share,
            "checkpoint_seconds": self.search.spec.checkpoint,
            "report_seconds": min(10, max(1, slots.most * slots.per_gpu / _REPORTS_A_SECOND)),
        }
        job = job_for(self.workspace, record, folds).model_copy(update=placed)
        self.running[record.number] = Running(record, is_refit, share, job)
        self._save(record)
        return record.number, job

    def on_report(self, number: int, report: Report) -> bool:
        """Whether the trial should go on."""
        running, now = self.running[number], time.monotonic()
        record = running.record
        running.done = min(1, report.done * (len(running.job.folds) if self._scouts(record) else 1))
        if running.is_placed and not running.is_refit:
            record.wall_seconds += now - running.reported
        running.reported = now
        self._placing.learn(record, report)
        if report.resolved is not None:  # Until now its worker may have been starting.
            running.started, running.is_placed = now, True
            verdict = self.planner.verdict(record, report, running.job.allowance)
            if verdict in ("resolve anew", "put off"):
                del self.running[number]
                self._waiting.extendleft([record] * (verdict == "resolve anew"))
                return False
            record.resolved = report.resolved
            record.teachers = [(teacher.family, teacher.settings) for teacher in report.teachers]
            record.cut_for_budget = self.budget.seconds if report.is_cut else record.cut_for_budget
            record.state = "pruned" if verdict == "prune" else record.state
        elif report.watched is not None and self._may_race(running):
            curves = map(self._first_curve, self._rivals(record)[-_MOST_RIVAL_CURVES:])
            if is_hopeless(*report.watched, [curve for curve in curves if curve]):
                record.state = "pruned"
        elif report.error is not None:
            self._on_error(running, report)
        elif report.fold_units is not None:
            self._weights.count(report.fold_units)
            if running.is_refit:
                record.refit, record.error = report.fold_units, None
            else:
                record.folds.append(results.fold_record(self.workspace, record, report))
                self._judge(running)

        has_news = bool(report.error or report.fold_units)
        has_ended = record.state != "unfinished" and (has_news or not running.is_refit)
        to_go = running.seconds_to_go if running.job.deadline is None else 0  # It is hurrying.
        in_time = self.budget.allows_finishing_in(to_go) or not self._has_result()
        if has_ended or report.error or not in_time:
            del self.running[number]
        if has_ended and self._proposer:
            self._proposer.tell(record)
        if has_news or has_ended or report.resolved:
            self._save(record)
        if has_ended:
            self._weights.trim(self.records)
        if has_ended and not (self.running or self.can_blend()):
            # What these gave way to has failed.
            self._waiting.extend(self.planner.put_off.values())
            self.planner.put_off.clear()
        if self.budget.spent > self.workspace.manifest.seconds_spent + 5:
            self._save_time(self.budget.spent)
        return number in self.running

    def _on_error(self, running: Running, report: Report) -> None:
        record = running.record
        lasted = time.monotonic() - running.started
        has_saved = running.is_placed and lasted > 2 * self.search.spec.checkpoint
        if report.trouble == "node":
            self.fault = f"No trial can run on {report.node or 'this machine'}. {report.error}."
        elif self._placing.retries(record, report, running.share, has_saved):
            self._waiting.appendleft(record)
            for listener in self.retry_listeners:
                listener(record, report)
        else:
            record.state = record.state if running.is_refit else "failed"
            record.error, record.trouble = report.error, report.trouble
            write_text(self.workspace.error_log(record), report.traceback or str(report.error))

    @contextmanager
    def minding_faults(self) -> Iterator[None]:
        """A fault of the driver's disk or node stops the search in good order, blaming no trial."""
        try:
            yield
        except OSError as error:
            self.fault = self.fault or f"{self.workspace.root} cannot be used: {error}."
        except NodeLostError as error:
            self.fault = self.fault or str(error)

    def should_stop(self) -> bool:
        """Whether to stop at once, without waiting for the next reports."""
        if self.interrupted or self.fault:
            return True
        return not self.budget.allows_finishing_in(0) and self._has_result()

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
        self._weights.trim(self.records)
        if ended_by_itself and all(record.state != "unfinished" for record in self.records):
            shutil.rmtree(self.workspace.units / CHECKPOINTS, ignore_errors=True)

    def can_blend(self) -> bool:
        return any(record.can_blend for record in self.records)

    def ranked(self) -> list[TrialRecord]:
        return ranked(self.records, self.metric.sign)

    def _last_fold(self, record: TrialRecord) -> int:
        return self.n_folds if record.is_chosen else 1 if record.is_scout else self.planner.n_folds

    def _scouts(self, record: TrialRecord) -> bool:
        return record.is_scout and not record.is_chosen

    def _has_result(self) -> bool:
        """A scout is too poor a result to give up a running member for."""
        has_member = any(running.record.parent is not None for running in self.running.values())
        return any(r.can_blend and not (r.is_scout and has_member) for r in self.records)

    def _judge(self, running: Running) -> None:
        record, n_run = running.record, len(running.record.folds)
        if n_run == 1 and self._proposer:
            self.planner.on_first_fold(record)
            self._proposer.weigh(record)
        if n_run in (self._last_fold(record), running.job.folds[-1] + 1):
            record.score = results.pooled_score(self.workspace, record)
            record.state = "complete" if n_run == self.n_folds else "screened"
        elif self._may_race(running) and (rivals := self._rivals(record, n_run + 1)):
            shared = min(len(rival.folds) for rival in rivals)
            table = np.array([[fold.score for fold in r.folds[:shared]] for r in rivals], float)
            scores = np.array([fold.score for fold in record.folds[:shared]], float)
            if falls_behind(self.metric.sign * scores, self.metric.sign * table):
                record.state = "pruned"
        elif n_run == 1 and self._proposer and self._proposer.was_harmed(record):
            record.state = "pruned"

    def _may_race(self, running: Running) -> bool:
        record = running.record
        is_proven = record.parent is not None or record.score is not None
        is_spared = record.is_default or record.is_chosen or is_proven
        return self.search.spec.race and not is_spared and running.done < _NEARLY_DONE

    def _rivals(self, record: TrialRecord, folds: int = 1) -> list[TrialRecord]:
        peers = (r for r in self.records if r.space == record.space and r.parent is None)
        return [peer for peer in peers if peer.can_blend and len(peer.folds) >= folds]

    def _first_curve(self, record: TrialRecord) -> list[float]:
        if record.number not in self._curves:
            self._curves[record.number] = results.first_curve(self.workspace, record)
        return self._curves[record.number]

    def _to_resume(self) -> list[TrialRecord]:
        working = {record.space for record in self.records if record.can_blend}
        resumed = [r for r in self.records if r.may_go_on(working) and self.search.holds(r)]
        for record in resumed:
            record.state, record.error, record.trouble = "unfinished", None, None
            record.micro_batches = 1  # This run's devices may be larger.
        return resumed

    def _may_train(self) -> bool:
        """Past the budget too while there is nothing to blend, and nothing on its way."""
        return not (self.interrupted or self.fault) and (
            self.budget.left > 0 or not (self.running or self.can_blend())
        )

    def _save(self, record: TrialRecord) -> None:
        self.workspace.save_trial(record)
        for listener in self.listeners:
            listener(record)

    def _save_time(self, seconds: float) -> None:
        if self._proposer is None:
            return  # Finishing and refitting are outside the budget.
        manifest = self.workspace.manifest
        self.workspace.save_manifest(manifest.model_copy(update={"seconds_spent": seconds}))
