"""The loop on a real GPU. `make test-gpu` runs these, and then times it."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import unshaken
from platform.results import predictions
from tests.commands import Command
from tests.detection import pages as detection
from tests.samples import LABELLING, oof_of, prepared, quick, search_here, spec
from trainables import chain, feed, memory
from trainables.timing import available_precisions
from trainables.trial import Runner

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def accuracy(driver):
    return (oof_of(driver).argmax(axis=1) == driver.workspace.problem.train.labels).mean()


def learning(family, **changes):
    return {family: quick(family, epochs=12, learning_rate=5e-3, **changes)}


@pytest.mark.parametrize("family", LABELLING)
def test_a_family_learns_in_half_precision_and_predicts_the_same_on_a_cpu(
    family, signals, tmp_path
):
    families = learning(family, precision=available_precisions()[-1], pseudo_label={"rounds": 1})
    assert accuracy(search_here(spec(signals, families), tmp_path / "out")) > 0.8
    unshaken.blend(tmp_path / "out")
    predict = ["predict", str(tmp_path / "out"), str(signals / "test.csv"), "-o", "cpu.csv"]
    subprocess.run(
        [sys.executable, "-c", f"from platform.cli import main; main({predict})"],
        cwd=tmp_path,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        check=True,
    )
    on_cpu, on_gpu = (pd.read_csv(tmp_path / name) for name in ("cpu.csv", "out/submission.csv"))
    pd.testing.assert_frame_equal(on_cpu, on_gpu, atol=1e-4)


@pytest.mark.parametrize("changes", [{"precision": "float16"}, {"compile": True}])
def test_training_goes_on_from_checkpoints_with_the_rows_on_the_device(
    changes, images, tmp_path, monkeypatch
):
    monkeypatch.setattr(chain, "_WORTH_SAVING_SECONDS", 0)
    driver = prepared(spec(images, learning("plain_cnn", **changes), folds=2), tmp_path)
    number, job = driver.next_job()
    goes_on = True
    while goes_on:
        runner = Runner()
        runner.start(
            job.model_copy(update={"report_seconds": 0, "folds": [len(driver.records[0].folds)]})
        )
        n_folds = len(driver.records[0].folds)
        for _ in range(10):
            goes_on = driver.on_report(number, runner.advance())
            if not goes_on or len(driver.records[0].folds) > n_folds:
                break
        runner.stop()
    assert accuracy(driver) > 0.8
    assert all(one.kept.is_cuda for one in feed._recent.values())


def test_a_trial_over_its_share_runs_out_and_fits_in_micro_batches(images, tmp_path):
    gigabyte = 2**30 / torch.cuda.get_device_properties(0).total_memory
    settings = quick("plain_cnn", size=512, width=32, batch_size=40, epochs=1, tta=1)
    driver = prepared(spec(images, {"plain_cnn": settings}), tmp_path)
    runner = Runner()
    try:
        while started := driver.next_job():
            runner.start(started[1].model_copy(update={"gpu_share": 2 * gigabyte}))
            while driver.on_report(started[0], runner.advance()):
                pass
    finally:
        memory.limit(1.0, 1)
    assert (driver.records[0].state, driver.records[0].micro_batches > 1) == ("complete", True)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_search_finds_the_gpus(workers, images, tmp_path):
    if workers > torch.cuda.device_count():
        pytest.skip("needs two GPUs")
    families = learning("plain_cnn", seed=list(range(2 * torch.cuda.device_count() + 2)))
    command = Command(tmp_path, spec(images, families, workers=workers, race=False))
    assert command.wait() == 0, command.output
    assert f"each on {workers} GPU" in command.output
    labels = command.workspace.problem.train.labels
    for record in command.workspace.trials():
        assert np.mean(predictions(command.workspace, record, "oof").argmax(axis=1) == labels) > 0.8


def test_a_detector_learns_in_half_precision_with_every_part(pages, tmp_path):
    half = {"precision": available_precisions()[-1]}
    settings = detection.every_part(
        30, proposer=half, classifier=half, corrector={"apply": "if_better"}
    )
    search_here(detection.spec(pages, settings), tmp_path)
    assert unshaken.blend(tmp_path).score > 0.8
