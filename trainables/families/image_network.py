"""Families of image networks. They take signals too, as spectrograms."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from trainables.families.base import Context
from trainables.families.inputs import Inputs, SizeLimits, picture_size, pictures
from trainables.families.network import NetworkFamily
from trainables.settings import InputSettings
from trainables.training_settings import NetworkSettings


class Sized(InputSettings):
    size: Annotated[int, Field(ge=8, le=4096)] | Literal["auto"] = Field(
        "auto",
        description="The side of the network's input. "
        "`auto` is the stored size, within what suits the family on this device. In `plain_cnn`, "
        "`timm` and `frozen` it [follows the budget](budget.md#what-sizes-itself).",
    )


class ImageSettings(Sized, NetworkSettings):
    pass


class ImageFamily[P: ImageSettings](NetworkFamily[P]):
    """Its network takes (rows, channels, size, size)."""

    input_kinds: ClassVar[tuple[str, ...]] = ("image", "signal")
    auto_sizes: ClassVar[SizeLimits]
    steps: ClassVar[tuple[dict[str, int], ...]] = ()
    """What `auto` settings become as a trial is given more time."""

    def inputs(self, settings: P, context: Context) -> Inputs:
        size = picture_size(settings.size, context.layout, self.auto_sizes)
        return pictures(settings, context.layout, size)

    def usual(self, settings: P, context: Context) -> P:
        size = picture_size(settings.size, context.layout, self.auto_sizes)
        return settings.model_copy(update={"size": size})

    def ladder(self, settings: P, context: Context) -> list[P]:
        usual, ladder = self.usual(settings, context), list[P]()
        largest = max(int(usual.size), context.layout.shape[-1])
        for step in self.steps:
            step = step | {"size": min(step["size"], largest)}
            open_to_it = {name: step[name] for name in step if getattr(settings, name) == "auto"}
            if (grown := usual.model_copy(update=open_to_it)) not in ladder:
                ladder.append(grown)
        return ladder or [usual]
