"""An affine, bicubic warp for CPUs. Torch's gathers each channel's sixteen neighbours apart."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from ensembling.kernels import Array, compiled


def warp(batch: Tensor, matrices: Tensor, side: int) -> Tensor:
    """As `grid_sample` of `affine_grid` does with `border` padding. It has no gradient."""
    pixels = batch.permute(0, 2, 3, 1).contiguous()
    warped = pixels.new_empty(len(batch), side, side, batch.shape[1])
    arrays = (each.numpy() for each in (pixels, matrices.contiguous(), warped))
    with ThreadPoolExecutor(n_threads := torch.get_num_threads()) as pool:
        list(pool.map(_warp, *(np.array_split(each, n_threads) for each in arrays)))
    return warped.permute(0, 3, 1, 2)


@compiled
def _warp(pixels: Array, matrices: Array, warped: Array) -> None:
    n_rows, height, width, channels = pixels.shape
    side, flat = warped.shape[1], pixels.reshape(n_rows, height * width * channels)
    # For a line of the result: by axis, each of four taps' weight and place.
    weights, places = np.empty((2, 4, side), np.float32), np.empty((2, 4, side), np.uint32)
    one, sharp = np.float32(1), np.float32(-0.75)
    for row in range(n_rows):
        source = flat[row]
        for y in range(side):
            for axis, length, stride in ((0, width, channels), (1, height, width * channels)):
                across, down, shift = matrices[row, axis]
                left = across * (1 / side - 1) + down * ((2 * y + 1) / side - 1) + shift
                start, step = ((left + 1) * length - 1) / 2, across * length / side
                for x in range(side):
                    whole = np.floor(start + step * x)
                    t = np.float32(start + step * x - whole)
                    u = one - t
                    weights[axis, 0, x] = sharp * t * u * u
                    weights[axis, 1, x] = u * (one + t * u - (one + sharp) * t * t)
                    weights[axis, 2, x] = t * (one + t * u - (one + sharp) * u * u)
                    weights[axis, 3, x] = sharp * t * t * u
                    for tap in range(4):
                        places[axis, tap, x] = (
                            min(max(int(whole) - 1 + tap, 0), length - 1) * stride
                        )
            for x in range(side):
                for channel in range(channels):
                    total = np.float32(0)
                    for j in range(4):
                        first, line = places[1, j, x] + np.uint32(channel), np.float32(0)
                        for i in range(4):
                            line += weights[0, i, x] * source[first + places[0, i, x]]
                        total += weights[1, j, x] * line
                    warped[row, y, x, channel] = total
