"""The networks of three winning image solutions, at any width and for inputs of any size.

`net_a` and `net_b` are team o_O's, from Diabetic Retinopathy Detection. `cxxnet` and `googlenet`
are lim0606's, from the National Data Science Bowl. `wide` is Duport and Geoffray's, for ships.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, Self

import torch
from torch import Tensor, nn

from ensembling.errors import InputError
from trainables.families.layers import Maxout, Pooled, RmsPool, UntiedBias

Initialisation = Literal["orthogonal", "xavier", "glorot", "torch"]

_SMALLEST_TO_GROW = 9
"""The map from which nets A and B add a block: so 3, 4 and 5 blocks at 112, 224 and 448 pixels."""


@dataclass(frozen=True)
class Style:
    leak: float
    initialisation: Initialisation
    batch_norm: bool = True
    untied_biases: bool = False
    norm_epsilon: float = 1e-10
    norm_momentum: float = 0.1
    width: float = 1
    head_width: float = 1
    dropout: float = 1
    """Like the widths, it multiplies what was published."""


@dataclass
class Stack:
    """Layers in a row, with the shape that they have come to."""

    style: Style
    channels: int
    side: int
    layers: list[nn.Module] = field(default_factory=list)

    def branch(self) -> Stack:
        return replace(self, layers=[])

    def built(self) -> nn.Sequential:
        return nn.Sequential(*self.layers)

    def add(self, *layers: nn.Module) -> Self:
        self.layers += layers
        return self

    def convolve(
        self, width: int, kernel: int, stride: int = 1, padding: int = 0, norm_last: bool = False
    ) -> Self:
        style, outputs = self.style, _scaled(width, self.style.width)
        self.side = (self.side + 2 * padding - kernel) // stride + 1
        if self.side < 1:
            raise InputError("`size` is too small for this design: its maps shrink to nothing.")
        # A norm straight after a convolution would cancel its bias.
        has_bias = not style.untied_biases and (norm_last or not style.batch_norm)
        self.add(nn.Conv2d(self.channels, outputs, kernel, stride, padding, bias=has_bias))
        self.channels = outputs
        if style.untied_biases:
            self.add(UntiedBias(outputs, self.side))
        return self._activate(nn.BatchNorm2d if style.batch_norm else None, norm_last)

    def pool(
        self, kernel: int = 3, stride: int = 2, round_up: bool = False, kind: type = nn.MaxPool2d
    ) -> Self:
        kernel = min(kernel, self.side)
        self.side = (math.ceil if round_up else math.floor)((self.side - kernel) / stride) + 1
        return self.add(kind(kernel, stride, ceil_mode=round_up))

    def average(self) -> Self:
        return self.pool(self.side, kind=nn.AvgPool2d)

    def flatten(self, kind: type[nn.Flatten] = Pooled) -> Self:
        self.channels, self.side = self.channels * self.side**2, 1
        return self.add(kind())

    def dense(self, width: int, has_norm: bool = False, norm_last: bool = False) -> Self:
        outputs = _scaled(width, self.style.head_width)
        self.add(nn.Linear(self.channels, outputs))
        self.channels = outputs
        has_norm = has_norm and self.style.batch_norm
        return self._activate(nn.BatchNorm1d if has_norm else None, norm_last)

    def drop(self, share: float) -> Self:
        return self.add(nn.Dropout(share * self.style.dropout))

    def end(self, outputs: int) -> nn.Sequential:
        return self.add(nn.Linear(self.channels, outputs)).built()

    def _activate(self, norm: Callable[..., nn.Module] | None, norm_last: bool) -> Self:
        style = self.style
        norms = [norm(self.channels, style.norm_epsilon, style.norm_momentum)] if norm else []
        activation = nn.LeakyReLU(style.leak, True) if style.leak else nn.ReLU(True)
        return self.add(activation, *norms) if norm_last else self.add(*norms, activation)


def _scaled(width: int, share: float) -> int:
    """In multiples of 8, which vector units take whole, unless that would add a lot."""
    step = 8 if width * share > 6 else 4
    return step * max(1, round(width * share / step))


# For each block, its width and then each convolution's (kernel, stride, padding).
_SAME, _GROW, _SHRINK = (3, 1, 1), (4, 1, 2), (4, 1, 1)
_NET_A = {32: [(5, 2, 2), _SAME], 64: [(5, 2, 2), _SAME, _SAME]}
_NET_A |= {128: [_SAME] * 3, 256: [_SAME] * 3, 512: [_SAME] * 2}
_NET_B = {32: [(4, 2, 1), _GROW], 64: [(4, 2, 1), _GROW, _SHRINK]}
_NET_B |= {128: [_GROW, _SHRINK, _GROW], 256: [_GROW, _SHRINK, _GROW], 512: [_SHRINK]}


def _retina_net(
    stack: Stack, outputs: int, blocks: dict[int, list[tuple[int, int, int]]], last_stride: int
) -> nn.Module:
    for at, (width, convolutions) in enumerate(blocks.items()):
        if at and stack.side < _SMALLEST_TO_GROW:
            break
        if at:
            stack.pool()
        for shape in convolutions:
            stack.convolve(width, *shape)
    stack.pool(3, last_stride, kind=RmsPool).flatten()
    for _ in range(2):
        stack.drop(0.5).dense(1024).add(Maxout())
        stack.channels //= 2
    return stack.end(outputs)


def _small_stem(stack: Stack) -> Stack:
    return stack.convolve(256, 4, 2).convolve(256, 1).pool(round_up=True)


def _cxxnet(stack: Stack, outputs: int) -> nn.Module:
    _small_stem(stack)
    for _ in range(2):
        stack.convolve(256, 3).convolve(256, 1)
    stack.pool(round_up=True).flatten()
    return stack.dense(512).drop(0.5).dense(512).drop(0.5).end(outputs)


class Inception(nn.Module):
    def __init__(self, stack: Stack, widths: tuple[int, ...]) -> None:
        super().__init__()
        one, before_three, three, before_five, five, pooled = widths
        paths = (
            stack.branch().convolve(one, 1),
            stack.branch().convolve(before_three, 1).convolve(three, 3, padding=1),
            stack.branch().convolve(before_five, 1).convolve(five, 5, padding=2),
            stack.branch().add(nn.MaxPool2d(3, 1, 1)).convolve(pooled, 1),
        )
        self.paths = nn.ModuleList(path.built() for path in paths)
        self.channels = sum(path.channels for path in paths)

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([path(features) for path in self.paths], dim=1)


# The inception blocks up to each head. None is a pool.
_INCEPTIONS = (
    (
        None,
        (64, 96, 128, 16, 32, 32),
        (128, 128, 192, 32, 96, 64),
        None,
        (192, 96, 208, 16, 48, 64),
    ),
    ((160, 112, 224, 24, 64, 64), (128, 128, 256, 24, 64, 64), (112, 144, 288, 32, 64, 64)),
    (
        (256, 160, 320, 32, 128, 128),
        None,
        (256, 160, 320, 32, 128, 128),
        (384, 192, 384, 48, 128, 128),
    ),
)


class GoogLeNet(nn.Module):
    head_weights = (0.05, 0.05, 1.0)

    def __init__(self, stack: Stack, outputs: int) -> None:
        super().__init__()
        self.trunks, self.heads = nn.ModuleList(), nn.ModuleList()
        _small_stem(stack).convolve(64, 1).convolve(192, 3, padding=1)
        for blocks in _INCEPTIONS:
            for widths in blocks:
                if widths is None:
                    stack.pool(round_up=True)
                else:
                    block = Inception(stack, widths)
                    stack.add(block).channels = block.channels
            self.trunks.append(stack.built())
            stack = stack.branch()
            head = stack.branch().average()
            if blocks is _INCEPTIONS[-1]:
                head.flatten().drop(0.4)
            else:
                head.convolve(128, 1).flatten(nn.Flatten).dense(1024, has_norm=True).drop(0.7)
            self.heads.append(head.end(outputs))

    def forward(self, features: Tensor) -> Tensor:
        outputs = []
        for trunk, head in zip(self.trunks, self.heads, strict=True):
            outputs.append(head(features := trunk(features)))
        return torch.stack(outputs, dim=1)


def _wide(stack: Stack, outputs: int) -> nn.Module:
    for width, dropout in ((256, 0.2), (512, 0.2), (1024, 0.4)):
        for _ in range(2):
            stack.convolve(width, 3, padding=1, norm_last=True)
        stack.pool(2).drop(dropout)
    return stack.flatten().dense(256, has_norm=True, norm_last=True).drop(0.5).end(outputs)


_RETINA = Style(0.01, "orthogonal", batch_norm=False, untied_biases=True, norm_epsilon=1e-5)
DESIGNS: dict[str, tuple[Callable[[Stack, int], nn.Module], Style]] = {
    "net_a": (partial(_retina_net, blocks=_NET_A, last_stride=3), _RETINA),
    "net_b": (partial(_retina_net, blocks=_NET_B, last_stride=2), _RETINA),
    "cxxnet": (_cxxnet, Style(0.1, "xavier")),
    "googlenet": (GoogLeNet, Style(0.1, "xavier")),
    "wide": (_wide, Style(0, "glorot", norm_epsilon=1e-3, norm_momentum=0.01)),
}

_KERNEL_DRAWS: dict[Initialisation, Callable[[Tensor], Tensor]] = {
    "orthogonal": nn.init.orthogonal_,
    "xavier": partial(nn.init.kaiming_uniform_, nonlinearity="linear"),  # Caffe's: fan-in alone.
    "glorot": nn.init.xavier_uniform_,
}


def initialise(network: nn.Module, how: Initialisation) -> None:
    for layer in network.modules() if how != "torch" else ():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            _KERNEL_DRAWS[how](layer.weight)
        if isinstance(layer, nn.Conv2d | nn.Linear | UntiedBias) and layer.bias is not None:
            nn.init.constant_(layer.bias, 0.05 if how == "orthogonal" else 0)
