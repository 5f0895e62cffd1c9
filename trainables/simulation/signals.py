"""Random mergers as the three detectors record them, at a chosen signal-to-noise ratio."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from trainables.simulation.detectors import respond
from trainables.simulation.noise import colouring
from trainables.simulation.segment import SAMPLE_RATE, SHAPE
from trainables.simulation.waveform import phenom_b

MASSES = (10.0, 50.0)
SPINS = (-0.85, 0.85)  # IMRPhenomB was fitted no further out.
MERGER_TIMES = ((SHAPE[1] - 896) / SAMPLE_RATE, (SHAPE[1] - 129) / SAMPLE_RATE)

# A light binary chirps for longer than the segment lasts, and an inverse FFT wraps what comes
# earlier round to its end. So the FFT spans 2 s more than the segment, and the inspiral fades in
# between these times before the segment starts, within the part that is thrown away.
_STRETCH = 2 * SHAPE[1]
_FADE_IN_SECONDS = (-1.6, -0.4)


@dataclass(frozen=True)
class Sources:
    """A batch of binaries. Fields are (sources,) unless noted, and angles are in radians."""

    masses: Tensor  # (sources, 2), in solar masses as the detectors see them.
    spins: Tensor  # (sources, 2), along the orbit's axis.
    longitude: Tensor
    latitude: Tensor
    polarisation: Tensor
    cos_inclination: Tensor
    phase: Tensor
    merger_time: Tensor  # At the Earth's centre, in seconds from the start of the segment.


def draw_signals(snr: Tensor, generator: torch.Generator) -> Tensor:
    """One fresh signal for each entry of `snr`, which is on the generator's device."""
    return project(draw_sources(len(snr), generator), snr)


def draw_sources(count: int, generator: torch.Generator) -> Sources:
    """Sources on the generator's device, isotropic in position and orientation."""

    def uniform(low: float, high: float, *shape: int) -> Tensor:
        values = torch.empty(count, *shape, device=generator.device)
        return values.uniform_(low, high, generator=generator)

    return Sources(
        masses=uniform(*MASSES, 2),
        spins=uniform(*SPINS, 2),
        longitude=uniform(0, 2 * math.pi),
        latitude=uniform(-1, 1).asin(),
        polarisation=uniform(0, math.pi),
        cos_inclination=uniform(-1, 1),
        phase=uniform(0, 2 * math.pi),
        merger_time=uniform(*MERGER_TIMES),
    )


def project(sources: Sources, snr: Tensor) -> Tensor:
    """Strain without noise, (sources, 3, 4096), in STRAIN_UNIT.

    `snr` is each source's optimal signal-to-noise ratio over the network. It counts only the part
    of the signal that falls inside the segment.
    """
    if len(snr) == 0:  # FFT libraries refuse an empty batch.
        return snr.new_zeros(0, *SHAPE)
    spectra = _detector_spectra(sources)
    whitened = _segment(spectra * colouring(_STRETCH, snr.device).reciprocal())
    unscaled_snr = whitened.square().sum((1, 2)).sqrt()
    return _segment(spectra) * (snr / unscaled_snr)[:, None, None]


def _detector_spectra(sources: Sources) -> Tensor:
    """(sources, 3, real FFT bins), on an arbitrary scale."""
    frequencies = torch.fft.rfftfreq(_STRETCH, 1 / SAMPLE_RATE, device=sources.masses.device)
    frequencies[0] = frequencies[1]  # The model diverges at 0 Hz; the fade removes both bins.
    waveform = phenom_b(sources.masses, sources.spins, frequencies)
    start, end = _FADE_IN_SECONDS
    fade = ((waveform.time + sources.merger_time[:, None] - start) / (end - start)).clamp(0, 1)
    amplitude = waveform.amplitude * fade**2 * (3 - 2 * fade)

    response = respond(sources.longitude, sources.latitude, sources.polarisation)
    cos_inclination = sources.cos_inclination[:, None]
    plus, cross = response.plus * (1 + cos_inclination**2) / 2, response.cross * cos_inclination
    gain, turn = torch.hypot(plus, cross), torch.atan2(cross, plus) + sources.phase[:, None]
    arrival = sources.merger_time[:, None] + response.delay

    angle = -2 * math.pi * arrival[..., None] * frequencies
    angle -= waveform.phase[:, None]
    angle -= turn[..., None]
    size = gain[..., None] * amplitude[:, None]
    # `torch.polar` is not vectorised on the CPU.
    return torch.complex(angle.cos().mul_(size), angle.sin().mul_(size))


def _segment(spectra: Tensor) -> Tensor:
    stretch: Tensor = torch.fft.irfft(spectra, _STRETCH)
    return stretch[..., : SHAPE[1]]
