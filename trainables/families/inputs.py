"""The ways from a decoded row to a network's input: as a raw signal, or as a picture."""

from dataclasses import dataclass, replace
from typing import Literal

from torch import nn

from ensembling.errors import InputError
from trainables import team
from trainables.data.layout import Layout
from trainables.settings import InputSettings
from trainables.transforms.base import Augmentation, Front
from trainables.transforms.filter_bank import Scalogram
from trainables.transforms.image_augmentation import ImageAugmentation
from trainables.transforms.image_front import ImageFront
from trainables.transforms.mel import MelAugmentation, MelFront
from trainables.transforms.signal_augmentation import OneOfSignalAugmentation, SignalAugmentation
from trainables.transforms.signal_front import SignalFront
from trainables.transforms.spectrogram import FrequencyChannel, Spectrogram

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
    kind = OneOfSignalAugmentation if settings.augment.draw == "one" else SignalAugmentation
    return Inputs(front, kind(settings.augment, front.shape[0]), front.shape)


def pictures(settings: InputSettings, layout: Layout, size: int) -> Inputs:
    if layout.kind == "image":
        return _images(settings, layout, size)
    inputs = _signal_pictures(settings, layout, size)
    if not settings.signal.frequency_channel:
        return inputs
    shape = (inputs.shape[0] + 1, size, size)
    return replace(inputs, shape=shape, transform=inputs.before(FrequencyChannel()))


def _images(settings: InputSettings, layout: Layout, size: int) -> Inputs:
    augment = settings.augment
    is_stretched_whole = layout.fit == "stretch" and layout.crop == "none"
    if augment.on_original and not (layout.original_size and is_stretched_whole):
        raise InputError(
            "augment.on_original needs `original_size: true` under `data`, and images that are "
            "stretched whole, without `fit: pad` or `crop`."
        )
    front = ImageFront(layout, round(size * augment.oversample / augment.crop), settings)
    return Inputs(front, ImageAugmentation(augment, front, size), (layout.shape[0], size, size))


def _signal_pictures(settings: InputSettings, layout: Layout, size: int) -> Inputs:
    picture, shape = settings.signal.picture, (layout.shape[0], size, size)
    if picture == "mel" or (picture == "auto" and layout.is_audio):
        front = MelFront(layout, settings.signal, size)
        return Inputs(front, MelAugmentation(settings.augment.strength), shape)
    raw = raw_signals(settings, layout)
    if picture in ("auto", "spectrogram"):
        return replace(raw, shape=shape, transform=Spectrogram(raw.shape[1], size))
    assert isinstance(raw.front, SignalFront)
    scalogram = Scalogram(settings.signal, raw.shape[1], raw.front.sample_rate, size)
    return replace(raw, shape=shape, transform=scalogram)


def picture_size(asked: int | Literal["auto"], layout: Layout, limits: SizeLimits) -> int:
    least, most = limits[team.device().type]
    return min(most, max(least, layout.shape[-1])) if asked == "auto" else asked
