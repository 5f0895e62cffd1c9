"""Whitening, band-limiting and resampling of signals, in one pass through the FFT."""

import math
from collections.abc import Hashable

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
_MOST_UPSAMPLING = 64


class SignalFront(Front):
    """A signal is extended to twice its length and tapered, so filtering spares its ends."""

    gain: Tensor
    response: Tensor
    window: Tensor

    def __init__(self, layout: Layout, settings: Signal) -> None:
        super().__init__()
        channels, samples = layout.shape
        self.whiten, rate = settings.whiten, layout.sample_rate
        for name in ("high_pass", "low_pass", "resample"):
            if getattr(settings, name) and rate is None:
                raise InputError(f"signal.{name} is in Hz, so the spec needs data.sample_rate.")
        self.kept, length = _lengths(settings, samples, rate or 1)
        self.shape = (channels, length)
        self.sample_rate = rate and rate * length / self.kept
        """Of a prepared row."""
        self.margin = length // 2
        self.padding = self.margin * self.kept // length
        extended = self.kept + 2 * self.padding
        self.bins = min(extended, length + 2 * self.margin) // 2 + 1
        low, high = (
            each / (rate or 1) * extended for each in (settings.high_pass, settings.low_pass)
        )
        self.passed = range(self.bins)[math.ceil(low) : math.floor(high) + 1 if high else None]
        if not self.passed:
            limit = f" and signal.low_pass is {settings.low_pass:g} Hz" if high else ""
            raise InputError(
                f"signal.high_pass is {settings.high_pass:g} Hz{limit}, which leaves no frequency."
            )
        rise = torch.hann_window(2 * self.padding)[: self.padding]
        tukey = torch.cat([rise, torch.ones(self.kept), rise.flip(0)])
        self.register_buffer("window", tukey, persistent=False)
        self.register_buffer("gain", torch.ones(channels, 1))
        self.register_buffer("response", torch.ones(channels, self.bins))

    @property
    def passed_share(self) -> float:
        """Of the frequencies that a prepared row can hold."""
        return len(self.passed) / (self.shape[1] // 2 + self.margin + 1)

    def identity(self) -> Hashable:
        return self.shape, self.kept, self.whiten, self.passed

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
        self.response[:, : self.passed.start] = self.response[:, self.passed.stop :] = 0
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


def _lengths(settings: Signal, samples: int, rate: float) -> tuple[int, int]:
    """The samples that are used, and those that they become, which span the same time."""
    step, new_rate = settings.downsample, settings.resample
    if new_rate is None:
        if samples // step < _FEWEST_SAMPLES:
            raise InputError(f"signal.downsample is {step}, but a signal has {samples} samples.")
        return samples // step * step, samples // step
    if step > 1:
        raise InputError("signal.resample and signal.downsample are both set. Choose one.")
    # Both are even, so that the extension by half of each is a whole number of samples.
    half, new_half = samples // 2, round(samples // 2 * new_rate / rate)
    if not _FEWEST_SAMPLES <= 2 * new_half <= _MOST_UPSAMPLING * samples:
        raise InputError(
            f"signal.resample is {new_rate:g} Hz, which turns {samples} samples into "
            f"{2 * new_half}. It must give from {_FEWEST_SAMPLES} to {_MOST_UPSAMPLING * samples}."
        )
    return 2 * half, 2 * new_half
