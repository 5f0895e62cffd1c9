"""What `init` is told about the data, and what it finds out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Hints:
    """What the user said, which always wins."""

    label: Sequence[str] = ()
    group: str | None = None
    fold: str | None = None


@dataclass
class Found:
    root: Path
    layout: str
    data: dict[str, Any] = field(default_factory=dict)
    metric: str = "accuracy"
    spare_columns: list[str] = field(default_factory=list)
    """Those that could be `features`."""
    may_be_ordered: bool = False
    """The labels are whole numbers, which were taken for classes."""
    remarks: list[str] = field(default_factory=list)
    space: str | None = None
    """A shipped space that is made for these very files."""
