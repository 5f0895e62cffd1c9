"""The three commands on a task, with no edit to the spec, scored on rows that they never saw.

python -m benchmarks.held_out DATA SOLUTION.csv METRIC BUDGET OUT [SPEC]

SOLUTION.csv has `file` and `label` for the rows of DATA/test.csv. scikit-learn does the scoring.
A SPEC takes the place of the one that `init` writes, and each of its spaces is then scored alone.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics

import unshaken
from platform.workspace import Workspace


def command(*arguments):
    started = time.monotonic()
    subprocess.run([Path(sys.executable).with_name("unshaken"), *arguments], check=True)
    return time.monotonic() - started


def score(metric, labels, submission):
    if metric == "log_loss":
        chances = submission.astype(float)
        chances = chances.div(chances.sum(axis=1), axis=0).clip(1e-15).to_numpy()
        return -np.log(
            chances[np.arange(len(labels)), submission.columns.get_indexer(labels)]
        ).mean()
    if metric == "kappa":
        levels = labels.astype(int), submission.label.astype(int)
        return metrics.cohen_kappa_score(*levels, weights="quadratic")
    return metrics.accuracy_score(labels, submission.label)


def each_space_alone(out):
    """And the recipe's own networks together. Each blend replaces the last in `out`."""
    records = [record for record in Workspace(Path(out)).trials() if record.can_blend]
    choices = {
        space: [r for r in records if r.space == space] for space in {r.space for r in records}
    }
    choices["all of classic_cnn"] = [r for r in records if r.family == "classic_cnn"]
    for name, chosen in sorted(choices.items()):
        if chosen:
            unshaken.blend(out, members=[record.name for record in chosen])
            yield name, pd.read_csv(Path(out, "submission.csv"), dtype=str, index_col="file")


if __name__ == "__main__":
    data, solution, metric, budget, out, *given = sys.argv[1:]
    spec, again = f"{out}.yaml", f"{out}.csv"
    seconds = {} if given else {"init": command("init", data, "-o", spec, "--metric", metric)}
    spec = [*given, "--data", data] if given else [spec]
    seconds |= {
        "search": command("search", *spec, "--budget", budget, "--out", out),
        "predict": command("predict", f"{out}/model", f"{data}/test.csv", "-o", again),
    }
    truth, submitted, predicted = (
        pd.read_csv(file, dtype=str, index_col="file")
        for file in (solution, f"{out}/submission.csv", again)
    )
    summary = json.loads(Path(out, "summary.json").read_text())
    held_out = score(metric, truth.label, submitted.loc[truth.index])
    if metric == "log_loss":
        gaps = (submitted.astype(float) - predicted.astype(float)).abs()
        difference = f"at most {gaps.max(axis=None):.1e}"
    else:
        difference = f"{(submitted != predicted).sum(axis=None)} rows"
    print(
        f"\n{metric} {held_out:.4f} held out; estimate {summary['score']:.4f}", summary["interval"]
    )
    print(f"predict differs from the submission by {difference}")
    print({name: round(each) for name, each in seconds.items()}, summary["trials"])
    if given:
        for name, submission in each_space_alone(out):
            print(f"{name}: {score(metric, truth.label, submission.loc[truth.index]):.4f} held out")
