"""The stored runs as tables and a plot.

python -m benchmarks.equal_compute.results PLOT.png
"""

import sys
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


def takes(entrant, task):
    return entrant != "autogluon" or task not in ("g2net", "digits")


def read_results(file=RESULTS):
    columns = ["task", "entrant", "budget", "seed", "seconds", "score"]
    return pd.read_csv(file) if file.exists() else pd.DataFrame(columns=columns)


def cell(runs, is_possible):
    """The mean, half the range where there are repeats, and the mean wall time."""
    if runs.empty:
        return "not run" if is_possible else ""
    spread = f" ± {(runs.score.max() - runs.score.min()) / 2:.3f}" if len(runs) > 1 else ""
    return f"{runs.score.mean():.3f}{spread} ({runs.seconds.mean():.0f} s)"


def table(results):
    yield ["", *(f"`{task}`, {metric.replace('_', ' ')}" for task, metric in METRICS.items())]
    yield ["---"] * (1 + len(METRICS))
    for entrant, budget in RUNS:
        own = results[(results.entrant == entrant) & (results.budget == budget)]
        cells = (cell(own[own.task == task], takes(entrant, task)) for task in METRICS)
        yield [f"{NAMES[entrant]}, {budget} s", *cells]


def errors(results, entrant, budget):
    """Each task's mean."""
    own = results[(results.entrant == entrant) & (results.budget == budget)]
    means = own.groupby("task").score.mean()
    return pd.Series({task: error(task, score) for task, score in means.items()}, dtype=float)


def error(task, score):
    return score if METRICS[task] == "log_loss" else 1 - score


def targets(results):
    """Our error as a part of the peer's, in bold where that is over the target."""

    def row(name, ours, theirs, most):
        ratios = (ours / theirs).reindex(METRICS).dropna()
        shown = {
            task: f"{one:.2f}" if one <= most else f"**{one:.2f}**" for task, one in ratios.items()
        }
        return [name, f"{most:.2f}", *(shown.get(task, "") for task in METRICS)]

    yield ["Against", "Target", *(f"`{task}`" for task in METRICS)]
    yield ["---"] * (2 + len(METRICS))
    for budget, entrant, theirs, most in TARGETS:
        name = f"{NAMES[entrant]} at {theirs} s, ours at {budget} s"
        yield row(name, errors(results, "unshaken", budget), errors(results, entrant, theirs), most)
    for budget, goals in GOALS.items():
        goals = pd.Series({task: error(task, score) for task, score in goals.items()})
        yield row(f"The goals for {budget} s", errors(results, "unshaken", budget), goals, 1)


def plot(results):
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    marks = dict(zip(NAMES, ("o-", "s", "^", "D"), strict=True))
    lines = {}
    for axes, (task, metric) in zip(figure.subplots(2, 3).flat, METRICS.items(), strict=True):
        for colour, (entrant, mark) in enumerate(marks.items()):
            runs = results[(results.task == task) & (results.entrant == entrant)]
            if not runs.empty:
                means = runs.groupby("budget")[["seconds", "score"]].mean()
                (lines[NAMES[entrant]],) = axes.plot(means.seconds, means.score, f"C{colour}{mark}")
                axes.plot(runs.seconds, runs.score, f"C{colour}.", alpha=0.4)
        axes.set(title=task, xlabel="wall time, s", ylabel=metric.replace("_", " "), xlim=(0, 680))
        axes.yaxis.set_inverted(metric == "log_loss")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines))
    return figure


if __name__ == "__main__":
    for rows in (table(read_results()), targets(read_results())):
        print(*(f"| {' | '.join(row)} |" for row in rows), "", sep="\n")
    plot(read_results()).savefig(sys.argv[1], dpi=90)
