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
_BLOCKS = [factor << power for power in range(3, 30) for factor in (4, 5, 6)]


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
        if features.shape[3] < self.kernel_size[1]:
            # Left to pad so short a signal, oneDNN gives wrong gradients in bfloat16.
            padded = functional.pad(features, (int(self.padding[1]),) * 2)
            return functional.conv2d(padded, self.weight, self.bias, self.stride, 0, 1, self.groups)
        suits = self.is_long and features.is_cpu and not torch.is_autocast_enabled("cpu")
        if not suits or torch.compiler.is_compiling():
            return super().forward(features)
        kernels = self.weight.squeeze(2)
        if self.groups > 1:
            by_group = kernels.unflatten(0, (self.groups, -1))
            kernels = torch.einsum("goit,gh->gohit", by_group, torch.eye(self.groups).to(kernels))
            kernels = kernels.reshape(self.out_channels, self.in_channels, -1)
        filtered: Tensor = _ByFft.apply(features.squeeze(2).mT, kernels, self.bias, self.padding[1])
        return filtered[:, None].permute(0, 3, 1, 2)[..., :: self.stride[1]]


class _ByFft(torch.autograd.Function):
    """Signals are (rows, samples, channels), blocks are (rows, blocks, channels, samples), and
    spectra are (frequencies, rows * blocks, channels). One transform of the gradient serves the
    features and the kernels.
    """

    @staticmethod
    def forward(
        ctx: Any, signals: Tensor, kernels: Tensor, bias: Tensor | None, padding: int
    ) -> Tensor:
        (n_rows, samples, inputs), (outputs, _, taps) = signals.shape, kernels.shape
        length = samples + 2 * padding - taps + 1
        block = _cheapest_block(n_rows, inputs, outputs, taps, length)
        step = block - taps + 1
        n_blocks = math.ceil(length / step)
        after = n_blocks * step - length + padding
        responses = _spectra(functional.pad(kernels, (0, block - taps)))
        mixing = responses.mH.contiguous()
        filtered = signals.new_empty(n_rows, length, outputs)
        chunks, spectra = row_chunks(signals, n_blocks * block * max(inputs, outputs)), []
        for rows in chunks:
            padded = functional.pad(signals[rows], (0, 0, padding, after))
            spectra.append(_spectra(padded.unfold(1, block, step)))
            mixed = spectra[-1] @ mixing
            if bias is not None:
                mixed[0] += bias * block
            blocks = _blocks(mixed, block).unflatten(0, (-1, n_blocks))
            for span, starts in _end_to_end(filtered[rows], blocks, step):
                span.copy_(starts)
        ctx.save_for_backward(responses, *spectra)
        ctx.sizes = chunks, samples, taps, padding, block, step, n_blocks
        return filtered

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None, None]:
        responses, *spectra = ctx.saved_tensors
        chunks, samples, taps, padding, block, step, n_blocks = ctx.sizes
        wants_signals, _, wants_bias, _ = ctx.needs_input_grad
        _, outputs, inputs = responses.shape
        to_padded = gradient.new_empty(len(gradient), n_blocks * step + taps - 1, inputs)
        to_responses, to_bias = torch.zeros_like(responses), gradient.new_zeros(outputs)
        # Each chunk fills the same places, so the rest stay zero.
        zero_padded = gradient.new_zeros(len(gradient[chunks[0]]), n_blocks, outputs, block)
        for rows, of_signals in zip(chunks, spectra, strict=True):
            blocks = zero_padded[: len(gradient[rows])]
            for span, starts in _end_to_end(gradient[rows], blocks, step):
                starts.copy_(span)
            of_gradient = _spectra(blocks)
            to_responses.baddbmm_(of_gradient.mH, of_signals)
            to_bias += of_gradient[0].real.sum(dim=0)
            if wants_signals:
                blocks = _blocks(of_gradient @ responses, block).unflatten(0, (-1, n_blocks))
                _overlap_add(blocks, step, to_padded[rows])
        return (
            to_padded[:, padding : padding + samples] if wants_signals else None,
            _blocks(to_responses, block)[..., :taps],
            to_bias if wants_bias else None,
            None,
        )


@lru_cache
def _cheapest_block(rows: int, inputs: int, outputs: int, taps: int, length: int) -> int:
    """Long blocks overlap less, but the kernels are padded to their length."""

    def cost(block: int) -> float:
        n_blocks = math.ceil(length / (block - taps + 1))
        values = block * (rows * n_blocks * (inputs + outputs) + inputs * outputs)
        return values * (1.0 if block.bit_count() == 1 else 1.1)

    return min((each for each in _BLOCKS if each >= 2 * taps), key=cost)


def _spectra(blocks: Tensor) -> Tensor:
    spectra: Tensor = torch.fft.rfft(blocks.contiguous().flatten(0, -3))
    return spectra.permute(2, 0, 1).contiguous()


def _blocks(spectra: Tensor, block: int) -> Tensor:
    blocks: Tensor = torch.fft.irfft(spectra.permute(1, 2, 0).contiguous(), block)
    return blocks


def _end_to_end(signals: Tensor, blocks: Tensor, step: int) -> list[tuple[Tensor, Tensor]]:
    """Views that pair the signals with the first `step` samples of each block, the last apart."""
    whole, rest = divmod(signals.shape[1], step)
    return [
        (signals[:, : whole * step].unflatten(1, (whole, step)), blocks.mT[:, :whole, :step]),
        (signals[:, whole * step :], blocks.mT[:, -1, :rest]),
    ]


def _overlap_add(blocks: Tensor, step: int, out: Tensor) -> None:
    overlap = blocks.shape[3] - step
    blocks[:, 1:, :, :overlap] += blocks[:, :-1, :, step:]
    out[:, :-overlap].unflatten(1, (-1, step)).copy_(blocks.mT[:, :, :step])
    out[:, -overlap:] = blocks.mT[:, -1, step:]
