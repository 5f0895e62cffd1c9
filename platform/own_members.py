"""`unshaken.log_member`: a user's own model, as an MLflow run that blends like any trial."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ensembling.errors import InputError
from ensembling.gathering import Gathering, Source
from ensembling.metrics import METRICS
from ensembling.prediction_files import PARTS, Part, tidy_frame, write_predictions
from ensembling.runs import FAMILY_TAG, KIND_TAG, SEARCH_TAG, STATE_TAG, Shelf
from ensembling.target_table import Columns, read_target
from platform.mlflow_store import chosen_uri, connect
from platform.workspace import Workspace

Given = str | Path | pd.DataFrame | ArrayLike


def log_member(
    name: str,
    oof: Given,
    test: Given | None = None,
    *,
    out: str | Path | None = None,
    holdout: Given | None = None,
    settings: Mapping[str, object] | None = None,
    family: str = "own",
    target: str | Path | None = None,
    metric: str | None = None,
    label: str | list[str] | None = None,
    experiment: str | None = None,
    tracking_uri: str | None = None,
    check_folds: bool = True,
) -> str:
    """Checks a model's predictions, logs them to MLflow as a member, and returns the run's id.

    Predictions are a file, a data frame or an array. They join the search in `out`, or else
    `experiment` at `tracking_uri`, with the labels in `target`. A member logged under the same
    name before is replaced, and can be restored from MLflow's deleted runs.

    >>> log_member("lightgbm", oof_frame, test_frame, out="runs/g2net")  # doctest: +SKIP
    """
    if not name.strip():
        raise InputError("A member needs a name.")
    if out is not None and not (target or metric or experiment or tracking_uri):
        from platform.tracking import open_store

        workspace = Workspace(Path(out))
        gathering = Gathering(workspace.problem, "the search", check_folds=check_folds)
        store, searches = open_store(workspace), [workspace.manifest.id]
    elif out is None and target and metric and experiment and chosen_uri(tracking_uri):
        columns = Columns(labels=[label] if isinstance(label, str) else label or ())
        problem = read_target(Path(target), metric, columns)
        gathering = Gathering(problem, str(target), check_folds=check_folds)
        store, searches = connect(Path(), experiment, tracking_uri), []
    else:
        raise InputError(
            "Say where the member goes: either out, a search's folder, or all of target, metric,"
            " experiment and tracking_uri."
        )
    given = zip(PARTS, (oof, test, holdout), strict=True)
    member = gathering.add(name, {p: _source(one, p, name) for p, one in given if one is not None})
    problem, _ = gathering.finish()

    client = store.client
    same_kind = Shelf(client, [store.experiment_id], searches).runs(f"tags.`{KIND_TAG}` = 'member'")
    replaced = [run.info.run_id for run in same_kind if run.info.run_name == name]
    tags = {
        KIND_TAG: "member",
        FAMILY_TAG: family,
        **({SEARCH_TAG: searches[0]} if searches else {}),
    }
    run_id: str = client.create_run(store.experiment_id, tags=tags, run_name=name).info.run_id
    for key, value in (settings or {}).items():
        client.log_param(run_id, key, value)
    score = METRICS[problem.metric].score(problem.task, problem.train, member.oof)
    client.log_metric(run_id, "score", score)
    with TemporaryDirectory() as scratch:
        for part in PARTS:
            if (scores := getattr(member, part)) is not None:
                write_predictions(Path(scratch, f"{part}.parquet"), problem, part, scores)
        client.log_artifacts(run_id, scratch)
    client.set_tag(run_id, STATE_TAG, "complete")  # Last, so that half a member never blends.
    client.set_terminated(run_id)
    for old in replaced:
        client.delete_run(old)
    return run_id


def _source(given: Any, part: Part, name: str) -> Source:
    if isinstance(given, str | Path):
        return Path(given), str(given)
    if isinstance(given, pd.Series):
        given = given.to_frame()
    table = tidy_frame(given) if isinstance(given, pd.DataFrame) else np.asarray(given)
    return table, f"the {part} table of {name}"
