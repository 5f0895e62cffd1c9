"""The 1-D networks V0, V1 and V2 of the G2Net third place, for signals of any channels and length.

V0 gives all channels to one convolution. V1 has a branch for each channel, and joins them once.
V2 runs the branches one stage further, beside the joint path, and joins them all again.
"""

from collections.abc import Iterator
from itertools import count
from typing import Literal

from pydantic import Field, field_validator
from torch import nn

from trainables.families.base import Context
from trainables.families.fft_convolution import Convolution
from trainables.families.gem import GeM
from trainables.families.layers import Activated, ConcatPool, DenseHead, StochasticDepth
from trainables.families.network import NetworkFamily
from trainables.families.wave_layers import (
    Beside,
    Block,
    Branched,
    Branches,
    Cbam,
    SplitAttention,
    convolution,
    normed,
)
from trainables.settings import Count, only_when
from trainables.training_settings import NetworkSettings

_FIRST_KERNELS = {"v0": 64, "v1": 63, "v2": 127}
_SHORTENING = 4
_WITH_BLOCKS = only_when(design=["v1", "v2"])


class WaveCnnSettings(Branched, Activated, NetworkSettings):
    design: Literal["v0", "v1", "v2"] = Field(
        "v2",
        description="`v0` is six convolutions of all channels at once, with ELU and no blocks. "
        "`v1` joins a branch for each channel once, and `v2` twice.",
    )
    width: Count = Field(16, description="Channels of each branch. The trunk has up to 8 times it.")
    first_kernel: Count | None = Field(
        None, description="Taps of the first convolutions. By default 64, 63 or 127, by `design`."
    )
    kernel: Count | None = Field(
        None,
        description="Taps of the next ones. Later stages have a half, then a quarter. "
        "By default 31, or 32 in `v0`.",
    )
    head_width: Count | None = Field(
        None, description="Of the two dense layers. By default 256, or 64 in `v0`."
    )
    activation: Literal["leaky_relu", "relu", "silu", "gelu"] = Field(
        "silu", description="After each convolution's batch norm."
    )
    dropout: float = Field(0.5, ge=0, lt=1, description="In each of the two dense layers.")
    survival: float = Field(
        1,
        gt=0,
        le=1,
        description="Stochastic depth: the last block's chance to take part in a training step. "
        "It falls evenly from 1 over the blocks after the first stage.",
        json_schema_extra=_WITH_BLOCKS,
    )
    cbam: bool = Field(
        False,
        description="Gates on channels and on time, in the blocks after the first stage.",
        json_schema_extra=_WITH_BLOCKS,
    )
    split_attention: bool = Field(
        False,
        description="ResNeSt's split attention for both convolutions of every block.",
        json_schema_extra=_WITH_BLOCKS,
    )
    mc_dropout: int = Field(
        0, ge=0, le=1024, description="Dropout masks over which the head averages a prediction."
    )

    @field_validator("mc_dropout")
    @classmethod
    def _is_a_mean(cls, masks: int) -> int:
        if masks == 1:
            raise ValueError("one mask only harms a prediction. Write a count such as 64, or 0")
        return masks


class WaveCnn(NetworkFamily[WaveCnnSettings]):
    name = "wave_cnn"
    settings = WaveCnnSettings
    input_kinds = ("signal",)
    most_epochs = 20

    def check(self, settings: WaveCnnSettings, context: Context, has_test_rows: bool) -> None:
        super().check(settings, context, has_test_rows)
        settings.groups(context.layout.shape[0])

    def network(
        self, settings: WaveCnnSettings, context: Context, shape: tuple[int, ...]
    ) -> nn.Module:
        return wave_network(settings, shape, len(context.task.columns))


def wave_network(settings: WaveCnnSettings, shape: tuple[int, ...], outputs: int) -> nn.Sequential:
    """Its last module is the head, and those before it give features of (rows, width)."""
    is_v0 = settings.design == "v0"
    if is_v0:
        layers, features = _v0(settings, *shape)
    else:
        layers, features = _Branching(settings, shape[0]).layers(), 16 * settings.width
    width = settings.head_width or (64 if is_v0 else 256)
    activation = nn.ELU if is_v0 else settings.new_activation
    head = DenseHead(features, width, outputs, settings.dropout, activation, settings.mc_dropout)
    return nn.Sequential(*layers, head)


def _v0(settings: WaveCnnSettings, inputs: int, samples: int) -> tuple[list[nn.Module], int]:
    first, kernel = settings.first_kernel or _FIRST_KERNELS["v0"], settings.kernel or 32
    kernels = (first, kernel, kernel, *[max(1, kernel // 2)] * 3)
    layers: list[nn.Module] = [nn.Unflatten(2, (1, samples))]
    for widening, taps, window in zip((1, 1, 2, 2, 4, 4), kernels, (1, 8, 1, 6, 1, 4), strict=True):
        outputs = widening * settings.width
        padding = 0 if samples >= 2 * taps else taps // 2  # Or a short signal would run out.
        layers.append(Convolution(inputs, outputs, taps, padding=padding))
        layers += [*([GeM(window)] if window > 1 else []), nn.BatchNorm2d(outputs), nn.ELU()]
        inputs, samples = outputs, max(1, (samples + 2 * padding - taps + 1) // window)
    return [*layers, nn.Flatten()], inputs * samples


class _Branching:
    """Builds V1 or V2, up to the head."""

    def __init__(self, settings: WaveCnnSettings, channels: int) -> None:
        self.settings, self.channels = settings, channels
        self.groups = settings.groups(channels)
        n_late = 6 + (2 * len(self.groups) if settings.design == "v2" else 0)
        self.survivals: Iterator[float] = (
            1 - number * (1 - settings.survival) / n_late for number in count(1)
        )

    def layers(self) -> list[nn.Module]:
        n, kernel = self.settings.width, self.settings.kernel or 31
        early = Branches(self.groups, [self._branch(kernel) for _ in self.groups])
        joined = self.channels * n
        if self.settings.design == "v1":
            middle: nn.Module = self._stage(joined, 3 * n, kernel)
            joined = 3 * n
        else:
            place = count()  # Channels leave the first branches in the order of their groups.
            groups = [[next(place) for _ in group] for group in self.groups]
            apart = Branches(groups, [self._stage(n, n, kernel) for _ in groups])
            middle = Beside([apart, self._stage(joined, 3 * n, kernel)])
            joined += 3 * n
        half, quarter = max(3, kernel // 2), max(3, kernel // 4)
        return [
            early,
            middle,
            self._stage(joined, 4 * n, half),
            self._stage(4 * n, 8 * n, quarter, 3 if self.settings.split_attention else None),
            ConcatPool(),
        ]

    def _branch(self, kernel: int) -> nn.Module:
        settings, n = self.settings, self.settings.width
        taps = settings.first_kernel or _FIRST_KERNELS[settings.design]
        extractor = nn.Sequential(
            convolution(1, n, taps, bias=True),
            nn.BatchNorm2d(n),
            settings.new_activation(),
            convolution(n, n, taps, bias=True),
            GeM(2),
        )
        return nn.Sequential(extractor, self._stage(n, n, kernel, is_late=False))

    def _stage(
        self, inputs: int, outputs: int, taps: int, last: int | None = None, is_late: bool = True
    ) -> nn.Module:
        """A block that shortens the features, and one that does not, which has `last` taps."""
        if is_late and self.settings.design == "v1":
            residual = self._residual(inputs, outputs, taps, is_late, _SHORTENING)
            shortcut = normed(inputs, outputs, 1, _SHORTENING)
        else:
            residual = self._residual(inputs, outputs, taps, is_late).append(GeM(_SHORTENING))
            shortcut = normed(inputs, outputs, taps).append(GeM(_SHORTENING))
        second = self._residual(outputs, outputs, last or taps, is_late)
        if is_late and self.settings.survival < 1:
            for path in (residual, second):
                path.append(StochasticDepth(next(self.survivals)))
        return nn.Sequential(
            Block(residual, shortcut, self.settings.new_activation()),
            Block(second, nn.Identity(), self.settings.new_activation()),
        )

    def _residual(
        self, inputs: int, outputs: int, taps: int, is_late: bool, stride: int = 1
    ) -> nn.Sequential:
        layer = SplitAttention if self.settings.split_attention else convolution
        return nn.Sequential(
            layer(inputs, outputs, taps, stride),
            nn.BatchNorm2d(outputs),
            self.settings.new_activation(),
            layer(outputs, outputs, taps),
            nn.BatchNorm2d(outputs),
            *([Cbam(outputs)] if is_late and self.settings.cbam else []),
        )
