"""Paired bootstrap draws: every candidate is scored on the same resampled rows or groups."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ensembling.metrics.base import Counts, Floats, Tally
from ensembling.parallel import in_parallel
from ensembling.table import Truth

_SIDE_BY_SIDE = 64
_TILE = 4096
_MOST_FOR_BYTES = 5
"""Up to this many picks a unit, the chance that a count passes 255 is under 1e-20."""


class Resampler:
    """Draws units with replacement: whole groups where there are groups, and otherwise rows."""

    def __init__(self, truth: Truth, seed: int) -> None:
        self._seed, self._units, self.n_units = seed, None, len(truth)
        if truth.groups is not None and np.ptp(truth.groups):
            present, self._units = np.unique(truth.groups, return_inverse=True)
            self.n_units = len(present)

    def scores(
        self, tallies: Sequence[Tally], sizes: Sequence[int], n_draws: int, *, predictive: bool
    ) -> Floats:
        """(sizes, candidates, draws): the scores on a set of units of each size, in each draw."""

        def score_block(first: int) -> Floats:
            draws = range(first, min(first + _SIDE_BY_SIDE, n_draws))
            boards = self.counts(sizes, draws, predictive=predictive)
            return np.array([[tally.resampled(counts) for tally in tallies] for counts in boards])

        return np.concatenate(in_parallel(score_block, range(0, n_draws, _SIDE_BY_SIDE)), axis=2)

    def counts(self, sizes: Sequence[int], draws: range, *, predictive: bool) -> list[Counts]:
        """The counts of these draws, for each size.

        The plain bootstrap takes the rows for the whole population. A `predictive` draw allows for
        their being a sample too: each pick goes back with a copy of itself (Polya's urn). That is
        the same as drawing a population by the Bayesian bootstrap, and all the sets from that one.
        """
        from ensembling.kernels import count_picks

        ends = np.cumsum([0, *sizes])
        dtype = np.uint8 if ends[-1] <= _MOST_FOR_BYTES * self.n_units else np.uint32
        by_draw = [np.zeros((len(draws), self.n_units), dtype) for _ in sizes]
        chances, picks = np.empty(ends[-1]), np.empty(ends[-1], np.uint32)
        rng = np.random.default_rng([self._seed, draws.start])
        for at in range(len(draws)):
            rng.random(out=chances)
            for counts, start, stop in zip(by_draw, ends, ends[1:], strict=False):
                count_picks(chances, int(predictive), picks, start, stop, counts[at])
        return [self._by_row(by_draw.pop(0)) for _ in sizes]

    def _by_row(self, by_draw: NDArray[np.unsignedinteger]) -> Counts:
        by_unit = np.empty(by_draw.shape[::-1], by_draw.dtype)
        for start in range(0, self.n_units, _TILE):  # A tile at a time stays in the cache.
            by_unit[start : start + _TILE] = by_draw[:, start : start + _TILE].T
        return by_unit if self._units is None else by_unit[self._units]
