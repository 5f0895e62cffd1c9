"""The unit of work: one stage of one fold, stored whole under a key, and never trained twice."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from filelock import BaseFileLock, FileLock
from numpy.typing import NDArray

from ensembling.boxes.pages import are_pages, counts_of, joined, parted
from ensembling.storage import atomically
from ensembling.table import Scores
from trainables.digests import code_version
from trainables.names import CHECKPOINTS

WEIGHTS = "weights.safetensors"
_COUNTS = ".counts"
"""Beside the boxes of all a part's pages: how many each page has."""


@dataclass(frozen=True)
class Fitted:
    """What a stage hands back."""

    predictions: dict[str, Scores]
    """By the parts of `Fold.to_predict`. A stage that is not the last may choose its own."""
    weights: bytes
    """In the safetensors format."""
    curves: dict[str, list[float]]
    seconds_a_row: float
    """Of predicting."""
    needs_earlier: bool = False
    """Whether predicting runs the stage before, too. If not, these weights are all it takes."""


class Unit:
    def __init__(self, store: Path, key: str) -> None:
        self.key = key
        self.folder = store / key
        self.weights = self.folder / WEIGHTS
        """The one file of a unit that the cap on weights may remove."""
        self.checkpoint = store / CHECKPOINTS / f"{code_version()}-{key}.pt"

    def lock(self) -> BaseFileLock:
        return FileLock(self.folder.parent / ".locks" / self.key, thread_local=False)

    def save(self, fitted: Fitted, seconds: float) -> None:
        arrays: dict[str, Any] = dict(fitted.predictions)
        for part, pages in fitted.predictions.items():
            if are_pages(pages):
                arrays |= {part: joined(pages), part + _COUNTS: counts_of(pages)}
        with atomically(self.folder) as draft:
            draft.mkdir()
            np.savez(draft / "predictions.npz", **arrays)
            (draft / WEIGHTS).write_bytes(fitted.weights)
            facts = {
                "seconds": seconds,
                "curves": fitted.curves,
                "seconds_a_row": fitted.seconds_a_row,
                "needs_earlier": fitted.needs_earlier,
            }
            (draft / "unit.json").write_text(json.dumps(facts), encoding="utf-8")

    def predictions(self, part: str) -> Scores:
        with np.load(self.folder / "predictions.npz") as parts:
            scores: NDArray[Any] = parts[part]
            return parted(scores, parts[part + _COUNTS]) if part + _COUNTS in parts else scores

    @property
    def seconds(self) -> float:
        return float(self._facts["seconds"])

    @property
    def curves(self) -> dict[str, list[float]]:
        return dict(self._facts["curves"])

    @property
    def seconds_a_row(self) -> float:
        return float(self._facts["seconds_a_row"])

    @property
    def needs_earlier(self) -> bool:
        return bool(self._facts["needs_earlier"])

    @cached_property
    def _facts(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "unit.json").read_bytes()))


def predicting_units(store: Path, chain: Sequence[str]) -> list[Unit]:
    """The end of a fold's chain that predicting replays."""
    units = [Unit(store, key) for key in chain]
    first = max(at for at, unit in enumerate(units) if not unit.needs_earlier)
    return units[first:]
