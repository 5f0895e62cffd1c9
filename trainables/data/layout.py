"""What one decoded row is. Decoding processes import this, so it stays light."""

from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

Kind = Literal["image", "signal"]
BOXED = "boxed image"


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


class PairColumns(BaseModel):
    """Those that say which rows belong together."""

    model_config = ConfigDict(frozen=True)

    group: str
    side: str
    sides: tuple[str, ...]


class Layout(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Kind
    shape: tuple[int, ...]
    """(channels, side, side) of uint8, or (channels, samples) of float32."""
    fit: Literal["pad", "stretch"] = "stretch"
    crop: Literal["none", "eye"] = "none"
    array_white: float = 255
    """The value of white, where images come as an array."""
    deep_white: int = 255
    """In files of 16 bits, of which many instruments use only 10 or 12."""
    sample_rate: float | None = None
    is_audio: bool = False
    file_column: str | None = "file"
    """None where the rows came as one array."""
    ids_are_stems: bool = False
    """Whether the table named its files without their extension."""
    columns: tuple[Column, ...] = ()
    original_size: bool = False
    """Whether the metadata ends with the logs of an image's own width and height."""
    name_pattern: str | None = None
    pairs: PairColumns | None = None
    is_boxed: bool = False
    """Whether the labels are boxes on the image."""

    @property
    def input_kind(self) -> str:
        """As families name what they take."""
        return BOXED if self.is_boxed else self.kind

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if self.kind == "image" else np.float32)

    @property
    def metadata_width(self) -> int:
        return sum(column.width for column in self.columns) + 2 * self.original_size


class TooNarrowError(Exception):
    """A layout guessed from some files would lose another's colour or its brightest values."""

    def __init__(self, wider: Layout) -> None:
        super().__init__(wider)
        self.wider = wider
