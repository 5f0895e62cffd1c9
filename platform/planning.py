"""Dividing a budget that cannot cover the spaces: short trials first, and then long ones.

A scout is a short trial on the first fold. The best scouts are trained again as members: longer,
larger, with other seeds, and on all the folds that the budget allows.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from platform.budget import MOST_WAVES, SAFE_SHARE, Budget
from platform.records import TrialRecord
from platform.space import Space
from platform.spec import Search
from platform.workspace import Workspace
from trainables.messages import Allowance, Report

# Shares of the budget.
_LONGEST_SCOUT, _SHORTEST_SCOUT = 1 / 25, 1 / 200
_LONGEST_WHOLE_TRIAL = 1 / 20
"""One that would take more on all its folds is a scout."""
_LONGEST_MEMBER = 0.42
_SHARED_STAGE = 0.25
_PATIENCE = 0.5

# In folds of the least sound training.
_SCOUT_LENGTH = 3
_FEWEST_TO_SCOUT, _AMPLE = 10, 100
_FOLD_LENGTH = 48
"""The budget that a fold is given before another is added. Until then larger networks do better."""

_ROWS_TO_JUDGE = 2000
_OVER_ALLOWANCE = 1.5
_MOST_LENGTHENING = 3
_TRUST_IN_TIMING = 10.0
"""The seconds of training that count as much as timing a few steps does."""


def folds_to_run(
    screen: int | Literal["auto"] | None, folds: int, rows: int, sound_folds: float | None
) -> int:
    """`sound_folds` is how many folds of the least sound training the budget is, if known."""
    if screen != "auto":
        return min(screen or folds, folds)
    wanted = math.ceil(folds * _ROWS_TO_JUDGE / rows)
    if sound_folds is not None:
        wanted = int(min(folds, sound_folds, max(wanted, sound_folds / _FOLD_LENGTH)))
    return max(1, min(folds, wanted))


class Planner:
    def __init__(
        self, search: Search, workspace: Workspace, budget: Budget, records: Sequence[TrialRecord]
    ) -> None:
        self._search, self._workspace = search, workspace
        self._budget, self._records = budget, records
        self._sound = {r.space: r.sound_seconds for r in reversed(records) if r.sound_seconds}
        self._expected: dict[int, float] = {}
        self._foreseen = defaultdict[str, float](lambda: _TRUST_IN_TIMING)
        self._took = defaultdict[str, float](lambda: _TRUST_IN_TIMING)
        self.slots = 1
        """The most trials that can run at once."""
        self.has_learnt = False
        """Whether any trial has. Until then there is nothing worth training for longer."""
        folds, chosen_for = workspace.manifest.planned or (0, 0.0)
        # More folds set the old members aside until they have caught up, so it must be worth it.
        self._is_settled = search.spec.screen != "auto" or budget.seconds < 3 * chosen_for
        self.n_folds = self._folds(None)
        """That a trial runs, unless it is a scout or is chosen to be finished."""
        if search.spec.screen == "auto" and self._is_settled:
            self.n_folds = folds
        elif self._sound and not self._is_settled:
            self._settle(next(iter(self._sound.values())))

    @property
    def is_on(self) -> bool:
        """Otherwise every trial gets the same allowance, and all the folds."""
        is_open = self._search.spec.trials is None and self._waves > MOST_WAVES
        has_boxes = self._workspace.problem.task.kind == "detection"
        return is_open and math.isfinite(self._budget.seconds) and not has_boxes

    def explores(self, space: Space) -> bool:
        """Whether its next trial should be a new point, where it could be a member."""
        if not self.is_on or (sound := self._sound.get(space.name)) is None:
            return True
        budget, own = self._budget, (r for r in self._records if r.space == space.name)
        if not self.has_learnt and budget.spent < _PATIENCE * budget.seconds:
            return True
        share = 0.55 if any(record.is_scout for record in own) else 0.8
        share = share if budget.seconds > _AMPLE * sound else 0.3
        return not self.is_starved(space) and budget.spent < share * budget.seconds

    def is_starved(self, space: Space) -> bool:
        """Whether scouts would be too short to tell anything, and a member needs all the time."""
        return self._budget.seconds < _FEWEST_TO_SCOUT * self._sound.get(space.name, 0)

    def member_waves(self, space: Space) -> int:
        """That one slot still has time for."""
        waves = math.ceil(self._budget.left / (_LONGEST_MEMBER * self._budget.seconds))
        return 1 if self.is_starved(space) else max(1, waves)

    def member_seconds(self, space: Space) -> float:
        """For each fold."""
        return SAFE_SHARE * self._budget.left / self.member_waves(space) / self.n_folds

    def allowance(self, record: TrialRecord) -> Allowance:
        budget = self._budget
        if not self.is_on:
            return budget.allowance(self._waves, self.n_folds)
        space = self._search.space_of(record)
        if record.parent is not None and space:
            seconds = self.member_seconds(space)
        else:
            sound = self._sound.get(record.space, math.inf)
            seconds = max(_SCOUT_LENGTH * sound, _SHORTEST_SCOUT * budget.seconds)
            seconds = min(seconds, _LONGEST_SCOUT * budget.seconds)
            if not self.has_learnt:  # They may have been too short.
                n_vain = sum(r.space == record.space and r.can_blend for r in self._records)
                seconds *= min(1 + n_vain / 2, _MOST_LENGTHENING)
            seconds = min(seconds, budget.left)
        seconds = max(1e-3, seconds * self._foreseen[record.space] / self._took[record.space])
        once = max(1e-3, min(_SHARED_STAGE * budget.seconds, 0.6 * budget.left))
        return Allowance(first_stage=seconds, all_stages=seconds, once=once, span=budget.span)

    def on_resolved(self, record: TrialRecord, report: Report, allowance: Allowance) -> None:
        """Makes it a scout, or prunes it unstarted, if that is what its cost calls for."""
        if report.seconds is None or record.folds or record.is_chosen:
            return
        if report.sound_seconds is not None:
            record.sound_seconds, self._expected[record.number] = (
                report.sound_seconds,
                report.seconds,
            )
            self._sound.setdefault(record.space, report.sound_seconds)
            if not self._is_settled:
                self._settle(report.sound_seconds)
            is_long = self.n_folds * report.seconds > _LONGEST_WHOLE_TRIAL * self._budget.seconds
            record.is_scout = record.parent is None and (report.is_cut or is_long)
        allowed = (allowance.all_stages if report.sound_seconds else allowance.once) or math.inf
        is_spared = record.is_default or record.parent is not None
        if report.is_cut and report.seconds > _OVER_ALLOWANCE * allowed and not is_spared:
            record.state = "pruned"

    def seconds_of(self, record: TrialRecord) -> float:
        """What a running trial is expected to take in all, or 0 if that is not known."""
        return self._expected.get(record.number, 0) * (1 if record.is_scout else self.n_folds)

    def on_first_fold(self, record: TrialRecord) -> None:
        if (expected := self._expected.get(record.number)) is not None:
            self._foreseen[record.space] += expected
            self._took[record.space] += record.seconds

    @property
    def _waves(self) -> float:
        return self._search.most_trials / self.slots

    def _folds(self, sound_seconds: float | None) -> int:
        workspace, seconds = self._workspace, self._budget.seconds
        sound_folds = (
            seconds / (sound_seconds or 1) if sound_seconds or math.isinf(seconds) else None
        )
        rows = len(workspace.problem.train)
        return folds_to_run(self._search.spec.screen, workspace.n_folds, rows, sound_folds)

    def _settle(self, sound_seconds: float) -> None:
        begun = (len(r.folds) + (r.state == "unfinished") for r in self._records if not r.is_chosen)
        self.n_folds = max(self._folds(sound_seconds), min(self._workspace.n_folds, max(begun)))
        self._is_settled, manifest = True, self._workspace.manifest
        planned = self.n_folds, min(self._budget.seconds, sys.maxsize)
        self._workspace.save_manifest(manifest.model_copy(update={"planned": planned}))
