"""A stage that is cut short goes on from its checkpoint, and one that is short of memory splits."""

import itertools

import numpy as np
import pytest
import torch

from tests.samples import LABELLING, oof_of, prepared, quick, run_here, search_here, spec
from trainables import chain, loop, memory, stepping
from trainables.families import network
from trainables.home import Home
from trainables.model import Model
from trainables.trial import Runner


@pytest.fixture
def steps(monkeypatch):
    """Has an entry for each training step, with its rows."""
    taken, step = [], stepping.Stepper.__call__

    def counted(self, lesson, *rest):
        taken.append(len(lesson.wanted))
        return step(self, lesson, *rest)

    monkeypatch.setattr(stepping.Stepper, "__call__", counted)
    return taken


@pytest.mark.parametrize("family", LABELLING)
def test_a_trial_killed_every_few_yields_ends_as_an_undisturbed_one(
    family, signals, tmp_path, monkeypatch, steps
):
    monkeypatch.setattr(loop, "_STEPS_A_BEAT", 2)
    monkeypatch.setattr(chain, "_MOST_TIME_SAVING", np.inf)
    monkeypatch.setattr(
        Model, "chunks", lambda _, rows: [rows[at : at + 4] for at in range(0, len(rows), 4)]
    )
    settings = quick(family, pseudo_label={"rounds": 1}, augment={"strength": 0.5}, tta=1)
    tree = spec(signals, {family: settings}, folds=2, screen=1, checkpoint="0.000001s")
    calm = search_here(tree, tmp_path / "calm")
    n_steps = len(steps)

    driver = prepared(tree, tmp_path / "killed")
    number, job = driver.next_job()
    for n_kills in itertools.count():
        runner = Runner()
        runner.start(job.model_copy(update={"report_seconds": 0}))
        goes_on = all(
            driver.on_report(number, runner.advance())
            for _ in range(8 if family == "frozen" else 4)
        )
        runner.stop()
        if not goes_on:
            break
        assert n_kills < 100
    assert (driver.records[0].error, n_kills >= 2) == (None, True)
    assert len(steps) == 2 * n_steps  # Nothing was done twice.
    (calm_fold,), (fold,) = calm.records[0].folds, driver.records[0].folds
    for key in fold.units:
        for name in ("weights.safetensors", "predictions.npz"):
            ours, theirs = (d.workspace.units / key / name for d in (driver, calm))
            assert ours.read_bytes() == theirs.read_bytes()
    assert fold.units == calm_fold.units
    assert not list(driver.workspace.units.glob(".checkpoints/*"))


def test_stopping_in_good_order_saves_the_stage_in_hand(images, tmp_path, monkeypatch, steps):
    monkeypatch.setattr(chain, "_WORTH_SAVING_SECONDS", 0)
    tree = spec(images, {"plain_cnn": quick("plain_cnn", epochs=3)})
    number, job = (driver := prepared(tree, tmp_path / "out")).next_job()
    runner = Runner()
    runner.start(job.model_copy(update={"report_seconds": 0}))
    while len(steps) < 8:
        driver.on_report(number, runner.advance())
    runner.stop()
    assert search_here(tree, tmp_path / "out").records[0].state == "complete"
    assert len(steps) == 3 * 3 * 4


def test_micro_batches_give_the_gradients_of_the_whole_batch(tmp_path, images, monkeypatch):
    (tmp_path / "linear.py").write_text(
        "import math\nfrom torch import nn\n"
        "def build(shape, outputs):\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), outputs))\n"
    )
    families = {"mine": {"family": f"{tmp_path}/linear.py:build", "epochs": 2, "batch_size": 10}}
    results = []
    for pieces in (1, 4):  # Of 3, 3, 2 and 2 rows.
        number, job = (
            driver := prepared(spec(images, families), tmp_path / str(pieces))
        ).next_job()
        runner = Runner()
        runner.start(job.model_copy(update={"micro_batches": pieces}))
        while driver.on_report(number, runner.advance()):
            pass
        results.append(oof_of(driver))
    assert not np.array_equal(*results)
    np.testing.assert_allclose(*results, atol=1e-3)


def fitting_at_most(most_rows, monkeypatch):
    forward = Model.forward

    def bounded(self, inputs, *rest):
        if len(inputs) > most_rows and self.training:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return forward(self, inputs, *rest)

    monkeypatch.setattr(Model, "forward", bounded)


def test_running_out_of_memory_retries_with_the_same_effective_batch(
    images, tmp_path, monkeypatch, steps
):
    fitting_at_most(5, monkeypatch)
    families = {"plain_cnn": quick("plain_cnn", batch_size=20)}
    (record,) = search_here(spec(images, families), tmp_path / "out").records
    assert (record.state, record.micro_batches, set(steps)) == ("complete", 4, {20})


def test_what_cannot_fit_is_recorded_as_such(images, tmp_path, monkeypatch):
    fitting_at_most(1, monkeypatch)
    (record,) = search_here(spec(images), tmp_path / "out").records
    assert (record.state, record.trouble, record.is_to_avoid) == ("failed", "memory", True)


def test_the_cpus_own_way_of_running_out_is_known():
    with pytest.raises(RuntimeError) as raised:
        torch.empty(2**60, dtype=torch.uint8)
    assert memory.has_run_out(raised.value)
    assert not memory.has_run_out(RuntimeError("shapes cannot be multiplied"))


def test_a_full_disk_stops_the_search_and_fails_no_trial(images, tmp_path, monkeypatch):
    def full(self, path):
        with open("/dev/full", "w") as device:
            device.write("x")

    with monkeypatch.context() as patch:
        patch.setattr(Home, "send", full)
        driver = run_here(prepared(spec(images), tmp_path / "out"))
    assert "No space left" in driver.fault
    assert [record.state for record in driver.workspace.trials()] == ["unfinished"]
    assert search_here(spec(images), tmp_path / "out").records[0].state == "complete"


@pytest.mark.parametrize(
    ("eager", "compiled", "expected"),
    [(1e-6, None, False), (10.0, 5.0, True), (10.0, 9.5, False), (10.0, np.inf, False)],
    ids=["short fold", "pays", "gains too little", "no compiler"],
)
def test_compiling_is_timed_only_for_long_folds_and_taken_where_it_pays(
    eager, compiled, expected, images, tmp_path, monkeypatch
):
    monkeypatch.setattr(network, "_ROWS_TO_COMPILE", 0)
    monkeypatch.setattr(network, "seconds_a_row", lambda _m, _b, _p, c, *_: [eager, compiled][c])
    driver = search_here(
        spec(images), tmp_path, until=lambda d: d.records and d.records[0].resolved
    )
    assert driver.records[0].resolved["compile"] is expected


@pytest.mark.slow
def test_a_compiled_network_learns_what_the_plain_one_does(images, tmp_path):
    settings = quick("plain_cnn", epochs=3, dropout=0)
    plain, compiled = (
        oof_of(
            search_here(spec(images, {"plain_cnn": settings | {"compile": c}}), tmp_path / str(c))
        )
        for c in (False, True)
    )
    assert not np.array_equal(plain, compiled)
    np.testing.assert_allclose(plain, compiled, atol=0.05)
