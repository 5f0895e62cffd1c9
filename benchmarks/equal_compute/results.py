"""The stored runs as tables and a plot.

python -m benchmarks.equal_compute.results PLOT.png
"""

import sys
from itertools import product
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

RESULTS = Path(__file__).with_name("results.csv")
METRICS = {
    "trashnet32": "accuracy",
    "plankton": "log_loss",
    "g2net": "auc",
    "retina": "kappa",
    "kanji": "accuracy",
    "digits": "accuracy",
}
RUNS = [
    *(("unshaken", seconds) for seconds in (75, 150, 300, 600)),
    ("autogluon", 300),
    ("plain", 600),
    ("seeds", 600),
]
NAMES = {
    "unshaken": "unshaken",
    "autogluon": "AutoGluon",
    "plain": "The plain stack",
    "seeds": "Seeds of the default",
}
TARGETS = [
    (75, "autogluon", 300, 1),
    (300, "autogluon", 300, 0.5),
    (150, "plain", 600, 1),
    (600, "seeds", 600, 0.95),
]
"""Our seconds, the peer with its seconds, and the most that our error may be of theirs."""
GOALS = {
    300: {"trashnet32": 0.87, "retina": 0.82, "kanji": 0.965, "digits": 0.91},
    600: {"plankton": 0.85},
}
"""Set above what an expert's short script scores."""


def read_results(file=RESULTS):
    columns = ["machine", "task", "entrant", "budget", "seed", "seconds", "score"]
    return pd.read_csv(file) if file.exists() else pd.DataFrame(columns=columns)


def cell(runs):
    """The mean, half the range where there are repeats, and the mean wall time."""
    if runs.empty:
        return ""
    spread = f" ± {(runs.score.max() - runs.score.min()) / 2:.3f}" if len(runs) > 1 else ""
    return f"{runs.score.mean():.3f}{spread} ({runs.seconds.mean():.0f} s)"


def table(results):
    yield [
        "CPU",
        "",
        *(f"`{name}`, {metric.replace('_', ' ')}" for name, metric in METRICS.items()),
    ]
    yield ["---"] * (2 + len(METRICS))
    for (machine, runs), (entrant, budget) in product(results.groupby("machine"), RUNS):
        own = runs[(runs.entrant == entrant) & (runs.budget == budget)]
        if not own.empty:
            cells = (cell(own[own.task == task]) for task in METRICS)
            yield [machine, f"{NAMES[entrant]}, {budget} s", *cells]


def errors(results, entrant, budget):
    """Each task's mean."""
    own = results[(results.entrant == entrant) & (results.budget == budget)]
    means = own.groupby("task").score.mean()
    return pd.Series({task: error(task, score) for task, score in means.items()}, dtype=float)


def error(task, score):
    return score if METRICS[task] == "log_loss" else 1 - score


def comparisons(runs):
    """Each target's name and bound, with our error as a part of the other's on each task."""
    for budget, entrant, theirs, most in TARGETS:
        name = f"{NAMES[entrant]} at {theirs} s, ours at {budget} s"
        yield name, most, errors(runs, "unshaken", budget) / errors(runs, entrant, theirs)
    for budget, goals in GOALS.items():
        goals = pd.Series({task: error(task, score) for task, score in goals.items()})
        yield f"The goals for {budget} s", 1, errors(runs, "unshaken", budget) / goals


def targets(results):
    """Only runs on one kind of CPU are compared. A miss is in bold."""
    yield ["CPU", "Against", "Target", *(f"`{task}`" for task in METRICS)]
    yield ["---"] * (3 + len(METRICS))
    for machine, runs in results.groupby("machine"):
        for name, most, ratios in comparisons(runs):
            if shown := {
                task: f"{one:.2f}" if one <= most else f"**{one:.2f}**"
                for task, one in ratios.dropna().items()
            }:
                yield [machine, name, f"{most:.2f}", *(shown.get(task, "") for task in METRICS)]


def plot(results):
    figure = Figure(figsize=(12, 7), layout="constrained")
    panels = dict(zip(METRICS, figure.subplots(2, 3).flat, strict=True))
    marks = dict(zip(NAMES, ("o-", "s", "^", "D"), strict=True))
    fills = dict(zip(sorted(set(results.machine)), ("full", "none", "left", "top"), strict=False))
    lines = {}
    for (entrant, machine, task), runs in results.groupby(["entrant", "machine", "task"]):
        colour, means = f"C{list(NAMES).index(entrant)}", runs.groupby("budget")
        means = means[["seconds", "score"]].mean()
        (lines[f"{NAMES[entrant]}, {machine}"],) = panels[task].plot(
            means.seconds, means.score, colour + marks[entrant], fillstyle=fills[machine]
        )
        panels[task].plot(runs.seconds, runs.score, f"{colour}.", alpha=0.4)
    for task, axes in panels.items():
        metric = METRICS[task].replace("_", " ")
        axes.set(title=task, xlabel="wall time, s", ylabel=metric, xlim=(0, 680))
        axes.yaxis.set_inverted(metric == "log loss")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=3)
    return figure


if __name__ == "__main__":
    for rows in (table(read_results()), targets(read_results())):
        print(*(f"| {' | '.join(row)} |" for row in rows), "", sep="\n")
    plot(read_results()).savefig(sys.argv[1], dpi=90)
