"""The stored runs as a table and a plot.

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
    print(*(f"| {' | '.join(row)} |" for row in table(read_results())), sep="\n")
    plot(read_results()).savefig(sys.argv[1], dpi=90)
