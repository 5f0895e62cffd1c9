"""What one decoded row is. Decoding processes import this, so it stays light."""

from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict


class Layout(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Literal["image", "signal"]
    shape: tuple[int, ...]
    """(channels, side, side) of uint8, or (channels, samples) of float32."""
    fit: Literal["pad", "stretch"] = "stretch"
    sample_rate: float | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if self.kind == "image" else np.float32)


class NeedsMoreChannelsError(Exception):
    """A layout guessed from some of the files would lose the colour of another."""
