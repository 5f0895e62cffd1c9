"""Settings and layers that the networks written here share."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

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
        return torch.cat([features.amax(dim=(2, 3)), features.mean(dim=(2, 3))], dim=1)
