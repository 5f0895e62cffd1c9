"""`unshaken.blend`: from a search, MLflow runs or prediction files to a submission and a report."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from ensembling.errors import InputError
from ensembling.metrics import own
from ensembling.options import BlendOptions, parse_options
from ensembling.outcome import blend_members
from ensembling.outputs import MODEL, BlendResult, write_outputs
from ensembling.storage import atomically
from ensembling.target_table import Columns
from platform import blend_sources
from platform.blend_logging import log_blend
from platform.mlflow_store import explaining_outages
from platform.weights import has_weights, keep_for_good, needed_keys
from platform.workspace import Workspace, count_states

Location = str | Path


def blend(
    out: Location,
    *,
    members: str | Sequence[str] | None = None,
    method: str | None = None,
    oof: Location | None = None,
    target: Location | None = None,
    metric: str | None = None,
    test: Location | None = None,
    sample_submission: Location | None = None,
    with_searches: Location | Sequence[Location] | None = None,
    experiments: str | Sequence[str] | None = None,
    tracking_uri: str | None = None,
    id_column: str | None = None,
    label: str | Sequence[str] | None = None,
    fold: str | None = None,
    group: str | None = None,
    weight: str | None = None,
    **options: object,
) -> BlendResult:
    """Blends members, writes the results in `out`, and returns their summary.

    The members are one of:

    - the finished trials of the search in `out`, and the user's own members logged to it;
    - the files in the folder `oof`, with the labels in `target`;
    - the runs of `experiments` at `tracking_uri`, with the labels in `target`.

    `with_searches` and `experiments` add other searches' runs to a search's own. `members` narrows
    the choice by name, pattern, tag, MLflow filter or compare URL. `id_column`, `label`, `fold`,
    `group` and `weight` name columns of `target`. `options` are the fields of `BlendOptions`.

    >>> blend("out", oof="predictions", target="train.csv", metric="auc").score  # doctest: +SKIP
    """
    given = {k: v for k, v in {**options, "method": method}.items() if v is not None}
    workspace = None if oof or target else Workspace(Path(out))
    searched_by = workspace.problem.metric if workspace else ""
    request = blend_sources.Request(
        out=Path(out),
        members=_texts(members),
        oof=_path(oof),
        test=_path(test),
        target=_path(target),
        sample_submission=_path(sample_submission),
        metric=metric and own.metric_name(metric, Path.cwd()),
        columns=Columns(id_column, _texts(label), fold, group, weight),
        searches=[Path(folder) for folder in _texts(with_searches)],
        experiments=_texts(experiments),
        tracking_uri=tracking_uri,
    )
    given = {**(workspace.manifest.blend if workspace else {}), **given}
    if own.code_of(request.metric or searched_by):
        given.setdefault("draws", own.DRAWS)
    settings = parse_options(given)
    with explaining_outages(), workspace.weights_lock if workspace else nullcontext():
        return _blend(workspace, request, settings)


def _blend(
    workspace: Workspace | None, request: blend_sources.Request, settings: BlendOptions
) -> BlendResult:
    if workspace:
        source = blend_sources.from_search(workspace, request, settings)
    else:
        source = blend_sources.from_target(request, settings)
    outcome = blend_members(source.problem, source.members, settings)
    used = [member for member in outcome.members if member.name in outcome.blend.members]
    if workspace:
        records = [workspace.trial(number) for number in source.own_trials(used).values()]
        if dropped := [record for record in records if not has_weights(workspace, record)]:
            from platform.retraining import retrain_here

            retrain_here(workspace, dropped)
            return _blend(workspace, request, settings)
        keep_for_good(workspace, [key for r in records for key in needed_keys(workspace, r)])
    trials = count_states(workspace.trials()) if workspace else None
    result = BlendResult.of(outcome, request.out, trials)

    if workspace and (note := source.note_on_weights(used)):
        result = replace(result, notes=[*result.notes, note])
    try:
        write_outputs(outcome, result)
        with atomically(request.out / MODEL) as folder:
            outcome.blend.save(folder)
            if workspace:
                from platform.export import export_members

                export_members(workspace, folder, source.own_trials(used))
    except OSError as error:
        raise InputError(f"Cannot write the blend to {request.out}: {error}") from error
    if source.store:
        log_blend(source.store, workspace, result, settings, source.links(used))
        if workspace:
            from platform.board import publish

            publish(source.store, workspace, outcome)
    return result


def _path(location: Location | None) -> Path | None:
    return None if location is None else Path(location)


def _texts(given: Location | Sequence[Location] | None) -> list[str]:
    return [str(one) for one in ([given] if isinstance(given, str | Path) else given or ())]
