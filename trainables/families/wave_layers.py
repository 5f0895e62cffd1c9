"""The layers of the 1-D networks. Features are (rows, channels, 1, samples)."""

import math
from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn

from ensembling.errors import InputError
from trainables.families.fft_convolution import Convolution
from trainables.settings import Settings


class Branched(Settings):
    branches: tuple[int, ...] | None = Field(
        None,
        description="A number for each channel. Channels with the same number share their "
        "branch's weights. By default none do.",
    )

    def groups(self, channels: int) -> list[list[int]]:
        """The channels of each branch."""
        numbers = range(channels) if self.branches is None else self.branches
        if len(numbers) != channels:
            raise InputError(
                f"branches has {len(numbers)} numbers, but the signals have {channels} channels."
            )
        return [
            [channel for channel, its in enumerate(numbers) if its == branch]
            for branch in dict.fromkeys(numbers)
        ]


class Branches(nn.Module):
    """Each channel, or its features, goes through its group's branch. They leave group by group."""

    def __init__(self, groups: Sequence[Sequence[int]], branches: Sequence[nn.Module]) -> None:
        super().__init__()
        self.groups, self.branches = groups, nn.ModuleList(branches)

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs[:, :, None] if inputs.ndim == 3 else inputs
        by_channel = inputs.chunk(sum(map(len, self.groups)), dim=1)
        features: list[Tensor] = []
        for group, branch in zip(self.groups, self.branches, strict=True):
            # Channels that share weights go through as one batch.
            stacked = torch.cat([by_channel[channel] for channel in group])
            features += branch(stacked).chunk(len(group))
        return torch.cat(features, dim=1)


class Beside(nn.ModuleList):
    """Joins the channels of several paths from one input."""

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([path(features) for path in self], dim=1)


class Block(nn.Module):
    def __init__(self, residual: nn.Module, shortcut: nn.Module, activation: nn.Module) -> None:
        super().__init__()
        self.residual, self.shortcut, self.activation = residual, shortcut, activation

    def forward(self, features: Tensor) -> Tensor:
        activated: Tensor = self.activation(self.residual(features) + self.shortcut(features))
        return activated


def convolution(
    inputs: int, outputs: int, taps: int, stride: int = 1, groups: int = 1, bias: bool = False
) -> nn.Module:
    """It keeps the length, but for its stride."""
    taps += 1 - taps % 2  # An odd kernel keeps the two paths of a block the same length.
    return Convolution(inputs, outputs, taps, stride, taps // 2, groups, bias)


def normed(inputs: int, outputs: int, taps: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(convolution(inputs, outputs, taps, stride), nn.BatchNorm2d(outputs))


class Cbam(nn.Module):
    """A gate on channels, then one on time (Woo et al. 2018). The first sees only the means."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.channel_gate = nn.Sequential(
            nn.Linear(width, width, bias=False), nn.SiLU(), nn.Linear(width, width, bias=False)
        )
        self.time_gate = nn.Sequential(normed(2, 1, 15), nn.SiLU())

    def forward(self, features: Tensor) -> Tensor:
        gate = self.channel_gate(features.mean(dim=(2, 3))).sigmoid()
        features = features * gate[..., None, None]
        summary = torch.stack([features.amax(dim=1), features.mean(dim=1)], dim=1)
        return torch.mul(features, torch.sigmoid(self.time_gate(summary)))


class SplitAttention(nn.Module):
    """ResNeSt's convolution (Zhang et al. 2020), of radix 2 and cardinality 1."""

    def __init__(self, inputs: int, outputs: int, taps: int, stride: int = 1) -> None:
        super().__init__()
        inner = max(inputs // 2, 32)
        self.splits = nn.Sequential(
            convolution(inputs, 2 * outputs, taps, stride, groups=math.gcd(inputs, 2)),
            nn.BatchNorm2d(2 * outputs),
            nn.ReLU(),
        )
        self.attention = nn.Sequential(
            nn.Linear(outputs, inner),
            nn.BatchNorm1d(inner),
            nn.ReLU(),
            nn.Linear(inner, 2 * outputs),
        )

    def forward(self, features: Tensor) -> Tensor:
        first, second = self.splits(features).chunk(2, dim=1)
        logits = self.attention(first.mean(dim=(2, 3)) + second.mean(dim=(2, 3)))
        shares = logits.view(len(features), 2, -1, 1, 1).softmax(dim=1).to(first.dtype)
        return torch.addcmul(first * shares[:, 0], second, shares[:, 1])
