import itertools

import lal
import lalsimulation
import numpy as np
import pytest
import torch

from trainables.simulation.noise import amplitude_spectra
from trainables.simulation.signals import MASSES, SPINS, draw_sources
from trainables.simulation.waveform import phenom_b

STEP = 1 / 16
FREQUENCIES = torch.arange(15, 1024, STEP)


def corners_and_draws():
    """Masses and spins: every corner of the sampled range, and 100 points inside it."""
    corners = torch.tensor(list(itertools.product(MASSES, MASSES, SPINS, SPINS)))
    drawn = draw_sources(100, torch.Generator().manual_seed(0))
    return torch.cat([corners[:, :2], drawn.masses]), torch.cat([corners[:, 2:], drawn.spins])


def our_spectra(masses, spins):
    waveform = phenom_b(masses, spins, FREQUENCIES)
    return torch.polar(waveform.amplitude.double(), -waveform.phase.double()).numpy()


def lal_spectrum(masses, spins):
    kilograms = [mass * lal.MSUN_SI for mass in masses.tolist()]
    chi = lalsimulation.SimIMRPhenomBComputeChi(*kilograms, *spins.tolist())
    series = lalsimulation.SimIMRPhenomBGenerateFD(0, STEP, *kilograms, chi, 10, 1024, 1e24)
    return series.data.data[(FREQUENCIES / STEP).long().numpy()]


def match(first, second):
    """The overlap in LIGO noise, at the best shift in time and phase."""
    noise = amplitude_spectra(FREQUENCIES)[0].double().numpy()
    first, second = first / noise, second / noise
    overlaps = np.fft.ifft(first * second.conj(), 2**18, norm="forward")
    return np.abs(overlaps).max() / np.linalg.norm(first) / np.linalg.norm(second)


def test_matches_lalsuite_over_the_sampled_range():
    masses, spins = corners_and_draws()
    theirs = map(lal_spectrum, masses, spins, strict=True)
    matches = list(map(match, our_spectra(masses, spins), theirs, strict=True))
    print(f"match: lowest {min(matches):.6f}, median {np.median(matches):.6f}")
    assert min(matches) > 0.999


def test_the_match_tells_different_binaries_apart():
    masses, spins = torch.tensor([[20.0, 15.0]]), torch.tensor([[0.3, 0.3]])
    assert match(our_spectra(masses, spins)[0], lal_spectrum(masses[0], -spins[0])) < 0.9


def test_the_strain_peaks_just_before_time_zero():
    fade = ((FREQUENCIES.numpy() - 15) / 15).clip(0, 1)
    envelopes = np.abs(np.fft.ifft(our_spectra(*corners_and_draws()) * fade))
    times = np.fft.fftfreq(len(FREQUENCIES), STEP)
    assert times[envelopes.argmax(1)] == pytest.approx(-0.008, abs=0.01)


def test_time_is_the_slope_of_the_phase():
    masses, spins = corners_and_draws()
    waveform = phenom_b(masses.double(), spins.double(), FREQUENCIES.double())
    slope = np.gradient(waveform.phase.numpy(), STEP, axis=1, edge_order=2) / (2 * np.pi)
    np.testing.assert_allclose(waveform.time.numpy(), slope, rtol=1e-3, atol=1e-5)
