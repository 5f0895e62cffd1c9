import dataclasses

import lal
import numpy as np
import pytest
import torch
from scipy import signal, stats

from trainables.simulation.noise import amplitude_spectra, draw_noise
from trainables.simulation.segment import SAMPLE_RATE, SHAPE
from trainables.simulation.signals import (
    MASSES,
    SPINS,
    Sources,
    draw_signals,
    draw_sources,
    project,
)
from trainables.simulation.waveform import phenom_b


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def whiten(strain):
    """In float64, to noise of variance 1. The taper stops the wall leaking into the band."""
    frequencies = np.fft.rfftfreq(SHAPE[1], 1 / SAMPLE_RATE)
    noise = amplitude_spectra(torch.from_numpy(frequencies)).numpy() * np.sqrt(SAMPLE_RATE / 2)
    taper = signal.windows.tukey(SHAPE[1], 0.15)
    return np.fft.irfft(np.fft.rfft(strain.double().numpy() * taper) / noise)


def distance(first, second):
    return np.linalg.norm(first / np.linalg.norm(first) - second / np.linalg.norm(second))


def test_a_matched_filter_recovers_the_injected_snr():
    generator, count = seeded(), 400
    sources = draw_sources(count, generator)
    # Mergers that are clear of the taper.
    sources = dataclasses.replace(sources, merger_time=sources.merger_time.clamp(max=1.8))
    snr = torch.linspace(4, 14, count)
    signals = project(sources, snr)
    templates, data = whiten(signals), whiten(signals + draw_noise(count, generator))

    optimal = np.sqrt((templates**2).sum((1, 2)))
    recovered = (templates * data).sum((1, 2)) / optimal

    assert optimal == pytest.approx(snr.numpy(), rel=0.02)
    errors = recovered - snr.numpy()
    assert errors.mean() == pytest.approx(0, abs=4 / np.sqrt(count))
    assert errors.std() == pytest.approx(1, abs=0.15)


def slow_projection(sources, index):
    """One source in float64, with lal's geometry, on a stretch too long for anything to wrap."""
    source = {name: value[index].double() for name, value in vars(sources).items()}
    frequencies = torch.fft.rfftfreq(64 * SAMPLE_RATE, 1 / SAMPLE_RATE).double().clamp(min=1)
    waveform = phenom_b(source.pop("masses")[None], source.pop("spins")[None], frequencies)
    longitude, latitude, polarisation, cos, phase, merger_time = map(float, source.values())
    lowest = 50 * sources.masses[index].mean() ** (-5 / 8)  # Some 20 s before the merger.
    fade = torch.sigmoid(8 * (frequencies - lowest))
    wave = (fade * waveform.amplitude[0] * torch.exp(-1j * (waveform.phase[0] + phase))).numpy()
    moment = lal.LIGOTimeGPS(1_126_259_462)
    sidereal = lal.GreenwichMeanSiderealTime(moment)
    sky, rows = (longitude + sidereal, latitude), []
    for name in ("H1", "L1", "V1"):
        detector = lal.cached_detector_by_prefix[name]
        plus, cross = lal.ComputeDetAMResponse(detector.response, *sky, polarisation, sidereal)
        arrival = merger_time + lal.TimeDelayFromEarthCenter(detector.location, *sky, moment)
        spectrum = (plus * (1 + cos**2) / 2 - 1j * cross * cos) * wave
        rows.append(np.fft.irfft(spectrum * np.exp(-2j * np.pi * frequencies.numpy() * arrival)))
    return np.stack(rows)[:, : SHAPE[1]]


@pytest.mark.parametrize("mass", [MASSES[0], 25, MASSES[1]])
@pytest.mark.parametrize("spin", SPINS)
def test_signals_agree_with_a_slow_projection_that_cannot_wrap(mass, spin):
    sources = draw_sources(3, seeded())
    sources.masses.fill_(mass)
    sources.spins.fill_(spin)
    for index, ours in enumerate(project(sources, torch.ones(3))):
        slow = torch.from_numpy(slow_projection(sources, index))
        # The fade blurs the heaviest signals a little near 10 Hz, far below the noise.
        assert distance(ours.numpy(), slow.numpy()) < 0.02
        assert distance(whiten(ours), whiten(slow)) < 0.003


def test_sky_position_and_orientation_are_isotropic():
    sources = draw_sources(5000, seeded())
    towards_greenwich = sources.latitude.cos() * sources.longitude.cos()
    for cosine in (sources.latitude.sin(), towards_greenwich, sources.cos_inclination):
        assert stats.kstest(cosine.numpy(), "uniform", (-1, 2)).pvalue > 0.01


def test_autocast_changes_nothing():
    snr = torch.full((4,), 8.0)
    with torch.autocast("cpu", torch.bfloat16):
        inside = draw_signals(snr, seeded())
    assert inside.dtype == torch.float32
    assert torch.equal(inside, draw_signals(snr, seeded()))


def test_no_signals_make_an_empty_batch():
    assert draw_signals(torch.empty(0), seeded()).shape == (0, *SHAPE)


def test_projection_stays_on_the_device_of_its_sources():
    sources = draw_sources(2, seeded())
    moved = Sources(**{name: value.to("meta") for name, value in vars(sources).items()})
    assert project(moved, torch.ones(2, device="meta")).is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_same_signals():
    generator = torch.Generator("cuda").manual_seed(0)
    sources, snr = draw_sources(64, generator), torch.full((64,), 8.0, device="cuda")
    copied = Sources(**{name: value.cpu() for name, value in vars(sources).items()})
    expected = project(copied, snr.cpu())
    assert (project(sources, snr).cpu() - expected).norm() < 0.01 * expected.norm()
    assert draw_noise(2, generator).is_cuda
