"""Settings and layers that the networks written here share."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from trainables.settings import Settings, only_when


class Activated(Settings):
    activation: Literal["leaky_relu", "relu", "silu", "gelu"] = Field(
        "leaky_relu", description="After each convolution's batch norm."
    )
    leak: float = Field(
        0.1,
        ge=0,
        lt=1,
        description="The leaky ReLU's slope below zero.",
        json_schema_extra=only_when(activation="leaky_relu"),
    )

    def new_activation(self) -> nn.Module:
        if self.activation == "leaky_relu":
            return nn.LeakyReLU(self.leak, inplace=True)
        return {"relu": nn.ReLU(), "silu": nn.SiLU(), "gelu": nn.GELU()}[self.activation]


class ConcatPool(nn.Module):
    """Each channel's largest and mean value: (rows, channels, ...) to (rows, 2 * channels)."""

    def forward(self, features: Tensor) -> Tensor:
        # Unlike `amax` and `mean`, pools give gradients in the layout that the convolutions use.
        pools = functional.max_pool2d, functional.avg_pool2d
        return torch.cat([pool(features, features.shape[2:]).flatten(1) for pool in pools], dim=1)


class RmsPool(nn.AvgPool2d):
    def forward(self, input: Tensor) -> Tensor:
        """In float32, since half precision would lose the term that keeps the gradient finite."""
        return (super().forward(input.float().square()) + 1e-12).sqrt()


class Maxout(nn.Module):
    """The larger of each two adjacent units."""

    def forward(self, features: Tensor) -> Tensor:
        return torch.unflatten(features, -1, (-1, 2)).amax(dim=-1)


class UntiedBias(nn.Module):
    """One for each channel and position. They are kept flat, as what is not a kernel is."""

    def __init__(self, channels: int, side: int) -> None:
        super().__init__()
        self.channels, self.side = channels, side
        self.bias = nn.Parameter(torch.zeros(side * side * channels))

    def forward(self, features: Tensor) -> Tensor:
        return features + self._as_map(self.bias)

    def take(self, biases: Tensor) -> None:
        """Those of the same layer at any size, resized."""
        resized = functional.interpolate(self._as_map(biases), self.side, mode="bilinear")
        self.bias.data.copy_(resized.permute(0, 2, 3, 1).flatten())

    def _as_map(self, biases: Tensor) -> Tensor:
        side = math.isqrt(len(biases) // self.channels)
        return biases.view(1, side, side, self.channels).permute(0, 3, 1, 2)


class Pooled(nn.Flatten):
    """Marks the features that a network offers to later stages."""


def count_layers(network: nn.Module) -> int:
    """As Keras does, where an activation or a bias is a part of the layer before it."""
    # timm's norms hold their activation, so they are no leaves.
    layers = (
        one
        for one in network.modules()
        if next(one.children(), None) is None or list(one.parameters(recurse=False))
    )
    return sum(
        not isinstance(layer, nn.Identity | UntiedBias | nn.Sequential)
        and not type(layer).__module__.endswith((".activation", ".activations"))
        for layer in layers
    )


class StochasticDepth(nn.Module):
    """Ends a residual path, which one draw keeps or drops for the whole batch (Huang et al. 2016).

    A dropped path is multiplied by zero, so that a team finds a gradient for every weight.
    """

    def __init__(self, survival: float) -> None:
        super().__init__()
        self.survival, self.enabled = survival, True

    def forward(self, residual: Tensor) -> Tensor:
        if not self.enabled:
            return residual
        if not self.training:
            return residual * self.survival
        return residual * (torch.rand((), device=residual.device) < self.survival)


class DenseHead(nn.Module):
    """Two hidden layers with batch norm and dropout, then the outputs.

    With `draws`, a prediction is the mean over that many dropout masks (Gal and Ghahramani 2016).
    They are fixed and saved, so that a row's score depends on nothing but the row.
    """

    masks: Tensor

    def __init__(
        self,
        inputs: int,
        width: int,
        outputs: int,
        dropout: float,
        new_activation: Callable[[], nn.Module],
        draws: int = 0,
    ) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(
            nn.Sequential(nn.Linear(each, width), nn.BatchNorm1d(width)) for each in (inputs, width)
        )
        self.dropout, self.activation = nn.Dropout(dropout), new_activation()
        self.last = nn.Linear(width, outputs)
        chances = torch.rand(2, draws, width, generator=torch.Generator().manual_seed(0))
        kept = (chances >= dropout) / (1 - dropout)
        self.register_buffer("masks", kept if draws else torch.ones(2, 1, width))

    def forward(self, features: Tensor) -> Tensor:
        rows = len(features)
        for layer, masks in zip(self.hidden, self.masks, strict=True):
            hidden = layer(features).view(rows, -1, masks.shape[1])  # (rows, 1 or draws, width)
            hidden = self.dropout(hidden) if self.training else hidden * masks
            features = self.activation(hidden).flatten(0, 1)
        outputs: Tensor = self.last(features).view(rows, -1, self.last.out_features).mean(dim=1)
        return outputs
