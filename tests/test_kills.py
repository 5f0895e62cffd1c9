"""Real searches on Ray that are killed at random moments, or whose disk fills up."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import numpy as np
import psutil
import pytest

from platform.results import predictions
from platform.tracking import connect_to
from tests.commands import Command
from tests.samples import oof_of, quick, search_here, spec, unit_times

pytestmark = [pytest.mark.slow, pytest.mark.faults]

KILLS = ["worker"] * 9 + ["driver"] * 5 + ["sigterm"] * 2 + ["node"] * 2 + ["everything"] * 2


def workers_of(command):
    return command.descendants("Trainable") + command.descendants("TrialActor")


def assert_whole(command, tree, tmp_path):
    """Every record, run and prediction is as if nothing had happened."""
    workspace, calm = command.workspace, search_here(tree, tmp_path / "undisturbed")
    records = workspace.trials()
    assert [record.state for record in records] == ["complete"] * len(calm.records)
    for record in records:
        (twin,) = (other for other in calm.records if other.settings == record.settings)
        assert np.array_equal(predictions(workspace, record, "oof"), oof_of(calm, twin.number))
        assert np.array_equal(
            predictions(workspace, record, "test"), predictions(calm.workspace, twin, "test")
        )
    store = connect_to(workspace)
    runs = store.client.search_runs([store.experiment_id])
    assert "RUNNING" not in {run.info.status for run in runs}
    trials = [run for run in runs if run.data.tags["unshaken.kind"] == "trial"]
    assert sorted(run.info.run_name for run in trials) == sorted(r.name for r in records)
    assert not [*workspace.root.glob("**/.draft-*"), *workspace.units.glob(".checkpoints/*")]
    assert (workspace.root / "submission.csv").exists()


def test_twenty_kills_change_nothing(signals, tmp_path):
    space = quick("branch_cnn", epochs=30, pseudo_label={"rounds": 1}, seed=[*range(8)])
    tree = spec(signals, {"branch_cnn": space}, threads=1, trials=8, race=False, checkpoint="0.5s")
    rng, finished = random.Random(0), {}
    command = Command(tmp_path, tree)
    for victim in rng.sample(KILLS, len(KILLS)):
        # The driver may die while it starts, too. The others must exist first.
        if victim == "driver" and rng.random() < 0.4:
            time.sleep(rng.uniform(0, 10))
        else:
            command.wait(until=partial(workers_of, command))
            time.sleep(rng.uniform(0, 3))
        assert command.process.poll() is None, f"It ended too soon:\n{command.output}"
        finished |= {
            k: v for k, v in unit_times(command.workspace.root).items() if k not in finished
        }
        command.descendants("")
        if victim == "worker":
            for worker in workers_of(command)[:1]:
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
            continue
        if victim == "node":
            for raylet in command.descendants("raylet/raylet"):
                raylet.kill()
        elif victim == "everything":
            os.killpg(command.process.pid, signal.SIGKILL)
        else:
            command.process.send_signal(signal.SIGKILL if victim == "driver" else signal.SIGTERM)
        assert command.wait() != 0
        assert "Traceback" not in command.output
        command.check_nothing_is_left()
        command = Command(tmp_path, tree)
    assert command.wait() == 0, command.output
    command.check_nothing_is_left()
    assert finished
    assert finished.items() <= unit_times(command.workspace.root).items()
    assert_whole(command, tree, tmp_path)


def test_a_team_that_loses_a_worker_goes_on_to_the_same_result(signals, tmp_path):
    families = {"branch_cnn": quick("branch_cnn", epochs=15)}
    tree, results = spec(signals, families, workers=2, threads=1, checkpoint="0.5s"), []
    for name in ("calm", "killed"):
        (tmp_path / name).mkdir()
        command = Command(tmp_path / name, tree)
        if name == "killed":
            command.wait(until=lambda c=command: [*c.workspace.units.glob(".checkpoints/*.pt")])
            command.descendants("RayTrainWorker")[-1].kill()
        assert command.wait() == 0, command.output
        (record,) = command.workspace.trials()
        results.append(predictions(command.workspace, record, "oof"))
    assert "goes on" in command.output
    assert np.array_equal(*results)


def test_a_disk_that_fills_up_loses_nothing(signals, tmp_path):
    disk = tmp_path / "runs"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "small", disk]).returncode:
        pytest.skip("It needs the right to mount a small disk.")
    try:
        space = quick("branch_cnn", epochs=20, seed=[0, 1, 2])
        tree = spec(signals, {"branch_cnn": space}, threads=1, trials=3, race=False)
        command = Command(tmp_path, tree)
        command.wait(until=lambda: any(record.folds for record in command.workspace.trials()))
        with suppress(OSError):
            (disk / "ballast").write_bytes(bytes(64 * 2**20))
        assert command.wait() == 2, command.output
        assert "No space left" in command.output
        assert "Traceback" not in command.output
        command.check_nothing_is_left()
        finished = unit_times(command.workspace.root)
        (disk / "ballast").unlink()
        command = Command(tmp_path, tree)
        assert command.wait() == 0, command.output
        assert finished.items() <= unit_times(command.workspace.root).items()
        assert_whole(command, tree, tmp_path)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_teams_ask_an_autoscaler_for_more_and_never_keep_what_they_get(tmp_path):
    code = """
import pathlib, time
from platform.cluster import ray_session
with ray_session(None, pathlib.Path("ray.log")):
    from ray.util import placement_group_table
    from platform import demand
    from platform.slots import Slots
    demand._SECONDS_A_LOOK, shown = 0, demand.Demand()
    def states():
        return [(len(g["bundles"]), g["state"]) for g in placement_group_table().values()]
    shown.show(Slots(count=1, most=3, use_gpu=True, workers=64, in_teams=True), True)
    assert states() == [(128, "PENDING")], states()
    while (1, "REMOVED") not in states():
        shown.show(Slots(count=1, most=2, in_teams=True), True)
        time.sleep(0.2)
    assert (128, "REMOVED") in states()
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=300)
