"""Dividing a budget that cannot cover the spaces: short trials first, and then long ones.

A scout is a short trial on the first fold. The best scouts are trained again as members: longer,
larger, with other seeds, and on all the folds that the budget allows.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ensembling.table import Problem, Truth
from platform.budget import MOST_WAVES, SAFE_SHARE, TRIAL_SHARE, Budget
from platform.records import TrialRecord
from platform.space import Space
from platform.spec import Search
from platform.workspace import Workspace
from trainables.messages import Allowance, Report

# Shares of the budget.
_LONGEST_SCOUT, _SHORTEST_SCOUT = 1 / 25, 1 / 200
_LONGEST_WHOLE_TRIAL = 1 / 20
"""One that would take more on all its folds is a scout."""
_EXPLORING = {"tight": 0.3, "in vain": 0.5, "ample": 0.55, "with whole trials": 0.8}

# In folds of the least sound training.
_SCOUT_LENGTH = 3
_FEWEST_TO_SCOUT, _AMPLE = 10, 100
_TEACHER_LENGTH = 0.6
_FOLD_LENGTH = 48
"""The budget that a fold is given before another is added. Until then larger networks do better."""

_ROWS_TO_JUDGE, _GROUPS_TO_JUDGE = 2000, 10
_ROWS_NOT_TO_OVERFIT = 10_000
"""On fewer, one long training may overfit, so even a starved space keeps time for a student."""
_MEMBER_LENGTH = 1.5
"""At the least, beside a scout."""
_OVER_ALLOWANCE, _MOST_OVER = 1.5, 4
_MOST_LENGTHENING = 3
"""Of scouts that learn nothing."""
_TRUST_IN_TIMING = 2.0
"""The seconds of training that count as much as timing a few steps does."""

Verdict = Literal["train", "prune", "put off", "resolve anew"]


def is_planned(search: Search, problem: Problem, slots: int) -> bool:
    """Otherwise every trial gets the same allowance, and the same folds."""
    spec, has_many = search.spec, search.most_trials > MOST_WAVES * slots
    return bool(spec.budget) and not spec.trials and has_many and problem.task.kind != "detection"


def folds_to_run(
    screen: int | Literal["auto"] | None, folds: int, truth: Truth, sound_folds: float | None
) -> int:
    """`sound_folds` is how many folds of the least sound training the budget is, if known."""
    if screen != "auto":
        return min(screen or folds, folds)
    groups = math.inf if truth.groups is None else len(np.unique(truth.groups))
    wanted = math.ceil(folds * max(_ROWS_TO_JUDGE / len(truth), _GROUPS_TO_JUDGE / groups))
    if sound_folds is not None:
        wanted = int(min(folds, sound_folds, max(wanted, sound_folds / _FOLD_LENGTH)))
    return max(1, min(folds, wanted))


class Planner:
    def __init__(
        self, search: Search, workspace: Workspace, budget: Budget, records: Sequence[TrialRecord]
    ) -> None:
        self._search, self._workspace = search, workspace
        self._budget, self._records = budget, records
        timed = (r for r in reversed(records) if r.sound_seconds and search.holds(r))
        self._sound = {record.space: record.sound_seconds or 0 for record in timed}
        self._too_slow_to_scout: set[int] = set()
        self._expected: dict[int, float] = {}
        self._foreseen = defaultdict[str, float](lambda: _TRUST_IN_TIMING)
        self._took = defaultdict[str, float](lambda: _TRUST_IN_TIMING)
        earlier = (record.cut_for_budget or 0 for record in records)
        self._start = max((one for one in earlier if one < budget.seconds), default=0)
        """Where the budget of an earlier run ended."""
        self.slots = 1
        """The most trials that can run at once."""
        self.put_off: dict[str, TrialRecord] = {}
        """By space: defaults too slow to end in time at their smallest. A later run takes them."""
        self.has_learnt = False
        """Whether any trial has. Until then there is nothing worth training for longer."""
        self.n_folds = self._folds(math.inf if math.isinf(budget.seconds) else None)
        """That a trial runs, unless it is a scout or is chosen to be finished."""
        self._is_settled = search.spec.screen != "auto"
        if not self._is_settled and (planned := workspace.manifest.planned):
            self.n_folds, self._is_settled = planned[0], budget.seconds <= planned[1]
        if self._sound and not self._is_settled:
            self._settle(next(iter(self._sound.values())))

    @property
    def is_on(self) -> bool:
        is_limited = math.isfinite(self._budget.seconds)
        return is_limited and is_planned(self._search, self._workspace.problem, self.slots)

    @property
    def has_students(self) -> bool:
        return self._search.spec.learn_from_test and self._workspace.problem.test_ids is not None

    @property
    def seconds_to_spend(self) -> float:
        return SAFE_SHARE * self._budget.left

    def explores(self, space: Space) -> bool:
        """Whether its next trial should be a new point, where it could be a member."""
        if not self.is_on or (sound := self._sound.get(space.name)) is None:
            return True
        budget, own = self._budget, self.trials_of(space.name)
        if sum(record.state == "pruned" and not record.wall_seconds for record in own) > _MOST_OVER:
            return False
        case = "ample" if any(record.is_scout for record in own) else "with whole trials"
        case = case if budget.seconds > _AMPLE * sound else "tight"
        if not self.has_learnt:
            case = max(case, "in vain", key=_EXPLORING.__getitem__)
        elif self.is_starved(space):
            return False
        return budget.spent < self._start + _EXPLORING[case] * (budget.seconds - self._start)

    def is_starved(self, space: Space) -> bool:
        """Whether scouts would be too short to tell anything, and a member needs all the time."""
        return self._budget.seconds < _FEWEST_TO_SCOUT * self._sound.get(space.name, 0)

    def member_waves(self, space: Space) -> int:
        """That one slot still has time for."""
        if not self.is_starved(space):
            scouts = (r for r in self.trials_of(space.name) if r.is_scout and r.folds)
            scout = max((record.folds[0].seconds for record in scouts), default=0)
            # A student goes on from its member's weights, so the two are one long training.
            shortest = _MEMBER_LENGTH * scout / (1 + self.has_students)
        elif self.has_students and len(self._workspace.problem.train) < _ROWS_NOT_TO_OVERFIT:
            shortest = _TEACHER_LENGTH * self._sound[space.name]
        else:
            return 1
        left = self._budget.left
        most = int(left // max(1e-3, shortest * self.n_folds))
        return max(1, min(most, math.ceil(left / (TRIAL_SHARE * self._budget.seconds))))

    def member_seconds(self, space: Space) -> float:
        """For each fold."""
        return self.seconds_to_spend / self.member_waves(space) / self.n_folds

    def allowance(self, record: TrialRecord, weight: float) -> Allowance:
        """`weight` is that of its space in the blend."""
        budget = self._budget
        if not self.is_on:
            return budget.allowance(self._search.most_trials / self.slots, self.n_folds)
        is_long = record.parent is not None or record.number in self._too_slow_to_scout
        if is_long and (space := self._search.space_of(record)):
            seconds = self.member_seconds(space)
        else:
            sound = self._sound.get(record.space, math.inf)
            seconds = max(_SCOUT_LENGTH * sound, _SHORTEST_SCOUT * budget.seconds)
            seconds = min(seconds, _LONGEST_SCOUT * budget.seconds)
            if not self.has_learnt:  # They may have been too short.
                n_vain = sum(other.can_blend for other in self.trials_of(record.space))
                seconds *= min(1 + n_vain / 2, _MOST_LENGTHENING)
            seconds = min(seconds, budget.left / self.n_folds / 2)  # A member must be longer.
        seconds = max(1e-3, seconds * self._foreseen[record.space] / self._took[record.space])
        share = TRIAL_SHARE * (1 if record.is_default else min(1, max(0.3, 2 * weight)))
        once = budget.for_shared_stages(min(share * budget.seconds, budget.left))
        return Allowance(all_stages=seconds, once=once, span=budget.span)

    def deadline(self, record: TrialRecord) -> float | None:
        """For a trial whose length the user has left to the budget."""
        if math.isinf(self._budget.seconds) or (space := self._search.space_of(record)) is None:
            return None
        return (
            self._budget.span[1] if space.family.can_lengthen(space.settings_of(record)) else None
        )

    def verdict(self, record: TrialRecord, report: Report, allowance: Allowance) -> Verdict:
        """What becomes of a trial now that its cost is known. It may also be made a scout."""
        if report.seconds is None or record.folds or record.is_chosen:
            return "train"
        is_network = report.sound_seconds is not None
        if report.sound_seconds is not None:
            self._size_up(record, report.seconds, report.sound_seconds, report.is_cut)
        if not report.is_cut:
            return "train"
        allowed = allowance.all_stages if is_network else allowance.once
        is_over = report.seconds > _OVER_ALLOWANCE * (allowed or math.inf)
        is_spared = record.is_default or record.parent is not None
        if is_over and not is_spared and any(r.can_blend for r in self.trials_of(record.space)):
            return "prune"
        if not is_network and report.seconds > self._budget.left and self._has_other(record):
            if not record.is_default:
                return "prune"
            self.put_off[record.space] = record
            return "put off"
        if is_network and is_over and self._may_skip_scouting(record):
            self._too_slow_to_scout.add(record.number)
            record.is_scout = False
            return "resolve anew"
        return "train"

    def seconds_of(self, record: TrialRecord) -> float:
        """What a running trial is expected to take in all, or 0 if that is not known."""
        return self._expected.get(record.number, 0) * (1 if record.is_scout else self.n_folds)

    def on_first_fold(self, record: TrialRecord) -> None:
        if (expected := self._expected.get(record.number)) is not None:
            self._foreseen[record.space] += expected
            self._took[record.space] += record.seconds

    def trials_of(self, space: str) -> list[TrialRecord]:
        return [record for record in self._records if record.space == space]

    def is_whole(self, record: TrialRecord) -> bool:
        return record.can_blend and len(record.folds) >= self.n_folds

    def _size_up(self, record: TrialRecord, seconds: float, sound: float, is_cut: bool) -> None:
        """Both times are for a fold."""
        record.sound_seconds, self._expected[record.number] = sound, seconds
        self._sound.setdefault(record.space, sound)
        if not self._is_settled:
            self._settle(sound)
        whole = self.n_folds * seconds
        is_slight = is_cut or whole > _LONGEST_WHOLE_TRIAL * self._budget.seconds
        # The first trial is no scout where no longer one could follow it.
        has_sequel = not record.is_default or _MEMBER_LENGTH * whole < self._budget.left
        record.is_scout = record.parent is None and is_slight and has_sequel

    def _may_skip_scouting(self, record: TrialRecord) -> bool:
        space = self._search.space_of(record)
        if space is None or not record.is_default or record.number in self._too_slow_to_scout:
            return False
        return self.is_starved(space) and self.slots >= len(self._search.spaces)

    def _has_other(self, record: TrialRecord) -> bool:
        """Whether another trial has a result, or will shorten itself to have one in time."""
        others = (other for other in self._records if other is not record)
        return any(r.can_blend or (r.state == "unfinished" and self.deadline(r)) for r in others)

    def _folds(self, sound_folds: float | None) -> int:
        workspace, screen = self._workspace, self._search.spec.screen
        truth = workspace.problem.train
        n_folds = folds_to_run(screen, workspace.n_folds, truth, sound_folds)
        if screen == "auto" and workspace.problem.task.kind == "binary":  # AUC needs both classes.
            firsts = [
                np.asarray(truth.folds)[truth.labels == one].min(initial=99) for one in (0, 1)
            ]
            return min(workspace.n_folds, max(n_folds, int(max(firsts)) + 1))
        return n_folds

    def _settle(self, sound_seconds: float) -> None:
        budget, manifest = self._budget, self._workspace.manifest
        n_folds = self._folds(budget.seconds / sound_seconds)
        if manifest.planned:  # The old members must catch up in half of the time that is added.
            old_folds, old_budget = manifest.planned
            n_folds = int(min(n_folds, old_folds * (1 + budget.seconds / old_budget) / 2))
        begun = max(len(r.folds) + (r.state == "unfinished") for r in self._records)
        self.n_folds, self._is_settled = min(self._workspace.n_folds, max(n_folds, begun)), True
        planned = self.n_folds, min(budget.seconds, sys.maxsize)
        self._workspace.save_manifest(manifest.model_copy(update={"planned": planned}))
