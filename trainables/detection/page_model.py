"""What the proposer and the classifier share: how they see an image, and its random crops."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables import team
from trainables.data.dataset import Rows
from trainables.data.layout import Layout
from trainables.detection.settings import FasterRcnnSettings, PageAugment, PageNetwork
from trainables.model import Model
from trainables.targets import Target
from trainables.transforms.base import Front, Unchanged

_SAMPLED_SIDE = 64
_RIPPLE_PIXELS = 12
"""Between the points that move independently."""


class Crops(NamedTuple):
    pixels: Tensor
    """(rows, channels, side, side)"""
    centres: Tensor
    """(rows, 2), on the page."""
    inverses: Tensor
    """(rows, 2, 2): from a step on the page to one in the crop."""

    def boxes_in(self, row: int, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """The edges of a page's boxes in its crop, and which of them have their centre there."""
        side, inverse = self.pixels.shape[-1], self.inverses[row]
        middles = ((boxes[:, :2] + boxes[:, 2:4]) / 2 - self.centres[row]) @ inverse.T
        halves = ((boxes[:, 2:4] - boxes[:, :2]) * inverse.diagonal()).clamp_min(1) / 2
        edges = torch.cat([middles - halves, middles + halves], dim=1) + side / 2
        return edges, (middles.abs() < side / 2).all(dim=1)


class PageModel(Model):
    """Its network takes scaled pixels, and boxes in the place of a batch's metadata."""

    def __init__(
        self,
        network: nn.Module,
        target: Target,
        own: PageNetwork,
        settings: FasterRcnnSettings,
        layout: Layout,
    ) -> None:
        front = Front()
        self.page_side, self.pixels = layout.shape[-1], settings.pixels
        front.shape = (channels_for(own, layout), *[crop_side(own, layout)] * 2)
        super().__init__(front, Unchanged(0), network, target, tta=1)
        self.to(team.device())

    def forward(self, inputs: Tensor, metadata: Tensor) -> Tensor:
        outputs: Tensor = self.network(inputs, metadata)
        return outputs

    def chunks(self, rows: Rows) -> list[Rows]:
        """It predicts on whole pages, one at a time."""
        return list(rows[:, None])

    def scaled(self, raw: Tensor, parts: Tensor | None = None) -> Tensor:
        """Whole pages, or a part of each as it would be in the whole."""
        pixels = self._floats(raw if parts is None else parts)
        if self.pixels == "unit":
            return pixels.div_(255)
        step = max(1, self.page_side // _SAMPLED_SIDE)
        some = self._floats(raw[:, :, ::step, ::step]).flatten(2)
        paper, spread = some.median(dim=2).values, some.std(dim=2).clamp_min(8)
        return pixels.sub_(paper[..., None, None]).div_(spread[..., None, None])

    def _floats(self, raw: Tensor) -> Tensor:
        pixels = raw.to(team.device()).float()
        return pixels if raw.shape[1] == self.front.shape[0] else pixels.mean(1, keepdim=True)

    def crops(self, raw: Tensor, augment: PageAugment) -> Crops:
        """Boxes stay on the CPU, where it is cheap to find which are in a crop."""
        n_rows, side, strength = len(raw), self.front.shape[-1], augment.strength

        def drawn(limit: float, *shape: int) -> Tensor:
            return (2 * torch.rand(n_rows, *shape) - 1) * limit * strength

        zoom, aspect = drawn(augment.zoom, 1), drawn(augment.aspect, 1)
        scales = torch.cat([zoom + aspect / 2, zoom - aspect / 2], dim=1).exp()
        slants = drawn(augment.slant, 2, 2) * (1 - torch.eye(2))
        matrices = scales[..., None] * (torch.eye(2) + slants)
        # A crop may overhang the page, or the edges would seldom be seen.
        room = (self.page_side - side) / 2 + strength * side / 4
        centres = self.page_side / 2 + (2 * torch.rand(n_rows, 2) - 1) * room

        # Only the part of a page that its crop can reach is worth scaling.
        ripple = augment.ripple * strength
        span = min(self.page_side, math.ceil(side * matrices.abs().sum(2).max() + 10 * ripple + 4))
        corners = (centres - span / 2).clamp(0, self.page_side - span).long()
        parts = torch.stack(
            [
                one[:, y : y + span, x : x + span]
                for one, (x, y) in zip(raw, corners.tolist(), strict=True)
            ]
        )
        theta = torch.cat([matrices * side, 2 * (centres - corners)[..., None] - span], dim=2)
        grid = functional.affine_grid(
            theta.to(team.device()) / span, [n_rows, 1, side, side], False
        )
        if ripple:
            coarse = torch.randn(
                n_rows, 2, *[math.ceil(side / _RIPPLE_PIXELS)] * 2, device=team.device()
            )
            moves = functional.interpolate(coarse * 2 * ripple / span, side, mode="bilinear")
            grid += moves.permute(0, 2, 3, 1)
        pixels = functional.grid_sample(self.scaled(raw, parts), grid, align_corners=False)
        if augment.ghost:  # From the back of the leaf, so mirrored.
            shows = drawn(augment.ghost, 1, 1, 1).clamp_min(0).to(team.device())
            pixels = pixels + shows * functional.avg_pool2d(pixels.roll(1, 0).flip(3), 3, 1, 1)
        if strength:
            gain, offset, noise = (
                drawn(limit, 1, 1, 1).to(team.device())
                for limit in (augment.contrast, augment.brightness, augment.noise)
            )
            pixels = torch.randn_like(pixels).mul_(noise).add_(offset).addcmul_(pixels, gain.exp())
        return Crops(pixels, centres, matrices.inverse())


def channels_for(settings: PageNetwork, layout: Layout) -> int:
    return layout.shape[0] if settings.colour else 1


def crop_side(settings: PageNetwork, layout: Layout) -> int:
    return min(settings.crop or layout.shape[-1], layout.shape[-1])


def crops_a_page(settings: PageNetwork, layout: Layout) -> int:
    return round((layout.shape[-1] / crop_side(settings, layout)) ** 2)
