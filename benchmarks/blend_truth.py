"""Checks of the reported score: members of pure noise, and real members against separate rows.

python benchmarks/blend_truth.py [--real kmnist_24_models.npz]

The `.npz` holds `models`; `oof` and `test` as (models, rows, classes); `y`, `fold` and `y_test`.
"""

import argparse
from dataclasses import replace

import numpy as np

from ensembling.metrics import METRICS
from ensembling.options import BlendOptions
from ensembling.outcome import blend_members
from ensembling.table import Member, Problem, Task, Truth


def noise_members(seed, n_rows=1000, n_members=200):
    rng, rows = np.random.default_rng(seed), np.arange(n_rows)
    truth = Truth(rows.astype(str).astype(object), rng.permutation(rows % 2), rows % 5)
    members = [Member(f"noise{at}", rng.random((n_rows, 1))) for at in range(n_members)]
    return Problem(Task("binary", "y", ("0", "1")), "auc", "id", truth), members


def report_noise(n_repeats):
    found = []
    for seed in range(n_repeats):
        outcome = blend_members(*noise_members(seed), BlendOptions(draws=64))
        fitted = [outcome.methods[name].in_sample for name in ("greedy", "weights")]
        found.append([outcome.score, max(outcome.member_scores.values()), *fitted])
    print(f"AUC with 200 members of noise on 1,000 rows, mean and spread over {n_repeats} seeds")
    names = ("reported", "best member", "greedy, in sample", "weights, in sample")
    for name, scores in zip(names, np.transpose(found), strict=True):
        print(f"  {name:20} {scores.mean():.4f} +- {scores.std(ddof=1):.4f}")


def report_real(path):
    saved = np.load(path)
    task = Task("multiclass", "y", tuple(map(str, range(saved["oof"].shape[2]))))
    train, test = (
        Truth(np.arange(len(y)).astype(str).astype(object), y.astype(np.int64))
        for y in (saved["y"], saved["y_test"])
    )
    members = [
        Member(str(name), oof, scores)
        for name, oof, scores in zip(saved["models"], saved["oof"], saved["test"], strict=True)
    ]
    for name in ("log_loss", "accuracy"):
        problem = Problem(task, name, "id", replace(train, folds=saved["fold"]), test.ids)
        outcome = blend_members(problem, members, BlendOptions(method="all"))
        print(f"\nBlended for {name}: auto chose {outcome.method}, estimate {outcome.score:.4f}")
        rivals = {method: outcome.predict("test", method) for method in outcome.methods}
        rivals["plain mean"] = saved["test"].mean(axis=0)
        for metric in (METRICS["log_loss"], METRICS["accuracy"]):
            best = max(members, key=lambda m, by=metric: by.sign * by.score(task, test, m.test))
            rivals[f"best member by test {metric.name}"] = best.test
        print(f"  {'on the test rows':30} log loss, and minus auto's   accuracy, and minus auto's")
        for rival, scores in rivals.items():
            cells = []
            for metric in (METRICS["log_loss"], METRICS["accuracy"]):
                theirs, ours = (
                    metric.by_row(task, test.labels, metric.answers(task, one.astype(float))) * 1.0
                    for one in (scores, outcome.predict("test"))
                )
                error = (theirs - ours).std(ddof=1) / np.sqrt(len(test))
                cells.append(f"{theirs.mean():.4f} {(theirs - ours).mean():+.4f} +- {error:.4f}")
            print(f"  {rival:30} {'     '.join(cells)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", help="an .npz of real members' predictions")
    parser.add_argument("--repeats", type=int, default=20)
    arguments = parser.parse_args()
    if arguments.repeats:
        report_noise(arguments.repeats)
    if arguments.real:
        report_real(arguments.real)
