"""Families of image networks. They take signals too, as spectrograms."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal, TypeVar

from pydantic import Field

from trainables.data.dataset import Sizes
from trainables.families.base import Allowance, Context
from trainables.families.inputs import Inputs, SizeLimits, picture_size, pictures
from trainables.families.network import NetworkFamily
from trainables.settings import InputSettings
from trainables.training_settings import NetworkSettings


class Sized(InputSettings):
    size: Annotated[int, Field(ge=8, le=4096)] | Literal["auto"] = Field(
        "auto",
        description="The side of the network's input. "
        "`auto` is the stored size, within what suits the family on this device.",
    )


class ImageSettings(Sized, NetworkSettings):
    pass


P = TypeVar("P", bound=ImageSettings)


class ImageFamily(NetworkFamily[P]):
    """Its network takes (rows, channels, size, size)."""

    input_kinds: ClassVar[tuple[str, ...]] = ("image", "signal")
    auto_sizes: ClassVar[SizeLimits]

    def inputs(self, settings: P, context: Context) -> Inputs:
        size = picture_size(settings.size, context.layout, self.auto_sizes)
        return pictures(settings, context.layout, size)

    def resolve(
        self, settings: P, context: Context, sizes: Sizes, allowance: Allowance, timings: Path
    ) -> P:
        size = picture_size(settings.size, context.layout, self.auto_sizes)
        sized = settings.model_copy(update={"size": size})
        return super().resolve(sized, context, sizes, allowance, timings)
