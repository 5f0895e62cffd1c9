"""Image files to square uint8 arrays."""

import math
import statistics
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFilter, ImageOps

from trainables.data.arrays import ArrayRow, Item
from trainables.data.layout import Layout, TooNarrowError

if TYPE_CHECKING:
    from trainables.data.spec import DataSpec

SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
MOST_PIXELS = 80_000_000
_LARGEST_DEFAULT_SIDE, _LARGEST_BOXED_SIDE = 256, 768


class Facts(NamedTuple):
    channels: int
    side: int
    """The longer one."""
    array_peak: float
    deep_white: int


def inspect(item: Item) -> Facts:
    """Grey pictures are often saved as colour, so the pixels decide and not the header."""
    peak = float(item.load().max()) if isinstance(item, ArrayRow) else 0.0
    with _open(item, white=1 if peak <= 1 else 255) as opened:
        side, deep_white = max(opened.size), _deep_white(opened)
        has_colour = _has_colour(_pixels(opened, _LARGEST_DEFAULT_SIDE, deep_white))
    return Facts(3 if has_colour else 1, side, peak, deep_white)


def layout(samples: Sequence[Facts], spec: DataSpec) -> Layout:
    median = statistics.median(facts.side for facts in samples)
    is_boxed = spec.task == "detection"
    largest = _LARGEST_BOXED_SIDE if is_boxed else _LARGEST_DEFAULT_SIDE
    side = spec.size or min(largest, 4 * math.ceil(max(median, 8) / 4))
    channels = max(facts.channels for facts in samples)
    white = 1 if 0 < max(facts.array_peak for facts in samples) <= 1 else 255
    return Layout(
        kind="image",
        shape=(channels, side, side),
        fit=spec.fit,
        crop=spec.crop,
        array_white=white,
        deep_white=max(facts.deep_white for facts in samples),
        is_boxed=is_boxed,
    )


def decode(item: Item, layout: Layout, lossless: bool) -> NDArray[Any]:
    channels, side, _ = layout.shape
    with _open(item, layout.array_white) as opened:
        if lossless and (needed := _deep_white(opened)) > layout.deep_white:
            raise TooNarrowError(layout.model_copy(update={"deep_white": needed}))
        image = _pixels(opened, side, layout.deep_white)
    if channels == 1 and lossless and _has_colour(image):
        raise TooNarrowError(layout.model_copy(update={"shape": (3, side, side)}))
    image = image.convert("L" if channels == 1 else "RGB")
    if layout.crop == "eye":
        image = image.crop(eye_box(image))
    if layout.fit == "stretch":
        width = height = side
    else:
        width, height = (max(1, round(side * edge / max(image.size))) for edge in image.size)
    kernel = Image.Resampling.LANCZOS if layout.is_boxed else Image.Resampling.BICUBIC
    resized = image.resize((width, height), kernel)
    pixels = np.asarray(resized).reshape(height, width, channels).transpose(2, 0, 1)
    return pixels if width == height else _pad_square(pixels, side)


def original_size(item: Item) -> tuple[float, float]:
    """From the header alone. A bad file has none, and is left for decoding to name."""
    try:
        with _open(item, white=math.inf) as opened:
            width, height = opened.size
            is_turned = opened.getexif().get(ExifTags.Base.Orientation, 1) > 4
    except Exception:  # Decoders raise almost anything on a damaged file.
        return math.nan, math.nan
    return (height, width) if is_turned else (width, height)


def eye_box(image: Image.Image) -> tuple[int, int, int, int]:
    """Team o_O's rule: what is brighter than the margins, or else the central square."""
    width, height = image.size
    if width > 1.2 * height:
        blurred, margin = (
            np.atleast_3d(np.asarray(image.filter(ImageFilter.BLUR))),
            max(1, width // 32),
        )
        ground = np.maximum(
            *(blurred[:, at].max(axis=(0, 1)) for at in (np.s_[:margin], np.s_[-margin:]))
        )
        box = Image.fromarray((blurred > ground.astype(np.int16) + 10).any(axis=2)).getbbox()
        if box and min(box[2] - box[0], box[3] - box[1]) >= 0.8 * height:
            return box
    side = min(width, height)
    left, top = (width - side) // 2, (height - side) // 2
    return left, top, left + side, top + side


def _open(item: Item, white: float) -> Image.Image:
    if isinstance(item, ArrayRow):
        return _from_array(item.load(), white)
    with warnings.catch_warnings(action="ignore"):  # Pillow's own limit is above ours.
        image = Image.open(item)
    if image.width * image.height > MOST_PIXELS:
        image.close()
        raise ValueError(f"{image.width} x {image.height} is over {MOST_PIXELS:,} pixels")
    return image


def _from_array(values: NDArray[Any], white: float) -> Image.Image:
    if values.ndim == 3 and values.shape[-1] > 4:
        values = values.transpose(1, 2, 0)
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values are outside 0 to {white:g}")
    pixels = np.rint(values * (255 / white)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _pixels(opened: Image.Image, side: int, deep_white: int) -> Image.Image:
    """Upright, in mode L or RGB."""
    opened.draft(None, (2 * side, 2 * side))  # A large JPEG can decode at a part of its size.
    ImageOps.exif_transpose(opened, in_place=True)
    image = _eight_bit(opened, deep_white)
    return image.convert("L" if Image.getmodebase(image.mode) == "L" else "RGB")


def _has_colour(image: Image.Image) -> bool:
    if image.mode == "L":
        return False
    red, green, blue = (band.tobytes() for band in image.split())
    return not red == green == blue


def _deep_white(image: Image.Image) -> int:
    """The largest value of the fewest bits that hold an image of 16."""
    peak = int(np.asarray(image).max()) if image.mode.startswith("I") else 0
    return int(2 ** min(16, max(8, peak.bit_length())) - 1)


def _eight_bit(image: Image.Image, deep_white: int) -> Image.Image:
    """Pillow's own conversion clips deep images, and shows what lies under transparent pixels."""
    if image.mode.startswith("I") or image.mode == "F":
        white, values = 1 if image.mode == "F" else 65535, np.asarray(image)
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"its values are outside 0 to {white}; save it with 8 or 16 bits")
        scaled = values * (255 / min(white, deep_white))
        return Image.fromarray(np.rint(scaled.clip(0, 255)).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def _pad_square(pixels: NDArray[Any], side: int) -> NDArray[Any]:
    """Centres the image on its own border's median colour, so that padding draws no edge."""
    channels, height, width = pixels.shape
    border = np.concatenate([pixels[:, 0], pixels[:, -1], pixels[:, :, 0], pixels[:, :, -1]], 1)
    square = np.empty((channels, side, side), np.uint8)
    square[:] = np.sort(border)[:, border.shape[1] // 2, None, None]
    top, left = (side - height) // 2, (side - width) // 2
    square[:, top : top + height, left : left + width] = pixels
    return square
