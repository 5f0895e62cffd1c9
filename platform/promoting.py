"""Choosing what a space trains once it has done exploring, from the trials that it has."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from platform.contributions import Contributions
from platform.planning import Planner
from platform.records import TrialRecord
from platform.space import Space
from platform.spec import Search
from platform.trees import flatten

_REPEAT_COST = 0.05
"""Added to a trial's error for each member that it has, so that a close second gets a turn."""
_DEFAULTS_LEAD, _DEFAULTS_LEAD_IF_STARVED = 0.03, 0.2
"""The best of several is partly lucky, and very short trials favour what learns early."""


@dataclass(frozen=True)
class Promoter:
    search: Search
    planner: Planner
    contributions: Contributions
    records: Sequence[TrialRecord]
    test_share: float
    """The test rows, for each training row."""

    def member_of(self, space: Space, number: int) -> TrialRecord | None:
        """None if nothing can be trained as well as its parent was, in the time that is left."""
        own = [r for r in self.records if r.space == space.name]
        if student := self._student(space, own, number):
            return student
        errors, n_members = self.contributions.errors, Counter(record.parent for record in own)
        lead = _DEFAULTS_LEAD_IF_STARVED if self.planner.is_starved(space) else _DEFAULTS_LEAD
        by_promise = sorted(
            (r for r in own if r.parent is None and r.can_blend and r.sound_seconds),
            key=lambda r: (
                errors[r.number] * (1 + _REPEAT_COST * n_members[r.number] - lead * r.is_default)
            ),
        )
        parent = next(filter(space.holds, by_promise), None)
        if parent is None or self.planner.member_seconds(space) < parent.folds[0].seconds:
            return None
        # Once longer training has done harm, members are only other seeds.
        has_overfitted = any(r.parent is not None and r.state == "pruned" for r in own)
        model = space.family.settings.model_validate(
            parent.resolved if has_overfitted else parent.settings
        )
        return _child(parent, number, space.family.reseeded(model, 1 + n_members[parent.number]))

    def _student(self, space: Space, own: list[TrialRecord], number: int) -> TrialRecord | None:
        wanted = self.search.spec.learn_from_test and self.test_share > 0
        if not wanted or self.planner.member_waves(space) > 1:
            return None
        taught = {record.parent for record in own}
        members = (r for r in own if r.parent is not None and r.number not in taught)
        for parent in filter(self._is_whole, members):
            time = self.planner.member_seconds(space) / parent.folds[0].seconds
            resolved = space.family.settings.model_validate(parent.resolved)
            if settings := space.family.as_student(resolved, time, self.test_share):
                student = _child(parent, number, settings)
                # No score chooses or weighs them, so no fold's labels do.
                teachers = (r for r in self.records if r.is_default or r.parent is not None)
                student.teachers = [
                    (r.family, r.resolved or {}) for r in filter(self._is_whole, teachers)
                ]
                return student
        return None

    def _is_whole(self, record: TrialRecord) -> bool:
        is_own_work = not record.is_scout and not record.teachers
        return record.can_blend and is_own_work and len(record.folds) >= self.planner.n_folds


def _child(parent: TrialRecord, number: int, settings: Any) -> TrialRecord:
    given = settings.model_dump(mode="json")
    flat = flatten(given)
    news = {name: flat[name] for name in ("seed", "pseudo_label.rounds") if flat.get(name)}
    inherited = parent.model_dump(include={"space", "family", "settings"})
    return TrialRecord(
        number=number, parent=parent.number, given=given, choices=parent.choices | news, **inherited
    )
