"""Features from the inner maps of a timm backbone."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_DEPTHS = 4
_MOST_CHANNELS_TO_QUARTER = 512


class Depths(nn.Module):
    """A backbone's maps at four depths, each averaged over the whole picture and its quarters.

    The last layer knows ImageNet's classes. Earlier ones keep more of what other tasks need.
    """

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.backbone = backbone
        self.widths: list[int] = []
        """Of the parts of the features, once there have been any."""

    def forward(self, pictures: Tensor) -> Tensor:
        maps = self.backbone.forward_intermediates(pictures, intermediates_only=True)
        # A transformer gives a map for each block, and a CNN one for each resolution.
        maps = maps[:: -max(1, len(maps) // _DEPTHS)][:_DEPTHS]
        parts = [
            functional.adaptive_avg_pool2d(one, cells).flatten(1)
            for one in maps
            for cells in ((1, 2) if one.shape[1] <= _MOST_CHANNELS_TO_QUARTER else (1,))
        ]
        self.widths = [part.shape[1] for part in parts]
        return torch.cat(parts, dim=1)
