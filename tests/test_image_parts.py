"""The eye crop, and the warps, fills and colours of the image recipes."""

import io
import os
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from trainables.data import images
from trainables.data.layout import Layout
from trainables.families.inputs import pictures
from trainables.settings import InputSettings, Limits

FRAMES = os.environ.get("UNSHAKEN_TEST_FRAMES")
NO_LIMITS = dict.fromkeys(Limits.model_fields, 0)


def frame(size, disc, colour=(150, 80, 30)):
    image = Image.new("RGB", size, (6, 4, 4))
    ImageDraw.Draw(image).ellipse(disc, fill=colour)
    return image


@pytest.mark.parametrize(
    ("image", "box"),
    [
        (frame((600, 400), (60, -30, 520, 430)), (60, 0, 521, 400)),
        (frame((600, 400), (60, -30, 520, 430), (12, 9, 9)), (100, 0, 500, 400)),
        (frame((600, 400), (60, 50, 300, 290)), (100, 0, 500, 400)),
        (frame((440, 400), (40, 20, 400, 380)), (20, 0, 420, 400)),
        (frame((300, 400), (0, 0, 300, 300)).convert("L"), (0, 50, 300, 350)),
    ],
    ids=["an eye", "too dark", "too small", "nearly square", "tall and grey"],
)
def test_the_eye_is_found_or_else_the_central_square_is_taken(image, box):
    np.testing.assert_allclose(images.eye_box(image), box, atol=2)


@pytest.mark.skipif(not FRAMES, reason="UNSHAKEN_TEST_FRAMES names a zip of uncropped photographs")
def test_the_crop_of_real_frames_holds_the_whole_eye_and_little_else(tmp_path):
    with zipfile.ZipFile(FRAMES) as archive:
        photographs = [archive.read(name) for name in archive.namelist() if name.endswith(".jpg")]
    assert photographs
    layout = Layout(kind="image", shape=(3, 128, 128), crop="eye")
    for contents in photographs:
        image = Image.open(io.BytesIO(contents))
        left, top, right, bottom = images.eye_box(image)
        is_lit = np.asarray(image).max(axis=2) > 40
        assert is_lit[top:bottom, left:right].sum() > 0.999 * is_lit.sum()
        columns = np.flatnonzero(is_lit.mean(axis=0) > 0.01)
        np.testing.assert_allclose([left, right], columns[[0, -1]], atol=0.01 * image.width)
        assert right - left < 0.85 * image.width

        # Decoding finds the box on a smaller copy.
        (tmp_path / "eye.jpg").write_bytes(contents)
        decoded = images.decode(tmp_path / "eye.jpg", layout, lossless=False).transpose(1, 2, 0)
        slow = image.crop((left, top, right, bottom)).resize((128, 128))
        assert np.abs(decoded - np.asarray(slow, float)).mean() < 3


def fitted(raw, size, pixels="standardise", **augment):
    limits = NO_LIMITS | augment.pop("limits", {})
    settings = InputSettings(pixels=pixels, augment={"strength": 1, "limits": limits} | augment)
    inputs = pictures(settings, Layout(kind="image", shape=raw.shape[1:], original_size=True), size)
    inputs.front.fit(SimpleNamespace(inputs=raw, train_rows=np.arange(len(raw))))
    return inputs.augmentation, inputs.front.finish(inputs.front(torch.from_numpy(raw)))


RAW = np.random.default_rng(0).integers(50, 200, (8, 3, 16, 16), np.uint8)


def test_the_plain_view_of_a_crop_is_the_centre():
    augmentation, rows = fitted(RAW, 14, crop=0.875, interpolation="nearest")
    assert torch.equal(augmentation.view(rows, 0), rows[:, :, 1:-1, 1:-1])
    assert augmentation.random(rows).shape == (8, 3, 14, 14)


@pytest.mark.parametrize(("fill", "value"), [("white", 1), ("black", 0)])
def test_corners_are_filled(fill, value):
    augmentation, rows = fitted(RAW, 16, "unit", symmetry="rotation", fill=fill)
    turned = augmentation.fixed(rows, torch.tensor([[0, 0.5, *[0.5] * 8]] * 8))
    torch.testing.assert_close(turned[:, :, 0, 0], torch.full((8, 3), float(value)))


def test_the_mean_image_is_subtracted_after_the_warp():
    augmentation, rows = fitted(RAW, 16, "mean_image", symmetry="mirror")
    torch.testing.assert_close(augmentation.view(rows, 1), rows.flip(3) - rows.mean(dim=0))


def test_colour_offsets_have_the_pixels_own_covariance():
    raw = RAW.copy()
    raw[:, 1] = raw[:, 0] // 2 + raw[:, 1] // 4
    augmentation, rows = fitted(raw, 16, limits={"colour": 0.5})
    torch.manual_seed(0)
    many = rows[:1, :, :2, :2].expand(5000, -1, -1, -1)
    augmentation.size = None
    offsets = (augmentation.random(many) - many)[:, :, 0, 0]
    expected = 0.25 * rows.transpose(0, 1).flatten(1).cov()
    torch.testing.assert_close(offsets.T.cov(), expected, atol=0.02, rtol=0)


def test_a_turn_in_the_original_proportions_is_pillows():
    original = Image.new("L", (96, 48), 255)
    ImageDraw.Draw(original).rectangle((35, 15, 70, 25), fill=0)

    def stored(image):
        return np.array(image.resize((64, 64)))[None, None]

    options = {"symmetry": "rotation", "fill": "white", "on_original": True}
    augmentation, rows = fitted(stored(original), 64, "unit", **options)
    knowing = augmentation.for_rows(torch.tensor([[96.0, 48]]).log())
    turned = knowing.fixed(rows, torch.tensor([[0, 1 / 3, *[0.5] * 8]]))
    expected = stored(original.rotate(30, Image.Resampling.BICUBIC, fillcolor=255)) / 255
    assert np.abs(turned.numpy() - expected).mean() < 0.005


@pytest.mark.parametrize(("width", "cut"), [(100, 0.05), (30, 0.1)])
def test_trimming_cuts_pixels_of_the_original_from_one_edge(width, cut):
    ramp = np.tile(np.arange(0, 200, 2, dtype=np.uint8), (1, 1, 100, 1))
    options = {"on_original": True, "interpolation": "bilinear", "limits": {"trim": 5}}
    augmentation, rows = fitted(ramp, 100, "unit", **options)
    draws = torch.full((1, augmentation.n_draws), 0.5)
    draws[0, 12] = 1
    knowing = augmentation.for_rows(torch.tensor([[width, 100.0]]).log())
    ends = 255 * knowing.fixed(rows, draws)[0, 0, 50, [0, -1]]
    np.testing.assert_allclose(ends, [200 * cut, 198], atol=0.3)


def test_halton_views_repeat_and_spread_over_the_range():
    augmentation, rows = fitted(RAW, 16, test_views="halton", limits={"brightness": 1})
    offsets = [(augmentation.view(rows, n) - rows).mean() for n in augmentation.view_numbers(3)]
    np.testing.assert_allclose(offsets, [0, -0.5, 0.5], atol=1e-5)
    assert augmentation.view_numbers(50, turn=2) == range(101, 151)
