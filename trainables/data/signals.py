"""`.npy` files of (samples,) or (channels, samples) to float32 arrays."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from trainables.data.layout import Layout

if TYPE_CHECKING:
    from trainables.data.spec import DataSpec

SUFFIXES = {".npy"}
_FEWEST_SAMPLES = 16


def inspect(file: Path) -> tuple[int, ...]:
    """(channels, samples), from the header alone."""
    return _as_channels(np.load(file, mmap_mode="r")).shape


def layout(samples: Sequence[tuple[int, ...]], spec: "DataSpec") -> Layout:
    commonest = Counter(samples).most_common(1)[0][0]
    return Layout(kind="signal", shape=commonest, sample_rate=spec.sample_rate)


def decode(file: Path, layout: Layout, lossless: bool) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        signal = _as_channels(np.load(file)).astype(np.float32)
    if signal.shape != layout.shape:
        raise ValueError(f"it has {signal.shape} channels and samples, not {layout.shape}")
    if not np.isfinite(signal).all():
        raise ValueError("it holds NaN or infinite values")
    return signal


def _as_channels(array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim not in (1, 2) or array.dtype.kind not in "iuf":
        raise ValueError(
            f"it holds {array.dtype} of shape {array.shape}, not numbers of (channels, samples)"
        )
    array = np.atleast_2d(array)
    if array.shape[1] < _FEWEST_SAMPLES:
        raise ValueError(
            f"its shape is {array.shape}; a signal is (channels, samples), "
            f"with {_FEWEST_SAMPLES} samples or more"
        )
    return array
