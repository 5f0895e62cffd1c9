"""Anchors: their sizes, which of them each box claims, and the offsets from one to the other."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_MOST_TO_FIT = 50_000
_LARGEST_LOG_RATIO = 4.0


def fit_sizes(sizes: NDArray[Any], count: int) -> Tensor:
    """(count, 2) in whole pixels, smallest first: the centres of k-means on widths and heights."""
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    sizes = sizes[:: 1 + len(sizes) // _MOST_TO_FIT] if len(sizes) else np.full((1, 2), 16.0)
    with threadpool_limits(1):  # Threads would add in an order of their own.
        n_clusters = min(count, len(np.unique(sizes, axis=0)))
        found = KMeans(n_clusters, n_init=3, random_state=0).fit(sizes).cluster_centers_
    found = found[np.argsort(found.prod(axis=1))].round().clip(1)
    return torch.from_numpy(np.resize(found, (count, 2))).float()


class Anchors:
    """Every size, centred on every cell. They are counted by row, column and then size."""

    def __init__(self, sizes: Tensor, stride: int, cells: int) -> None:
        self._sizes, self._side = sizes, stride * cells
        self._places = stride * (torch.arange(cells, device=sizes.device) + 0.5)
        centres = torch.cartesian_prod(self._places, self._places).flip(1)
        self.centres = centres.repeat_interleave(len(sizes), dim=0)
        self.sizes = sizes.repeat(cells**2, 1)

    def iou(self, boxes: Tensor) -> Tensor:
        """(boxes, anchors). The anchors lie on a grid, so each axis is worked out by itself."""
        places, halves = self._places[:, None, None], self._sizes / 2
        low, high = (edges[:, None, None] for edges in boxes.split(2, dim=1))
        spans = (high.minimum(places + halves) - low.maximum(places - halves)).clamp_min(0)
        shared = spans[:, :, None, :, 1] * spans[:, None, :, :, 0]
        both = (high - low).prod(dim=-1, keepdim=True) + self._sizes.prod(dim=1)
        return torch.flatten(shared / (both - shared), 1)

    def claim(
        self, boxes: Tensor, positive: float, negative: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For each anchor: its box, whether it is positive, and whether it counts at all.

        `boxes` must have at least one. Those without an area, which pad a batch, claim nothing.
        """
        iou = self.iou(boxes)
        most, owners = iou.max(dim=0)
        best_iou, best = iou.max(dim=1)
        middles = (boxes[:, :2] + boxes[:, 2:]) / 2
        claims = (best_iou > 0) & ((middles > 0) & (middles < self._side)).all(dim=1)
        claimed = torch.full_like(owners, -1).scatter_reduce_(
            0, best, torch.arange(len(boxes), device=boxes.device).where(claims, -1), "amax"
        )
        is_positive = (most > positive) | (claimed >= 0)
        return (
            boxes[claimed.where(claimed >= 0, owners)],
            is_positive,
            is_positive | (most < negative),
        )

    def offsets_to(self, boxes: Tensor) -> Tensor:
        low, high = boxes.split(2, dim=-1)
        shifts = ((low + high) / 2 - self.centres) / self.sizes
        return torch.cat([shifts, ((high - low).clamp_min(1) / self.sizes).log()], dim=-1)

    def moved_by(self, offsets: Tensor) -> Tensor:
        shifts, logs = offsets.split(2, dim=-1)
        middles = self.centres + shifts * self.sizes
        halves = self.sizes * logs.clamp_max(_LARGEST_LOG_RATIO).exp() / 2
        return torch.cat([middles - halves, middles + halves], dim=-1)
