"""Choosing the next new trial: which space gets it, and a new point or a promoted one."""

import math
import statistics
import sys
from collections import defaultdict
from contextlib import suppress
from functools import partial

from ensembling.errors import InputError
from ensembling.metrics import METRICS
from platform.contributions import Contributions
from platform.planning import Planner
from platform.promoting import Promoter
from platform.records import TrialRecord
from platform.sampling import Sampler
from platform.space import Space
from platform.space_parsing import unused_settings
from platform.spec import Search
from platform.teaching import appoint_teachers
from platform.workspace import Workspace
from trainables.data.dataset import Sizes, read_layout
from trainables.families.base import Context
from trainables.units import Unit

_FAILURES_TO_GIVE_UP = 4
"""For a space none of whose trials has finished a fold."""
_SETTINGS_FAULT = 0.25
"""What one counts that diverged or did not fit, since other settings may well do."""
_SHARE_TO_START, _SHARE_TO_START_SHRUNK = 0.15, 0.5
"""Of the time that the space's trials took. The next may share their stages and take far less.
One that shrinks to fit would always end in time, but too small to be of use."""
_TRIALS_TO_JUDGE = 4
"""Until then a space with ranges has an even share, since a poor default says little of it."""
_SOME_WEIGHT = 0.1
"""Every space counts as having this much more, so that a slow starter is not starved."""


class Proposer:
    def __init__(
        self, search: Search, workspace: Workspace, planner: Planner, records: list[TrialRecord]
    ) -> None:
        """New trials are appended to `records`."""
        self._search, self._workspace = search, workspace
        self._planner, self._records = planner, records
        problem, spec = workspace.problem, search.spec
        self._context = Context(read_layout(workspace.data), problem.task, workspace.pretrained)
        self._trials: dict[str, list[TrialRecord]] = defaultdict(list)
        self.contributions = Contributions(problem.task, workspace.problem_of(1).train)
        for record in records:
            # One that was cut short for a much smaller budget is worth trying again.
            is_outgrown = 2 * (record.cut_for_budget or math.inf) <= (spec.budget or sys.maxsize)
            if search.holds(record) and not (is_outgrown and record.state != "unfinished"):
                self._trials[record.space].append(record)
            if record.folds:
                self.weigh(record)
        n_test = 0 if problem.test_ids is None else len(problem.test_ids)
        sizes = Sizes.of(workspace.n_folds, len(problem.train), 0, n_test, 0)
        unlabelled = (sizes.test + sizes.oof) / sizes.train
        self._promoter = Promoter(
            search, self._context, planner, self.contributions, records, unlabelled
        )
        self._sign = METRICS[problem.metric].sign
        # With the old seed, a resumed search would draw its old points again.
        self._samplers = {
            space.name: Sampler(
                space,
                spec.sampler,
                self._sign > 0,
                spec.seed + len(records),
                [record for record in self._trials[space.name] if record.parent is None],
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
        for space in sorted(self.open_spaces(seconds_left), key=self._priority, reverse=True):
            make = self._new_point if self._explores(space) else self._promoter.member_of
            if record := self._enlargement(space, number) or make(space, number):
                settings = space.family.settings.model_validate(record.given or record.settings)
                record.unused = unused_settings(settings, self._context.layout.kind)
                if space.family.wants_teachers(settings) and not self._search.wants_teachers(
                    record
                ):
                    whole = [r for r in self._records if self._planner.is_whole(r)]
                    appoint_teachers(self._workspace, record, whole, self._planner.n_folds)
                self._records.append(record)
                self._trials[space.name].append(record)
                # If this fails the trial will too, and be recorded, as its weights are missing.
                with suppress(InputError):
                    space.family.fetch(settings, self._context, self._search.folder)
                return record
        return None

    def behind(self) -> TrialRecord | None:
        """One that the blend uses, and that lacks folds because the plan has since taken more."""
        if self._search.spec.screen != "auto":
            return None
        for record in self._records:
            is_behind = record.state == "screened" and len(record.folds) < self._planner.n_folds
            is_used = record.number in self.contributions.weights and not record.is_scout
            if is_behind and is_used and not record.refit and self._search.holds(record):
                record.state = "unfinished"
                return record
        return None

    def weigh(self, record: TrialRecord) -> None:
        """Once it has a first fold."""
        if self._context.task.kind != "detection":
            first = Unit(self._workspace.units, record.folds[0].units[-1])
            self.contributions.add(record.number, first.predictions("oof"))
            self._planner.has_learnt |= self.contributions.has_learnt(record.number)

    def weight_of(self, space: str) -> float:
        """In the running blend. Until a trial of it has a fold, it is taken to be an even share."""
        if not any(record.folds for record in self._trials[space]):
            return 1 / len(self._search.spaces)
        return sum(self.contributions.weights.get(r.number, 0) for r in self._trials[space])

    def was_harmed(self, record: TrialRecord) -> bool:
        """Whether it trained for longer than its parent, and did clearly worse for it."""
        if record.parent is None or record.sound_seconds is None:
            return False
        parent = next(one for one in self._records if one.number == record.parent)
        own, theirs = (self._sign * (one.folds[0].score or 0) for one in (record, parent))
        is_worse = self.contributions.is_clearly_worse(record.number, than=parent.number)
        is_telling = self._search.spec.race and self.contributions.has_learnt(parent.number)
        is_longer = record.seconds > parent.folds[0].seconds
        return is_telling and is_longer and is_worse and own < theirs

    def tell(self, record: TrialRecord) -> None:
        if record.parent is None and record.space in self._samplers:
            self._samplers[record.space].tell(record)

    def _new_point(self, space: Space, number: int) -> TrialRecord | None:
        if (asked := self._samplers[space.name].ask(number)) is None:
            return None
        point, is_default = asked
        varied = (d.name for d in space.dimensions if d.varies and d.name in point)
        return TrialRecord(
            number=number,
            space=space.name,
            family=space.family.name,
            choices={name: point[name] for name in varied},
            settings=space.settings(point).model_dump(mode="json"),
            is_default=is_default,
        )

    def _enlargement(self, space: Space, number: int = -1) -> TrialRecord | None:
        """Only once every point has been tried, since another backbone may add more."""
        if not self._planner.is_on or self._samplers[space.name].has_more():
            return None
        # It may take all the time that is left, and scouts do not blend.
        waiting = filter(self._awaits_member, self._search.spaces)
        if any(record.is_scout for other in waiting for record in self._trials[other.name]):
            return None
        return self._promoter.enlargement_of(space, number)

    def _awaits_member(self, space: Space) -> bool:
        """Whether the blend may have use for its networks, and none has been promoted yet."""
        trials, used = self._trials[space.name], self.contributions.weights
        if not any(r.sound_seconds for r in trials) or any(r.parent is not None for r in trials):
            return False
        # Very short scouts tell which family learns early, and not which one ends best.
        is_untried = self._planner.is_starved(space) and all(
            record.is_scout for record in self._records if record.number in used
        )
        return is_untried or self.weight_of(space.name) > _SOME_WEIGHT

    def _explores(self, space: Space) -> bool:
        """A space that has nothing to promote, and nothing on its way, has no choice."""
        trials = self._trials[space.name]
        if not any(r.state == "unfinished" or (r.can_blend and r.sound_seconds) for r in trials):
            return True
        return self._planner.explores(space) and self._samplers[space.name].has_more()

    def _is_open(self, space: Space, seconds_left: float) -> bool:
        trials = self._trials[space.name]
        failed = [record for record in trials if record.state == "failed"]
        failures = sum(_SETTINGS_FAULT if record.is_to_avoid else 1 for record in failed)
        if failures >= _FAILURES_TO_GIVE_UP and not any(record.folds for record in trials):
            return False
        if space.name in self._planner.put_off:
            return False
        if self._enlargement(space):
            return True
        if not self._explores(space):
            # A space whose every point has had its full training is done.
            has_use = self._samplers[space.name].has_more() or any(r.is_scout for r in trials)
            has_given_up = sum(r.parent is not None for r in failed) >= _FAILURES_TO_GIVE_UP
            if has_given_up or not (self._planner.is_on and has_use):
                return False
            return math.isinf(seconds_left) or self._promoter.member_of(space, -1) is not None
        took = [record.wall_seconds for record in trials if record.can_blend]
        shrinks = any(record.cut_for_budget for record in trials)
        share = _SHARE_TO_START_SHRUNK if shrinks else _SHARE_TO_START
        if took and seconds_left < share * statistics.median(took):
            return False
        return self._samplers[space.name].has_more()

    def _priority(self, space: Space) -> tuple[bool, bool, float]:
        """Spaces yet to start come first, and then the first member of one that the blend uses.

        Otherwise it is a space's weight in the blend, for each second that it will then have had.
        """
        if not (trials := self._trials[space.name]):
            return True, False, 0
        weight = self.weight_of(space.name)
        promotes, planner = not self._explores(space), self._planner
        is_due = promotes and self._awaits_member(space)
        ended = [record.wall_seconds for record in trials if record.state != "unfinished"]
        usual = statistics.fmean(ended) if ended else 1.0
        if math.isinf(space.size) and len(ended) < _TRIALS_TO_JUDGE and not promotes:
            weight = max(weight, 1 / len(self._search.spaces))
        running = (record for record in trials if record.state == "unfinished")
        seconds = sum(ended) + sum(
            max(record.wall_seconds, usual, planner.seconds_of(record)) for record in running
        )
        is_long = promotes or self._enlargement(space)
        seconds += planner.member_seconds(space) * planner.n_folds if is_long else usual
        return False, is_due, (weight + _SOME_WEIGHT) / (seconds or 1e-9)
