"""The trials' mirror in MLflow."""

import os
import shutil
import time
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import unshaken
from platform import tracking
from platform.mlflow_store import OutageError
from platform.tracking import LiveMirror, connect_to, open_store, trial_runs
from tests.samples import oof_of, prepared, quick, search_here, spec


def test_each_trial_is_one_run_even_after_an_outage_a_crash_and_a_move(
    images, tmp_path, monkeypatch
):
    space = quick("plain_cnn", activation=["leaky_relu", "silu"])
    tree, out = spec(images, {"plain_cnn": space}, race=False), tmp_path / "a 100% café"
    stopped = search_here(tree, out, until=lambda d: bool(d.records and d.records[0].folds))
    said, store = [], connect_to(stopped.workspace)
    mirror = LiveMirror(stopped.workspace, [], said.append)
    with monkeypatch.context() as outage:
        outage.setattr(type(store.client), "log_batch", lambda *_: 1 / 0)
        mirror.follow(stopped.records[0])
        while not said:
            time.sleep(0.01)
    mirror.close()
    assert trial_runs(stopped.workspace, store)[0].info.status == "RUNNING"

    driver = search_here(tree, out)
    unshaken.blend(out)
    moved = shutil.move(out, tmp_path / "moved")
    workspace = prepared(tree, moved).workspace
    store = open_store(workspace)
    runs = trial_runs(workspace, store)
    assert len(store.client.search_runs([store.experiment_id])) == 3  # Two trials and the blend.
    assert [run.info.status for run in runs.values()] == ["FINISHED"] * 2
    leaky, silu = runs[0].data, runs[1].data
    assert ("leak" in leaky.params, "leak" in silu.params) == (True, False)
    assert (leaky.metrics["score"], leaky.params["augment.strength"]) == (
        driver.records[0].score,
        str(driver.records[0].settings["augment"]["strength"]),
    )
    for name, points in (("fold_score", 3), ("fold_2/train_loss", 2), ("fold_0/valid_loss", 2)):
        assert len(store.client.get_metric_history(runs[0].info.run_id, name)) == points
    file = store.client.download_artifacts(runs[0].info.run_id, "oof.parquet", str(tmp_path))
    driver.workspace = workspace
    assert np.array_equal(pd.read_parquet(file)[["ant", "bee", "cat"]], oof_of(driver))


def test_mlflow_catches_up_by_itself_and_a_run_made_twice_is_one(images, tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "_SECONDS_BETWEEN_TRIES", 0.01)
    driver = search_here(spec(images), tmp_path)
    workspace, store, said = driver.workspace, connect_to(driver.workspace), []
    client, create = type(store.client), type(store.client).create_run

    def down(*_):
        raise OutageError("down")

    with monkeypatch.context() as outage:
        outage.setattr(tracking, "connect_to", down)
        with pytest.raises(OutageError), mock.patch.dict(os.environ, MLFLOW_TRACKING_URI="wrong"):
            LiveMirror(workspace, [], said.append)
        mirror = LiveMirror(workspace, driver.records, said.append)
        while not said:
            time.sleep(0.01)
        monkeypatch.setattr(client, "create_run", lambda *a: [create(*a), create(*a)][1])
    while not store.client.search_runs([store.experiment_id], "attributes.status = 'FINISHED'"):
        time.sleep(0.05)
    mirror.close()
    runs = open_store(workspace).client.search_runs([store.experiment_id])
    assert ([run.info.status for run in runs], len(said)) == (["FINISHED"], 1)


@pytest.mark.parametrize("changes", [{}, {"folds": 2}], ids=["the same", "changed"])
def test_a_search_killed_before_its_first_fold_leaves_no_run_behind(changes, images, tmp_path):
    from platform.tracking import Mirror, connect_to

    killed = search_here(
        spec(images), tmp_path, until=lambda d: d.records and d.records[0].resolved
    )
    store = connect_to(killed.workspace)
    Mirror(killed.workspace, store).update(killed.records[0], is_live=True)
    search_here(spec(images, **changes), tmp_path)
    unshaken.blend(tmp_path)
    runs = store.client.search_runs([store.experiment_id], "tags.`unshaken.kind` = 'trial'")
    assert sorted(run.info.status for run in runs) == ["FINISHED", *["KILLED"] * len(changes)]
