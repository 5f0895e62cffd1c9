"""The batched transforms against slow, obvious versions."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.signal
import torch

from ensembling.errors import InputError
from trainables.data.layout import Layout
from trainables.settings import Augment, Signal
from trainables.transforms.image_augmentation import ImageAugmentation
from trainables.transforms.signal_augmentation import OneOfSignalAugmentation, SignalAugmentation
from trainables.transforms.signal_front import SignalFront
from trainables.transforms.spectrogram import Spectrogram


def fitted_front(strain, labels, **settings):
    layout = Layout(kind="signal", shape=strain.shape[1:], sample_rate=512)
    front = SignalFront(layout, Signal(**settings))
    task, rows = SimpleNamespace(kind="binary"), np.arange(len(strain))
    front.fit(
        SimpleNamespace(
            inputs=strain, layout=layout, task=task, train_rows=rows, train_labels=labels
        )
    )
    return front


def test_whitening_matches_the_recipe_in_float64_at_the_scale_of_real_strain():
    rng = np.random.default_rng(0)
    strain = 1e-20 * scipy.signal.lfilter([1], [1, -0.95], rng.normal(size=(200, 3, 512)))
    labels = np.arange(200) % 2
    strain[labels == 1] += 1e-18 * np.sin(np.arange(512))  # Must stay out of the noise spectrum.

    extended = np.pad(strain, ((0, 0), (0, 0), (256, 256)), "reflect", reflect_type="odd")
    spectra = np.fft.fft(extended * scipy.signal.windows.tukey(1024, 0.5))
    slow = np.fft.ifft(spectra / np.abs(spectra[labels == 0]).mean(axis=0)).real[..., 256:768]
    slow /= slow[labels == 0].std(axis=(0, 2), keepdims=True)

    strain = strain.astype(np.float32)
    fast = fitted_front(strain, labels, whiten=True)(torch.from_numpy(strain)).numpy()
    np.testing.assert_allclose(fast[labels == 0], slow[labels == 0], atol=0.02)


@pytest.mark.parametrize(("hertz", "kept"), [(5, False), (40, True), (200, False)])
def test_only_the_band_between_the_high_pass_and_the_new_limit_is_kept(hertz, kept):
    noise = np.random.default_rng(0).normal(size=(50, 1, 1026)).astype(np.float32)
    front = fitted_front(noise, np.zeros(50), whiten=False, high_pass=20, downsample=4)
    tone = torch.sin(2 * torch.pi * hertz * torch.arange(1026) / 512)[None, None]
    filtered = front(tone)
    assert filtered.shape == (1, 1, 256)
    assert (filtered[..., 32:-32].std() > 0.05) == kept


@pytest.mark.parametrize(("rate", "length"), [(512, 1024), (181, 362), (700, 1400)])
def test_resampling_and_the_low_pass_leave_a_tone_where_it_was(rate, length):
    def tone(hertz, rate, length):
        return np.sin(2 * np.pi * hertz * np.arange(length) / rate + 1)

    mixed = (tone(30, 512, 1025) + tone(80, 512, 1025)).astype(np.float32)[None, None]
    front = fitted_front(mixed, np.zeros(1), low_pass=55, resample=rate)
    assert (front.shape, front.sample_rate) == ((1, length), rate)
    found, wanted = front(torch.from_numpy(mixed))[0, 0], 2**0.5 * tone(30, rate, length)
    np.testing.assert_allclose(
        found[length // 8 : -length // 8], wanted[length // 8 : -length // 8], atol=0.03
    )


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"high_pass": 50, "low_pass": 40}, "low_pass is 40 Hz, which leaves no frequency"),
        ({"resample": 100, "downsample": 2}, "Choose one"),
        ({"resample": 1}, "turns 64 samples into 0"),
        ({"resample": 1e9}, "It must give from 8 to 4096"),
    ],
)
def test_filters_that_cannot_work_are_refused(settings, words):
    with pytest.raises(InputError, match=words):
        fitted_front(np.zeros((2, 1, 64), np.float32), np.zeros(2), **settings)


def test_a_silent_channel_stays_silent():
    strain = np.random.default_rng(0).normal(size=(8, 2, 64)).astype(np.float32)
    strain[:, 1] = 0
    whitened = fitted_front(strain, np.zeros(8), whiten=True)(torch.from_numpy(strain))
    assert whitened[:, 0].isfinite().all()
    assert (whitened[:, 1] == 0).all()


@pytest.mark.parametrize(
    ("symmetry", "count"), [("none", 1), ("mirror", 2), ("flips", 4), ("dihedral", 8)]
)
def test_image_views_are_exactly_the_declared_symmetries(symmetry, count):
    picture = torch.rand(1, 2, 6, 6)
    turns = [picture.rot90(k, (2, 3)) for k in (0, 2, 1, 3)]
    allowed = [each for turned in turns for each in (turned, turned.flip(3))][:count]
    augmentation = ImageAugmentation(Augment(strength=0, symmetry=symmetry))

    def which(view):
        (found,) = [i for i, one in enumerate(allowed) if torch.allclose(view, one, atol=1e-5)]
        return found

    assert augmentation.distinct_views(100) == count
    assert {which(augmentation.view(picture, number)) for number in range(count)} == set(
        range(count)
    )
    torch.manual_seed(0)
    drawn = augmentation.random(picture.expand(200, -1, -1, -1))
    assert {which(one[None]) for one in drawn} == set(range(count))


@pytest.mark.parametrize(
    "make",
    [
        lambda s: ImageAugmentation(Augment(strength=s)),
        lambda s: SignalAugmentation(Augment(strength=s), 3),
    ],
)
def test_strength_scales_the_change_and_views_repeat(make):
    is_image = isinstance(make(0), ImageAugmentation)
    wave = torch.sin(torch.arange(1024) / 200.0)
    batch = (wave.view(32, 32) if is_image else wave).expand(
        64, 3, *([-1, -1] if is_image else [-1])
    )
    torch.manual_seed(0)
    changes = [(make(strength).random(batch) - batch).abs().mean() for strength in (0, 0.3, 1)]
    assert 0 == changes[0] < changes[1] < changes[2]
    assert torch.equal(make(1).view(batch, 3), make(1).view(batch, 3))
    assert not torch.equal(make(1).view(batch, 2), make(1).view(batch, 3))


def test_signal_symmetries_and_shifts_match_numpy():
    batch = torch.randn(4, 3, 100)
    augmentation = SignalAugmentation(Augment(negate=True, swap=(0, 1)), 3)
    shifts = torch.tensor([[0.0, 0, 0], [1, 0, 0], [-0.5, 0, 0], [0, 0, 0]])
    moved = augmentation.apply(batch, torch.arange(4), shifts, noisy=False).numpy()
    rows = batch.numpy()
    assert np.array_equal(moved[0], rows[0])
    assert np.array_equal(moved[1], -np.pad(rows[1, :, 6:], ((0, 0), (0, 6))))
    assert np.array_equal(moved[2], np.pad(rows[2, [1, 0, 2], :-3], ((0, 0), (3, 0))))
    assert np.array_equal(moved[3], -rows[3, [1, 0, 2]])


def kind_of_change(changed, row):
    kinds = {
        "plain": torch.equal(changed, row),
        "negate": torch.equal(changed, -row),
        "swap": torch.equal(changed, row[[1, 0, 2]]),
        "noise": not torch.isin(changed, torch.cat([row, -row, 0 * row])).any(),
        "mask": torch.equal(changed, row * (changed != 0)),
        "shift": any(
            torch.equal(changed, torch.nn.functional.pad(row, (by, -by)))
            for by in (-int((changed[0] == 0).sum()), int((changed[0] == 0).sum()))
        ),
    }
    return next(kind for kind, holds in kinds.items() if holds)


def test_one_kind_of_change_is_drawn_by_weight_and_the_views_count_as_often():
    torch.manual_seed(0)
    row = torch.randperm(600).view(3, 200).double() + 1
    settings = Augment(
        strength=1, negate=True, swap=(0, 1), shift=0.5, mask=0.5, draw="one", views="by_frequency"
    )
    augmentation = OneOfSignalAugmentation(settings, 3)
    shares = {"plain": 0.2, "negate": 0.2, "swap": 0.16, "noise": 0.2, "mask": 0.16, "shift": 0.08}
    drawn = [kind_of_change(each, row) for each in augmentation.random(row.expand(1000, -1, -1))]
    assert {kind: drawn.count(kind) / 1000 for kind in drawn} == pytest.approx(shares, abs=0.04)

    batch, counted = torch.stack([-row, row]), dict.fromkeys(shares, 0)
    for number, weight in enumerate(augmentation.view_weights(augmentation.distinct_views(10))):
        view = augmentation.view(batch, number)[1]
        assert torch.equal(view, augmentation.view(row[None], number)[0])
        counted[kind_of_change(view, row)] += weight
    assert counted == pytest.approx(shares)
    assert sum(augmentation.view_weights(2)) == pytest.approx(1)
    for changes, count in (({"strength": 0}, 3), ({"strength": 0, "views": "equal"}, 4)):
        exact = OneOfSignalAugmentation(settings.model_copy(update=changes), 3)
        assert exact.distinct_views(10) == count


def test_frequency_bins_are_dropped_in_training_only():
    torch.manual_seed(0)
    batch = torch.randn(20, 2, 101)
    augmentation = SignalAugmentation(Augment(strength=0, negate=True, bin_dropout=0.2), 2)
    ratios = (torch.fft.rfft(augmentation.random(batch)) / torch.fft.rfft(batch)).abs()
    assert set(ratios.round(decimals=2).flatten().tolist()) == {0, 1.25}
    assert (ratios < 0.5).float().mean() == pytest.approx(0.2, abs=0.03)
    assert torch.equal(augmentation.view(batch, 1), -batch)


@pytest.mark.parametrize("samples", [100, 1024, 5000])
def test_a_spectrogram_is_square_with_a_tone_in_its_row(samples):
    tone = torch.sin(torch.arange(samples) * torch.pi / 2)[
        None, None
    ]  # Half the highest frequency.
    picture = Spectrogram(samples, 16)(tone)
    assert picture.shape == (1, 1, 16, 16)
    assert picture[0, 0, :, 8].argmax() == 7


@pytest.mark.parametrize(("channels", "side"), [(1, 7), (3, 20)])
def test_the_cpus_bicubic_warp_equals_torchs(channels, side):
    from trainables.transforms.bicubic import warp

    torch.manual_seed(side)
    batch, matrices = torch.randn(16, channels, 11, 13), torch.randn(16, 2, 3)
    grid = torch.nn.functional.affine_grid(matrices, [16, channels, side, side], False)
    slow = torch.nn.functional.grid_sample(batch, grid, "bicubic", "border", False)
    torch.testing.assert_close(warp(batch, matrices, side), slow, atol=1e-4, rtol=0)
