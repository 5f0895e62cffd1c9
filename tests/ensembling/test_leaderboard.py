import numpy as np
import pytest

from benchmarks.blend_data import competition
from benchmarks.leaderboard_coverage import coverage
from ensembling.leaderboard import simulate
from ensembling.metrics import METRICS
from ensembling.options import BlendOptions
from ensembling.resampling import Resampler
from ensembling.table import Task, Truth

N_ROWS = 1000


def board(misses, test_size=N_ROWS, alike=(), **options):
    """By MAE, of candidates given as their errors, so every score is a plain mean."""
    task, truth = Task("regression", "y"), Truth(np.arange(N_ROWS).astype(object), np.zeros(N_ROWS))
    tallies = {
        name: METRICS["mae"].tally(task, truth, one[:, None]) for name, one in misses.items()
    }
    return simulate(METRICS["mae"], truth, tallies, test_size, BlendOptions(**options), alike)


def errors(seed, mean=10.0):
    drawn = np.random.default_rng(seed).normal(size=N_ROWS)
    return mean + (drawn - drawn.mean()) / drawn.std()


@pytest.mark.parametrize("size", [30, 400, 200_000])
def test_draws_have_the_size_asked_for_and_keep_groups_whole(size):
    truth = competition(group_size=4)[0].train
    private, public = Resampler(truth, 0).counts([size, 7], range(5), predictive=True)
    assert list(private.sum(axis=0)) == [4 * size] * 5
    assert list(public.sum(axis=0)) == [4 * 7] * 5
    assert (private[::4] == private[3::4]).all()


@pytest.mark.parametrize("test_size", [250, 4000])
def test_the_intervals_of_a_mean_match_the_formulas(test_size):
    (one,) = board({"a": errors(0)}, test_size, public_share=0.2, draws=4000).standings
    n_private, n_public = 0.8 * test_size, 0.2 * test_size
    reach = 1.645 * np.sqrt(1 / N_ROWS + 1 / n_private)
    assert np.array(one.interval) - 10 == pytest.approx([-reach, reach], rel=0.08)
    reach = 1.645 * np.sqrt(1 / n_public + 1 / n_private)
    assert one.gap == pytest.approx((-reach, reach), rel=0.08)


def test_a_public_score_counts_like_that_many_more_rows():
    options = {"public_share": 0.5, "draws": 4000, "public_scores": {"a": 10.06, "b": 10.5}}
    near, far = board({"a": errors(0), "b": errors(1)}, 2 * N_ROWS, **options).standings
    reach = 1.645 * np.sqrt(1 / (2 * N_ROWS) + 1 / N_ROWS)
    assert near.given_public == pytest.approx((10.03 - reach, 10.03 + reach), abs=0.006)
    assert (near.public_is_odd, far.public_is_odd) == (False, True)


def test_the_finals_hedge_rather_than_take_the_two_best():
    found = board({"best": errors(0), "copy": errors(0) + 0.001, "other": errors(1, 10.01)})
    assert found.finals == ("best", "other")
    assert found.finals_gain > 0.01
    best, copy, other = (one.chance_best for one in found.standings)
    assert copy == 0
    assert best + other == pytest.approx(1)
    assert 0.35 < other < best


def test_two_names_for_one_submission_are_never_the_finals():
    misses = {"a": errors(0), "same file": errors(1, 10.001), "worse": errors(2, 10.05)}
    assert set(board(misses).finals) == {"a", "same file"}
    assert "worse" in board(misses, alike=("a", "same file")).finals


def test_a_clear_order_never_changes_and_ties_share():
    found = board({"a": errors(0), "twin": errors(0), "worse": errors(1, 12)})
    assert [one.chance_best for one in found.standings] == [0.5, 0.5, 0]
    assert {one.rank_change for one in found.standings} == {(0, 0)}


def test_two_groups_that_agree_by_luck_do_not_narrow_the_interval():
    task, misses = Task("regression", "y"), np.tile(errors(0)[:500], 2)[:, None]
    plain = Truth(np.arange(N_ROWS).astype(object), np.zeros(N_ROWS))
    grouped = Truth(plain.ids, plain.labels, groups=np.arange(N_ROWS) // 500)
    tallies = {"a": METRICS["mae"].tally(task, plain, misses)}
    by_rows, by_groups = (
        simulate(METRICS["mae"], truth, tallies, N_ROWS, BlendOptions()).standings[0].interval
        for truth in (plain, grouped)
    )
    assert by_groups == by_rows


def test_without_a_public_board_there_is_only_the_private_one():
    found = board({"a": errors(0)}, public_share=0)
    assert found.public is None
    assert found.standings[0].gap is None


@pytest.mark.parametrize(("ratio", "group_size"), [(0.25, 1), (4, 10)])
def test_the_interval_holds_the_private_score_nine_times_in_ten(ratio, group_size):
    options = BlendOptions(method="mean", draws=128)
    held = coverage("auc", ratio, group_size, n_rows=400, n_competitions=100, options=options)
    assert 0.82 <= held <= 0.97
