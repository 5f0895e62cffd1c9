"""A 1-D convolution that multiplies spectra where its kernel is long and the device is a CPU.

The signal is cut into overlapping blocks (overlap-save). At each frequency, the blocks' spectra
times the kernels' is one small product of matrices, whose cost does not grow with the taps.
"""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.transforms.chunks import row_chunks

_FEWEST_TAPS, _FEWEST_PRODUCTS = 9, 100
"""Of a kernel, and for each value that comes out. Below these, the direct way is faster."""
_BLOCKS = [factor << power for power in range(3, 18) for factor in (4, 5, 6)]


class Convolution(nn.Conv2d):
    """A 2-D convolution one row high, because only those have channels-last kernels."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        taps: int,
        stride: int = 1,
        padding: int = 0,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(inputs, outputs, (1, taps), (1, stride), (0, padding), 1, groups, bias)
        self.is_long = taps >= _FEWEST_TAPS and taps * inputs >= _FEWEST_PRODUCTS * groups * stride

    def forward(self, features: Tensor) -> Tensor:
        suits = self.is_long and features.is_cpu and not torch.is_autocast_enabled("cpu")
        if not suits or torch.compiler.is_compiling():
            return super().forward(features)
        kernels = self.weight[:, :, 0]
        if self.groups > 1:
            by_group = kernels.unflatten(0, (self.groups, -1))
            kernels = torch.einsum("goit,gh->gohit", by_group, torch.eye(self.groups).to(kernels))
            kernels = kernels.reshape(self.out_channels, self.in_channels, -1)
        filtered: Tensor = _ByFft.apply(features, kernels, self.bias, self.padding[1])
        return filtered[..., :: self.stride[1]]


class _ByFft(torch.autograd.Function):
    """Spectra are (frequency, row and block, channel)."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, kernels: Tensor, bias: Tensor | None, padding: int
    ) -> Tensor:
        (n_rows, inputs, _, samples), (outputs, _, taps) = features.shape, kernels.shape
        length = samples + 2 * padding - taps + 1
        block, step = _cheapest_block(n_rows, inputs, outputs, taps, length)
        n_blocks = math.ceil(length / step)
        responses = _spectra(functional.pad(kernels, (0, block - taps)))
        mixing = responses.mT.conj().contiguous()
        filtered = features.new_empty(n_rows, length, outputs)
        chunks, spectra = row_chunks(features, n_blocks * block * max(inputs, outputs)), []
        for rows in chunks:
            blocks = _cut(features[rows, :, 0], padding, n_blocks, step, block, block)
            spectra.append(_spectra(blocks))
            _join(_signals(spectra[-1] @ mixing, block), step, filtered[rows])
            if bias is not None:
                filtered[rows] += bias
        ctx.save_for_backward(responses, *spectra)
        ctx.sizes = chunks, samples, taps, padding, block, step, n_blocks
        return filtered[:, None].permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None, None]:
        responses, *spectra = ctx.saved_tensors
        chunks, samples, taps, padding, block, step, n_blocks = ctx.sizes
        wants_features, _, wants_bias, _ = ctx.needs_input_grad
        to_features = gradient.new_empty(len(gradient), samples, responses.shape[2])
        to_responses = torch.zeros_like(responses)
        for rows, of_features in zip(chunks, spectra, strict=True):
            of_gradient = _spectra(_cut(gradient[rows, :, 0], 0, n_blocks, step, step, block))
            to_responses.baddbmm_(of_gradient.mH, of_features)
            if wants_features:
                blocks = _signals(of_gradient @ responses, block)
                _overlap_add(blocks, n_blocks, step, padding, to_features[rows])
        return (
            to_features[:, None].permute(0, 3, 1, 2) if wants_features else None,
            _signals(to_responses, block)[..., :taps],
            gradient.sum(dim=(0, 2, 3)) if wants_bias else None,
            None,
        )


@lru_cache
def _cheapest_block(
    rows: int, inputs: int, outputs: int, taps: int, length: int
) -> tuple[int, int]:
    """Its length, and the results that it gives. Long blocks overlap less, but pad the kernels."""

    def cost(block: int) -> float:
        n_blocks = math.ceil(length / (block - taps + 1))
        values = block * (rows * n_blocks * (inputs + outputs) + inputs * outputs)
        return values * (1.0 if block.bit_count() == 1 else 1.1)

    block = min((each for each in _BLOCKS if each >= 2 * taps), key=cost)
    return block, block - taps + 1


def _spectra(blocks: Tensor) -> Tensor:
    spectra: Tensor = torch.fft.rfft(blocks).permute(2, 0, 1).contiguous()
    return spectra


def _signals(spectra: Tensor, block: int) -> Tensor:
    blocks: Tensor = torch.fft.irfft(spectra.permute(1, 2, 0).contiguous(), block)
    return blocks


def _cut(signals: Tensor, padding: int, n_blocks: int, step: int, taken: int, block: int) -> Tensor:
    """(rows, channels, samples) to (rows * n_blocks, channels, block), `taken` samples in each."""
    after = (n_blocks - 1) * step + taken - padding - signals.shape[2]
    padded = functional.pad(signals.mT, (0, 0, padding, after))
    blocks = signals.new_empty(len(signals), n_blocks, signals.shape[1], block)
    blocks[..., :taken] = padded.unfold(1, taken, step)
    blocks[..., taken:] = 0
    return blocks.flatten(0, 1)


def _join(blocks: Tensor, step: int, out: Tensor) -> None:
    """Lays the start of each block end to end in `out`, which is (rows, samples, channels)."""
    by_row = blocks.unflatten(0, (len(out), -1)).mT
    whole, rest = divmod(out.shape[1], step)
    out[:, : whole * step].unflatten(1, (whole, step)).copy_(by_row[:, :whole, :step])
    out[:, whole * step :] = by_row[:, -1, :rest]


def _overlap_add(blocks: Tensor, n_blocks: int, step: int, padding: int, out: Tensor) -> None:
    by_row = blocks.unflatten(0, (len(out), n_blocks))
    overlap = blocks.shape[2] - step
    by_row[:, 1:, :, :overlap] += by_row[:, :-1, :, step:]
    whole = blocks.new_empty(len(out), n_blocks * step + overlap, out.shape[2])
    _join(blocks, step, whole[:, :-overlap])
    whole[:, -overlap:] = by_row[:, -1, :, step:].mT
    out.copy_(whole[:, padding : padding + out.shape[1]])
