"""What passes between the driver and a worker."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ensembling.user_code import Code
from trainables.families.base import Allowance


class Job(BaseModel):
    """A trial, or what is left of one."""

    family: str
    settings: dict[str, Any]
    code: Code | None = None
    folds: list[int]
    allowance: Allowance = Allowance()
    data: Path
    data_key: str
    units: Path
    pretrained: Path
    threads: int = 1


class Report(BaseModel):
    done: float = 0.0
    """How much of the job is done, from 0 to 1."""
    resolved: dict[str, Any] | None = None
    """Sent once, before any training."""
    is_cut: bool = False
    """Sent with `resolved`: whether more time would have changed it."""
    fold: int = 0
    fold_units: list[str] | None = None
    """Sent as `fold` ends: the keys of its stages."""
    error: str | None = None
    traceback: str | None = None
