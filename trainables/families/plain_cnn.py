"""A plain image CNN: stages of 3 x 3 convolutions, each twice as wide and half as large."""

from itertools import count
from typing import ClassVar, Literal

from pydantic import Field
from torch import nn

from trainables.families.base import Context
from trainables.families.image_network import ImageFamily, ImageSettings
from trainables.families.layers import Activated, ConcatPool
from trainables.settings import Count

_SMALLEST_MAP = 4
_MOST_WIDENING = 8
_USUAL_WIDTH = 16
_STEPS = ((16, 32), (24, 32), (24, 48), (32, 48), (32, 64), (48, 64), (64, 96), (96, 128))


class PlainCnnSettings(Activated, ImageSettings):
    width: Count | Literal["auto"] = Field(
        _USUAL_WIDTH, description="Channels of the first stage. `auto` grows with the budget."
    )
    depth: Count = Field(1, description="Convolutions in each stage but the last.")

    @property
    def channels(self) -> int:
        return _USUAL_WIDTH if self.width == "auto" else self.width


class PlainCnn(ImageFamily[PlainCnnSettings]):
    name = "plain_cnn"
    settings = PlainCnnSettings
    most_epochs = 100
    auto_sizes: ClassVar = {"cpu": (16, 32), "cuda": (16, 96)}
    steps = tuple({"width": width, "size": size} for width, size in _STEPS)

    def usual(self, settings: PlainCnnSettings, context: Context) -> PlainCnnSettings:
        return super().usual(settings.model_copy(update={"width": settings.channels}), context)

    def network(
        self, settings: PlainCnnSettings, context: Context, shape: tuple[int, ...]
    ) -> nn.Module:
        def convolution(inputs: int, outputs: int, halve: bool = False) -> list[nn.Module]:
            # Pooling before the norm and the activation leaves them a quarter of the work.
            return [
                nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
                *([nn.MaxPool2d(2)] if halve else []),
                nn.BatchNorm2d(outputs),
                settings.new_activation(),
            ]

        layers: list[nn.Module] = []
        width, side, _ = shape
        for stage in count():
            wider, halve = (
                settings.channels * min(2**stage, _MOST_WIDENING),
                side >= 2 * _SMALLEST_MAP,
            )
            layers += convolution(width, wider, halve)
            width, side = wider, side // 2
            if not halve:
                break
            for _ in range(settings.depth - 1):
                layers += convolution(width, width)
        return nn.Sequential(
            *layers,
            ConcatPool(),
            nn.Linear(2 * width, 2 * width, bias=False),
            nn.BatchNorm1d(2 * width),
            settings.new_activation(),
            nn.Dropout(settings.dropout),
            nn.Linear(2 * width, len(context.task.columns)),
        )
