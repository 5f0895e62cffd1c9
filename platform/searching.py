"""The `search` verb, from a spec to a blend."""

import shlex
import signal
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ensembling.errors import InputError
from ensembling.outputs import BlendResult
from platform.blend_command import print_result
from platform.blending import blend
from platform.budget import Budget
from platform.cluster import ray_session, share_out, usable_nodes
from platform.driver import Driver
from platform.preparing import prepare
from platform.progress import Progress, clock, tally_of
from platform.spec import load_search
from platform.tracking import LiveMirror, connect_to, open_store
from platform.workspace import Workspace
from trainables.data.source import open_source


def search(
    spec: str | Path | Mapping[str, Any],
    *,
    data: str | Path | None = None,
    out: str | Path | None = None,
    budget: str | None = None,
    trials: int | None = None,
    set: Iterable[str] = (),
    address: str | None = None,
    quiet: bool = False,
    started: float | None = None,
) -> BlendResult:
    """Searches, or resumes the search in `out`, and then blends.

    `spec` is a file, the name of a shipped space, or a mapping like a spec's YAML. `set` holds
    overrides such as `"folds=3"`. `started` is the `time.monotonic()` from which the budget counts.
    After Ctrl-C it blends what has finished, and then raises `KeyboardInterrupt`.
    """
    started = time.monotonic() if started is None else started
    root = None if data is None else Path(data).expanduser().resolve()
    plan = load_search(spec, set, {"data.root": root, "budget": budget, "trials": trials})
    source = open_source(plan.spec.data, plan.spec.metric)
    folder = Path("runs", plan.name) if out is None else Path(out).expanduser()
    workspace, progress = Workspace(folder), Progress(quiet)
    with workspace.claimed():
        prepare(plan, source, workspace, progress.say)
        driver = Driver(
            plan, workspace, Budget(plan.spec.budget, workspace.manifest.seconds_spent, started)
        )
        _introduce(driver, progress)
        if driver.has_work():
            _train(driver, address, progress)
        else:
            progress.say("The search is done. A larger --budget or --trials extends it.")

    progress.say(f"Trials: {tally_of(driver.records) or 'none'}.")
    if not any(record.state == "complete" for record in driver.records):
        open_store(workspace)  # So that no run is left as RUNNING.
        if driver.interrupted:
            progress.say("No trial is complete yet. The same command goes on from here.")
            raise KeyboardInterrupt
        failed = next(record for record in reversed(driver.records) if record.error)
        raise InputError(
            f"Every trial failed. {failed.name}: {failed.error}\n"
            f"The traceback is in {workspace.error_log(failed)}."
        )
    result = blend(folder)
    if not quiet:
        print_result(result)
    _next_steps(driver, folder, progress)
    if driver.interrupted:
        raise KeyboardInterrupt
    return result


def _train(driver: Driver, address: str | None, progress: Progress) -> None:
    workspace, ended_by_itself = driver.workspace, False
    mirror = LiveMirror(workspace, connect_to(workspace), progress.say)
    driver.listeners += [mirror.follow, lambda record: progress.trial_changed(driver, record)]
    try:
        with closing(mirror), progress.live(), ray_session(address, workspace.logs / "ray.log"):
            from platform.tuning import run_trials  # Ray is set up before it is imported.

            nodes = usable_nodes(workspace.manifest_file)
            slots = share_out(nodes, driver.search.spec, driver.search.most_trials)
            device = "a GPU" if slots.use_gpu else f"{slots.threads} CPU thread(s)"
            workers = driver.search.spec.workers
            progress.say(f"Running {slots.count} at once, each on {workers} x {device}")
            with _stopping_gently(driver, progress):
                run_trials(driver, slots, lambda: progress.tick(driver))
            ended_by_itself = not driver.interrupted
    finally:
        driver.close(ended_by_itself)


@contextmanager
def _stopping_gently(driver: Driver, progress: Progress) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM ends the search in good order, and the second at once."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(*_: object) -> None:
        if driver.interrupted:
            raise KeyboardInterrupt
        driver.interrupted = True

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if driver.interrupted:
        progress.say("Stopped. Every finished fold is kept.")


def _introduce(driver: Driver, progress: Progress) -> None:
    problem = driver.workspace.problem
    task = problem.task
    classes = f", {len(task.classes)} classes" if task.kind in ("multiclass", "ordinal") else ""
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


def _next_steps(driver: Driver, folder: Path, progress: Progress) -> None:
    out = shlex.quote(str(folder))
    spec = driver.search.spec
    larger = [f"--budget {round(2 * spec.budget / 60) or 1}m"] if spec.budget else []
    larger += [f"--trials {2 * spec.trials}"] if spec.trials else []
    steps = {
        f"unshaken ui {out}": "compare the trials in MLflow, and tag some",
        f"unshaken blend {out} --members TAG": "blend only those",
        f"unshaken predict {shlex.quote(str(folder / 'model'))} FILES -o new.csv": "use the blend",
    }
    if driver.interrupted:
        steps["the same search again"] = "go on from here"
    elif larger and driver.search.most_trials > 1:
        steps[f"the same search with {' '.join(larger)}"] = "go further"
    progress.say("\nNext:")
    for command, purpose in steps.items():
        progress.say(f"  {command:<{max(map(len, steps))}}  # {purpose}")
