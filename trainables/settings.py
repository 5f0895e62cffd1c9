"""How rows reach a network, in every family. Each one can be searched from a spec."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Count = Annotated[int, Field(ge=1)]
Views = Annotated[int, Field(ge=1, le=256)]
Hertz = Annotated[float, Field(gt=0)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def only_when(**conditions: Any) -> dict[str, Any]:
    """For `json_schema_extra`: the setting has no effect unless others have these values."""
    return {"when": conditions}


def only_with(count: str) -> dict[str, Any]:
    """For `json_schema_extra`: the setting, or the rest of its section, needs that one above 0."""
    return {"with": count}


def only_for(kind: str) -> dict[str, Any]:
    """For `json_schema_extra`: the setting has no effect on other kinds of input."""
    return {"input": kind}


_FILTER_BANKS = only_when(**{"signal.picture": ["cqt", "cwt"]})


class Limits(Settings):
    """An image's largest random changes, at strength 1."""

    rotate: float = Field(30, ge=0, le=180, description="In degrees, either way.")
    zoom: float = Field(0.35, ge=0, description="The log of the scale of both axes.")
    aspect: float = Field(0.2, ge=0, description="The log of one axis's gain and the other's loss.")
    shear: float = Field(0.25, ge=0, description="Sideways, for each unit of height.")
    shift: float = Field(0.125, ge=0, description="On each axis, as a part of the side.")
    contrast: float = Field(0.4, ge=0, description="The log of a gain on every pixel.")
    brightness: float = Field(0.4, ge=0, description="An offset, in the units of `pixels`.")
    stretch: float = Field(0, ge=0, description="The log of each axis's scale, drawn separately.")
    trim: float = Field(
        0,
        ge=0,
        description="Pixels of the original cut from one edge on each axis, up to a tenth of it.",
        json_schema_extra=only_when(**{"augment.on_original": True}),
    )
    colour: float = Field(
        0,
        ge=0,
        description="The spread of normal offsets along the principal components of the training "
        "rows' colours, in their standard deviations (Krizhevsky et al. 2012).",
    )
    noise: float = Field(0, ge=0, description="Normal noise's spread, in the units of `pixels`.")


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
    limits: Limits = Field(Limits(), json_schema_extra=only_for("image"))
    interpolation: Literal["bicubic", "bilinear", "nearest"] = Field(
        "bicubic",
        description="Of the warp. `bilinear` is also that of the resize to `size`.",
        json_schema_extra=only_for("image"),
    )
    fill: Literal["edge", "reflect", "black", "white"] = Field(
        "edge",
        description="What a warp finds outside the image.",
        json_schema_extra=only_for("image"),
    )
    crop: float = Field(
        1,
        ge=0.25,
        le=1,
        description="The part of the side that the network sees. The plain view is the centre.",
        json_schema_extra=only_for("image"),
    )
    oversample: float = Field(
        1,
        ge=1,
        le=4,
        description="Warp from a copy this many times as fine as the network's input.",
        json_schema_extra=only_for("image"),
    )
    on_original: bool = Field(
        False,
        description="Turn an image in its own proportions, before it is stretched to a square. "
        "Needs `data.original_size`.",
        json_schema_extra=only_for("image"),
    )
    test_views: Literal["symmetries", "halton"] = Field(
        "symmetries",
        description="The symmetries and then mild warps, or points of a Halton sequence over "
        "the whole of training's ranges. All rows get the same views.",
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
    shift: float = Field(
        0.06,
        ge=0,
        le=1,
        description="A waveform's largest shift at strength 1, as a part of its length.",
        json_schema_extra=only_for("signal"),
    )
    mask: float = Field(
        0.06,
        ge=0,
        le=1,
        description="Its longest zeroed span at strength 1, as a part of its length.",
        json_schema_extra=only_for("signal"),
    )
    noise: float = Field(
        0.2,
        ge=0,
        description="Its loudest added noise at strength 1, as a part of its spread.",
        json_schema_extra=only_for("signal"),
    )
    bin_dropout: float = Field(
        0,
        ge=0,
        lt=1,
        description="The share of a waveform's frequency bins that training drops at random.",
        json_schema_extra=only_for("signal"),
    )
    draw: Literal["independent", "one"] = Field(
        "independent",
        description="Give each waveform every kind of change, or four in five of them exactly "
        "one: `negate`, `noise`, `swap`, `mask` or `shift`, in the ratio 5 : 5 : 4 : 4 : 2.",
        json_schema_extra=only_for("signal"),
    )
    views: Literal["equal", "by_frequency"] = Field(
        "equal",
        description="The test-time views: the symmetries and then shifts, counting equally, or "
        "the plain row and each kind of change, counting as often as training drew it.",
        json_schema_extra=only_for("signal") | only_when(**{"augment.draw": "one"}),
    )


class Signal(Settings):
    picture: Literal["auto", "spectrogram", "mel", "cqt", "cwt"] = Field(
        "auto",
        description="What an image network is shown. `auto` is `mel` for audio files. "
        "`cqt` is the constant-Q transform, and `cwt` that of Morlet wavelets. "
        "Whitening, filters, resampling and changes to the waveform do not apply to `mel`.",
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
        False,
        description="Divide by the mean spectrum of the fold's training rows; "
        "in a binary task, of its negatives.",
    )
    high_pass: float = Field(
        0, ge=0, description="Drop frequencies below this many Hz. Needs `data.sample_rate`."
    )
    low_pass: float = Field(
        0, ge=0, description="Drop frequencies above this many Hz, unless it is 0."
    )
    downsample: Count = Field(1, description="Keep one sample in this many, without aliasing.")
    resample: Hertz | None = Field(
        None, description="Any new sample rate, in Hz, instead of `downsample`."
    )
    band: tuple[Hertz, Hertz] | None = Field(
        None,
        description="The lowest and highest frequency, in Hz. By default "
        "`high_pass` and `low_pass`, or else 1% and 49% of the sample rate.",
        json_schema_extra=_FILTER_BANKS,
    )
    per_octave: Count | None = Field(
        None, description="Rows an octave. By default 48 and 64.", json_schema_extra=_FILTER_BANKS
    )
    hop: int = Field(
        8,
        ge=1,
        le=4096,
        description="The fewest samples between columns.",
        json_schema_extra=_FILTER_BANKS,
    )
    filter_scale: float = Field(
        0.25,
        gt=0,
        description="A kernel's length, beside one that tells two rows apart.",
        json_schema_extra=only_when(**{"signal.picture": "cqt"}),
    )
    window: Literal["flattop", "hann", "blackmanharris"] = Field(
        "flattop",
        description="The kernels' envelope.",
        json_schema_extra=only_when(**{"signal.picture": "cqt"}),
    )
    scaling: Literal["standardise", "log1p"] = Field(
        "standardise",
        description="Give each channel of a picture mean 0 and spread 1, "
        "or take log(1 + `log_gain` x) of a signal of spread 1.",
        json_schema_extra=_FILTER_BANKS,
    )
    log_gain: float = Field(
        1,
        gt=0,
        description="The larger it is, the more the loud parts are flattened.",
        json_schema_extra=only_when(**{"signal.scaling": "log1p"}),
    )
    frequency_channel: bool = Field(
        False, description="Add a plane to the picture that rises from -1 to 1 with frequency."
    )


class InputSettings(Settings):
    """How rows reach a network."""

    pixels: Literal["standardise", "unit", "mean_image"] = Field(
        "standardise",
        description="Give each channel mean 0 and spread 1 over the fold's training rows, scale "
        "from 0 to 1, or scale so and subtract their mean image. `frozen` always takes its "
        "backbone's own statistics.",
        json_schema_extra=only_for("image"),
    )
    augment: Augment = Augment()
    signal: Signal = Field(Signal(), json_schema_extra=only_for("signal"))
