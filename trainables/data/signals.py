"""Audio files and arrays of samples to float32 of one rate, length and number of channels."""

import math
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from trainables.data.arrays import ArrayRow, Item
from trainables.data.layout import Layout

if TYPE_CHECKING:
    from trainables.data.spec import DataSpec

SUFFIXES = {".aif", ".aiff", ".flac", ".mp3", ".npy", ".oga", ".ogg", ".opus", ".wav"}
MOST_VALUES = 2**28
_FEWEST_SAMPLES = 16
_HIGHEST_DEFAULT_RATE = 32_000
_UNCUT_SHARE = 0.98


class Facts(NamedTuple):
    channels: int
    samples: int
    rate: int | None
    """None for an array, which does not say."""


def inspect(item: Item) -> Facts:
    signal, rate = _read(item)
    return Facts(len(signal), signal.shape[1], rate)


def layout(samples: Sequence[Facts], spec: DataSpec) -> Layout:
    rates = Counter(facts.rate for facts in samples if facts.rate)
    rate = spec.sample_rate
    if rates and not rate:
        rate = min(rates.most_common(1)[0][0], _HIGHEST_DEFAULT_RATE)
    lengths = [f.samples * (rate / f.rate if rate and f.rate else 1) for f in samples]
    length = spec.samples or math.ceil(np.quantile(lengths, _UNCUT_SHARE, method="higher"))
    # The channels of a recording are nearly alike; those of an instrument are not.
    channels = 1 if rates else Counter(facts.channels for facts in samples).most_common(1)[0][0]
    shape = (spec.channels or channels, max(length, _FEWEST_SAMPLES))
    return Layout(kind="signal", shape=shape, sample_rate=rate, is_audio=bool(rates))


def decode(item: Item, layout: Layout, lossless: bool) -> NDArray[Any]:
    channels, length = layout.shape
    signal, rate = _read(item)
    if not np.isfinite(signal).all():
        raise ValueError("it holds NaN or infinite values")
    if len(signal) != channels:
        if 1 not in (len(signal), channels):
            raise ValueError(f"it has {len(signal)} channels, and the others have {channels}")
        signal = np.repeat(signal.mean(axis=0, keepdims=True), channels, axis=0)
    if rate and layout.sample_rate and rate != layout.sample_rate:
        from scipy.signal import resample_poly

        ratio = Fraction(layout.sample_rate / rate).limit_denominator(1000)
        signal = resample_poly(signal, ratio.numerator, ratio.denominator, axis=1)
    return _with_length(signal, length).astype(np.float32, copy=False)


def _read(item: Item) -> tuple[NDArray[Any], int | None]:
    if isinstance(item, ArrayRow):
        return _as_channels(item.load()), None
    if item.suffix.lower() == ".npy":
        return _as_channels(np.load(item, mmap_mode="r")), None
    with soundfile.SoundFile(item) as audio:
        _check_size(audio.frames * audio.channels)
        return audio.read(dtype="float32", always_2d=True).T, audio.samplerate


def _as_channels(array: NDArray[Any]) -> NDArray[Any]:
    """The longer axis is time."""
    if array.ndim not in (1, 2) or array.dtype.kind not in "iuf":
        raise ValueError(
            f"it holds {array.dtype} of shape {array.shape}, not numbers of (channels, samples)"
        )
    _check_size(array.size)
    with np.errstate(over="ignore"):
        array = np.atleast_2d(np.array(array, np.float32))
    return array.T if len(array) > array.shape[1] else array


def _check_size(values: int) -> None:
    if not 0 < values <= MOST_VALUES:
        raise ValueError(f"it has {values:,} samples; a signal has 1 to {MOST_VALUES:,}")


def _with_length(signal: NDArray[Any], length: int) -> NDArray[Any]:
    """A short signal is centred in silence. Of a long one, the loudest stretch is kept."""
    spare = length - signal.shape[1]
    if spare >= 0:
        return np.pad(signal, ((0, 0), (spare // 2, spare - spare // 2))) if spare else signal
    energy = np.concatenate([[0], np.cumsum(np.square(signal, dtype=np.float64).sum(axis=0))])
    start = int(np.argmax(energy[length:] - energy[:-length]))
    return signal[:, start : start + length]
