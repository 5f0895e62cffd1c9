"""A fold's rows after its fitted front, kept on the device when they fit and else streamed."""

import copy
import math
from collections import OrderedDict

import numpy as np
import torch
from torch import Tensor

from trainables import memory, team
from trainables.data.dataset import Fold, Rows
from trainables.model import Batch, through_front
from trainables.transforms.base import Front

_RAW_VALUES_A_CHUNK = 2**19
_MOST_FEEDS = 64


class Feed:
    def __init__(self, front: Front, fold: Fold) -> None:
        """Fits a copy of `front` on the fold's training rows."""
        self.front = copy.deepcopy(front).cpu()
        self.front.fit(fold)
        self.device = team.device()
        self.front.to(self.device)
        self.inputs, self.metadata = fold.inputs, fold.metadata
        self.kept: Tensor | None = None
        self._first = self(np.arange(1)).prepared
        self.nbytes = self._first.nbytes * len(self.inputs)
        """Of all its rows, if it keeps them."""

    def keep(self) -> None:
        n_rows = len(self.inputs)
        kept = self._first.new_empty((n_rows, *self._first.shape[1:]))
        step = max(1, _RAW_VALUES_A_CHUNK // math.prod(self.inputs.shape[1:]))
        for start in range(0, n_rows, step):
            kept[start : start + step] = self(np.arange(start, min(start + step, n_rows)))[0]
        self.kept = kept

    def __call__(self, rows: Rows) -> Batch:
        if self.kept is None:
            return through_front(self.front, self.inputs, self.metadata, rows)
        positions, columns = (
            torch.from_numpy(each).to(self.device, non_blocking=True)
            for each in (rows, self.metadata[rows])
        )
        return Batch(self.kept[positions], columns)


_recent: OrderedDict[object, Feed] = OrderedDict()


def feed_for(front: Front, fold: Fold) -> Feed:
    """A warm worker meets the same front and fold again in trial after trial."""
    key = (type(front), front.identity(), fold.data_key, fold.number if front.learns else None)
    feed, room = _recent.pop(key, None) or Feed(front, fold), memory.room_for_rows()
    needed = feed.nbytes if feed.nbytes <= room else 0
    while _recent and (sum(kept_bytes()) + needed > room or len(_recent) >= _MOST_FEEDS):
        _recent.popitem(last=False)
    if not needed:
        feed.kept = None
    elif feed.kept is None:
        feed.keep()
    _recent[key] = feed
    return feed


def kept_bytes() -> list[int]:
    return [feed.nbytes for feed in _recent.values() if feed.kept is not None]
