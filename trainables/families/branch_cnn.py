"""A 1-D residual network with a branch for each channel, after the G2Net third place's V1.

A wave reaches each detector at another time, so features line up better than raw samples do.
It differs from V1 in using strides where V1 pools by generalised mean, and in a smaller head.
"""

from pydantic import Field
from torch import nn

from trainables.families.base import Context
from trainables.families.layers import Activated, ConcatPool
from trainables.families.network import NetworkFamily
from trainables.families.wave_layers import Block, Branched, Branches, normed
from trainables.settings import Count
from trainables.training_settings import NetworkSettings

_TRUNK_WIDENING = (3, 4, 8)
_STRIDE = 4


class BranchCnnSettings(Branched, Activated, NetworkSettings):
    width: Count = Field(8, description="Channels of each branch.")
    first_kernel: Count = Field(31, description="Taps of the first convolution.")
    first_stride: Count = Field(2, description="Its stride. It costs more than any other layer.")
    kernel: Count = Field(7, description="Taps of the other convolutions.")
    blocks: Count = Field(1, description="Residual blocks in each stage.")


class BranchCnn(NetworkFamily[BranchCnnSettings]):
    name = "branch_cnn"
    settings = BranchCnnSettings
    input_kinds = ("signal",)
    most_epochs = 20

    def check(self, settings: BranchCnnSettings, context: Context, has_test_rows: bool) -> None:
        super().check(settings, context, has_test_rows)
        settings.groups(context.layout.shape[0])

    def network(
        self, settings: BranchCnnSettings, context: Context, shape: tuple[int, ...]
    ) -> nn.Module:
        width = settings.width
        groups = settings.groups(shape[0])
        layers: list[nn.Module] = [Branches(groups, [_branch(settings) for _ in groups])]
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


def _branch(settings: BranchCnnSettings) -> nn.Module:
    width = settings.width
    return nn.Sequential(
        normed(1, width, settings.first_kernel, settings.first_stride),
        settings.new_activation(),
        normed(width, width, settings.kernel, stride=2),
        settings.new_activation(),
        *_stage(settings, width, width),
    )


def _stage(settings: BranchCnnSettings, inputs: int, outputs: int) -> list[nn.Module]:
    later = [_block(settings, outputs, outputs, 1) for _ in range(settings.blocks - 1)]
    return [_block(settings, inputs, outputs, _STRIDE), *later]


def _block(settings: BranchCnnSettings, inputs: int, outputs: int, stride: int) -> nn.Module:
    residual = nn.Sequential(
        normed(inputs, outputs, settings.kernel, stride),
        settings.new_activation(),
        normed(outputs, outputs, settings.kernel),
    )
    shortcut = nn.Identity() if stride == 1 else normed(inputs, outputs, 1, stride)
    return Block(residual, shortcut, settings.new_activation())
