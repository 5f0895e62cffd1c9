"""What part of a GPU each trial gets, and what is done when it runs out of memory or is lost."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from platform.records import TrialRecord
from platform.slots import Slots
from trainables.messages import Report

MOST_MICRO_BATCHES = 128
MOST_LOSSES = 5
"""In a row, with nothing saved between them. More, and the trial itself is the cause."""


@dataclass
class Placing:
    _needs: dict[str, float] = field(default_factory=dict)
    """The largest share of a GPU that a trial of each space was measured to need."""
    _outgrown: set[int] = field(default_factory=set)
    _losses: Counter[int] = field(default_factory=Counter)

    def learn(self, record: TrialRecord, report: Report) -> None:
        if report.fold_units:
            del self._losses[record.number]
        if report.gpu_share_needed is not None:
            # Where time is what limits a trial, sharing its GPU would only cut it shorter.
            needed = 1.0 if record.cut_for_budget else report.gpu_share_needed
            self._needs[record.space] = max(needed, self._needs.get(record.space, 0))

    def share(self, record: TrialRecord, slots: Slots) -> float:
        """Halves, quarters and so on, which always add up to whole GPUs."""
        share = 1.0
        if record.number not in self._outgrown and record.micro_batches == 1:
            while share / 2 >= max(self._needs.get(record.space, 1), 1 / slots.per_gpu):
                share /= 2
        return share

    def retries(self, record: TrialRecord, report: Report, share: float, has_saved: bool) -> bool:
        """Whether a trial that has failed gets another go, now that its cause is seen to."""
        if report.trouble == "lost":
            self._losses[record.number] = 1 + (0 if has_saved else self._losses[record.number])
            return self._losses[record.number] < MOST_LOSSES
        if report.trouble == "memory" and share < 1:
            self._outgrown.add(record.number)
            return True
        if report.trouble == "memory" and record.micro_batches < MOST_MICRO_BATCHES:
            record.micro_batches *= 2
            return True
        return False


def has_room(
    share: float, taken: Collection[float], unplaced: Collection[float], slots: Slots
) -> bool:
    """Small trials must not keep filling the gaps that a larger one is waiting to see merge."""
    return sum(taken) + share <= slots.open and share >= max(unplaced, default=0)
