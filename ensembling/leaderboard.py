"""The leaderboard simulator: how candidates would score on public and private boards.

It models the luck of which rows land in the training set and on each board. It cannot see a
shift in the data.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.special import ndtr, stdtrit

from ensembling.metrics.base import Floats, Metric, Tally
from ensembling.options import BlendOptions
from ensembling.resampling import Resampler
from ensembling.table import Truth

LEVEL = 0.9
FEW_GROUPS = 10

Range = tuple[float, float]


@dataclass(frozen=True)
class Standing:
    name: str
    score: float
    """On the labelled rows."""
    interval: Range
    """Of the private score."""
    chance_best: float
    """Of having the best private score among the candidates. Ties share."""
    gap: Range | None = None
    """The interval of the private score minus the public one."""
    rank_change: Range | None = None
    """The interval of the places gained from the public board to the private one."""
    public_score: float | None = None
    given_public: Range | None = None
    """The interval of the private score, once `public_score` has been seen."""
    public_is_odd: bool = False
    """Fewer than 1 in 100 draws stray as far as `public_score`, which suggests a shift."""


@dataclass(frozen=True)
class Leaderboard:
    standings: list[Standing]
    finals: tuple[str, ...]
    """The two submissions whose better private score is expected to be best."""
    finals_gain: float
    """What the second is expected to add to the first."""
    private: Floats
    """(candidates, draws)."""
    public: Floats | None
    test_size: int
    n_units: int
    """The groups or rows that were resampled."""


def simulate(
    metric: Metric,
    truth: Truth,
    tallies: Mapping[str, Tally],
    test_size: int,
    options: BlendOptions,
    alike: Collection[str] = (),
) -> Leaderboard:
    """`tallies` hold predictions for `truth`'s rows that were made without those rows' labels.

    The candidates in `alike` would submit the same file, so they cannot be the two finals.
    """
    resampler = Resampler(truth, options.seed)
    n_test = test_size * resampler.n_units / len(truth)
    shares = [share for share in (1 - options.public_share, options.public_share) if share]
    sizes = [max(1, round(share * n_test)) for share in shares]
    boards = resampler.scores(list(tallies.values()), sizes, options.draws, predictive=True)

    scores = np.array([tally.score() for tally in tallies.values()])
    # A small board may hold one class only, and then has no score.
    boards = boards[:, :, np.isfinite(boards[0]).all(axis=0)]
    private = boards[0] if boards.size else scores[:, None]
    paired = boards[:, :, np.isfinite(boards).all(axis=(0, 1))]
    tail = _tail(resampler.n_units)

    merit = metric.sign * private
    on_top = merit == merit.max(axis=0)
    chances = (on_top / on_top.sum(axis=0)).mean(axis=1)
    has_public = len(paired) == 2 and paired.shape[2] > 2
    places = _places(metric.sign * paired)
    by_rows = None
    if resampler.n_units < min(FEW_GROUPS, len(truth)):
        # A few groups can agree by luck, but the noise of their rows is there all the same.
        by_rows = simulate(metric, replace(truth, groups=None), tallies, test_size, options)
    standings = []
    for at, name in enumerate(tallies):
        interval = _range(private[at], tail) if boards.size else (np.nan, np.nan)
        if by_rows:
            ends = np.array([interval, by_rows.standings[at].interval])
            interval = float(np.fmin(*ends[:, 0])), float(np.fmax(*ends[:, 1]))
        plain = (name, float(scores[at]), interval, float(chances[at]))
        if not has_public:
            standings.append(Standing(*plain))
            continue
        (own_private, own_public), seen = paired[:, at], options.public_scores.get(name)
        gap = _range(own_private - own_public, tail)
        moves = _range(places[1, at] - places[0, at], tail)
        given = (None, False) if seen is None else _given(own_private, own_public, seen, tail)
        standings.append(Standing(*plain, gap, moves, seen, *given))

    finals = _best_pair(merit, {at for at, name in enumerate(tallies) if name in alike})
    return Leaderboard(
        standings=standings,
        finals=tuple(standings[at].name for at in finals),
        finals_gain=float(merit[finals].max(axis=0).mean() - merit[finals[0]].mean()),
        private=private,
        public=boards[1] if has_public else None,
        test_size=test_size,
        n_units=resampler.n_units,
    )


def _tail(n_units: int) -> float:
    """The share of draws to leave out at each end.

    A bootstrap of few units is too narrow: it underrates the variance, and takes it as known.
    Reading further into the tails, as far as Student's t would, allows for both.
    """
    n_units = max(n_units, 2)
    reach = stdtrit(n_units - 1, (1 + LEVEL) / 2) * np.sqrt((n_units + 1) / (n_units - 1))
    return float(ndtr(-reach))


def _range(draws: Floats, tail: float) -> Range:
    low, high = np.quantile(draws, [tail, 1 - tail], method="weibull")
    return float(low), float(high)


def _places(merit: Floats) -> Floats:
    """From 0 for the best, along the axis of candidates. Ties share the better place."""
    return np.asarray((merit[:, None] > merit[:, :, None]).sum(axis=2), np.float64)


def _given(private: Floats, public: Floats, seen: float, tail: float) -> tuple[Range, bool]:
    """The boards share a population, so a public score moves the private one along a line."""
    covariance = np.cov(private, public)
    slope = covariance[0, 1] / covariance[1, 1] if covariance[1, 1] else 0.0
    low, high = _range(public, 0.005)
    return _range(private + slope * (seen - public), tail), not low <= seen <= high


def _best_pair(merit: Floats, alike: set[int]) -> list[int]:
    """By the expected maximum, the better one first. Equal pairs go to the better partner."""
    means = merit.mean(axis=1)
    order = [int(at) for at in np.argsort(-means, kind="stable")]
    pairs = [list(pair) for pair in combinations(order, 2) if set(pair) != alike] or [order]
    return max(pairs, key=lambda pair: merit[pair].max(axis=0).mean())
