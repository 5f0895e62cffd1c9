"""The few loops that NumPy cannot express. They release the GIL, and are compiled on first use.

Import this module inside the function that needs it: Numba is slow to load.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir  # type: ignore[import-untyped, unused-ignore]
from numba.extending import intrinsic
from numpy.typing import NDArray

Array = NDArray[Any]

_BLOCK = 2048
_AHEAD = 16


def compiled[F: Callable[..., None]](function: F) -> F:
    options = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
    return cast(F, cast(Any, numba.njit)(**options)(function))


def _typed_prefetch(_: Any, address: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], signature)
        to_read, keep_near, data = number(0), number(3), number(1)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), to_read, keep_near, data])

    return numba.void(address), generate


_prefetch: Any = intrinsic(_typed_prefetch)
"""Asks the processor to start loading an address, without waiting for it."""


@compiled
def binned_areas(
    scores: Array,
    lows: Array,
    highs: Array,
    positive: Array,
    weights: Array,
    n_bins: int,
    areas: Array,
    unresolved: Array,
) -> None:
    """The AUC of each row of `scores` from a histogram, and the share of pairs within one bin."""
    n_rows = scores.shape[1]
    histogram = np.empty(2 * n_bins, np.float64)
    slots = np.empty(_BLOCK, np.uint32)
    for candidate in range(scores.shape[0]):
        for slot in range(2 * n_bins):
            histogram[slot] = 0.0
        low, span = lows[candidate], highs[candidate] - lows[candidate]
        if not 1e-30 < span < 1e30:
            areas[candidate], unresolved[candidate] = 0.5, 1.0
            continue
        scale = np.float32((n_bins - 1) / span)
        # Two loops, since the first can use vector instructions and the second cannot.
        for start in range(0, n_rows, _BLOCK):
            block = scores[candidate, start : start + _BLOCK]
            sides, amounts = positive[start : start + _BLOCK], weights[start : start + _BLOCK]
            for row in range(len(block)):
                slots[row] = 2 * np.int32((block[row] - low) * scale) + np.int32(sides[row])
            for row in range(len(block)):
                histogram[slots[row]] += amounts[row]
        negatives = positives = ordered = tied = 0.0
        for slot in range(n_bins):
            negative_here, positive_here = histogram[2 * slot], histogram[2 * slot + 1]
            ordered += positive_here * negatives
            tied += positive_here * negative_here
            negatives += negative_here
            positives += positive_here
        areas[candidate] = (ordered + tied / 2) / (positives * negatives)
        unresolved[candidate] = tied / (positives * negatives)


@compiled
def walk_counted_rows(rows: Array, steps: Array, weights: Array, counts: Array, out: Array) -> None:
    """The exact AUC of every draw side by side, along one walk from `metrics.auc`."""
    n_draws = counts.shape[1]
    below, positives, area = np.zeros(n_draws), np.zeros(n_draws), np.zeros(n_draws)
    start, stride = np.int64(counts.ctypes.data), counts.strides[0]
    for at in range(len(rows)):
        # The walk jumps about in memory, and waiting for each row would take most of the time.
        coming = start + stride * rows[min(at + _AHEAD, len(rows) - 1)]
        _prefetch(coming)
        _prefetch(coming + stride - 1)
        row = rows[at]
        weight = weights[row] if len(weights) else 1.0
        if steps[at] == 0:
            for draw in range(n_draws):
                amount = weight * np.float64(counts[row, draw])
                positives[draw] += amount
                area[draw] += amount * below[draw]
        else:
            weight *= steps[at] / 2
            for draw in range(n_draws):
                below[draw] += weight * np.float64(counts[row, draw])
    for draw in range(n_draws):
        out[draw] = area[draw] / (positives[draw] * below[draw])


@compiled
def add_counted_terms(terms: Array, slots: Array, counts: Array, sums: Array) -> None:
    """`sums[slots[row, term]] += terms[row, term] * counts[row]`, for every row and term."""
    for row in range(terms.shape[0]):
        for term in range(terms.shape[1]):
            value, slot = terms[row, term], slots[row, term]
            if value != 0:
                for draw in range(counts.shape[1]):
                    sums[slot, draw] += value * np.float64(counts[row, draw])


@compiled
def count_picks(
    chances: Array, growth: int, picks: Array, start: int, stop: int, counts: Array
) -> None:
    """Turns `chances[start:stop]`, uniform from 0 to 1, into picks of units, and counts them.

    With a `growth` of 1, every earlier pick is one more thing that can be picked.
    """
    n_units = len(counts)
    for at in range(start, stop):
        picks[at] = np.int32(chances[at] * (n_units + growth * at))
    for at in range(start, stop):
        if picks[at] >= n_units:
            picks[at] = picks[picks[at] - n_units]
        counts[picks[at]] += 1
