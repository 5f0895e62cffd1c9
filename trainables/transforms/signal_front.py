"""Whitening, band-limiting and downsampling of signals, in one pass through the FFT."""

import math

import numpy as np
import torch
from torch import Tensor

from ensembling.errors import InputError
from trainables.data.dataset import Fold, evenly
from trainables.data.layout import Layout
from trainables.settings import Signal
from trainables.transforms.base import Front

_SAMPLES_TO_FIT = 2**25
_SAMPLES_A_CHUNK = 2**20
_FEWEST_SAMPLES = 8


class SignalFront(Front):
    """A signal is extended to twice its length and tapered, so filtering spares its ends."""

    gain: Tensor
    response: Tensor
    window: Tensor

    def __init__(self, layout: Layout, settings: Signal) -> None:
        super().__init__()
        channels, samples = layout.shape
        step = settings.downsample
        self.whiten = settings.whiten
        self.shape = (channels, samples // step)
        if self.shape[1] < _FEWEST_SAMPLES:
            raise InputError(f"signal.downsample is {step}, but a signal has {samples} samples.")
        if settings.high_pass and layout.sample_rate is None:
            raise InputError("signal.high_pass is in Hz, so the spec needs data.sample_rate.")
        self.kept = self.shape[1] * step
        self.margin = self.shape[1] // 2
        self.padding = self.margin * step
        extended = self.kept + 2 * self.padding
        self.bins = extended // step // 2 + 1
        self.lowest_bin = math.ceil(settings.high_pass / (layout.sample_rate or 1) * extended)
        if self.lowest_bin >= self.bins:
            raise InputError(
                f"signal.high_pass is {settings.high_pass:g} Hz, which leaves no frequency."
            )
        rise = torch.hann_window(2 * self.padding)[: self.padding]
        tukey = torch.cat([rise, torch.ones(self.kept), rise.flip(0)])
        self.register_buffer("window", tukey, persistent=False)
        self.register_buffer("gain", torch.ones(channels, 1))
        self.register_buffer("response", torch.ones(channels, self.bins))

    def fit(self, fold: Fold) -> None:
        rows = fold.train_rows
        if fold.task.kind == "binary" and (fold.train_labels == 0).any():
            rows = rows[fold.train_labels == 0]  # The noise alone, where the labels say which.
        row_size = math.prod(fold.layout.shape)
        rows = evenly(rows, max(16, _SAMPLES_TO_FIT // row_size))
        chunks = np.array_split(rows, min(len(rows), 1 + len(rows) * row_size // _SAMPLES_A_CHUNK))
        sample = [torch.from_numpy(fold.inputs[chunk]) for chunk in chunks]

        # Strain is about 1e-20, whose square float32 cannot hold, so the gain comes first.
        peak = torch.stack([chunk.abs().amax(dim=(0, 2)) for chunk in sample]).amax(dim=0)
        self.gain.copy_(torch.where(peak > 1e-35, 1 / peak, 1)[:, None])
        if self.whiten:
            total = torch.stack([self._spectrum(chunk).abs().sum(dim=0) for chunk in sample]).sum(0)
            # Bins that hold only rounding error must not be raised to the level of the rest.
            floor = (total.amax(dim=1, keepdim=True) * 1e-6).clamp_min(1e-12)
            self.response.copy_(len(rows) / torch.maximum(total, floor))
        self.response[:, : self.lowest_bin] = 0
        filtered = torch.cat([self(chunk) for chunk in sample[:: max(1, len(sample) // 4)]])
        spread = filtered.square().mean(dim=(0, 2)).sqrt()
        self.response /= torch.where(spread > 0, spread, 1)[:, None]

    def forward(self, raw: Tensor) -> Tensor:
        samples = self.shape[1]
        filtered = torch.fft.irfft(self._spectrum(raw) * self.response, samples + 2 * self.margin)
        cropped: Tensor = filtered[..., self.margin : self.margin + samples].contiguous()
        return cropped

    def _spectrum(self, raw: Tensor) -> Tensor:
        signal = raw[..., : self.kept] * self.gain
        # Reflection about the end points keeps both the value and the slope continuous.
        before = 2 * signal[..., :1] - signal[..., 1 : self.padding + 1].flip(-1)
        after = 2 * signal[..., -1:] - signal[..., -self.padding - 1 : -1].flip(-1)
        extended = torch.cat([before, signal, after], dim=-1).mul_(self.window)
        spectrum: Tensor = torch.fft.rfft(extended)[..., : self.bins]
        return spectrum
