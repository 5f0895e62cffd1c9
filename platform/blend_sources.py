"""Finding a blend's problem and members: in a search's folder, in MLflow, or in files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ensembling.errors import InputError, look_up, some_of
from ensembling.gathering import Gathering
from ensembling.metrics import METRICS
from ensembling.options import BlendOptions
from ensembling.outputs import check_out
from ensembling.prediction_folder import PredictionFolder
from ensembling.runs import KIND_TAG, NUMBER_TAG, SEARCH_TAG, Found, Shelf, choose_runs, gather_runs
from ensembling.table import Member, Problem
from ensembling.target_table import Columns, read_target, with_sample_submission
from platform.mlflow_store import Store, chosen_uri, connect
from platform.weights import has_weights
from platform.workspace import Workspace
from trainables.data.dataset import INPUTS, Dataset

if TYPE_CHECKING:
    from mlflow.entities import Run

BLENDS_EXPERIMENT = "unshaken-blends"
"""Where a blend that belongs to no search is logged."""


@dataclass(frozen=True)
class Request:
    out: Path
    members: list[str]
    oof: Path | None
    test: Path | None
    target: Path | None
    sample_submission: Path | None
    metric: str | None
    columns: Columns
    searches: list[Path]
    experiments: list[str]
    tracking_uri: str | None


@dataclass(frozen=True)
class Source:
    problem: Problem
    members: list[Member]
    store: Store | None
    """Where the blend is to be logged."""
    runs: Sequence[Found] = field(default=())
    search: str | None = None

    def links(self, members: Sequence[Member]) -> dict[str, Run]:
        """By the member's name, the runs that a page of `store` can link to."""
        here = self.store.client.tracking_uri if self.store else None
        runs = {run.info.run_id: run for on, run in self.runs if on.client.tracking_uri == here}
        return {member.name: runs[member.run_id] for member in members if member.run_id in runs}

    def own_trials(self, members: Sequence[Member]) -> dict[str, int]:
        """By name, the numbers of those members that this search trained."""
        found = ((run.info.run_id, _own_number(run, self.search)) for _, run in self.runs)
        numbers = {run_id: number for run_id, number in found if number is not None}
        return {one.name: numbers[one.run_id] for one in members if one.run_id in numbers}

    def note_on_weights(self, members: Sequence[Member]) -> str | None:
        own = self.own_trials(members)
        if others := [member.name for member in members if member.name not in own]:
            return (
                f"This search did not train {some_of(others)}, so model/ lacks their weights and"
                " cannot predict new files on its own."
            )
        return None


def from_search(workspace: Workspace, request: Request, options: BlendOptions) -> Source:
    records = {record.number: record for record in workspace.trials() if record.can_blend}
    n_folds = max((len(record.folds) for record in records.values()), default=workspace.n_folds)
    problem = workspace.problem_of(n_folds)
    needs_target = (request.test, request.sample_submission, request.tracking_uri)
    if any(needs_target) or request.columns != Columns(labels=[]):
        raise InputError(
            "A search has its own labels, test rows and MLflow store. --test, --sample-submission,"
            " --tracking-uri and the options that name columns go with --target."
        )
    if request.metric not in (None, problem.metric):
        kinds = look_up(METRICS, str(request.metric), "metric").kinds
        if problem.task.kind not in kinds:
            raise InputError(f"{request.metric} does not suit this {problem.task.kind} task.")
        problem = replace(problem, metric=str(request.metric))
    if problem.task.kind == "detection" and (workspace.data / INPUTS).exists():  # Not from S3.
        problem = replace(problem, picture_of=Dataset(workspace.data, "").picture)
    store, shelf = _open_search(workspace)
    gathering = Gathering(problem, "the search", check_folds=options.check_folds)
    screened_folds = None if n_folds == workspace.n_folds else n_folds
    dropped = {n for n, record in records.items() if not has_weights(workspace, record)}
    successors = {r.replaces: n for n, r in records.items() if r.replaces in dropped}

    def with_weights(runs: list[Found]) -> tuple[list[Found], list[str]]:
        """A trial without them stays only if it was asked for, and has not been retrained."""
        kept, left_out = {}, 0
        for on, run in runs:
            number = _own_number(run, workspace.manifest.id)
            while number in successors:
                number = successors[number]
                run = next(shelf.runs(f"tags.`{NUMBER_TAG}` = '{number}'"), run)
            if number in dropped and not request.members:
                left_out += 1
            else:
                kept[run.info.run_id] = on, run
        note = f"Trials left out because `keep_weights` took their weights: {left_out:,}."
        return list(kept.values()), [note] * bool(left_out)

    source = _from_runs(gathering, store, [shelf], request, screened_folds, with_weights)
    return replace(source, search=workspace.manifest.id)


def _own_number(run: Run, search: str | None) -> int | None:
    tags = run.data.tags
    is_own = (tags.get(KIND_TAG), tags.get(SEARCH_TAG)) == ("trial", search)
    return int(tags[NUMBER_TAG]) if is_own else None


def from_target(request: Request, options: BlendOptions) -> Source:
    """For members whose labels come as a table."""
    out, target = request.out, request.target
    if target is None or request.metric is None:
        raise InputError("Give both the labels and the metric: --target train.csv --metric auc.")
    if bool(request.oof) == bool(request.experiments or request.searches):
        raise InputError("Give the members one way: --oof for files, or --experiment or --with.")
    if request.test and not request.oof:
        raise InputError("--test goes with --oof. Runs bring their own test predictions.")
    if Workspace(out).manifest_file.exists():
        raise InputError(f"{out} holds a search, whose blend this would replace. Change --out.")
    tables = [path for path in (target, request.sample_submission) if path]
    check_out(out, [*tables, *filter(None, (request.oof, request.test))])
    problem = read_target(target, request.metric, request.columns)

    folder = PredictionFolder.scan(request.oof, request.test, tables) if request.oof else None
    sample = request.sample_submission
    if sample is None and folder and folder.test:
        sample = folder.sample_submission
    gathering = Gathering(
        with_sample_submission(problem, sample) if sample else problem,
        str(target),
        check_folds=options.check_folds,
        test_origin=str(sample),
    )
    server = chosen_uri(request.tracking_uri)
    if request.experiments and not server:
        raise InputError("--experiment needs --tracking-uri, or MLFLOW_TRACKING_URI.")
    store = connect(out, BLENDS_EXPERIMENT, server) if server else None
    if folder is None:
        return _from_runs(gathering, store, [], request)
    folder.gather(gathering, request.members)
    return Source(*gathering.finish(*folder.notes), store)


def _open_search(workspace: Workspace) -> tuple[Store, Shelf]:
    from platform.tracking import open_store

    search = workspace.manifest.id
    store = open_store(workspace)
    return store, Shelf(store.client, [store.experiment_id], [search])


def _from_runs(
    gathering: Gathering,
    store: Store | None,
    shelves: list[Shelf],
    request: Request,
    screened_folds: int | None = None,
    narrow: Callable[[list[Found]], tuple[list[Found], list[str]]] = lambda runs: (runs, []),
) -> Source:
    for folder in request.searches:
        other, shelf = _open_search(Workspace(folder))
        store, shelves = store or other, [*shelves, shelf]
    if store and request.experiments:
        ids = [_experiment_id(store, name) for name in request.experiments]
        shelves = [*shelves, Shelf(store.client, ids)]
    runs, notes = choose_runs(shelves, request.members, screened_folds)
    runs, more_notes = narrow(runs)
    gather_runs(gathering, runs)
    return Source(*gathering.finish(*notes, *more_notes), store, runs)


def _experiment_id(store: Store, name: str) -> str:
    if found := store.client.get_experiment_by_name(name):
        return str(found.experiment_id)
    known = {one.name: str(one.experiment_id) for one in store.client.search_experiments()}
    return look_up(known, name, "MLflow experiment")
