"""Making a workspace from a spec's data, or checking that it still fits the one there."""

import hashlib
import math
import os
import shutil
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ensembling.errors import InputError
from ensembling.storage import atomically
from ensembling.table import Problem, Truth
from platform.space_parsing import check_input_kind
from platform.spec import Search, Spec
from platform.workspace import Manifest, Workspace
from trainables.data import folds
from trainables.data.dataset import INPUTS, read_layout, write_index
from trainables.data.layout import Layout, NeedsMoreChannelsError
from trainables.data.problem_files import write_problem
from trainables.data.source import Source
from trainables.digests import digest
from trainables.families.base import Context


def prepare(
    search: Search, source: Source, workspace: Workspace, say: Callable[[str], None]
) -> None:
    """Everything that can refuse a search happens here, before Ray starts."""
    spec = search.spec
    sources = _describe(spec, source.problem)
    has_work = workspace.manifest_file.exists() and any(r.folds for r in workspace.trials())
    old = workspace.manifest if workspace.manifest_file.exists() else None
    if old and has_work:
        layout = read_layout(workspace.data)
        _refuse_changes(old.sources, sources, workspace)
        _check_spaces(search, source, layout, workspace)
        if source.stamp != old.stamp:  # Copying files changes their stamp but not their contents.
            contents = digest(_decode(source, layout, None)[0])
            _refuse_changes({"files": old.contents}, {"files": contents}, workspace)
        manifest = old
    else:
        layout = source.layout()
        _check_spaces(search, source, layout, workspace)
        say(f"Preparing {_n_rows(source.problem):,} {layout.kind}s")
        contents = _write_data(spec, source, layout, workspace.data)
        shutil.rmtree(workspace.trial_folder, ignore_errors=True)  # None has finished a fold.
        manifest = Manifest(
            id=uuid.uuid4().hex,
            experiment=search.name,
            data_key=digest(sources, contents),
            sources=sources,
            contents=contents,
        )
    latest = {
        "stamp": source.stamp,
        "experiment": spec.mlflow.experiment or manifest.experiment,
        "tracking_uri": spec.mlflow.uri,
        "blend": spec.blend.model_dump(mode="json", exclude_defaults=True),
    }
    workspace.save_manifest(manifest.model_copy(update=latest))


def _check_spaces(search: Search, source: Source, layout: Layout, workspace: Workspace) -> None:
    context = Context(layout, source.problem.task, workspace.pretrained)
    for space in search.spaces:
        try:
            check_input_kind(space, layout.kind)
            for settings in space.landmarks():
                space.family.check(settings, context, source.problem.test_ids is not None)
                space.family.fetch(settings, context, search.folder)
        except InputError as error:
            raise InputError(f"families.{space.name}: {error}") from None


def _describe(spec: Spec, problem: Problem) -> dict[str, str]:
    """A digest of each thing that finished trials depend on, by what a message calls it."""
    train, data = problem.train, spec.data

    def listed(column: object) -> object:
        return column.tolist() if isinstance(column, np.ndarray) else column

    solution = problem.solution and problem.solution.labels
    described = {
        "metric": spec.metric,
        "training rows": listed(train.ids),
        "labels": (listed(train.labels), problem.task.kind, problem.task.classes),
        "groups": listed(train.groups),
        "folds, holdout or seed": (listed(train.folds) or spec.folds, spec.holdout, spec.seed),
        "test rows": (listed(problem.test_ids), problem.submission_columns, listed(solution)),
        "data.size, data.fit or data.sample_rate": (data.size, data.fit, data.sample_rate),
    }
    return {name: digest(value) for name, value in described.items()}


def _refuse_changes(old: dict[str, str], new: dict[str, str], workspace: Workspace) -> None:
    if changed := [name for name in new if old.get(name) != new[name]]:
        raise InputError(
            f"{workspace.root} holds a search with other {changed[0]}, so its trials cannot be "
            "compared with new ones. Undo the change to resume it, or choose another --out."
        )


def _write_data(spec: Spec, source: Source, layout: Layout, folder: Path) -> str:
    """Returns a digest of the decoded rows."""
    with atomically(folder) as draft:
        draft.mkdir()
        row_digests, layout = _decode(source, layout, draft / INPUTS)
        n_train = len(source.problem.train)
        problem, aside = _with_folds(spec, source.problem, row_digests[:n_train])
        if copies := len(set(row_digests[:n_train]) & set(row_digests[n_train:])):
            note = f"Exact copies of training rows are among the test rows: {copies:,}."
            problem = replace(problem, notes=(*problem.notes, note))
        rows = {
            "train": np.flatnonzero(~aside),
            "holdout": np.flatnonzero(aside),
            "test": np.arange(n_train, len(row_digests)),
        }
        write_index(draft, layout, rows)
        write_problem(draft, problem)
    return digest(row_digests)


def _decode(source: Source, layout: Layout, target: Path | None) -> tuple[list[str], Layout]:
    """A digest of each row, and their layout. They go to `target`, if given, as one array."""
    shape = (_n_rows(source.problem), *layout.shape)
    if target is not None:
        _check_room(math.prod(shape) * layout.dtype.itemsize, target.parent.parent)
    digests = []
    try:
        with (target or Path(os.devnull)).open("wb") as file:
            header = {"descr": layout.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for row in source.rows(layout):
                data = row.tobytes()
                file.write(data)
                digests.append(hashlib.sha256(data).hexdigest()[:20])
    except NeedsMoreChannelsError:
        return _decode(source, layout.model_copy(update={"shape": (3, *shape[2:])}), target)
    return digests, layout


def _check_room(needed: int, folder: Path) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"The decoded data needs {needed / 1e9:.1f} GB, and {folder} has "
            f"{free / 1e9:.1f} GB free. Choose another --out, or a smaller data.size."
        )


def _with_folds(
    spec: Spec, problem: Problem, copies: list[str]
) -> tuple[Problem, NDArray[np.bool_]]:
    """The problem with its folds and holdout, and a mask of the rows that are held out."""
    task, truth = problem.task, problem.train
    tied = folds.ties(copies, truth.groups)
    aside = np.zeros(len(truth), bool)
    holdout: Truth | None = None
    if spec.holdout:
        aside = folds.set_aside(task, truth, tied, spec.holdout, spec.seed)
        holdout, truth = replace(truth.take(aside), folds=None), truth.take(~aside)
    if truth.folds is None:
        numbers = folds.split(task, truth, tied[~aside], spec.folds, spec.seed)
    else:
        numbers = folds.codes_of(truth.folds)
    return replace(problem, train=replace(truth, folds=numbers), holdout=holdout), aside


def _n_rows(problem: Problem) -> int:
    return len(problem.train) + (0 if problem.test_ids is None else len(problem.test_ids))
