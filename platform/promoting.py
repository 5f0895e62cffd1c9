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
from trainables.families.base import Context

_LEAST_OF_SOUND = 0.3
_REPEAT_COST = 0.05
"""Added to a trial's error for each member that it has, so that a close second gets a turn."""
_DEFAULTS_LEAD, _DEFAULTS_LEAD_IF_STARVED = 0.03, 0.2
"""The best of several is partly lucky, and very short trials favour what learns early."""


@dataclass(frozen=True)
class Promoter:
    search: Search
    context: Context
    planner: Planner
    contributions: Contributions
    records: Sequence[TrialRecord]
    unlabelled: float
    """The test and out-of-fold rows, for each row that a fold trains on."""

    def _parents(self, space: Space, own: list[TrialRecord]) -> list[TrialRecord]:
        """The trials that could be trained again, the most promising first."""
        errors, n_members = self.contributions.errors, Counter(record.parent for record in own)
        lead = _DEFAULTS_LEAD_IF_STARVED if self.planner.is_starved(space) else _DEFAULTS_LEAD
        spoilt = {record.parent for record in own if record.state == "failed"}
        return sorted(
            (r for r in own if r.can_blend and r.sound_seconds and r.parent is None),
            key=lambda r: (
                r.number in spoilt,
                errors[r.number] * (1 + _REPEAT_COST * n_members[r.number] - lead * r.is_default),
            ),
        )

    def member_of(self, space: Space, number: int) -> TrialRecord | None:
        """None if the time that is left is too short to be of use."""
        own, seconds = self.planner.trials_of(space.name), self.planner.member_seconds(space)
        if student := self._student(space, own, number):
            return student
        parent = next(filter(space.holds, self._parents(space, own)), None)
        # Scouts alone would leave the other folds without a model.
        coming = (r for r in self.records if r is not self.planner.put_off.get(r.space))
        is_needed = not any(self.planner.is_whole(r) or r.state == "unfinished" for r in coming)
        if parent is None:
            return None
        least = min(parent.folds[0].seconds, _LEAST_OF_SOUND * (parent.sound_seconds or 0))
        if seconds < least and not is_needed:
            return None
        # Once longer training has done harm, members are only other seeds.
        is_harmful = any(r.parent is not None and r.state in ("pruned", "failed") for r in own)
        model = parent.resolved if is_harmful else parent.settings
        step = 1 + sum(record.parent == parent.number for record in own)
        settings = space.family.reseeded(space.family.settings.model_validate(model), step)
        return _child(parent, number, settings)

    def enlargement_of(self, space: Space, number: int) -> TrialRecord | None:
        """The blend's heaviest trial that the time left would give more pixels or views."""
        own, weights = self.planner.trials_of(space.name), self.contributions.weights
        spent = {record.parent for record in own}
        used = (r for r in own if r.number in weights.keys() - spent and self.planner.is_whole(r))
        for parent in sorted(filter(space.holds, used), key=lambda r: -weights[r.number]):
            resolved = space.family.settings.model_validate(parent.resolved)
            time = self.planner.seconds_to_spend / max(parent.seconds, 1e-9)
            asked = space.settings_of(parent)
            if settings := space.family.enlarged(asked, resolved, self.context, time):
                return _child(parent, number, settings, shown=("size", "tta"))
        return None

    def _student(self, space: Space, own: list[TrialRecord], number: int) -> TrialRecord | None:
        if not self.planner.has_students or self.planner.member_waves(space) > 1:
            return None
        taught = {record.parent for record in own}
        members = [r for r in own if r.parent is not None]
        members = members or [r for r in own if r.is_default and not r.is_scout]
        for parent in (r for r in members if r.number not in taught and self.planner.is_whole(r)):
            time = self.planner.member_seconds(space) / parent.folds[0].seconds
            resolved = space.family.settings.model_validate(parent.resolved)
            if settings := space.family.as_student(resolved, time, self.unlabelled):
                return _child(parent, number, settings)
        return None


def _child(
    parent: TrialRecord,
    number: int,
    settings: Any,
    shown: Sequence[str] = ("seed", "pseudo_label.rounds"),
) -> TrialRecord:
    given = settings.model_dump(mode="json")
    flat = flatten(given)
    news = {name: flat[name] for name in shown if flat.get(name)}
    inherited = parent.model_dump(include={"space", "family", "settings"})
    return TrialRecord(
        number=number, parent=parent.number, given=given, choices=parent.choices | news, **inherited
    )
