"""The search's wall time: what is left, and how much of it one trial may take."""

import math
import time

from trainables.families.base import Allowance

TRIAL_SHARE = 0.42
"""Of the budget: room for two waves of trials that size themselves."""
SAFE_SHARE = 0.95
"""Of the time left, since a trial's speed is only an estimate."""
MOST_WAVES = 4
"""That are all given time. Trying more would leave none of them time to learn."""
_SHARED_OF_TRIAL = 0.6
_GRACE = 0.08


class Budget:
    def __init__(self, seconds: float | None, spent_before: float, started: float) -> None:
        self.seconds = math.inf if seconds is None else seconds
        self._origin = started - spent_before

    @property
    def spent(self) -> float:
        return time.monotonic() - self._origin

    @property
    def left(self) -> float:
        """For training. The rest is kept for stopping Ray and for the blend."""
        return self.seconds - min(0.1 * self.seconds, 5 + 0.01 * self.seconds, 300) - self.spent

    @property
    def span(self) -> tuple[float, float]:
        """By the wall clock: now, and when the time for training will be up."""
        return time.time(), time.time() + self.left

    def allows_finishing_in(self, seconds: float) -> bool:
        """A trial that is nearly done may run a little over, rather than count for nothing."""
        return self.left > 0 or seconds < self.left + _GRACE * self.seconds

    def allowance(self, waves: float, folds: int) -> Allowance:
        """`waves` is the most trials that any one slot will run."""
        if math.isinf(self.seconds):
            return Allowance()
        share = TRIAL_SHARE
        if waves <= MOST_WAVES:
            share = SAFE_SHARE if waves <= 1 else 2 * TRIAL_SHARE / math.ceil(waves)
        return Allowance(
            first_stage=share * self.seconds / folds,
            all_stages=max(1e-3, SAFE_SHARE * self.left / folds),
            once=max(1e-3, min(self.for_shared_stages(share * self.seconds), self.left)),
            span=self.span,
        )

    @staticmethod
    def for_shared_stages(trial_seconds: float) -> float:
        """The rest of a trial's time is for its folds."""
        return max(1e-3, _SHARED_OF_TRIAL * trial_seconds)
