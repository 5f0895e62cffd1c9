"""The family of the published image networks in `classic_designs.py`."""

from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field
from torch import nn

from trainables.families.base import Context
from trainables.families.classic_designs import DESIGNS, Initialisation, Stack, initialise
from trainables.families.image_network import ImageFamily, ImageSettings

_USUAL_DROPOUT = 0.5
_OF_THE_DESIGN = {"leak", "initialisation", "batch_norm", "untied_biases", "norm_momentum"}

Share = Annotated[float, Field(gt=0, le=8)]


class ClassicCnnSettings(ImageSettings):
    design: Literal["wide", "cxxnet", "googlenet", "net_a", "net_b"] = Field(
        "wide",
        description="From the [ships](ships.md), [plankton](plankton.md) and "
        "[retinopathy](retinopathy.md) recipes. A setting left empty is as it was published.",
    )
    width: Share = Field(0.125, description="Multiplies the published convolutions' widths.")
    head_width: Share = Field(0.5, description="Multiplies those of the hidden dense layers.")
    dropout: float = Field(
        _USUAL_DROPOUT, ge=0, le=0.7, description="Scales every dropout. 0.5 is as published."
    )
    leak: Annotated[float, Field(ge=0, lt=1)] | None = Field(
        None, description="The leaky ReLU's slope below zero."
    )
    initialisation: Initialisation | None = Field(
        None, description="`xavier` is Caffe's, by fan-in. `glorot` counts fan-out too."
    )
    batch_norm: bool | None = Field(None, description="With each convolution.")
    norm_momentum: Annotated[float, Field(gt=0, le=1)] | None = Field(
        None, description="The share of each batch in batch norm's running statistics."
    )
    untied_biases: bool | None = Field(None, description="One for each channel and position.")


class ClassicCnn(ImageFamily[ClassicCnnSettings]):
    name = "classic_cnn"
    settings = ClassicCnnSettings
    most_epochs = 300
    auto_sizes: ClassVar = {"cpu": (32, 48), "cuda": (32, 224)}

    def check(self, settings: ClassicCnnSettings, context: Context, has_test_rows: bool) -> None:
        super().check(settings, context, has_test_rows)
        for phase in (*settings.earlier_phases().values(), settings):
            self.network(phase, context, self.inputs(phase, context).shape)

    def network(
        self, settings: ClassicCnnSettings, context: Context, shape: tuple[int, ...]
    ) -> nn.Module:
        build, published = DESIGNS[settings.design]
        given = settings.model_dump(
            include={"width", "head_width", *_OF_THE_DESIGN}, exclude_none=True
        )
        style = replace(published, **given, dropout=settings.dropout / _USUAL_DROPOUT)
        network = build(Stack(style, shape[0], shape[1]), len(context.task.columns))
        initialise(network, style.initialisation)
        return network
