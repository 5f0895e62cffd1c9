"""Composing pages from a folder of glyphs, in columns that follow a text."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from ensembling.boxes.cells import shown_name
from ensembling.errors import InputError
from ensembling.storage import atomically
from ensembling.submission import write_csv
from trainables.data import decoding
from trainables.data.layout import Layout
from trainables.data.listing import list_class_folders
from trainables.settings import Count, Settings

TEST_BOOK = "test"
_GLYPH = Layout(kind="image", shape=(1, 64, 64), fit="pad")
_TEST_SHARE = 0.2
_GLYPH_SIDE, _PITCH = 32, 36
_WORDS_A_CLASS = 1.5

Glyphs = Mapping[str, Sequence[NDArray[Any]]]
"""By class: ink from 0 to 255."""


class Composition(Settings):
    train: int = Field(240, ge=2, le=100_000)
    test: Count = Field(40, le=100_000)
    books: int = Field(6, ge=2, le=100)
    size: int = Field(256, ge=2 * _PITCH, le=4096)
    seed: int = Field(0, ge=0)


def compose(glyphs: Path, folder: Path, text: Path | None, settings: Composition) -> None:
    """Writes the Kuzushiji competition's layout, and the test pages' boxes in `solution.csv`."""
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} is not empty. Name a new folder.")
    rng = np.random.default_rng(settings.seed)
    by_book = deal(_read_glyphs(glyphs), min(settings.books, settings.train), rng)
    classes = sorted({name for book in by_book.values() for name in book})
    words = _made_up_text(classes, rng) if text is None else _read_text(text, classes, by_book)
    books = itertools.cycle(book for book in by_book if book != TEST_BOOK)
    parts = {"train": itertools.islice(books, settings.train), "test": [TEST_BOOK] * settings.test}
    with atomically(folder) as draft:
        tables = {}
        for part, page_books in parts.items():
            (images := draft / f"{part}_images").mkdir(parents=True)
            rows = []
            for number, book in enumerate(page_books):
                page, cell = _page(by_book[book], words, settings.size, rng)
                page.save(images / f"{book}_{number:05d}.png")
                rows.append((f"{book}_{number:05d}", cell))
            tables[part] = pd.DataFrame(rows, columns=["image_id", "labels"])
        write_csv(draft / "train.csv", tables["train"])
        write_csv(draft / "solution.csv", tables["test"])
        write_csv(draft / "sample_submission.csv", tables["test"].assign(labels=""))


def deal(glyphs: Glyphs, n_books: int, rng: np.random.Generator) -> dict[str, Glyphs]:
    """No glyph is in two books, so neither a fold nor the test pages share one with the rest."""
    books: dict[str, dict[str, list[NDArray[Any]]]] = defaultdict(lambda: defaultdict(list))
    turns = itertools.cycle(f"{number + 1:03d}" for number in range(n_books))
    for name, some in glyphs.items():
        for place, at in enumerate(rng.permutation(len(some))):
            is_test = place < round(_TEST_SHARE * len(some))
            books[TEST_BOOK if is_test else next(turns)][name].append(some[at])
    if len(books) <= n_books:
        raise InputError(f"There are too few glyphs for {n_books} books and the test pages.")
    return {name: dict(book) for name, book in sorted(books.items())}


def _read_glyphs(folder: Path) -> Glyphs:
    """Exact copies count once. The border of a glyph is its paper, whether light or dark."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    listing = list_class_folders(folder.resolve(), "file", "label", skip=())
    glyphs, seen = defaultdict(list), set()
    for name, (pixels,) in zip(
        listing.frame["label"], decoding.decode(listing.items, _GLYPH), strict=True
    ):
        paper = np.median([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
        ink = np.abs(pixels - paper)
        if ink.any() and (key := hashlib.sha256(pixels.tobytes()).digest()) not in seen:
            seen.add(key)
            glyphs["_".join(name.split())].append((255 * ink / ink.max()).astype(np.uint8))
    return glyphs


def _made_up_text(classes: Sequence[str], rng: np.random.Generator) -> Iterator[str]:
    """Words of two to four characters, some commoner than others, in random order."""
    lengths = rng.integers(2, 5, round(_WORDS_A_CLASS * len(classes)))
    letters = rng.permutation(np.resize(np.array(classes), lengths.sum()))
    words = np.split(letters, lengths.cumsum()[:-1])
    chances = 1 / (10 + np.arange(len(words)))
    while True:
        yield from map(str, words[rng.choice(len(words), p=chances / chances.sum())])


def _read_text(path: Path, classes: Sequence[str], by_book: Mapping[str, Glyphs]) -> Iterator[str]:
    """Its characters that have glyphs, starting again at the end."""
    names = {shown_name(name): name for name in classes}
    try:
        text = [names[one] for one in path.read_text(encoding="utf-8-sig") if one in names]
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text.") from None
    if any(book.keys().isdisjoint(text) for book in by_book.values()):
        raise InputError(
            f"Too few characters of {path} have glyphs. Name each class folder by its character, "
            "or by its code point, as in U+4E00."
        )
    return itertools.cycle(text)


def _page(
    glyphs: Glyphs, text: Iterator[str], side: int, rng: np.random.Generator
) -> tuple[Image.Image, str]:
    ink, boxes = np.zeros((side, side), np.uint8), []
    for centre in range(side - _PITCH + rng.integers(_PITCH // 3), _PITCH // 2, -_PITCH):
        top, end = rng.integers(2, _PITCH // 2), side * min(1, rng.uniform(0.5, 3))
        while top + _PITCH < end:
            name = next(name for name in text if name in glyphs)
            mark = _mark(glyphs[name][int(rng.integers(len(glyphs[name])))], rng)
            height, width = mark.shape
            left = centre - width // 2 + rng.integers(-1, 2)
            spot = ink[top : top + height, left : left + width]
            np.maximum(spot, mark, out=spot)
            boxes.append(f"{name} {left} {top} {width} {height}")
            top += height + rng.integers(1, 7)
    paper = rng.uniform(190, 245) * np.array([1, 0.95, rng.uniform(0.75, 0.9)])
    colours = paper * (1 - rng.uniform(0.7, 0.95) / 255 * ink[..., None]) + rng.normal(
        0, 4, (side, side, 1)
    )
    return Image.fromarray(colours.clip(0, 255).astype(np.uint8)), " ".join(boxes)


def _mark(glyph: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """At a random size, and cut down to its ink."""
    side = round(_GLYPH_SIDE * rng.uniform(0.8, 1.05))
    resized = Image.fromarray(glyph).resize((side, side), Image.Resampling.LANCZOS)
    return np.asarray(resized.crop(resized.point(lambda ink: ink > 32).getbbox()))
