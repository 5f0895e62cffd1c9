"""Making a workspace from a spec's data, or checking that it still fits the one there."""

import hashlib
import inspect
import math
import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from ensembling.errors import InputError
from ensembling.labels import has_plain_positive
from ensembling.metrics import METRICS, own
from ensembling.pool import Pool
from ensembling.storage import atomically
from ensembling.submission import Layout as SubmissionLayout
from ensembling.table import Member
from platform.assigning import assign_rows
from platform.mlflow_store import OutageError, explaining_outages
from platform.shift import measure_shift
from platform.space import Space
from platform.space_parsing import check_input_kind
from platform.spec import Search, Spec
from platform.tracking import open_store
from platform.workspace import Manifest, Workspace
from trainables.data.dataset import INPUTS, read_layout, write_index
from trainables.data.layout import Layout, TooNarrowError
from trainables.data.problem_files import write_problem
from trainables.data.source import Source
from trainables.digests import digest
from trainables.families.base import Context

_SHAPING = {"kind", "size", "fit", "sample_rate", "samples", "channels"}


def prepare(
    search: Search, source: Source, workspace: Workspace, say: Callable[[str], None]
) -> None:
    """Everything that can refuse a search happens here, before Ray starts."""
    spec, task = search.spec, source.problem.task
    sources = _describe(spec, source)
    old = workspace.manifest if workspace.manifest_file.exists() else None
    records = workspace.trials() if old else []
    # Until a fold is finished, any change starts the search afresh.
    is_unchanged = (
        old
        and (old.sources, old.stamp) == (sources, source.stamp)
        and all(record.state == "unfinished" and search.holds(record) for record in records)
    )
    if old and records and (is_unchanged or any(record.folds for record in records)):
        layout = read_layout(workspace.data)
        _refuse_changes(old.sources, sources, workspace)
        check_search(search, source, Context(layout, task, workspace.pretrained))
        if source.stamp != old.stamp:  # Copying files changes their stamp but not their contents.
            contents = digest(_decode(source, layout, None)[0])
            _refuse_changes({"files": old.contents}, {"files": contents}, workspace)
        manifest = old
    else:
        layout = source.layout()
        check_search(search, source, Context(layout, task, workspace.pretrained))
        if records:
            with suppress(OutageError), explaining_outages():
                open_store(workspace)  # So that none of their runs is left as RUNNING.
        say(f"Preparing {len(source):,} {layout.kind}s")
        contents = _write_data(spec, source, layout, workspace.data)
        shutil.rmtree(workspace.trial_folder, ignore_errors=True)  # None has finished a fold.
        manifest = Manifest(
            id=uuid.uuid4().hex,
            experiment=search.name,
            data_key=digest(sources, contents),
            sources=sources,
            contents=contents,
        )
    for code in (space.family.code for space in search.spaces if space.family.code):
        workspace.save_code(code)
    latest = {
        "stamp": source.stamp,
        "experiment": spec.mlflow.experiment or manifest.experiment,
        "tracking_uri": spec.mlflow.uri,
        "metric_code": own.code_of(spec.metric),
        "blend": spec.blend.model_dump(mode="json", exclude_defaults=True),
    }
    workspace.save_manifest(manifest.model_copy(update=latest))


def check_search(search: Search, source: Source, context: Context) -> None:
    """Whatever would otherwise fail only after training: the submission, the metric, a setting."""
    problem = source.problem
    SubmissionLayout.of(problem)
    outputs = len(problem.task.columns)
    even = np.full((len(problem.train), outputs), 1 / max(2, outputs), np.float32)
    even = problem.train.labels if problem.task.kind == "detection" else even
    Pool(problem, [Member("", even, predict_ms=0)], search.spec.blend).sample("mean")
    if own.code_of(problem.metric):
        METRICS[problem.metric].score(problem.task, problem.train, even)
    knows_positive = search.spec.data.positive is not None or has_plain_positive(problem.task)
    for space in search.spaces:
        try:
            check_input_kind(space, context.layout.input_kind)
            for settings in space.landmarks():
                space.family.check(settings, context, problem.test_ids is not None)
                if space.family.minds_which_is_positive(settings) and not knows_positive:
                    raise InputError(
                        "pretraining and hard_positives must know which class holds the signal. "
                        f"Set data.positive to {' or '.join(problem.task.classes)}."
                    )
                space.family.fetch(settings, context, search.folder)
            _check_limits(space, context)
        except InputError as error:
            raise InputError(f"families.{space.name}: {error}") from None


def _check_limits(space: Space, context: Context) -> None:
    """Points over a limit are skipped, but a space must have some that are not."""
    least = space.point(lambda dimension: dimension.landmarks()[0])
    likeliest = chain(space.landmarks(), [space.settings(least)])
    if all(excess := space.family.excess(settings, context) for settings in likeliest):
        raise InputError(f"its networks are over the limit: one has {excess}.")


def _describe(spec: Spec, source: Source) -> dict[str, str]:
    """A digest of each thing that finished trials depend on, by what a message calls it."""
    problem, data, extra = source.problem, spec.data, source.extra
    train, code = problem.train, own.code_of(spec.metric)

    def listed(column: object) -> object:
        if (
            isinstance(column, np.ndarray)
            and isinstance(column[0], np.ndarray)
            and column.ndim == 1
        ):
            return [boxes.tolist() for boxes in column]
        return column.tolist() if isinstance(column, np.ndarray) else column

    solution = problem.solution and problem.solution.labels
    pairing = b"" if source.pairing is None else source.pairing.tobytes()
    described = {
        "metric": inspect.getsource(code.load()) if code else spec.metric,
        "training rows": listed(train.ids),
        "labels": (listed(train.labels), problem.task.kind, problem.task.classes),
        "groups": listed(train.groups),
        "folds, holdout or seed": (listed(train.folds) or spec.folds, spec.holdout, spec.seed),
        "test rows": (listed(problem.test_ids), problem.submission_columns, listed(solution)),
        "weights": listed(train.weights),
        "extra rows": extra and [listed(column) for column in vars(extra).values()],
        "features": hashlib.sha256(source.metadata.tobytes() + pairing).hexdigest(),
        "image or signal sizes": data.model_dump(include=_SHAPING)
        | data.model_dump(include={"crop"}, exclude_defaults=True),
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
        problem, extra, rows = assign_rows(spec, source, row_digests)
        write_index(draft, layout, rows, source.metadata, extra, source.pairing)
        inputs, groups = np.load(draft / INPUTS, mmap_mode="r"), problem.train.groups
        if shift := measure_shift(inputs, source.metadata, layout, rows, groups, spec.seed):
            problem = replace(problem, shift=shift, notes=(*problem.notes, *shift.warnings))
        write_problem(draft, problem)
    return digest(row_digests)


def _decode(source: Source, layout: Layout, target: Path | None) -> tuple[list[str], Layout]:
    """A digest of each row, and their layout. They go to `target`, if given, as one array."""
    shape = (len(source), *layout.shape)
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
    except TooNarrowError as error:
        return _decode(source, error.wider, target)
    return digests, layout


def _check_room(needed: int, folder: Path) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"The decoded data needs {needed / 1e9:.1f} GB, and {folder} has "
            f"{free / 1e9:.1f} GB free. Choose another --out, or a smaller data.size."
        )
