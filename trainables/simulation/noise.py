"""Stationary Gaussian noise, coloured like advanced LIGO and Virgo at design sensitivity."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from trainables.simulation.segment import SAMPLE_RATE, SHAPE, STRAIN_UNIT

# An inverse FFT is periodic, so a segment is cut from a stretch whose ends lie well away from it.
_STRETCH = SHAPE[1] + SAMPLE_RATE


class _Spectrum(NamedTuple):
    """Power laws that add in quadrature, levelling off at the top of the low-frequency wall."""

    power_laws: tuple[tuple[float, float, float], ...]  # Strain / sqrt(Hz), at Hz, exponent.
    ceiling: float  # Sets the size of the raw strain, which the wall dominates.

    def amplitude(self, frequencies: Tensor) -> Tensor:
        in_band = frequencies.clamp(min=1)  # The wall has long met the ceiling by then.
        power = torch.zeros_like(frequencies)
        for level, pivot, exponent in self.power_laws:
            power += (level / STRAIN_UNIT * (in_band / pivot) ** exponent) ** 2
        return (1 / power + (STRAIN_UNIT / self.ceiling) ** 2).rsqrt()


_LIGO = _Spectrum(
    ((1.4e-22, 10, -12), (1.85e-23, 20, -2.1), (3.7e-24, 100, 0), (3.9e-24, 1000, 1.2)), 1.7e-21
)
_VIRGO = _Spectrum(
    ((7.4e-23, 20, -4), (7.5e-24, 40, -1.2), (3.3e-24, 100, 0), (2.6e-23, 1000, 1.9)), 4e-22
)


def amplitude_spectra(frequencies: Tensor) -> Tensor:
    """One-sided amplitude spectral densities, (3, frequencies), in STRAIN_UNIT / sqrt(Hz)."""
    return torch.stack([site.amplitude(frequencies) for site in (_LIGO, _LIGO, _VIRGO)])


@functools.cache
def colouring(length: int, device: torch.device) -> Tensor:
    """The gain, (3, real FFT bins), that turns white noise of variance 1 into detector noise."""
    frequencies = torch.fft.rfftfreq(length, 1 / SAMPLE_RATE, device=device)
    return amplitude_spectra(frequencies) * math.sqrt(SAMPLE_RATE / 2)


def draw_noise(rows: int, generator: torch.Generator) -> Tensor:
    """Independent segments, (rows, 3, 4096), in STRAIN_UNIT on the generator's device."""
    gain = colouring(_STRETCH, generator.device)
    # White noise is as white in frequency, which saves the forward transform.
    bins = torch.randn(
        rows, *gain.shape, dtype=torch.complex64, generator=generator, device=generator.device
    )
    stretch: Tensor = torch.fft.irfft(bins.mul_(gain), _STRETCH, norm="ortho")
    return stretch[..., : SHAPE[1]]
