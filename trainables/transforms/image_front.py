"""Resizing images and standardising their channels."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from trainables.data.dataset import Fold, evenly
from trainables.data.layout import Layout
from trainables.settings import InputSettings
from trainables.transforms.base import Front

_ROWS_TO_FIT = 512


class ImageFront(Front):
    mean: Tensor
    spread: Tensor
    colours: Tensor
    """The principal components of the scaled pixels, as rows, each times its deviation."""
    mean_image: Tensor

    def __init__(self, layout: Layout, size: int, settings: InputSettings | None = None) -> None:
        super().__init__()
        channels = layout.shape[0]
        self.shape = (channels, size, size)
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("spread", torch.ones(channels, 1, 1))
        settings = settings or InputSettings()
        self.scaling, self.has_colours = settings.pixels, settings.augment.limits.colour > 0
        self.mode = "bilinear" if settings.augment.interpolation == "bilinear" else "bicubic"
        if self.has_colours:
            self.register_buffer("colours", torch.zeros(channels, channels))
        if self.scaling == "mean_image":
            self.register_buffer("mean_image", torch.zeros(self.shape))

    def identity(self) -> Hashable:
        return self.shape, self.scaling, self.has_colours, self.mode

    def fix(self, mean: Sequence[float], spread: Sequence[float]) -> None:
        """Takes a pretrained network's own statistics, from 0 to 1, instead of fitting any."""
        self.learns = False
        for buffer, values in ((self.mean, mean), (self.spread, spread)):
            given = 255 * torch.tensor(values).view(-1, 1, 1)
            buffer.copy_(given if len(given) == len(buffer) else given.mean())

    def fit(self, fold: Fold) -> None:
        pixels = self(torch.from_numpy(fold.inputs[evenly(fold.train_rows, _ROWS_TO_FIT)]))
        if self.scaling == "standardise":
            spread, mean = torch.std_mean(pixels.float(), dim=(0, 2, 3))
            self.mean.copy_(mean[:, None, None])
            self.spread.copy_(spread.clamp_min(1)[:, None, None])
        else:
            self.spread.fill_(255)
        if self.scaling == "mean_image":
            self.mean_image.copy_(self.finish(pixels).mean(dim=0))
        if self.has_colours:
            by_channel = self.finish(pixels).transpose(0, 1).flatten(1)
            variances, axes = torch.linalg.eigh(torch.atleast_2d(by_channel.cov()))
            self.colours.copy_((axes * variances.clamp_min(0).sqrt()).T.flip(0))

    def forward(self, raw: Tensor) -> Tensor:
        if raw.shape[1:] == self.shape:
            return raw
        resized = functional.interpolate(
            raw.float(), self.shape[1:], mode=self.mode, antialias=True
        )
        return resized.round_().clamp_(0, 255).to(torch.uint8)

    def finish(self, prepared: Tensor) -> Tensor:
        return (prepared - self.mean) / self.spread
