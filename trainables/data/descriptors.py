"""A few named numbers for each decoded row, at a cost that does not grow with its size."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainables.data.dataset import Rows, evenly
from trainables.data.layout import Layout

_ROWS_A_CHUNK = 100
_SIDE = 32
_THIRDS = ("top", "middle", "bottom"), ("left", "centre", "right")
_FRAME, _FRAMES, _BANDS, _CHANNELS = 512, 16, 14, 4
_MOST_FEATURES = 128

Named = Iterator[tuple[str, NDArray[Any]]]


def describe_rows(inputs: NDArray[Any], rows: Rows, layout: Layout) -> pd.DataFrame:
    describe = _of_images if layout.kind == "image" else _of_signals
    chunks = np.array_split(rows, 1 + len(rows) // _ROWS_A_CHUNK)
    described = [dict(describe(inputs, chunk, layout)) for chunk in chunks]
    return pd.DataFrame({n: np.concatenate([one[n] for one in described]) for n in described[0]})


def describe_features(metadata: NDArray[np.float32], layout: Layout) -> pd.DataFrame:
    """The table's own columns. Of very many, the rarest categories are left out."""
    names: list[str] = []
    for column in layout.columns:
        if column.categories is None:
            names += [f"the feature {column.name}", f"how often {column.name} is missing"]
        else:
            names += [f"how often {column.name} is {one!r}" for one in column.categories]
    names += ["the original width", "the original height"] * layout.original_size
    commonest = np.argsort(-np.count_nonzero(metadata, axis=0), kind="stable")[:_MOST_FEATURES]
    return pd.DataFrame(metadata, columns=names).iloc[:, commonest]


def _of_images(inputs: NDArray[Any], rows: Rows, layout: Layout) -> Named:
    # A grid of single pixels, and each one's neighbours for the detail that a thumbnail loses.
    side = layout.shape[-1]
    step = -(-side // _SIDE)
    pixels, below, beside = (
        inputs[rows, :, y : side - 1 + y : step, x : side - 1 + x : step].astype(np.float32)
        for y, x in ((0, 0), (1, 0), (0, 1))
    )
    grey, both = pixels.mean(axis=1), (1, 2)
    yield "brightness", grey.mean(both)
    yield "contrast", grey.std(both)
    tones = np.quantile(grey.reshape(len(rows), -1), [0.02, 0.5, 0.98], axis=1)
    yield from zip(
        ("the darkest tones", "the middle tones", "the lightest tones"), tones, strict=True
    )
    yield "the share of black", (grey < 4).mean(both)
    yield "the share of white", (grey > 251).mean(both)
    for way, axis, neighbours in (("vertical", 1, below), ("horizontal", 2, beside)):
        fine = np.abs(neighbours.mean(axis=1) - grey).mean(both)
        coarse = np.abs(grey - np.roll(grey, 3, axis)).mean(both)
        yield f"{way} detail", fine
        yield f"{way} sharpness", fine / (coarse + 0.01)
    for height, band in zip(_THIRDS[0], np.array_split(grey, 3, axis=1), strict=True):
        for across, part in zip(_THIRDS[1], np.array_split(band, 3, axis=2), strict=True):
            yield f"brightness at the {height} {across}", part.mean(both) - grey.mean(both)
            yield f"contrast at the {height} {across}", part.std(both)
    if layout.shape[0] == 3:
        tints = pixels - grey[:, None]
        yield "saturation", np.abs(tints).mean((1, 2, 3))
        for colour, tint in zip(("red", "green", "blue"), tints.swapaxes(0, 1), strict=True):
            yield f"the {colour} tint", tint.mean(both)
            yield f"variation in {colour}", tint.std(both)


def _of_signals(inputs: NDArray[Any], rows: Rows, layout: Layout) -> Named:
    from scipy.fft import rfft

    channels, samples = layout.shape
    length = min(_FRAME, samples)
    starts = np.linspace(0, samples - length, min(_FRAMES, -(-samples // length))).astype(int)
    edges = np.unique(np.geomspace(1, length // 2 + 1, _BANDS + 1).round().astype(int))
    unit, rate = ("Hz", layout.sample_rate) if layout.sample_rate else ("cycles a sample", 1)
    for channel in evenly(np.arange(channels), _CHANNELS):
        where = f" in channel {channel}" if channels > 1 else ""
        # (rows, frames, length), scaled to a peak of 1: float32 cannot hold the square of a strain.
        frames = np.stack([inputs[rows, channel, at : at + length] for at in starts], axis=1)
        peak = np.abs(frames).max((1, 2))
        frames /= np.where(peak > 0, peak, 1)[:, None, None]
        energy = np.square(frames).mean(axis=2)
        level = np.sqrt(energy.mean(axis=1))
        yield f"the level{where}", level * peak
        yield f"the offset{where}", frames.mean((1, 2)) / (level + 1e-9)
        yield f"the height of peaks{where}", -level
        yield f"the share of silence{where}", (frames == 0).mean((1, 2))
        yield f"change in level{where}", energy.std(axis=1) / (level**2 + 1e-9)
        timing = energy @ np.linspace(0, 1, len(starts)) / (energy.sum(axis=1) + 1e-9)
        yield f"the time of the energy{where}", timing
        frames -= frames.mean(axis=2, keepdims=True)
        power = np.square(np.abs(rfft(frames * np.hanning(length).astype(np.float32)))).sum(axis=1)
        bands = np.log(np.add.reduceat(power, edges[:-1], axis=1) + 1e-20)
        bands -= bands.mean(axis=1, keepdims=True)
        for (low, high), band in zip(pairwise((edges - 0.5) * rate / length), bands.T, strict=True):
            yield f"power at {_rounded(low)} to {_rounded(high)} {unit}{where}", band


def _rounded(frequency: float) -> str:
    return np.format_float_positional(frequency, 2, fractional=False, trim="-")
