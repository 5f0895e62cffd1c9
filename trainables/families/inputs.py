"""The ways from a decoded row to a network's input: as a raw signal, or as a picture."""

from dataclasses import dataclass
from typing import Literal

from torch import nn

from trainables import team
from trainables.data.layout import Layout
from trainables.settings import InputSettings
from trainables.transforms.base import Augmentation, Front
from trainables.transforms.image_augmentation import ImageAugmentation
from trainables.transforms.image_front import ImageFront
from trainables.transforms.mel import MelAugmentation, MelFront
from trainables.transforms.signal_augmentation import SignalAugmentation
from trainables.transforms.signal_front import SignalFront
from trainables.transforms.spectrogram import Spectrogram

SizeLimits = dict[str, tuple[int, int]]
"""The least and the most that `size: auto` takes, on `cpu` and on `cuda`."""


@dataclass(frozen=True)
class Inputs:
    front: Front
    augmentation: Augmentation
    shape: tuple[int, ...]
    """Of what the network takes."""
    transform: nn.Module | None = None
    """What comes after the augmentation."""

    def before(self, network: nn.Module) -> nn.Module:
        return network if self.transform is None else nn.Sequential(self.transform, network)


def raw_signals(settings: InputSettings, layout: Layout) -> Inputs:
    front = SignalFront(layout, settings.signal)
    return Inputs(front, SignalAugmentation(settings.augment, front.shape[0]), front.shape)


def pictures(settings: InputSettings, layout: Layout, size: int) -> Inputs:
    shape = (layout.shape[0], size, size)
    if layout.kind == "image":
        return Inputs(ImageFront(layout, size), ImageAugmentation(settings.augment), shape)
    picture = settings.signal.picture
    if picture == "mel" or (picture == "auto" and layout.is_audio):
        front = MelFront(layout, settings.signal, size)
        return Inputs(front, MelAugmentation(settings.augment.strength), shape)
    raw = raw_signals(settings, layout)
    return Inputs(raw.front, raw.augmentation, shape, Spectrogram(raw.shape[1], size))


def picture_size(asked: int | Literal["auto"], layout: Layout, limits: SizeLimits) -> int:
    least, most = limits[team.device().type]
    return min(most, max(least, layout.shape[-1])) if asked == "auto" else asked
