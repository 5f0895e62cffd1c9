"""Every family learns, and its saved model gives the submission again."""

import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.torch

import unshaken
from tests.samples import LABELLING, oof_of, quick, search_here, spec
from trainables import feed, memory
from trainables.families import network
from trainables.units import Unit

CASES = [(name, kind) for name, family in LABELLING.items() for kind in family.input_kinds]


@pytest.mark.parametrize(("family", "kind"), CASES)
def test_a_family_learns_and_its_model_folder_stands_alone(family, kind, images, signals, tmp_path):
    root, out = images if kind == "image" else signals, tmp_path / "out"
    settings = quick(family, epochs=12, learning_rate=5e-3, pseudo_label={"rounds": 1})
    driver = search_here(spec(root, {family: settings}), out)
    assert (oof_of(driver).argmax(axis=1) == driver.workspace.problem.train.labels).mean() > 0.8

    unshaken.blend(out)
    submission = pd.read_csv(out / "submission.csv")
    model = shutil.move(out / "model", tmp_path / "model")
    shutil.rmtree(out)
    assert {file.suffix for file in model.rglob("*.*")} == {".json", ".safetensors"}
    scores = unshaken.load(model).scores([root / file for file in submission.file])
    np.testing.assert_allclose(scores, submission[["ant", "bee", "cat"]], atol=1e-4)


@pytest.mark.parametrize(
    ("metric", "labels", "data", "good"),
    [
        ("auc", lambda c: {"label": np.where(c == 0, "yes", "no")}, {}, lambda s: s > 0.9),
        ("auc", lambda c: {"a": c % 2, "b": c // 2}, {"label": ["a", "b"]}, lambda s: s > 0.9),
        ("kappa", lambda c: {"label": c + 1}, {}, lambda s: s > 0.8),
        ("rmse", lambda c: {"label": 1e6 + 1000.5 * c}, {}, lambda s: s < 400),
    ],
    ids=["binary", "multi-label", "ordinal", "regression"],
)
def test_each_task_is_learnt(metric, labels, data, good, images, tmp_path):
    files = pd.read_csv(images / "train.csv")[["file"]]
    files.assign(**labels(np.arange(60) % 3)).to_csv(tmp_path / "train.csv", index=False)
    data = data | {"train": str(tmp_path / "train.csv")}
    families = {"plain_cnn": quick("plain_cnn", epochs=12)}
    search_here(spec(images, families, metric=metric, data=data), tmp_path / "out")
    assert good(unshaken.blend(tmp_path / "out").score)
    assert len(pd.read_csv(tmp_path / "out" / "submission.csv")) == 12


def test_streaming_gives_what_keeping_the_rows_gives(images, tmp_path, monkeypatch):
    kept = oof_of(search_here(spec(images), tmp_path / "kept"))
    monkeypatch.setattr(memory, "CPU_ROOM", 0)
    feed._recent.clear()
    assert np.array_equal(kept, oof_of(search_here(spec(images), tmp_path / "streamed")))
    assert all(one.kept is None for one in feed._recent.values())


def test_auto_takes_the_faster_precision_and_records_it(images, tmp_path, monkeypatch):
    monkeypatch.setattr(network, "available_precisions", lambda: ["float32", "bfloat16"])
    tree = spec(images, {"plain_cnn": quick("plain_cnn", precision="auto", epochs=1)})
    results = {}
    for faster in ("float32", "bfloat16"):
        monkeypatch.setattr(network, "seconds_a_row", lambda _m, _b, p, *_, f=faster: 1 + (p != f))
        driver = search_here(tree, tmp_path / faster)
        results[driver.records[0].resolved["precision"]] = oof_of(driver)
    assert not np.array_equal(results["float32"], results["bfloat16"])


def test_pseudo_labels_are_the_same_folds_soft_test_predictions(images, tmp_path, monkeypatch):
    from trainables.families import rounds

    phases, new = [], rounds.Training
    monkeypatch.setattr(
        rounds, "Training", lambda m, p, *rest: phases.extend(p) or new(m, p, *rest)
    )
    tree = spec(images, {"plain_cnn": quick("plain_cnn", pseudo_label={"rounds": 2})})
    driver = search_here(tree, tmp_path / "out")
    for number, fold in enumerate(driver.records[0].folds):
        for round_ in (1, 2):
            taught = phases[3 * number + round_].examples.wanted[40:].numpy()
            teacher = Unit(driver.workspace.units, fold.units[round_ - 1]).predictions("test")
            assert np.array_equal(taught, teacher)
            assert 0 < taught.min() <= taught.max() < 1


def test_timm_starts_from_local_weights(images, tmp_path):
    import timm

    weights = timm.create_model("test_resnet").state_dict()
    safetensors.torch.save_file(weights, tmp_path / "mine.safetensors")
    settings = quick(
        "timm", pretrained=True, weights=str(tmp_path / "mine.safetensors"), learning_rate=1e-9
    )
    driver = search_here(spec(images, {"timm": settings}), tmp_path / "out")
    unit = Unit(driver.workspace.units, driver.records[0].folds[0].units[0])
    trained = safetensors.torch.load_file(unit.weights)["network.layer1.0.conv1.weight"]
    np.testing.assert_allclose(trained, weights["layer1.0.conv1.weight"], atol=1e-6)
