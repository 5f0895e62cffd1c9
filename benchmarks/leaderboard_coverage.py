"""How often the 90% interval holds the private score, over simulated competitions.

python -m benchmarks.leaderboard_coverage [--metric auc] [--competitions 1000]

Each competition has new rows and members. The blend sees the training rows only; its private score
is then computed on fresh rows.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from benchmarks.blend_data import competition
from ensembling.options import BlendOptions
from ensembling.outcome import blend_members


def is_held(seed, metric, ratio, group_size, n_rows, options):
    n_test = round(ratio * n_rows)
    problem, members = competition(
        metric, n_rows=n_rows, n_test=n_test, group_size=group_size, seed=seed
    )
    outcome = blend_members(problem, members, options.model_copy(update={"seed": seed}))
    n_private = round((1 - options.public_share) * n_test / group_size) * group_size
    private, rule = np.arange(n_private), outcome.blend.rule
    answers = rule.answers(outcome.predict("test")[private])
    score = rule.metric.tally(problem.task, problem.solution.take(private), answers).score()
    low, high = outcome.leaderboard.standings[0].interval
    return low <= score <= high


def coverage(metric, ratio, group_size, n_rows, n_competitions, options, mapper=map):
    case = partial(
        is_held, metric=metric, ratio=ratio, group_size=group_size, n_rows=n_rows, options=options
    )
    first_seed = round(ratio * 4) * 10**6 + group_size * 10**4
    return np.mean(list(mapper(case, range(first_seed, first_seed + n_competitions))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--metric", default="auc")
    parser.add_argument("--competitions", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=800)
    parser.add_argument("--ratios", type=float, nargs="+", default=[0.25, 1, 4])
    parser.add_argument("--group-sizes", type=int, nargs="+", default=[1, 10])
    given = parser.parse_args()
    with ProcessPoolExecutor() as processes:
        for size in given.group_sizes:
            for ratio in given.ratios:
                case = given.metric, ratio, size, given.rows, given.competitions
                held = coverage(*case, BlendOptions(), partial(processes.map, chunksize=10))
                print(f"{given.metric}, groups of {size}, test {ratio:g} x: {held:.1%}", flush=True)
