"""Audio as a picture of log-mel bands against time, and the augmentation that suits one."""

import math
import warnings
from collections.abc import Hashable

import torch
from torch import Tensor
from torch.nn import functional

from ensembling.errors import InputError
from trainables.data.layout import Layout
from trainables.settings import Signal
from trainables.transforms.base import Augmentation, Front

_WINDOW_SECONDS = 0.032
_RANGE_DB = 60
_SOUNDING_DB = 30
"""Below the clip's loudest moment."""
_DB_A_UNIT = 12


class MelFront(Front):
    """Each clip is scaled by itself alone, so there is nothing to fit."""

    learns = False

    def __init__(self, layout: Layout, settings: Signal, size: int) -> None:
        from torchaudio.transforms import MelSpectrogram

        super().__init__()
        if layout.sample_rate is None:
            raise InputError("signal.picture is mel, so the spec needs data.sample_rate.")
        channels, samples = layout.shape
        self.shape, self.settings = (channels, size, size), settings
        taps = max(32, 2 ** round(math.log2(_WINDOW_SECONDS * layout.sample_rate)))
        with warnings.catch_warnings(action="ignore"):  # The lowest band may be empty.
            self.mel = MelSpectrogram(
                round(layout.sample_rate),
                taps,
                hop_length=taps // 4 if samples < 100 * taps else taps // 2,
                n_mels=min(size, taps // 4),
                pad_mode="constant",
            )

    def identity(self) -> Hashable:
        return self.shape, self.settings.trim, self.settings.level

    def forward(self, raw: Tensor) -> Tensor:
        peak = raw.abs().amax(dim=(1, 2), keepdim=True).clamp_min(1e-30)
        power = self.mel(raw / peak).clamp_min(1e-12)
        decibels = 10 * (power / power.amax(dim=(1, 2, 3), keepdim=True)).log10()
        decibels = decibels.clamp_min(-_RANGE_DB)
        loudness = power.sum(dim=(1, 2))
        sounding = loudness >= loudness.amax(dim=1, keepdim=True) * 10 ** (-_SOUNDING_DB / 10)

        by_band = (decibels * sounding[:, None, None]).sum(dim=3, keepdim=True)
        level = by_band / sounding.sum(dim=1).view(-1, 1, 1, 1)
        if self.settings.level == "clip":
            level = level.mean(dim=(1, 2), keepdim=True)
        picture = self._to_width((decibels - level) / _DB_A_UNIT, sounding)
        return functional.interpolate(picture, self.shape[1:], mode="bilinear").half()

    def finish(self, prepared: Tensor) -> Tensor:
        return prepared.float()

    def _to_width(self, picture: Tensor, sounding: Tensor) -> Tensor:
        """Each column is the mean over its span of frames, taken from their running sum."""
        frames, device = picture.shape[3], picture.device
        first, last = torch.zeros(len(picture), 1, device=device), frames
        if self.settings.trim:
            first = sounding.byte().argmax(dim=1, keepdim=True).float()
            last = frames - sounding.flip(1).byte().argmax(dim=1, keepdim=True)  # type: ignore[assignment]
        edges = first + (last - first) * torch.linspace(0, 1, self.shape[2] + 1, device=device)
        whole = edges.floor().clamp_max(frames - 1)
        at = whole.long()[:, None, None].expand(*picture.shape[:3], -1)
        before = (picture.cumsum(dim=3) - picture).gather(3, at)
        sums = before + (edges - whole)[:, None, None] * picture.gather(3, at)
        return sums.diff(dim=3) / edges.diff(dim=1)[:, None, None]


class MelAugmentation(Augmentation):
    """Changes of pace, timing, pitch and tone, and masks over a band and a moment."""

    n_symmetries = 1
    n_changes = 8

    def apply(self, batch: Tensor, symmetry: Tensor, changes: Tensor, noisy: bool) -> Tensor:
        if self.strength == 0:
            return batch
        pace, delay, bend, pitch, contrast, tilt, band, moment = changes.T[..., None, None]
        across = (torch.arange(batch.shape[3], device=batch.device) + 0.5) / batch.shape[3] * 2 - 1
        time, height = across[None, None, :], across[None, :, None]
        looked_at = torch.broadcast_tensors(
            time * (0.4 * pace).exp() + 0.3 * delay + 0.3 * bend * (1 - time.square()),
            (height + 1) * (0.2 * pitch).exp() - 1,
        )
        grid = torch.stack(looked_at, dim=-1)
        warped: Tensor = functional.grid_sample(
            batch, grid, "bicubic", "border", align_corners=False
        )
        warped = warped * (0.4 * contrast[:, None]).exp() + (tilt * height)[:, None]
        if noisy:
            for axis, width in ((height, band), (time, moment)):
                centre = torch.rand_like(width) * 2 - 1
                warped = warped * ((axis - centre).abs() >= 0.3 * width.abs())[:, None]
        return warped
