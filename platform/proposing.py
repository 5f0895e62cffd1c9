"""Choosing the next new trial: which space gets it, and the point that its sampler wants."""

import math
import statistics
import sys
from collections import defaultdict
from contextlib import suppress
from functools import partial

from ensembling.errors import InputError
from ensembling.metrics import METRICS
from platform.records import TrialRecord
from platform.sampling import Sampler
from platform.space import Space
from platform.space_parsing import unused_settings
from platform.spec import Search
from platform.workspace import Workspace
from trainables.data.dataset import read_layout
from trainables.families.base import Context

_FAILURES_TO_GIVE_UP = 4
"""For a space none of whose trials has finished a fold."""
_SETTINGS_FAULT = 0.25
"""What one counts that diverged or did not fit, since other settings may well do."""
_SHARE_TO_START, _SHARE_TO_START_SHRUNK = 0.15, 0.5
"""Of the time that the space's trials took. The next may share their stages and take far less.
One that shrinks to fit would always end in time, but too small to be of use."""


class Proposer:
    def __init__(self, search: Search, workspace: Workspace, records: list[TrialRecord]) -> None:
        """New trials are appended to `records`."""
        self._search, self._records = search, records
        problem, spec = workspace.problem, search.spec
        self._context = Context(read_layout(workspace.data), problem.task, workspace.pretrained)
        self._trials: dict[str, list[TrialRecord]] = defaultdict(list)
        for record in records:
            # One that was cut short for a much smaller budget is worth trying again.
            is_outgrown = 2 * (record.cut_for_budget or math.inf) <= (spec.budget or sys.maxsize)
            if search.holds(record) and not (is_outgrown and record.state != "unfinished"):
                self._trials[record.space].append(record)
        maximise = METRICS[problem.metric].greater_is_better
        # With the old seed, a resumed search would draw its old points again.
        self._samplers = {
            space.name: Sampler(
                space,
                spec.sampler,
                maximise,
                spec.seed + len(records),
                self._trials[space.name],
                partial(space.family.excess, context=self._context),
            )
            for space in search.spaces
        }

    def open_spaces(self, seconds_left: float) -> list[Space]:
        if len(self._records) >= (self._search.spec.trials or math.inf):
            return []
        return [space for space in self._search.spaces if self._is_open(space, seconds_left)]

    def propose(self, seconds_left: float) -> TrialRecord | None:
        number = self._records[-1].number + 1 if self._records else 0
        for space in sorted(self.open_spaces(seconds_left), key=self._time_used):
            if asked := self._samplers[space.name].ask(number):
                point, is_default = asked
                settings = space.settings(point)
                varied = (d.name for d in space.dimensions if d.varies and d.name in point)
                record = TrialRecord(
                    number=number,
                    space=space.name,
                    family=space.family.name,
                    choices={name: point[name] for name in varied},
                    settings=settings.model_dump(mode="json"),
                    unused=unused_settings(settings, self._context.layout.kind),
                    is_default=is_default,
                )
                self._records.append(record)
                self._trials[space.name].append(record)
                # If this fails the trial will too, and be recorded, as its weights are missing.
                with suppress(InputError):
                    space.family.fetch(settings, self._context, self._search.folder)
                return record
        return None

    def tell(self, record: TrialRecord) -> None:
        self._samplers[record.space].tell(record)

    def _is_open(self, space: Space, seconds_left: float) -> bool:
        trials = self._trials[space.name]
        failed = [record for record in trials if record.state == "failed"]
        failures = sum(_SETTINGS_FAULT if record.is_to_avoid else 1 for record in failed)
        if failures >= _FAILURES_TO_GIVE_UP and not any(record.folds for record in trials):
            return False
        took = [record.wall_seconds for record in trials if record.can_blend]
        shrinks = any(record.cut_for_budget for record in trials)
        share = _SHARE_TO_START_SHRUNK if shrinks else _SHARE_TO_START
        if took and seconds_left < share * statistics.median(took):
            return False
        return self._samplers[space.name].has_more()

    def _time_used(self, space: Space) -> tuple[bool, float]:
        """Spaces yet to start come first. Then time goes by how much each has to search."""
        trials = self._trials[space.name]
        ended = [record.wall_seconds for record in trials if record.state != "unfinished"]
        usual = statistics.fmean(ended) if ended else 1.0
        seconds = sum(
            max(record.wall_seconds, usual if record.state == "unfinished" else 0)
            for record in trials
        )
        return bool(trials), seconds / (1 + sum(d.varies for d in space.dimensions))
