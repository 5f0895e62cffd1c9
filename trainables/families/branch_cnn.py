"""A 1-D residual network with a branch for each channel, after the G2Net third place's V1.

A wave reaches each detector at another time, so features line up better than raw samples do.
It differs from V1 in using strides where V1 pools by generalised mean, and in a smaller head.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from ensembling.errors import InputError
from trainables.families.base import Context
from trainables.families.layers import Activated, ConcatPool
from trainables.families.network import NetworkFamily
from trainables.settings import Count
from trainables.training_settings import NetworkSettings

_TRUNK_WIDENING = (3, 4, 8)
_STRIDE = 4


class BranchCnnSettings(Activated, NetworkSettings):
    width: Count = Field(8, description="Channels of each branch.")
    first_kernel: Count = Field(31, description="Taps of the first convolution.")
    first_stride: Count = Field(2, description="Its stride. It costs more than any other layer.")
    kernel: Count = Field(7, description="Taps of the other convolutions.")
    blocks: Count = Field(1, description="Residual blocks in each stage.")
    branches: tuple[int, ...] | None = Field(
        None,
        description="A number for each channel. Channels with the same number share their "
        "branch's weights. By default none do.",
    )


class BranchCnn(NetworkFamily[BranchCnnSettings]):
    name = "branch_cnn"
    settings = BranchCnnSettings
    input_kinds = ("signal",)
    most_epochs = 20

    def check(self, settings: BranchCnnSettings, context: Context, has_test_rows: bool) -> None:
        super().check(settings, context, has_test_rows)
        channels = context.layout.shape[0]
        if settings.branches is not None and len(settings.branches) != channels:
            raise InputError(
                f"branches has {len(settings.branches)} numbers, "
                f"but the signals have {channels} channels."
            )

    def network(
        self, settings: BranchCnnSettings, context: Context, shape: tuple[int, ...]
    ) -> nn.Module:
        width = settings.width
        branch_of_channel = settings.branches or tuple(range(shape[0]))
        layers: list[nn.Module] = [Branches(settings, branch_of_channel)]
        inputs = width * shape[0]
        for widening in _TRUNK_WIDENING:
            layers += _stage(settings, inputs, widening * width)
            inputs = widening * width
        return nn.Sequential(
            *layers,
            ConcatPool(),
            nn.Dropout(settings.dropout),
            nn.Linear(2 * inputs, len(context.task.columns)),
        )


class Branches(nn.Module):
    """(rows, channels, samples) to (rows, channels * width, 1, fewer samples)."""

    def __init__(self, settings: BranchCnnSettings, branch_of_channel: tuple[int, ...]) -> None:
        super().__init__()
        width = settings.width
        self.channels = [
            [channel for channel, its in enumerate(branch_of_channel) if its == branch]
            for branch in dict.fromkeys(branch_of_channel)
        ]
        self.branches = nn.ModuleList(
            nn.Sequential(
                _convolution(1, width, settings.first_kernel, settings.first_stride),
                settings.new_activation(),
                _convolution(width, width, settings.kernel, stride=2),
                settings.new_activation(),
                *_stage(settings, width, width),
            )
            for _ in self.channels
        )

    def forward(self, signals: Tensor) -> Tensor:
        features: list[Tensor] = []
        for channels, branch in zip(self.channels, self.branches, strict=True):
            # Channels that share weights go through as one batch.
            stacked = torch.cat([signals[:, channel] for channel in channels])
            features += branch(stacked[:, None, None]).chunk(len(channels))
        return torch.cat(features, dim=1)


class Block(nn.Module):
    def __init__(self, settings: BranchCnnSettings, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            _convolution(inputs, outputs, settings.kernel, stride),
            settings.new_activation(),
            _convolution(outputs, outputs, settings.kernel),
        )
        self.shortcut = nn.Identity() if stride == 1 else _convolution(inputs, outputs, 1, stride)
        self.activation = settings.new_activation()

    def forward(self, features: Tensor) -> Tensor:
        activated: Tensor = self.activation(self.residual(features) + self.shortcut(features))
        return activated


def _stage(settings: BranchCnnSettings, inputs: int, outputs: int) -> list[nn.Module]:
    later = [Block(settings, outputs, outputs, 1) for _ in range(settings.blocks - 1)]
    return [Block(settings, inputs, outputs, _STRIDE), *later]


def _convolution(inputs: int, outputs: int, taps: int, stride: int = 1) -> nn.Module:
    """As a 2-D convolution one row high, because only those have channels-last kernels."""
    taps += 1 - taps % 2  # An odd kernel keeps the two paths of a block the same length.
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, (1, taps), (1, stride), (0, taps // 2), bias=False),
        nn.BatchNorm2d(outputs),
    )
