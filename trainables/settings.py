"""How rows reach a network, in every family. Each one can be searched from a spec."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Count = Annotated[int, Field(ge=1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def only_when(**conditions: Any) -> dict[str, Any]:
    """For `json_schema_extra`: the setting has no effect unless others have these values."""
    return {"when": conditions}


def only_for(kind: str) -> dict[str, Any]:
    """For `json_schema_extra`: the setting has no effect on other kinds of input."""
    return {"input": kind}


class Augment(Settings):
    strength: float = Field(
        0.2, ge=0, le=1, description="Scales every random warp, shift, mask, noise and colour."
    )
    symmetry: Literal["none", "mirror", "flips", "dihedral", "rotation"] = Field(
        "none",
        description="What leaves an image's label unchanged: a left-right mirror, both flips, "
        "flips and quarter turns, or flips and any angle.",
        json_schema_extra=only_for("image"),
    )
    negate: bool = Field(
        False, description="Flip the sign at random.", json_schema_extra=only_for("signal")
    )
    swap: tuple[Annotated[int, Field(ge=0)], Annotated[int, Field(ge=0)]] | None = Field(
        None,
        description="Two channels, counted from 0, to exchange at random.",
        json_schema_extra=only_for("signal"),
    )


class Signal(Settings):
    picture: Literal["auto", "spectrogram", "mel"] = Field(
        "auto",
        description="What an image network is shown. `auto` is `mel` for audio files. "
        "`whiten`, `high_pass` and `downsample` do not apply to `mel`.",
    )
    trim: bool = Field(
        False, description="For `mel`: stretch the sounding part of each clip to the full width."
    )
    level: Literal["clip", "band"] = Field(
        "clip",
        description="For `mel`: remove each clip's mean loudness, or that of each of its bands, "
        "which also removes the colour of the microphone and the room.",
    )
    whiten: bool = Field(
        False, description="Divide by the mean spectrum of the fold's training rows."
    )
    high_pass: float = Field(
        0, ge=0, description="Drop frequencies below this many Hz. Needs `data.sample_rate`."
    )
    downsample: Count = Field(1, description="Keep one sample in this many, without aliasing.")


class InputSettings(Settings):
    """How rows reach a network."""

    tta: int = Field(4, ge=1, le=256, description="Views averaged for each prediction.")
    augment: Augment = Augment()
    signal: Signal = Field(Signal(), json_schema_extra=only_for("signal"))
