"""Rows that belong together, such as a patient's two eyes: a group, and a side within it."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ensembling.csv_tables import find_column
from ensembling.errors import InputError
from ensembling.labels import filled_cells
from trainables.data.layout import Layout, PairColumns

Pairing = NDArray[np.int64]
"""(rows, 3): codes for the group and for the group's side, and the side's place among the known."""

_MOST_SIDES = 8


def describe(frame: pd.DataFrame, group: str, side: str, path: Path) -> PairColumns:
    """Where the sides are many, they are only names, and no model is told which is which."""
    sides = sorted(frame[find_column(frame, side, path)].unique())
    return PairColumns(group=group, side=side, sides=tuple(sides) * (len(sides) <= _MOST_SIDES))


def encode(frame: pd.DataFrame, columns: PairColumns, path: Path, first: int = 0) -> Pairing:
    """Codes start from `first`, so that rows of different tables never pair."""
    groups, sides = (
        filled_cells(frame, find_column(frame, name, path), path)
        for name in (columns.group, columns.side)
    )
    codes = groups.factorize()[0], pd.MultiIndex.from_arrays([groups, sides]).factorize()[0]
    known = pd.Index(columns.sides, dtype="str").get_indexer(pd.Index(sides))
    return np.column_stack([first + codes[0], first + codes[1], known]).astype(np.int64)


def pair_columns(layout: Layout) -> PairColumns:
    if layout.pairs is None:
        raise InputError(
            "pairing rows needs `group` and `side` under `data`, such as the patient and the eye."
        )
    return layout.pairs


class Partners:
    """Lays a row's features beside its partner's.

    Rows of one side of a group show the same thing, so they are averaged. The partner is the mean
    of the group's other rows. Where there are none, the row stands in for it.
    """

    def __init__(self, pairing: Pairing, columns: PairColumns, with_partner: bool = True) -> None:
        from scipy import sparse

        def sharing(codes: NDArray[Any]) -> Any:
            places = np.arange(len(codes)), np.unique(codes, return_inverse=True)[1]
            members = sparse.csr_array((np.ones(len(codes), np.float32), places))
            return members @ members.T

        own = sharing(pairing[:, 1])
        others = sharing(pairing[:, 0]) - own
        others = others + own * (others.sum(axis=1) == 0)[:, None]
        self._means = [
            sparse.csr_array(one / one.sum(axis=1)[:, None])
            for one in (own, others)[: 1 + with_partner]
        ]
        self._flags = (pairing[:, 2:] == np.arange(1, len(columns.sides))).astype(np.float32)

    def __call__(self, features: NDArray[Any], rows: NDArray[np.int64]) -> NDArray[np.float32]:
        """From (all rows, ..., width): own, partner's, and a flag for each side but the first."""
        shape, flat = (len(rows), *features.shape[1:]), features.reshape(len(features), -1)
        parts = [(means[rows] @ flat).reshape(shape) for means in self._means]
        flags = np.expand_dims(self._flags[rows], tuple(range(1, len(shape) - 1)))
        parts.append(np.broadcast_to(flags, (*shape[:-1], flags.shape[-1])))
        return np.concatenate(parts, axis=-1, dtype=np.float32)
