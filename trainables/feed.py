"""A fold's rows after its fitted front, kept on the device when they fit and else streamed."""

import copy
import math
from collections import OrderedDict

import numpy as np
import torch
from torch import Tensor

from trainables import team
from trainables.data.dataset import Fold, Rows
from trainables.model import Batch, through_front
from trainables.transforms.base import Front

CPU_BYTES = 2**30
"""What one worker may keep for all its feeds. On a GPU it is a quarter of the memory."""

_RAW_VALUES_A_CHUNK = 2**19


class Feed:
    def __init__(self, front: Front, fold: Fold, room: int) -> None:
        """Fits a copy of `front` on the fold's training rows."""
        self.front = copy.deepcopy(front).cpu()
        self.front.fit(fold)
        self.device = team.device()
        self.front.to(self.device)
        self.inputs, self.metadata = fold.inputs, fold.metadata
        self.kept: Tensor | None = None
        first, n_rows = self(np.arange(1)).prepared, len(self.inputs)
        if first.nbytes * n_rows <= room:
            kept = first.new_empty((n_rows, *first.shape[1:]))
            step = max(1, _RAW_VALUES_A_CHUNK // math.prod(fold.layout.shape))
            for start in range(0, n_rows, step):
                kept[start : start + step] = self(np.arange(start, min(start + step, n_rows)))[0]
            self.kept = kept

    @property
    def nbytes(self) -> int:
        return 0 if self.kept is None else self.kept.nbytes

    def __call__(self, rows: Rows) -> Batch:
        if self.kept is None:
            return through_front(self.front, self.inputs, self.metadata, rows)
        positions, columns = (
            torch.from_numpy(each).to(self.device, non_blocking=True)
            for each in (rows, self.metadata[rows])
        )
        return Batch(self.kept[positions], columns)


_recent: OrderedDict[tuple[str, str, int | None], Feed] = OrderedDict()


def feed_for(front: Front, front_key: str, fold: Fold) -> Feed:
    """A warm worker meets the same front and fold again in trial after trial."""
    key = (front_key, fold.data_key, fold.number if front.learns else None)
    if key not in _recent:
        room = _room()
        _recent[key] = Feed(front, fold, room)
        while sum(feed.nbytes for feed in _recent.values()) > room or len(_recent) > 64:
            _recent.popitem(last=False)
    _recent.move_to_end(key)
    return _recent[key]


def _room() -> int:
    if team.device().type == "cuda":
        return int(torch.cuda.get_device_properties(team.device()).total_memory) // 4
    return CPU_BYTES
