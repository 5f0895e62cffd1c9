"""A network of your own. Its keyword arguments become settings that a spec can search."""

from torch import nn


def build(shape: tuple[int, ...], outputs: int, width: int = 16, kernel: int = 3) -> nn.Module:
    """`shape` is one image's (channels, side, side). Return logits: the loss is chosen for you."""
    return nn.Sequential(
        nn.Conv2d(shape[0], width, kernel, padding="same"),
        nn.BatchNorm2d(width),
        nn.ReLU(),
        nn.AdaptiveMaxPool2d(4),
        nn.Flatten(),
        nn.Linear(width * 4 * 4, outputs),
    )
