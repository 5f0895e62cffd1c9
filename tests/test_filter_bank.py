"""The CQT against nnAudio, and the CWT against its definition."""

import warnings

import numpy as np
import pytest
import torch

from ensembling.errors import InputError
from tests.samples import oof_of, quick, search_here, spec
from trainables.data.layout import Layout
from trainables.families.inputs import pictures
from trainables.settings import InputSettings, Signal
from trainables.transforms.filter_bank import FilterBank, Scalogram, kernels


def picture_of(signals, size, rate=2048, **signal):
    layout = Layout(kind="signal", shape=signals.shape[1:], sample_rate=rate)
    inputs = pictures(InputSettings(signal=signal), layout, size)
    picture = inputs.transform(signals)
    assert picture.shape[1:] == inputs.shape
    return picture


def test_the_cqt_equals_nnaudios():
    from nnAudio.features import CQT1992v2

    with warnings.catch_warnings(action="ignore"):
        theirs = CQT1992v2(2048, 8, 20, 1000, None, 48, 0.25, window="flattop", verbose=False)
    waves = torch.randn(2, 4096, generator=torch.Generator().manual_seed(0))
    expected = theirs(waves)
    ours = FilterBank(kernels(Signal(picture="cqt"), 4096, 2048), 4096, 8)(waves)
    assert ours.shape == (2, 271, 513)
    assert (ours - expected).abs().max() < 1e-4 * expected.max()


def test_the_cwt_equals_its_definition():
    wave = np.random.default_rng(0).normal(size=4096)
    bank = FilterBank(kernels(Signal(picture="cwt"), 4096, 2048), 4096, 8)
    ours = bank(torch.from_numpy(wave).float()[None])[0]
    assert ours.shape == (361, 513)
    for row in (0, 150, 360):
        scale = 2048 / (20 * 2 ** (row / 64)) * (6 + 38**0.5) / (4 * np.pi)
        time = (np.arange(4096) - 8 * 200) / scale
        wavelet = np.pi**-0.25 * np.exp(6j * time - time**2 / 2) / scale**0.5
        assert ours[row, 200] == pytest.approx(abs(wave @ wavelet), abs=1e-4)


@pytest.mark.parametrize(("samples", "hop"), [(9, 1), (40, 64), (1000, 3), (5001, 8)])
def test_a_bank_correlates_reflected_signals_of_any_length(samples, hop):
    rng = np.random.default_rng(samples)
    taps = [rng.normal(size=length) + 1j * rng.normal(size=length) for length in (50, 7, 4)]
    wave = rng.normal(size=samples)
    found = FilterBank(taps, samples, hop)(torch.from_numpy(wave).float()[None])[0]
    for row, kernel in zip(found, taps, strict=True):
        padded = np.pad(wave, (len(kernel) // 2, len(kernel)), "reflect")
        expected = np.abs(np.correlate(padded, kernel.conj()))[: samples + 1 : hop]
        np.testing.assert_allclose(row, expected, atol=1e-4)


@pytest.mark.parametrize("picture", ["cqt", "cwt"])
def test_a_small_picture_looks_like_the_whole_transform_resized(picture):
    time = torch.arange(4096) / 2048
    chirp = torch.sin(2 * torch.pi * 30 * (4**time) / np.log(4))[None, None]
    settings = Signal(picture=picture)
    whole = FilterBank(kernels(settings, 4096, 2048), 4096, 8)(chirp)
    slow = torch.nn.functional.interpolate(whole, (64, 64), mode="bilinear", align_corners=True)
    small = Scalogram(settings, 4096, 2048, 64)
    assert np.corrcoef(small(chirp).flatten(), slow.flatten())[0, 1] > 0.99
    computed = sum(bank(chirp).numel() for bank in small.banks)
    assert computed < whole.numel() / 6


def test_scaling_and_the_frequency_channel():
    signals = torch.randn(2, 3, 300)
    signals[1, 2] = 0
    picture = picture_of(signals, 16, picture="cqt", frequency_channel=True)
    spread, mean = torch.std_mean(picture[0, :3], dim=(1, 2), correction=0)
    torch.testing.assert_close((spread, mean), (torch.ones(3), torch.zeros(3)))
    assert (picture[1, 2] == 0).all()
    assert picture[1, 3, :, 5].tolist() == [2 * row / 16 - 1 for row in range(16)]
    once, eight = (
        picture_of(signals, 16, picture="cwt", scaling="log1p", log_gain=g) for g in (1, 8)
    )
    torch.testing.assert_close(eight, (8 * once.expm1()).log1p())


@pytest.mark.parametrize(
    ("rate", "signal", "words"),
    [
        (None, {"band": (20, 100)}, "needs data.sample_rate"),
        (2048, {"band": (20, 1000), "downsample": 4}, "at or below 256 Hz"),
        (2048, {"band": (100, 20)}, "must rise"),
        (2048, {"band": (0.001, 20)}, "kernels would have"),
    ],
)
def test_a_band_that_cannot_work_is_refused(rate, signal, words):
    with pytest.raises(InputError, match=words):
        picture_of(torch.zeros(1, 1, 256), 16, rate, picture="cqt", **signal)


@pytest.mark.parametrize(("family", "picture"), [("plain_cnn", "cwt"), ("frozen", "cqt")])
def test_image_families_learn_from_them(family, picture, signals, tmp_path):
    signal = {"picture": picture, "frequency_channel": True}
    tree = spec(signals, {family: quick(family, epochs=6, size=16, signal=signal)})
    driver = search_here(tree, tmp_path / "out")
    assert (oof_of(driver).argmax(axis=1) == driver.workspace.problem.train.labels).mean() > 0.8
