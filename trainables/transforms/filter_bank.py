"""The constant-Q and the wavelet transform, which are one bank of filters with other kernels."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ensembling.errors import InputError
from trainables.settings import Signal
from trainables.transforms.chunks import row_chunks

Kernel = NDArray[np.complex128]
"""Its tap number `len // 2` lies on the moment that it measures."""

_BAND = (20 / 2048, 1000 / 2048)
"""By default, in cycles a sample."""
_MOST_SHRINKING = 32
"""In one resize. CUDA's antialiasing has room for a window of only so many frames."""
_MORLET_OMEGA, _MORLET_SUPPORT = 6, 10
_LONGEST_KERNEL = 2**17
_FRAMES_A_KERNEL = 8
"""A kernel's magnitude changes little within this part of its length."""


class FilterBank(nn.Module):
    """(..., samples) to (..., kernels, samples // hop + 1) of magnitudes, with reflected ends.

    It multiplies the spectra of overlapping blocks. Keeping one result in `hop` folds a spectrum
    onto itself `hop` times, so the products are summed first and the inverse FFT is that short.
    """

    positions: Tensor
    spectra: Tensor

    def __init__(self, kernels: Sequence[Kernel], samples: int, hop: int) -> None:
        from scipy.fft import next_fast_len

        super().__init__()
        longest = max(map(len, kernels))
        self.hop, self.frames = hop, samples // hop + 1
        overlap = math.ceil(longest / hop)
        self.kept = min(self.frames, 8 * max(overlap, 16))
        """Frames from each block."""
        block = hop * next_fast_len(self.kept + overlap, real=True)
        starts = np.arange(0, self.frames, self.kept) * hop
        reflected = np.pad(np.arange(samples), (longest // 2, block + hop), mode="reflect")
        positions = torch.from_numpy(reflected[starts[:, None] + np.arange(block)])
        self.register_buffer("positions", positions, persistent=False)

        taps = np.zeros((len(kernels), block), np.complex128)
        for row, kernel in zip(taps, kernels, strict=True):
            row[longest // 2 - len(kernel) // 2 :][: len(kernel)] = kernel
        folded = torch.from_numpy(np.fft.ifft(taps)).to(torch.complex64).unflatten(1, (hop, -1))
        # (frequency, fold, kernel), as real numbers because a team cannot share complex buffers.
        spectra = torch.view_as_real(folded.permute(2, 1, 0).contiguous())
        self.register_buffer("spectra", spectra, persistent=False)

    def forward(self, signals: Tensor) -> Tensor:
        flat = signals.flatten(0, -2)
        values = len(self.positions) * len(self.spectra) * self.spectra.shape[2]
        magnitudes = torch.cat([self._magnitudes(flat[rows]) for rows in row_chunks(flat, values)])
        return magnitudes.view(*signals.shape[:-1], *magnitudes.shape[1:])

    def _magnitudes(self, rows: Tensor) -> Tensor:
        blocks = torch.fft.fft(rows[:, self.positions]).view(-1, self.hop, len(self.spectra))
        products = blocks.permute(2, 0, 1).contiguous() @ torch.view_as_complex(self.spectra)
        filtered = torch.fft.ifft(products.permute(1, 2, 0), norm="forward")[..., : self.kept]
        power = filtered.real.square().addcmul_(filtered.imag, filtered.imag)
        by_block = power.sqrt_().unflatten(0, (len(rows), -1))
        magnitudes: Tensor = by_block.transpose(1, 2).flatten(2)[..., : self.frames]
        return magnitudes


class Scalogram(nn.Module):
    """(rows, channels, samples) to (rows, channels, size, size), with frequency rising by row.

    A picture smaller than the transform gets only its own rows, and long kernels a longer hop.
    """

    def __init__(self, settings: Signal, samples: int, rate: float | None, size: int) -> None:
        super().__init__()
        self.settings, self.size = settings, size

        def hop(kernel: Kernel) -> int:
            enough = min(samples / size, len(kernel) / _FRAMES_A_KERNEL)
            return settings.hop << int(math.log2(max(1, enough / settings.hop)))

        by_hop = groupby(kernels(settings, samples, rate, most=size), hop)
        self.banks = nn.ModuleList(FilterBank(list(some), samples, its) for its, some in by_hop)

    def forward(self, signals: Tensor) -> Tensor:
        with torch.autocast(signals.device.type, enabled=False):
            bands = [bank(signals) for bank in self.banks]
            picture = torch.cat([_resized(band, band.shape[2], self.size) for band in bands], dim=2)
            picture = _resized(picture, self.size, self.size)
            if self.settings.scaling == "log1p":
                picture = picture.mul_(self.settings.log_gain).log1p_()
            else:
                picture = functional.layer_norm(picture, picture.shape[2:], eps=1e-12)
            return picture.contiguous(memory_format=torch.channels_last)


def kernels(
    settings: Signal, samples: int, rate: float | None, most: int | None = None
) -> list[Kernel]:
    """From the lowest frequency up. With `most`, no more than that, spread over the same band."""
    is_cqt = settings.picture == "cqt"
    per_octave = settings.per_octave or (48 if is_cqt else 64)
    if is_cqt:
        cycles = settings.filter_scale / (2 ** (1 / per_octave) - 1)
    else:
        # The scale that answers most to a period (Torrence and Compo 1998).
        cycles = _MORLET_SUPPORT * (_MORLET_OMEGA + math.hypot(_MORLET_OMEGA, 2**0.5)) / 4 / math.pi
    low, high = _band(settings, rate, longest_fitting=cycles / samples)
    if not 2 <= cycles / high < cycles / low <= _LONGEST_KERNEL:
        raise InputError(
            f"The {settings.picture}'s kernels would have {cycles / high:.0f} to "
            f"{cycles / low:.0f} taps, but they need 2 to {_LONGEST_KERNEL}. Change signal.band, "
            "signal.per_octave or signal.filter_scale."
        )
    count = max(1, round(per_octave * math.log2(high / low)))
    frequencies = low * 2 ** (np.linspace(0, count - 1, min(count, most or count)) / per_octave)
    if is_cqt:
        return [_windowed_tone(each, cycles, settings.window) for each in frequencies]
    return [_morlet(cycles / each / _MORLET_SUPPORT) for each in frequencies]


def _band(settings: Signal, rate: float | None, longest_fitting: float) -> tuple[float, float]:
    """In cycles a sample."""
    if settings.band is None:
        high = min(settings.low_pass / (rate or 1), _BAND[1]) or _BAND[1]
        low = settings.high_pass / (rate or 1) or max(_BAND[0], longest_fitting)
        return min(low, high / 2), high
    if rate is None:
        raise InputError("signal.band is in Hz, so the spec needs data.sample_rate.")
    low, high = settings.band
    if not low < high <= rate / 2:
        raise InputError(
            f"signal.band is [{low:g}, {high:g}] Hz, but it must rise, and end at or below "
            f"{rate / 2:g} Hz, half the signal's rate after any resampling."
        )
    return low / rate, high / rate


def _windowed_tone(frequency: float, cycles: float, window: str) -> Kernel:
    from scipy.signal import get_window

    taps = math.ceil(cycles / frequency)
    envelope = get_window(window, taps)
    tone = envelope * np.exp(2j * np.pi * frequency * np.arange(taps))
    # An odd window starts one sample early, as in nnAudio and librosa.
    return np.pad(tone * math.sqrt(taps) / np.abs(envelope).sum(), (0, taps % 2))


def _morlet(scale: float) -> Kernel:
    """Of unit energy. `scale` is in samples."""
    reach = math.ceil(_MORLET_SUPPORT * scale / 2)
    time = np.arange(-reach, reach + 1) / scale
    wavelet: Kernel = np.exp(1j * _MORLET_OMEGA * time - time**2 / 2) / (np.pi * scale**2) ** 0.25
    return wavelet


def _resized(picture: Tensor, height: int, width: int) -> Tensor:
    """The first and last frames lie on the signal's ends at any hop, so the corners align."""
    if picture.shape[2:] == (height, width):
        return picture
    if (factor := picture.shape[3] // (_MOST_SHRINKING * width)) > 1:
        picture = functional.avg_pool2d(picture, (1, factor), ceil_mode=True)
    resized: Tensor = functional.interpolate(
        picture, (height, width), mode="bilinear", align_corners=True, antialias=True
    )
    return resized
