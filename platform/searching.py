"""The `search` verb, from a spec to a blend."""

import signal
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from ensembling.errors import InputError
from ensembling.outputs import BlendResult
from ensembling.runs import NUMBER_TAG, Shelf, named_runs
from platform import narration
from platform.blend_command import print_result
from platform.blending import blend
from platform.budget import Budget
from platform.cluster import check_address, ray_session
from platform.driver import Driver
from platform.dry_run import Plan, plan_for
from platform.mlflow_store import OutageError, explaining_outages
from platform.nodes import Cluster, launched_from
from platform.preparing import prepare
from platform.progress import Progress
from platform.records import TrialRecord
from platform.spec import Search, load_search
from platform.tracking import LiveMirror, open_store
from platform.weights import has_weights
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
    finish: str | int | None = None,
    refit: bool = False,
    quiet: bool = False,
    started: float | None = None,
) -> BlendResult:
    """Searches, or resumes the search in `out`, and then blends.

    `spec` is a file, the name of a shipped space, or a mapping like a spec's YAML. `set` holds
    overrides such as `"folds=3"`. With `finish`, no new trial starts: the best so many, or those
    chosen as for `blend(members=...)`, run the folds that they lack. `started` is the
    `time.monotonic()` from which the budget counts. After Ctrl-C it blends what has finished,
    and then raises `KeyboardInterrupt`.
    """
    started = time.monotonic() if started is None else started
    loaded = _load(spec, data, budget, trials, [*set, *["refit=true"] * refit])
    check_address(address)
    source = open_source(loaded.spec.data, loaded.spec.metric)
    folder = Path("runs", loaded.name) if out is None else Path(out).expanduser()
    workspace, progress = Workspace(folder), Progress(quiet)
    with workspace.claimed():
        prepare(loaded, source, workspace, progress.say)
        time_left = Budget(loaded.spec.budget, workspace.manifest.seconds_spent, started)
        driver = Driver(loaded, workspace, time_left)
        narration.introduce(driver, progress)
        if finish is not None:
            driver.only(_to_finish(driver, str(finish)))
        if driver.has_work():
            _train(driver, address, progress)
        else:
            progress.say("The search is done. A larger --budget or --trials extends it.")
        narration.conclude(driver, progress)
        _check_there_are_members(driver, progress)
        result = _blend(driver, folder)
        if loaded.spec.refit:
            result = _refit(driver, result, address, progress)
    if not quiet:
        print_result(result)
    narration.next_steps(driver, folder, progress)
    if driver.interrupted:
        raise KeyboardInterrupt
    return result


def plan(
    spec: str | Path | Mapping[str, Any],
    *,
    data: str | Path | None = None,
    budget: str | None = None,
    trials: int | None = None,
    set: Iterable[str] = (),
) -> Plan:
    """What `search` would do on this machine, with its time and disk. It writes nothing."""
    loaded = _load(spec, data, budget, trials, set)
    return plan_for(loaded, open_source(loaded.spec.data, loaded.spec.metric))


def _load(
    spec: str | Path | Mapping[str, Any],
    data: str | Path | None,
    budget: str | None,
    trials: int | None,
    overrides: Iterable[str],
) -> Search:
    root = None if data is None else Path(data).expanduser().resolve()
    return load_search(spec, overrides, {"data.root": root, "budget": budget, "trials": trials})


def _check_there_are_members(driver: Driver, progress: Progress) -> None:
    if driver.can_blend():
        return
    open_store(driver.workspace)  # So that no run is left as RUNNING.
    if driver.interrupted:
        progress.say("No trial is complete yet. The same command goes on from here.")
        raise KeyboardInterrupt
    if failed := [record for record in driver.records if record.error]:
        raise InputError(
            f"Every trial failed. {failed[-1].name}: {failed[-1].error}\n"
            f"The traceback is in {driver.workspace.error_log(failed[-1])}."
        )
    raise InputError("No trial is complete, and --trials allows no more. Raise it.")


def _to_finish(driver: Driver, choice: str) -> list[TrialRecord]:
    if choice.isdecimal():
        begun = [r for r in driver.records if r.is_chosen and r.state == "unfinished"]
        chosen = [*begun, *driver.ranked()][: int(choice)]
    else:
        store, search_id = open_store(driver.workspace), driver.workspace.manifest.id
        runs = named_runs([Shelf(store.client, [store.experiment_id], [search_id])], [choice])
        numbers = {run.data.tags.get(NUMBER_TAG) for _, run in runs}
        chosen = [record for record in driver.records if str(record.number) in numbers]
    if not chosen:
        raise InputError(f"--finish {choice} names no trial. Run the search without it first.")
    replaced = {record.replaces for record in driver.records}
    return [
        record
        for record in chosen
        if record.number not in replaced
        if record.state != "complete" or not has_weights(driver.workspace, record)
    ]


def _blend(driver: Driver, folder: Path) -> BlendResult:
    try:
        with explaining_outages():
            open_store(driver.workspace)  # Bringing MLflow up to date is for the lock's holder.
        return blend(folder)
    except OutageError as error:
        raise InputError(f"{error}\nEvery trial is saved. The same command blends them.") from error


def _refit(
    driver: Driver, result: BlendResult, address: str | None, progress: Progress
) -> BlendResult:
    """Refitted members predict sooner, so under a time limit the next blend may take others."""
    tried: list[TrialRecord] = []
    while not driver.interrupted:
        wanted = [r for r in driver.records if r.name in result.members and not r.refit]
        if not (wanted := [record for record in wanted if record not in tried]):
            break
        progress.say(f"Refitting {len(wanted)} of the blend's members on all rows")
        tried += wanted
        driver.only(wanted, to_refit=True)
        _train(driver, address, progress)
        result = _blend(driver, result.out)
    return result


def _train(driver: Driver, address: str | None, progress: Progress) -> None:
    workspace, ended_by_itself = driver.workspace, False
    mirror = LiveMirror(workspace, driver.records, progress.say)
    driver.listeners = [mirror.follow, lambda record: progress.trial_changed(driver, record)]
    driver.retry_listeners = [lambda record, report: progress.trial_retried(driver, record, report)]
    try:
        with ExitStack() as stack:
            stack.enter_context(closing(mirror))
            stack.enter_context(progress.live())
            is_private = stack.enter_context(ray_session(address, workspace.logs / "ray.log"))
            from platform.tuning import run_trials  # Ray is set up before it is imported.
            from trainables.depot_actor import serving

            launch = {} if is_private else launched_from()
            cluster = Cluster(driver.search.spec, driver.most_trials, launch, progress.say)
            driver.retry_listeners.append(cluster.look_again)
            depot = None if is_private else stack.enter_context(serving(workspace.units))
            with _stopping_gently(driver):
                run_trials(driver, cluster.slots, depot, lambda: progress.tick(driver))
            ended_by_itself = not (driver.interrupted or driver.fault)
    finally:
        with driver.minding_faults():
            driver.close(ended_by_itself)
    if driver.fault:
        raise InputError(f"{driver.fault}\nNo finished fold is lost. The same command goes on.")


@contextmanager
def _stopping_gently(driver: Driver) -> Iterator[None]:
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
