"""How far an unfinished stage has come, so that it can go on as if it had never stopped."""

import io
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ensembling.storage import atomically

State = dict[str, Any]
"""Of tensors, numbers, text, and lists and dicts of them. Nothing else is loaded."""


class Checkpoint:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._snapshot: Callable[[], State] | None = None
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        """That the stage has run, over all its attempts."""
        return time.monotonic() - self._started

    def resume(self, snapshot: Callable[[], State]) -> State | None:
        """The state last saved, if any. From now on `snapshot` may be called at any yield."""
        self._snapshot = snapshot
        if not self.file.exists():
            return None
        saved = torch.load(self.file, map_location="cpu", weights_only=True)
        self._started -= saved["seconds"]
        return dict(saved["state"])

    def save(self) -> bool:
        """Whether the stage had anything to save."""
        if self._snapshot is None:
            return False
        saved = io.BytesIO()  # Writing a file itself, torch would not say that the disk is full.
        torch.save({"seconds": self.seconds, "state": self._snapshot()}, saved)
        with atomically(self.file) as draft:
            draft.write_bytes(saved.getbuffer())
        return True
