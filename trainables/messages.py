"""What passes between the driver and a worker."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from ensembling.user_code import Code
from trainables.digests import code_version

Trouble = Literal["diverged", "memory", "node", "lost"]
"""The kinds of failure that the driver can do something about. One of the `node`, such as
a full disk, would meet every trial there."""


class Allowance(BaseModel):
    """Seconds a fold, for settings that size themselves. None is no limit."""

    first_stage: float | None = None
    all_stages: float | None = None
    once: float | None = None
    """For a stage that all folds share."""
    span: tuple[float, float] | None = None
    """By the wall clock: when `all_stages` was worked out, and when the time will be up."""

    def as_of(self, now: float) -> Allowance:
        """A job may have waited minutes for a node to start."""
        if self.span is None or self.all_stages is None or self.span[1] <= self.span[0]:
            return self
        start, end = self.span
        left = min(1.0, max(1e-6, (end - now) / (end - start)))
        return self.model_copy(update={"all_stages": left * self.all_stages, "span": None})


class Recipe(BaseModel):
    family: str
    settings: dict[str, Any]
    code: Code | None = None


class Job(Recipe):
    """A trial, or what is left of one. Its paths are the driver's."""

    teachers: list[Recipe] = []
    teacher_weights: dict[int, list[float]] = {}
    teacher_units: dict[int, list[str]] = {}
    folds: list[int]
    allowance: Allowance = Allowance()
    wants_cost: bool = False
    deadline: float | None = None
    """By the wall clock. A network that falls behind it skips epochs, rather than be lost."""
    data: Path
    data_key: str
    units: Path
    pretrained: Path
    depot: str | None = None
    """Where a worker that cannot see those paths gets and leaves its files."""
    version: str = Field(default_factory=code_version)
    threads: int = 1
    gpu_share: float = 1.0
    micro_batches: int = 1
    checkpoint_seconds: float = 60.0
    report_seconds: float = 1.0
    """A worker waits for the driver's answer to each report, so many workers report seldom."""


class Report(BaseModel):
    done: float = 0.0
    """How much of the job is done, from 0 to 1."""
    resolved: dict[str, Any] | None = None
    """Sent once, before any training."""
    is_cut: bool = False
    """Sent with `resolved`: whether more time would have changed it."""
    teachers: list[Recipe] = []
    """Sent with `resolved`, and resolved too."""
    seconds: float | None = None
    """Sent with `resolved` if the job `wants_cost`: what its first fold should take."""
    sound_seconds: float | None = None
    """Likewise, for the least training that gives a sound model, if the trial can be lengthened."""
    watched: tuple[float, float] | None = None
    """While the first network of the first fold trains: how far it was at its last epoch, and
    its lowest loss until then on the watched rows."""
    fold: int = 0
    fold_units: list[str] | None = None
    """Sent as `fold` ends: the keys of its stages."""
    gpu_share_needed: float | None = None
    """Sent with `fold_units`."""
    node: str | None = None
    error: str | None = None
    traceback: str | None = None
    trouble: Trouble | None = None
