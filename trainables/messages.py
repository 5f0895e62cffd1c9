"""What passes between the driver and a worker."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from ensembling.user_code import Code

Trouble = Literal["diverged", "memory", "disk", "lost"]
"""The kinds of failure that the driver can do something about."""


class Allowance(BaseModel):
    """Seconds a fold, for settings that size themselves. None is no limit."""

    first_stage: float | None = None
    all_stages: float | None = None


class Recipe(BaseModel):
    family: str
    settings: dict[str, Any]
    code: Code | None = None


class Job(Recipe):
    """A trial, or what is left of one. Its paths are the driver's."""

    teachers: list[Recipe] = []
    folds: list[int]
    allowance: Allowance = Allowance()
    data: Path
    data_key: str
    units: Path
    pretrained: Path
    depot: str | None = None
    """Where a worker that cannot see those paths gets and leaves its files."""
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
    fold: int = 0
    fold_units: list[str] | None = None
    """Sent as `fold` ends: the keys of its stages."""
    gpu_share_needed: float | None = None
    """Sent with `fold_units`."""
    node: str | None = None
    error: str | None = None
    traceback: str | None = None
    trouble: Trouble | None = None
