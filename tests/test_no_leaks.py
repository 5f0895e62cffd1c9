"""No label reaches its own prediction, and the estimate finds nothing where there is nothing."""

import math

import numpy as np
import pandas as pd
import pytest

import unshaken
from tests.samples import (
    LABELLING,
    every_phase,
    image,
    oof_of,
    quick,
    search_here,
    spec,
    write_table,
)

CASES = [(name, kind) for name, family in LABELLING.items() for kind in family.input_kinds]
LABELS = {
    "auc": lambda rng, n: rng.permutation(np.arange(n) % 2),
    "log_loss": lambda rng, n: rng.permutation(np.arange(n) % 3),
    "rmse": lambda rng, n: rng.normal(50, 10, n),
}


def with_labels(root, labels, table):
    frame = pd.read_csv(root / "train.csv")
    frame.assign(label=labels, fold=np.arange(len(frame)) % 3).to_csv(table, index=False)
    return {"train": str(table)}


@pytest.mark.parametrize(
    ("family", "kind", "metric"),
    [
        *((*case, "auc") for case in CASES),
        ("kernel", "image", "log_loss"),
        ("plain_cnn", "image", "log_loss"),
        ("branch_cnn", "signal", "rmse"),
    ],
)
def test_changing_a_folds_labels_leaves_its_predictions_the_same_to_the_bit(
    family, kind, metric, images, signals, tmp_path
):
    root = images if kind == "image" else signals
    rng, in_fold = np.random.default_rng(0), np.arange(60) % 3 == 1
    labels = LABELS[metric](rng, 60)
    changed = labels.copy()
    changed[in_fold] = LABELS[metric](rng, 20)
    assert (labels != changed).any()
    family, head = ("frozen", {"head": "kernel"}) if family == "kernel" else (family, {})
    settings = quick(family, pseudo_label={"rounds": 2}, augment={"strength": 0.5}) | head
    settings |= {"signal": {"whiten": True}} if kind == "signal" else {}

    def run(name, labels):
        data = with_labels(root, labels, tmp_path / f"{name}.csv")
        tree = spec(root, {family: settings}, metric=metric, data=data)
        return oof_of(search_here(tree, tmp_path / name))

    before, after = run("before", labels), run("after", changed)
    assert np.array_equal(before[in_fold], after[in_fold])
    assert not np.array_equal(before[~in_fold], after[~in_fold])  # The others did learn from them.


@pytest.mark.parametrize(
    ("family", "kind"),
    [
        pytest.param(*case, marks=() if case[0] == "branch_cnn" else pytest.mark.slow)
        for case in CASES
        if case[0] != "frozen"
    ],
)
def test_nor_do_they_reach_them_through_any_phase_or_teacher(
    family, kind, images, signals, tmp_path
):
    root = images if kind == "image" else signals
    labels, in_fold = LABELS["auc"](np.random.default_rng(0), 60), np.arange(60) % 3 == 1
    white = {"signal": {"whiten": True}} if kind == "signal" else {}
    families = {
        "student": quick(family, **white, **every_phase(tmp_path, kind)) | {"family": family},
        "frozen": quick("frozen"),
        # Its best trial depends on every fold's labels. Only its default may teach.
        "plain_cnn": quick("plain_cnn", seed=[0, 1], epochs=1),
    }

    def run(name, labels):
        data = with_labels(root, labels, tmp_path / f"{name}.csv")
        tree = spec(root, families, metric="auc", data=data, race=False, screen=2)
        record = (driver := search_here(tree, tmp_path / name)).records[0]
        assert len(record.teachers) == 3
        return [driver.workspace.units / fold.units[-1] for fold in record.folds]

    def scores(unit):
        return np.concatenate(list(np.load(unit / "predictions.npz").values()))

    before, after = run("before", labels), run("after", np.where(in_fold, 1 - labels, labels))
    assert np.array_equal(scores(before[1]), scores(after[1]))
    assert not np.array_equal(scores(before[0]), scores(after[0]))


def test_the_test_rows_labels_change_nothing_but_their_own_score(images, tmp_path):
    wrong = pd.read_csv(images / "solution.csv")
    wrong.assign(label=np.roll(wrong.label, 1)).to_csv(tmp_path / "wrong.csv", index=False)
    families = {"plain_cnn": quick("plain_cnn", epochs=4, seed=[0, 1], pseudo_label={"rounds": 1})}
    results = []
    for solution in (images / "solution.csv", tmp_path / "wrong.csv"):
        out = tmp_path / solution.stem
        search_here(spec(images, families, race=False, data={"solution": str(solution)}), out)
        results.append((unshaken.blend(out), (out / "submission.csv").read_bytes()))
    (right, right_file), (wrong, wrong_file) = results
    assert (right.score, right_file) == (wrong.score, wrong_file)
    assert right.solution_score < wrong.solution_score


def test_holdout_rows_are_never_trained_on_and_score_the_blend(images, tmp_path):
    from trainables.data.dataset import Dataset

    families = {"plain_cnn": quick("plain_cnn", epochs=8, pseudo_label={"rounds": 1})}
    driver = search_here(spec(images, families, holdout=0.2), tmp_path / "out")
    problem, dataset = driver.workspace.problem, Dataset(driver.workspace.data, "")
    assert (len(problem.train), len(problem.holdout)) == (48, 12)
    assert np.bincount(problem.holdout.labels).tolist() == [4, 4, 4]
    for fold in map(dataset.fold, range(3)):
        learnt_from = {*fold.train_rows, *fold.to_predict["test"]}
        assert not learnt_from & set(dataset.rows["holdout"])
    assert unshaken.blend(tmp_path / "out").holdout_score < math.log(3) / 2


def test_on_shuffled_labels_the_estimate_is_within_four_standard_errors_of_chance(tmp_path):
    rows = 300
    root = write_table(tmp_path / "data", image, train=rows)
    data = with_labels(root, LABELS["auc"](np.random.default_rng(1), rows), tmp_path / "noise.csv")
    space = quick(
        "plain_cnn",
        epochs=3,
        batch_size=25,
        leak={"range": [0.01, 0.3]},
        pseudo_label={"rounds": [0, 1]},
    )
    tree = spec(root, {"plain_cnn": space}, metric="auc", trials=8, race=False, data=data)
    search_here(tree | {"blend": {"candidates": ["cma_es"]}}, tmp_path / "out")
    standard_error = math.sqrt((rows + 1) / (3 * rows**2))  # Of AUC, with two equal classes.
    result = unshaken.blend(tmp_path / "out")
    assert result.trials["complete"] == 8
    assert abs(result.score - 0.5) < 4 * standard_error
