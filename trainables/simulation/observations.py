"""A labelled data set: detector noise, half of it with a merger hidden inside."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, field_validator

from trainables.digests import seed_from
from trainables.simulation.noise import draw_noise
from trainables.simulation.segment import SAMPLE_RATE, SHAPE, STRAIN_UNIT
from trainables.simulation.signals import draw_signals

__all__ = ["SAMPLE_RATE", "SHAPE", "Observations", "Part", "Simulation", "catalogue", "observe"]

Part = Literal["train", "test"]
_Snr = Annotated[float, Field(gt=0, le=1000)]

# Both sizes fix the order of the random draws, so changing either changes a seed's data.
_CHUNK_ROWS = 256
_BATCH_ROWS = 32  # Few enough for the intermediate arrays to stay in the CPU's cache.
_ID_BITS = 40


class Simulation(BaseModel):
    """The size and difficulty of a simulated data set."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    train: int = Field(default=6000, ge=2, le=10_000_000, description="Labelled samples.")
    test: int = Field(default=3000, ge=2, le=10_000_000, description="Samples with hidden labels.")
    snr: tuple[_Snr, _Snr] = Field(
        default=(4.0, 14.0),
        description="Lowest and highest optimal signal-to-noise ratio over the three detectors.",
    )
    seed: int = Field(default=0, ge=0, lt=2**32, description="The same seed gives the same data.")

    @field_validator("snr")
    @classmethod
    def _lowest_first(cls, snr: tuple[float, float]) -> tuple[float, float]:
        if snr[0] > snr[1]:
            raise ValueError(f"the lowest ratio comes first, as in [{snr[1]:g}, {snr[0]:g}]")
        return snr


@dataclass(frozen=True)
class Observations:
    ids: list[str]
    strain: NDArray[np.float32]  # (rows, 3, 4096), of order 1e-20: rescale before squaring.
    labels: NDArray[np.int64]  # 1 where there is a merger.


def catalogue(simulation: Simulation, part: Part) -> tuple[list[str], NDArray[np.int64]]:
    """One part's ids and labels, which take no time to draw."""
    stream, rows = {"train": (0, simulation.train), "test": (1, simulation.test)}[part]
    random = np.random.default_rng([simulation.seed, stream])
    ids = [_id(2 * row + stream, simulation.seed) for row in range(rows)]
    return ids, random.permutation(np.arange(rows, dtype=np.int64) % 2)


def observe(simulation: Simulation, part: Part) -> Iterator[Observations]:
    """One part of the data set, in chunks. It does not depend on the size of the other part."""
    ids, all_labels = catalogue(simulation, part)
    generator = torch.Generator().manual_seed(seed_from(simulation.seed, part))
    for start in range(0, len(ids), _CHUNK_ROWS):
        labels = all_labels[start : start + _CHUNK_ROWS]
        strain = np.empty((len(labels), *SHAPE), dtype=np.float32)
        for first in range(0, len(labels), _BATCH_ROWS):
            batch = slice(first, first + _BATCH_ROWS)
            scaled = _draw_strain(torch.from_numpy(labels[batch] == 1), simulation.snr, generator)
            np.multiply(scaled.numpy(), STRAIN_UNIT, out=strain[batch])
        yield Observations(ids[start : start + _CHUNK_ROWS], strain, labels)


def _draw_strain(
    has_merger: torch.Tensor, snr_range: tuple[float, float], generator: torch.Generator
) -> torch.Tensor:
    strain = draw_noise(len(has_merger), generator)
    snr = torch.empty(int(has_merger.sum())).uniform_(*snr_range, generator=generator)
    strain[has_merger] += draw_signals(snr, generator)
    return strain


def _id(serial: int, seed: int) -> str:
    """Scrambles a serial number. Every step can be undone, so no two serials share an id."""
    for odd_factor in (0x9E3779B97F, 0xBF58476D1D, 0x94D049BB13):
        serial = (serial + seed + 1) * odd_factor % 2**_ID_BITS
        serial ^= serial >> (_ID_BITS // 2)
    return f"{serial:010x}"
