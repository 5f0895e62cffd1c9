"""The speed of blending, beside each peer in one run.

python -m benchmarks.blend_speed {cma_es,greedy,bootstrap,whole} {large,small,wide,...}

`greedy` needs --autogluon PYTHON, an interpreter that has `autogluon.core`. `cma_es` needs `cma`.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.blend_data import SIZES, TEST_SHARE, competition, write_competition
from ensembling.blenders import BLENDERS
from ensembling.inputs import to_probabilities
from ensembling.metrics import METRICS
from ensembling.options import BlendOptions
from ensembling.pool import Pool
from ensembling.resampling import Resampler


def timed(work, repeats=1):
    """The least time of some repeats, and the result."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    return min(seconds), result


def scikit_learn(problem, labels, scores):
    if problem.metric == "log_loss":
        return log_loss(labels, scores, labels=range(scores.shape[1]))
    if scores.shape[1] > 1:
        return roc_auc_score(labels, scores, multi_class="ovr")
    return roc_auc_score(labels, scores[:, 0])


def in_double(scores):
    """So that scikit-learn's own rounding does not show as a difference."""
    scores = scores.astype(np.float64)
    return scores / scores.sum(axis=1, keepdims=True) if scores.shape[1] > 1 else scores


def fit(method, problem, members, given, **options):
    """The time from the members' probabilities to the weights, once the kernels are loaded."""

    def weights(of_problem, of_members):
        pool = Pool(of_problem, of_members, BlendOptions(**options))
        return BLENDERS[method].fit(pool.sample(method)).weights

    weights(*competition(problem.metric, problem.task.kind))
    return timed(lambda: weights(problem, members), given.repeats)


def compare(peer, theirs, ours):
    print(f"{peer}: {theirs:.3f} s   unshaken: {ours:.3f} s   ratio: {theirs / ours:.1f}")


def cma_es(size, given):
    import cma

    problem, members = competition(**size)
    task, labels, metric = problem.task, problem.train.labels, METRICS[problem.metric]
    logits = Pool(problem, members, BlendOptions()).sample("cma_es").stack

    def score(weights):
        blended = np.tensordot(weights.astype(np.float32), logits, 1)
        scores = blended if task.kind == "binary" else to_probabilities(task, blended)
        return scikit_learn(problem, labels, scores)

    def peer():
        search = cma.CMAEvolutionStrategy(np.ones(len(members)), 0.5, {"seed": 1, "verbose": -9})
        for _ in range(given.evaluations // search.popsize):
            points = search.ask()
            search.tell(points, [-metric.sign * score(one / len(members)) for one in points])
        return search.result.xbest / len(members)

    ours, weights = fit("cma_es", problem, members, given, evaluations=given.evaluations)
    theirs, their_weights = timed(peer)
    compare("cma with scikit-learn", theirs, ours)
    print(f"{problem.metric}: {score(their_weights):.7f} and {score(weights):.7f}")


def greedy(size, given):
    problem, members = competition(**size)
    stack, labels = np.stack([member.oof for member in members]), problem.train.labels
    ours, weights = fit("greedy", problem, members, given, inputs="probabilities", steps=25)
    with TemporaryDirectory() as scratch:
        np.savez(file := Path(scratch, "members.npz"), stack=stack, labels=labels)
        script = Path(__file__).with_name("blend_autogluon.py")
        command = [given.autogluon, script, file, problem.task.kind, problem.metric, "25"]
        peer = json.loads(subprocess.check_output(command).splitlines()[-1])
    compare("AutoGluon", peer["seconds"], ours)
    blends = (in_double(np.tensordot(one, stack, 1)) for one in (peer["weights"], weights))
    print(problem.metric, *(f"{scikit_learn(problem, labels, one):.9f}" for one in blends))


def bootstrap(size, given, n_draws=1000, n_checked=2):
    problem, members = competition(**{**size, "n_members": 24})
    task, truth, metric = problem.task, problem.train, METRICS[problem.metric]
    resampler, sizes = Resampler(truth, seed=0), [len(truth)]

    def draw(n):
        tallies = [metric.tally(task, truth, member.oof) for member in members]
        return resampler.scores(tallies, sizes, n, predictive=False)[0]

    draw(1)
    ours, scores = timed(lambda: draw(n_draws), given.repeats)
    rng = np.random.default_rng(0)

    def loop(draws):
        return [[scikit_learn(problem, truth.labels[r], m.oof[r]) for r in draws] for m in members]

    part, _ = timed(lambda: loop(rng.integers(len(truth), size=(n_checked, len(truth)))))
    compare(f"scikit-learn, scaled from {n_checked} draws", part * n_draws / n_checked, ours)
    members = [replace(member, oof=in_double(member.oof)) for member in members]
    (counts,) = resampler.counts(sizes, range(1), predictive=False)
    expected = loop([np.repeat(np.arange(len(truth)), counts[:, 0])])
    print(f"largest difference on the same draw: {np.abs(scores[:, :1] - expected).max():.1e}")


def whole(size, given):
    """The command, from CSV files to the report, in a process of its own."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_competition(folder, *competition(**size, n_test=round(size["n_rows"] * TEST_SHARE)))
        command = [Path(sys.executable).with_name("unshaken"), "blend", "--metric", size["metric"]]
        command += ["--oof", "predictions", "--target", "target.csv", "--out", "out"]
        # Linux hands a parent's peak memory down to its child, so a lean parent goes between.
        lean = [sys.executable, "-c", _REPORT_PEAK, *command]
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(folder / "compiled")}
        for run in range(given.repeats):
            started = time.perf_counter()
            printed = subprocess.check_output(lean, cwd=folder, env=environment)
            busy, peak = map(float, printed.split()[-2:])
            seconds, kind = time.perf_counter() - started, "again" if run else "first, compiling"
            print(
                f"{kind}: {seconds:.1f} s ({busy:.1f} s of CPU), {peak / 2**20:.2f} GiB at the peak"
            )


_REPORT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""

if __name__ == "__main__":
    benchmarks = {one.__name__: one for one in (cma_es, greedy, bootstrap, whole)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=benchmarks)
    parser.add_argument("sizes", choices=SIZES, nargs="+")
    parser.add_argument("--evaluations", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--autogluon", default=sys.executable)
    arguments = parser.parse_args()
    for name in arguments.sizes:
        print(f"{arguments.work}, {name}: {SIZES[name]}", flush=True)
        benchmarks[arguments.work](SIZES[name], arguments)
