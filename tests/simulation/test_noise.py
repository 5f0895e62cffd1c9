import lalsimulation
import numpy as np
import pytest
import torch
from scipy import signal, stats

from trainables.simulation.noise import amplitude_spectra, draw_noise
from trainables.simulation.segment import SAMPLE_RATE, STRAIN_UNIT


@pytest.fixture(scope="module")
def noise():
    return draw_noise(400, torch.Generator().manual_seed(0)).double().numpy()


def test_noise_has_the_stated_spectrum(noise):
    frequencies, power = signal.periodogram(noise, SAMPLE_RATE, "blackmanharris", detrend=False)
    ratio = np.sqrt(power.mean(0)) / amplitude_spectra(torch.from_numpy(frequencies)).numpy()
    in_band = ratio[:, (frequencies >= 15) & (frequencies <= 1000)]  # The window blurs the wall.
    assert in_band.mean(1) == pytest.approx(1, abs=0.005)
    assert np.abs(in_band - 1).max() < 0.15


def test_ligo_spectrum_resembles_a_design_curve():
    frequencies = torch.logspace(1.2, 3, 50, dtype=torch.float64)
    design = np.sqrt(
        [lalsimulation.SimNoisePSDaLIGOZeroDetHighPower(f) for f in frequencies.numpy()]
    )
    ours = amplitude_spectra(frequencies)[0].numpy() * STRAIN_UNIT
    assert ours / design == pytest.approx(1, abs=0.2)


def test_noise_is_gaussian(noise):
    once_a_second = noise[..., ::SAMPLE_RATE] / noise.std((0, 2), keepdims=True)
    assert stats.kstest(once_a_second.ravel(), "norm").pvalue > 0.01


def test_detectors_and_the_two_ends_of_a_segment_are_uncorrelated(noise):
    ends = noise[..., [0, -1]].reshape(len(noise), 6)
    assert np.abs(np.corrcoef(ends.T) - np.eye(6)).max() < 4 / np.sqrt(len(noise))
