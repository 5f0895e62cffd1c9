"""Whole searches on real Ray, started through the product's own guard, as a user types them."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import unshaken
from platform.results import predictions
from platform.tracking import connect_to, trial_runs
from tests.commands import FAIR_SHARE, PATIENCE, Command
from tests.samples import LABELLING, oof_of, quick, search_here, spec, unit_times

EXAMPLE = Path(__file__).parent.parent / "examples" / "own_model"

few_then_all = pytest.mark.parametrize(
    "names",
    [["branch_cnn", "plain_cnn"], pytest.param(list(LABELLING), marks=pytest.mark.slow)],
    ids=["two families", "every family"],
)


@few_then_all
def test_a_search_in_warm_actors_survives_a_lost_worker_and_ctrl_c_then_resumes(
    names, signals, tmp_path
):
    families = {name: quick(name, epochs=6, pseudo_label={"rounds": 1}) for name in names}
    tree = spec(signals, families, threads=1)
    tree["families"]["branch_cnn"]["epochs"] = 60  # Long enough to be caught in the middle.
    first = Command(tmp_path, tree)

    def folds_done():
        return sum(len(record.folds) for record in first.workspace.trials()[:1])

    first.wait(until=lambda: folds_done() >= 1)
    actors = [
        p for p in first.process.children(recursive=True) if "Trainable" in "".join(p.cmdline())
    ]
    assert actors
    for actor in actors:
        actor.kill()
    first.wait(until=lambda: folds_done() >= 2)
    os.killpg(first.process.pid, signal.SIGINT)  # As a terminal does.
    assert first.wait() == 130, first.output
    first.check_it_kept_to_itself()
    kept = unit_times(first.workspace.root)

    second = Command(tmp_path, tree)
    assert second.wait() == 0, second.output
    second.check_it_kept_to_itself()
    assert kept.items() <= unit_times(second.workspace.root).items()
    for words in (f"{len(names)} complete", "90% interval", "unshaken blend runs/spec"):
        assert words in second.output
    workspace = second.workspace
    summary = json.loads((workspace.root / "summary.json").read_text())
    assert summary["interval"][0] <= summary["score"] <= summary["interval"][1]
    for name in ("submission.csv", "oof.csv", "test.csv", "report.html", "model"):
        assert (workspace.root / name).exists()
    store = connect_to(workspace)
    runs = store.client.search_runs([store.experiment_id], "tags.`unshaken.kind` = 'trial'")
    assert [run.info.status for run in runs] == ["FINISHED"] * len(names)

    undisturbed = search_here(tree, tmp_path / "undisturbed")
    for record in workspace.trials():
        assert np.array_equal(
            predictions(workspace, record, "oof"), oof_of(undisturbed, record.number)
        )


@few_then_all
def test_trials_train_on_two_workers_and_a_pruned_one_frees_them(names, signals, tmp_path):
    families = {
        name: quick(name, epochs=25 if name == "wave_cnn" else 10, learning_rate=5e-3)
        for name in names
    }
    tree = spec(signals, families, threads=1, workers=2, metric="log_loss")
    tree["families"]["branch_cnn"]["learning_rate"] = [5e-3, 1e-9, 1e30]
    command = Command(tmp_path, tree)
    assert command.wait() == 0, command.output
    command.check_it_kept_to_itself()
    workspace = command.workspace
    defaults, others = workspace.trials()[: len(names)], workspace.trials()[len(names) :]
    assert [record.state for record in defaults] == ["complete"] * len(names)
    assert sorted(record.state for record in others) == ["failed", "pruned"]
    for record in defaults:
        right = (
            predictions(workspace, record, "oof").argmax(axis=1) == workspace.problem.train.labels
        )
        assert right.mean() > 0.8, record.name
    # Each worker predicted a share of the rows, and only the leader's weights were saved.
    scores = unshaken.load(workspace.root).scores(
        [signals / file for file in workspace.problem.test_ids]
    )
    submitted = np.loadtxt(
        workspace.root / "submission.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3)
    )
    np.testing.assert_allclose(scores, submitted, atol=1e-4)


@contextmanager
def running_cluster(folder, token):
    code = f"""
import pathlib, sys
from platform.cluster import ray_session
with ray_session(None, pathlib.Path({str(folder / "ray.log")!r})):
    import ray
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.readline()
    print(len(ray.nodes()), flush=True)
"""
    with subprocess.Popen(
        [sys.executable, "-c", code],
        env=os.environ | FAIR_SHARE | {"RAY_AUTH_TOKEN": token},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as head:
        yield head.stdout.readline().strip()
        assert head.communicate("\n", timeout=PATIENCE)[0].strip() == "1"  # It was left running.


def test_a_running_cluster_another_store_and_a_trainer_of_one(images, tmp_path, monkeypatch):
    """With the user's own network, whose file the cluster's workers cannot import."""
    families = {
        "mine": {"family": f"{EXAMPLE}/model.py:build", "epochs": 2, "precision": "float32"}
    }
    tree = spec(images, families, trainer=True, threads=1)
    store = f"sqlite:///{tmp_path}/elsewhere.db"
    monkeypatch.chdir(tmp_path)
    with running_cluster(tmp_path, "a" * 64) as address:
        command = Command(
            tmp_path,
            tree,
            *("--address", address),
            RAY_AUTH_TOKEN="a" * 64,
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            MLFLOW_TRACKING_URI=store,
        )
        assert command.wait() == 0, command.output
    workspace = command.workspace
    assert not (workspace.root / "mlflow.db").exists()
    (record,) = workspace.trials()
    alone = oof_of(search_here(tree, tmp_path / "alone"))
    assert np.array_equal(predictions(workspace, record, "oof"), alone)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    assert trial_runs(workspace, connect_to(workspace))[0].info.status == "FINISHED"


def test_an_address_where_nothing_listens_is_refused_before_anything_is_written(images, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(unshaken.InputError, match="No Ray cluster answers"):
            unshaken.search(spec(images), out=tmp_path / "out", address=address)
    assert not (tmp_path / "out").exists()


def test_a_mistake_gets_one_line_and_ray_never_starts(images, tmp_path):
    command = Command(tmp_path, spec(images), "--set", "families.plain_cnn.widht=8")
    assert command.wait() == 2
    assert command.output.splitlines() == [
        "Error: spec.yaml: families.plain_cnn.widht is not a setting. Did you mean 'width'?"
    ]
    assert not command.family
