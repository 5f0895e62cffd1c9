"""Families of image networks. They take signals too, as spectrograms."""

from abc import abstractmethod
from pathlib import Path
from typing import Annotated, ClassVar, Literal, TypeVar

from pydantic import Field
from torch import nn

from trainables import team
from trainables.data.dataset import Fold
from trainables.families.base import Allowance, Context
from trainables.families.network import NetworkFamily
from trainables.settings import NetworkSettings
from trainables.transforms.base import Augmentation, Front
from trainables.transforms.image_augmentation import ImageAugmentation
from trainables.transforms.image_front import ImageFront
from trainables.transforms.spectrogram import Spectrogram


class ImageSettings(NetworkSettings):
    size: Annotated[int, Field(ge=8, le=4096)] | Literal["auto"] = Field(
        "auto",
        description="The side of the network's input. "
        "`auto` is the stored size, within what suits the family on this device.",
    )


P = TypeVar("P", bound=ImageSettings)


class ImageFamily(NetworkFamily[P]):
    input_kinds = ("image", "signal")
    auto_sizes: ClassVar[dict[str, tuple[int, int]]]
    """The least and the most that `size: auto` takes, on `cpu` and on `cuda`."""

    @abstractmethod
    def image_network(self, settings: P, context: Context, channels: int, size: int) -> nn.Module:
        """From (rows, channels, size, size) to (rows, len(context.task.columns))."""

    def network(self, settings: P, context: Context, shape: tuple[int, ...]) -> nn.Module:
        size = self._size(settings, context)
        network = self.image_network(settings, context, shape[0], size)
        if context.layout.kind == "signal":
            return nn.Sequential(Spectrogram(shape[1], size), network)
        return network

    def transforms(self, settings: P, context: Context) -> tuple[Front, Augmentation]:
        if context.layout.kind == "signal":
            return super().transforms(settings, context)
        front = ImageFront(context.layout, self._size(settings, context))
        return front, ImageAugmentation(settings.augment)

    def resolve(
        self, settings: P, context: Context, fold: Fold, allowance: Allowance, timings: Path
    ) -> P:
        sized = settings.model_copy(update={"size": self._size(settings, context)})
        return super().resolve(sized, context, fold, allowance, timings)

    def _size(self, settings: P, context: Context) -> int:
        if settings.size != "auto":
            return settings.size
        least, most = self.auto_sizes[team.device().type]
        return min(most, max(least, context.layout.shape[-1]))
