"""What a search says before its first trial and after its blend."""

import shlex
from pathlib import Path

from ensembling.errors import some_of
from platform.driver import Driver
from platform.progress import Progress, tally_of
from platform.s3.urls import shown
from platform.status import clock


def introduce(driver: Driver, progress: Progress) -> None:
    problem = driver.workspace.problem
    task = problem.task
    classes = f", {len(task.classes)} classes" if task.kind in ("multiclass", "ordinal") else ""
    classes = f", finding {task.classes[1]!r}" if task.kind == "binary" else classes
    test = 0 if problem.test_ids is None else len(problem.test_ids)
    grouped = "" if problem.train.groups is None else " grouped"
    progress.say(
        f"{task.kind.capitalize()} task{classes}: {len(problem.train):,} training rows in "
        f"{driver.n_folds}{grouped} folds, {test:,} test rows, scored by {problem.metric}"
    )
    for note in problem.notes:
        progress.say(note)
    if driver.records:
        spent = clock(driver.workspace.manifest.seconds_spent)
        progress.say(f"Resuming after {spent}: {tally_of(driver.records)}")


def conclude(driver: Driver, progress: Progress) -> None:
    progress.say(f"Trials: {tally_of(driver.records) or 'none'}.")
    unfinished = (r for r in driver.records if r.state == "unfinished" and driver.search.holds(r))
    if (late := [record.name for record in unfinished]) and not driver.interrupted:
        progress.say(f"There was no time to finish {some_of(late)}. A larger --budget goes on.")


def next_steps(driver: Driver, folder: Path, progress: Progress) -> None:
    out, model = (shlex.quote(shown(path)) for path in (folder, folder / "model"))
    spec = driver.search.spec
    larger = [f"--budget {round(2 * spec.budget / 60) or 1}m"] if spec.budget else []
    larger += [f"--trials {2 * spec.trials}"] if spec.trials else []
    steps = {
        f"unshaken ui {out}": "compare the trials in MLflow, and tag some",
        f"unshaken blend {out} --members TAG": "blend only those",
        f"unshaken predict {model} FILES -o new.csv": "use the blend",
    }
    if driver.interrupted:
        steps["the same search again"] = "go on from here"
    elif all(record.state != "complete" for record in driver.records):
        steps["the same search with --finish 5"] = "run all folds of the best five"
    elif larger and driver.search.most_trials > 1:
        steps[f"the same search with {' '.join(larger)}"] = "go further"
    progress.say("\nNext:")
    for command, purpose in steps.items():
        progress.say(f"  {command:<{max(map(len, steps))}}  # {purpose}")
