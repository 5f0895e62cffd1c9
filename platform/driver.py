"""The search's decisions: which trial starts, goes on or stops. It knows nothing of Ray."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ensembling.errors import InputError
from ensembling.metrics import METRICS
from ensembling.storage import write_text
from platform import results
from platform.budget import Budget
from platform.racing import falls_behind
from platform.records import TrialRecord
from platform.sampling import Sampler
from platform.space import Space
from platform.space_parsing import unused_settings
from platform.spec import Search
from platform.workspace import Workspace
from trainables.data.dataset import read_layout
from trainables.families.base import Context
from trainables.messages import Job, Report

_FAILURES_TO_GIVE_UP = 4
"""For a space none of whose trials has finished a fold."""
_LEAST_SHARE_TO_START = 0.6
"""Of the time that the space's complete trials took."""


@dataclass
class Running:
    record: TrialRecord
    started: float = field(default_factory=time.monotonic)
    done: float = 0.0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def seconds_to_go(self) -> float:
        return self.elapsed * (1 - self.done) / self.done if self.done else math.inf


class Driver:
    def __init__(self, search: Search, workspace: Workspace, budget: Budget) -> None:
        self.search, self.workspace, self.budget = search, workspace, budget
        self.listeners: list[Callable[[TrialRecord], None]] = []
        """Called after each change to a record is saved."""
        self.interrupted = False
        self.running: dict[int, Running] = {}
        self.records = workspace.trials()
        problem, spec = workspace.problem, search.spec
        self.metric = METRICS[problem.metric]
        self.n_folds = len(np.unique(np.asarray(problem.train.folds)))
        self._context = Context(read_layout(workspace.data), problem.task, workspace.pretrained)
        self._waiting = deque(self._to_resume())
        maximise = self.metric.greater_is_better
        self._samplers = {
            space.name: Sampler(space, spec.sampler, maximise, spec.seed, self._of(space.name))
            for space in search.spaces
        }

    def has_work(self) -> bool:
        return self._may_train() and bool(self._waiting or self._open_spaces())

    def next_job(self, slots: int, threads: int) -> tuple[int, Job] | None:
        """A trial's number and its job, or None once no more will start."""
        if not self._may_train():
            return None
        record = self._waiting.popleft() if self._waiting else self._propose()
        if record is None:
            return None
        self.running[record.number] = Running(record)
        self._save(record)
        most = self.search.most_trials
        return record.number, Job(
            family=record.family,
            settings=record.resolved or record.settings,
            first_fold=len(record.folds),
            allowance=self.budget.allowance(float(np.ceil(most / slots)), self.n_folds),
            data=self.workspace.data,
            data_key=self.workspace.manifest.data_key,
            units=self.workspace.units,
            pretrained=self.workspace.pretrained,
            threads=threads,
        )

    def on_report(self, number: int, report: Report) -> bool:
        """Whether the trial should go on."""
        running = self.running[number]
        record, running.done = running.record, report.done
        if report.error is not None:
            record.state, record.error = "failed", report.error
            write_text(self.workspace.error_log(record), report.traceback or report.error)
        elif report.resolved is not None:
            running.started, record.resolved = time.monotonic(), report.resolved
        elif report.fold_units is not None and report.fold == len(record.folds):
            # A worker that replaces a lost one reports the earlier folds again.
            record.folds.append(results.fold_record(self.workspace, report.fold, report.fold_units))
            self._judge(record)
        if report.error or report.resolved or report.fold_units:
            self._save(record)
        if record.state != "unfinished":
            if record.space in self._samplers:
                self._samplers[record.space].tell(record)
        elif not self._any_complete() or self.budget.allows_finishing_in(running.seconds_to_go):
            return True
        del self.running[number]
        return False

    def should_stop(self) -> bool:
        """Whether to stop at once, without waiting for the next reports."""
        return self.interrupted or (self._any_complete() and not self.budget.allows_finishing_in(0))

    def close(self, ended_by_itself: bool) -> None:
        """A budget too nearly spent to start a trial counts as spent, so a rerun only blends."""
        more_to_try = bool(self._spaces_with_trials_left()) or any(
            record.state == "unfinished" for record in self.records
        )
        self.running.clear()
        spent = self.budget.spent
        if ended_by_itself and more_to_try and math.isfinite(self.budget.seconds):
            spent = max(spent, self.budget.seconds)
        self._save_time(spent)

    def best(self) -> TrialRecord | None:
        sign = 1 if self.metric.greater_is_better else -1
        scored = (record for record in self.records if record.score is not None)
        return max(scored, key=lambda record: sign * (record.score or 0.0), default=None)

    def _judge(self, record: TrialRecord) -> None:
        if len(record.folds) == self.n_folds:
            oof = results.predictions(self.workspace, record, "oof")
            record.score = results.score(self.workspace, self.workspace.problem.train, oof)
            record.state = "complete"
        elif self.search.spec.race and not record.is_default:
            sign = 1 if self.metric.greater_is_better else -1
            rivals = [r for r in self._of(record.space) if r.state == "complete"]
            table = np.array([[fold.score for fold in r.folds] for r in rivals], float)
            scores = np.array([fold.score for fold in record.folds], float)
            if falls_behind(sign * scores, sign * table.reshape(-1, self.n_folds)):
                record.state = "pruned"

    def _propose(self) -> TrialRecord | None:
        for space in sorted(self._open_spaces(), key=self._time_used):
            number = self.records[-1].number + 1 if self.records else 0
            if asked := self._samplers[space.name].ask(number):
                point, is_default = asked
                settings = space.settings(point)
                record = TrialRecord(
                    number=number,
                    space=space.name,
                    family=space.family.name,
                    choices={
                        d.name: point[d.name]
                        for d in space.dimensions
                        if d.varies and d.name in point
                    },
                    settings=settings.model_dump(mode="json"),
                    unused=unused_settings(settings, self._context.layout.kind),
                    is_default=is_default,
                )
                self.records.append(record)
                # If this fails the trial will too, and be recorded, as its weights are missing.
                with suppress(InputError):
                    space.family.fetch(settings, self._context, self.search.folder)
                return record
        return None

    def _to_resume(self) -> list[TrialRecord]:
        """Failed trials too where nothing else worked: the cause may have been mended since."""
        names = {space.name for space in self.search.spaces}
        working = {record.space for record in self.records if record.state == "complete"}
        resumed = [
            record
            for record in self.records
            if record.space in names
            and (
                record.state == "unfinished"
                or (record.state == "failed" and record.space not in working)
            )
        ]
        for record in resumed:
            record.state, record.error = "unfinished", None
        return resumed

    def _spaces_with_trials_left(self) -> list[Space]:
        if len(self.records) >= (self.search.spec.trials or math.inf):
            return []
        return [
            space
            for space in self.search.spaces
            if self._samplers[space.name].has_more() and not _is_hopeless(self._of(space.name))
        ]

    def _open_spaces(self) -> list[Space]:
        def has_time(space: Space) -> bool:
            took = [r.seconds for r in self._of(space.name) if r.state == "complete"]
            return not took or self.budget.left > _LEAST_SHARE_TO_START * statistics.median(took)

        return list(filter(has_time, self._spaces_with_trials_left()))

    def _time_used(self, space: Space) -> tuple[bool, float, int]:
        """Spaces yet to start come first. Then time goes by how much each has to search."""
        records = self._of(space.name)
        ended = [record.seconds for record in records if record.state != "unfinished"]
        seconds = len(records) * statistics.fmean(ended) if ended else math.inf
        return bool(records), seconds / (1 + sum(d.varies for d in space.dimensions)), len(records)

    def _may_train(self) -> bool:
        """Past the budget too while there is nothing to blend, and nothing on its way."""
        nothing_yet = not self._any_complete() and not self.running
        return not self.interrupted and (self.budget.left > 0 or nothing_yet)

    def _any_complete(self) -> bool:
        return any(record.state == "complete" for record in self.records)

    def _of(self, space: str) -> list[TrialRecord]:
        return [record for record in self.records if record.space == space]

    def _save(self, record: TrialRecord) -> None:
        self.workspace.save_trial(record)
        if self.budget.spent > self.workspace.manifest.seconds_spent + 5:
            self._save_time(self.budget.spent)
        for listener in self.listeners:
            listener(record)

    def _save_time(self, seconds: float) -> None:
        manifest = self.workspace.manifest
        self.workspace.save_manifest(manifest.model_copy(update={"seconds_spent": seconds}))


def _is_hopeless(records: Sequence[TrialRecord]) -> bool:
    failures = sum(record.state == "failed" for record in records)
    return failures >= _FAILURES_TO_GIVE_UP and not any(record.folds for record in records)
