"""What one decoded row is. Decoding processes import this, so it stays light."""

from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

Kind = Literal["image", "signal"]


class Column(BaseModel):
    """A column of the table that the model takes as an input."""

    model_config = ConfigDict(frozen=True)

    name: str
    categories: tuple[str, ...] | None
    """None for numbers."""

    @property
    def width(self) -> int:
        """One for each category; or the number, and whether it is missing."""
        return 2 if self.categories is None else len(self.categories)


class Layout(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Kind
    shape: tuple[int, ...]
    """(channels, side, side) of uint8, or (channels, samples) of float32."""
    fit: Literal["pad", "stretch"] = "stretch"
    array_white: float = 255
    """The value of white, where images come as an array."""
    sample_rate: float | None = None
    is_audio: bool = False
    file_column: str | None = "file"
    """None where the rows came as one array."""
    columns: tuple[Column, ...] = ()

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if self.kind == "image" else np.float32)

    @property
    def metadata_width(self) -> int:
        return sum(column.width for column in self.columns)


class NeedsMoreChannelsError(Exception):
    """A layout guessed from some of the files would lose the colour of another."""
