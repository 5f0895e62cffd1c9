"""Detection through the same search, blend, report and `predict` as any other task."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import unshaken
from ensembling.boxes.pages import pages_of
from ensembling.metrics import METRICS
from platform.results import predictions
from tests.commands import Command
from tests.detection.pages import TASK, every_part, quick, same_pages, spec
from tests.samples import prepared, search_here, unit_times
from trainables import chain, loop
from trainables.data.dataset import Dataset
from trainables.detection.correcting import Correct
from trainables.detection.language_models import DESIGNS
from trainables.detection.settings import FasterRcnnSettings
from trainables.detection.stages import ASIDE
from trainables.families.base import Past
from trainables.trial import Runner
from trainables.units import Unit


def test_it_learns_and_its_model_folder_stands_alone(pages, tmp_path):
    out, settings = tmp_path / "out", quick(30, detect={"overlap": [0.45, 0.3]})
    driver = search_here(spec(pages, settings, race=False, data={"solution": "solution.csv"}), out)
    assert len(unit_times(out)) == 3 * (2 + 2)  # The second trial trained nothing.
    result = unshaken.blend(out)
    assert (result.score > 0.9, result.solution_score > 0.9, len(result.members)) == (True, True, 2)
    assert result.score >= min(record.score for record in driver.records) - 0.05

    submission = pd.read_csv(out / "submission.csv", keep_default_na=False)
    assert submission.image_id.tolist() == ["900_003", "900_002", "900_001", "900_000"]
    assert [len(cell.split()) for cell in submission.labels] == [0, 18, 18, 18]
    report = (out / "report.html").read_text(encoding="utf-8")
    assert all(
        words in report for words in ("data:image/jpeg", ">あ</text>", "<polyline", "by group")
    )
    model = shutil.move(out / "model", tmp_path / "model")
    shutil.rmtree(out)
    again = unshaken.predict(model, pages / "test_images")
    pd.testing.assert_frame_equal(again[::-1].reset_index(drop=True), submission, check_dtype=False)


def test_a_folds_boxes_never_reach_its_own_predictions(pages, tmp_path):
    frame = pd.read_csv(pages / "train.csv").assign(fold=np.arange(18) % 3)
    # A class that sorts first moves every other's number.
    changed = frame.assign(labels=frame.labels.where(frame.fold != 0, "U+0041 5 5 60 7"))

    def run(name, table):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        data = {"train": str(tmp_path / f"{name}.csv")}
        driver = search_here(spec(pages, every_part(6), screen=2, data=data), tmp_path / name)
        names = np.array(driver.workspace.problem.task.classes)
        units = [Unit(driver.workspace.units, fold.units[-1]) for fold in driver.records[0].folds]
        boxes = [
            np.concatenate([*unit.predictions("oof"), *unit.predictions("test")]) for unit in units
        ]
        return [
            (np.delete(one, 4, axis=1).tolist(), names[one[:, 4].astype(int)].tolist())
            for one in boxes
        ]

    before, after = run("before", frame), run("after", changed)
    assert before[0][0]
    assert before[0] == after[0]
    assert before[1] != after[1]


def test_a_trial_killed_every_few_yields_ends_as_an_undisturbed_one(pages, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_STEPS_A_BEAT", 2)
    monkeypatch.setattr(chain, "_MOST_TIME_SAVING", np.inf)
    tree = spec(
        pages, every_part(3, classifier={"pooling": "pool"}), screen=1, checkpoint="0.000001s"
    )
    calm, driver = search_here(tree, tmp_path / "calm"), prepared(tree, tmp_path / "killed")
    (number, job), goes_on, n_runs = driver.next_job(), True, 0
    while goes_on and (n_runs := n_runs + 1) < 50:
        runner = Runner()
        runner.start(job.model_copy(update={"report_seconds": 0}))
        goes_on = all(driver.on_report(number, runner.advance()) for _ in range(5))
        runner.stop()
    assert 3 < n_runs < 50
    for key in calm.records[0].folds[0].units:
        ours, theirs = (Unit(one.workspace.units, key).weights for one in (driver, calm))
        assert ours.read_bytes() == theirs.read_bytes()


class Detected:
    """Stands in for a detector, which may doubt and misname every third character."""

    def __init__(self, true, errs):
        self.true, self.errs = true, errs

    def predictions(self, part):
        pages = pages_of(page.copy() for page in self.true[part])
        for at, page in enumerate(pages):
            page[:, 5] = 0.95
            if self.errs:
                page[at % 3 :: 3, 4:] = page[at % 3 :: 3, 4:] * (1, 0) + (1 + at // 2 % 2, 0.3)
                page[:, 4] %= 3
        return pages


@pytest.mark.parametrize(("design", "errs"), [*((name, True) for name in DESIGNS), ("gru", False)])
def test_a_corrector_mends_a_weak_detector_and_leaves_a_perfect_one(design, errs, pages, tmp_path):
    torch.set_num_threads(1)
    workspace = prepared(spec(pages, quick(), data={"test": None, "size": 16}), tmp_path).workspace
    fold, truth = Dataset(workspace.data, "").fold(0), workspace.problem.train
    held = truth.take(truth.folds == 0)
    detected = Detected({"oof": held.labels, ASIDE: fold.split(0.5)[1].train_labels}, errs)
    own = {
        "design": design,
        "epochs": 60 if errs else 1,
        "share": 0.5,
        "width": 16,
        "batch_size": 4,
    }
    checkpoint = chain.Checkpoint(tmp_path / "none")
    fitting = Correct(FasterRcnnSettings(corrector=own)).fit(fold, Past([detected], [], checkpoint))
    with pytest.raises(StopIteration) as end:
        [next(fitting) for _ in range(1000)]
    before, after = detected.predictions("oof"), end.value.value.predictions["oof"]
    scores = [METRICS["point_f1"].score(TASK, held, one) for one in (before, after)]
    assert scores[1] > scores[0] + 0.08 if errs else same_pages(before, after)


def test_the_plan_sizes_both_networks_to_the_budget(pages):
    auto = {"epochs": "auto"}
    tree = spec(pages, every_part(proposer=auto, classifier=auto), budget="1m")
    assert 10 < unshaken.plan(tree).defaults[0].seconds < 60


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_on_ray_with_every_part_predict_gives_the_submission(workers, pages, tmp_path):
    tree = spec(
        pages, every_part(12), folds=2, workers=workers, threads=1, holdout=0.3, refit=workers == 1
    )
    command = Command(tmp_path, tree)
    assert command.wait() == 0, command.output
    assert "On the holdout" in command.output
    (record,), out = command.workspace.trials(), command.workspace.root
    assert sum(map(len, predictions(command.workspace, record, "test"))) > 6
    again = unshaken.predict(out, pages / "sample_submission.csv", files=pages / "test_images")
    submission = pd.read_csv(out / "submission.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(again, submission, check_dtype=False)
