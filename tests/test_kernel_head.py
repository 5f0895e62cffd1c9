"""The kernel head on frozen features."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge

import unshaken
from ensembling.table import Task
from tests.samples import oof_of, prepared, quick, search_here, spec
from trainables import dense
from trainables.data.dataset import Dataset, Sizes
from trainables.families import frozen, heads
from trainables.families.base import Allowance, Context, Past
from trainables.targets import target_for

KERNEL = quick("frozen") | {"head": "kernel"}


def fitted(stage, fold, features):
    found = {"features": features, "shares": np.ones(features.shape[1], np.float32)}
    steps = stage.fit(fold, Past([SimpleNamespace(predictions=found.get)], (), None))
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value.predictions["oof"]


@pytest.fixture(scope="module")
def fold(images, tmp_path_factory):
    return Dataset(prepared(spec(images), tmp_path_factory.mktemp("out")).workspace.data, "").fold(
        0
    )


@pytest.mark.parametrize("seed", range(3))
def test_it_is_weighted_kernel_ridge_regression(fold, seed, monkeypatch):
    monkeypatch.setattr(heads, "_RIDGES", (0.1,))
    monkeypatch.setattr(heads, "_JITTER", 1e-5)
    monkeypatch.setattr(heads, "_ROWS_A_CHUNK", 7)
    rng = np.random.default_rng(seed)
    features = rng.normal(3, 2, (len(fold.inputs), 6)).astype(np.float32)
    train, held = fold.train_rows, fold.to_predict["oof"]
    values, weights = 50 + np.sin(features[train, 0]), rng.uniform(0.5, 1.5, len(train))
    fold = replace(fold, task=Task("regression", "y"), train_labels=values, train_weights=weights)
    scaled = (features - features[train].mean(axis=0)) / features[train].std(axis=0)
    mean = np.average(values, weights=weights)
    plain = KernelRidge(0.1, kernel="rbf", gamma=0.5 / 6).fit(scaled[train], values - mean, weights)
    found = fitted(heads.FitKernelHead(False, 1000), fold, features)[:, 0]
    np.testing.assert_allclose(found, mean + plain.predict(scaled[held]), atol=0.002)


def test_scores_are_sure_only_where_the_features_tell(fold):
    labels, rng = np.arange(len(fold.inputs)) % 3, np.random.default_rng(0)
    noise = rng.normal(size=(len(labels), 3)).astype(np.float32)
    telling = np.eye(3, dtype=np.float32)[labels] + noise / 20
    sure, unsure = (fitted(heads.FitKernelHead(False, 16), fold, one) for one in (telling, noise))
    assert 0.8 < sure[np.arange(len(sure)), labels[fold.to_predict["oof"]]].min() < 0.999
    assert unsure.max(axis=1).mean() < 0.6


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_a_saved_model_predicts_what_the_search_did(images, tmp_path, backbone):
    import safetensors.torch
    import timm

    torch.manual_seed(0)
    weights = timm.create_model(backbone).state_dict()
    safetensors.torch.save_file(weights, tmp_path / "weights.safetensors")
    settings = KERNEL | {"backbone": backbone, "weights": str(tmp_path / "weights.safetensors")}
    tree = spec(images, {"frozen": settings | {"size": 64}}, data={"original_size": True})
    driver = search_here(tree, tmp_path / "out")
    assert (oof_of(driver).argmax(axis=1) == driver.workspace.problem.train.labels).mean() > 0.9
    unshaken.blend(tmp_path / "out")
    submitted = pd.read_csv(tmp_path / "out" / "submission.csv")
    again = unshaken.predict(tmp_path / "out" / "model", images / "test.csv")
    pd.testing.assert_frame_equal(again, submitted, atol=1e-4, check_dtype=False)


def test_the_link_suits_scores_that_are_probabilities():
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(np.full(30, 0.1), 2000).astype(np.float32)
    labels = (chances.cumsum(axis=1) < rng.random((2000, 1))).sum(axis=1).clip(0, 29)
    target = target_for(Task("multiclass", "y", tuple(map(str, range(30)))))
    sums, wanted = torch.from_numpy(chances), target.encode(labels)
    _, sharpness, knee = heads.best_ridge_and_link(target, {1.0: sums}, wanted, torch.ones(2000))
    found = target.loss(sharpness * heads.bent(sums, knee), wanted).mean()
    straight = min(target.loss(slope * sums, wanted).mean() for slope in range(1, 20))
    ideal = -np.log(chances[np.arange(2000), labels]).mean()
    assert found < (ideal + straight) / 2


@pytest.mark.parametrize("shape", [(5, 7), (2, 3, 4, 7)])
def test_a_fast_dense_layer_gives_what_a_plain_one_does(shape):
    torch.manual_seed(0)
    layer, inputs = (
        torch.nn.Linear(7, 3),
        torch.randn(shape[::-1]).permute(*range(len(shape))[::-1]),
    )
    with torch.no_grad():
        expected = layer(inputs)
        dense.speed_up(layer)
        torch.testing.assert_close(layer(inputs), expected)


@pytest.mark.parametrize(
    ("asked", "stored", "seconds", "expected"),
    [
        ({}, 32, 0.01, (64, 1)),
        ({}, 32, 0.6, (64, 2)),
        ({}, 32, 2.3, (96, 4)),
        ({}, 32, 100, (128, 8)),
        ({}, 256, 0.6, (96, 1)),
        ({}, 256, 100, (256, 8)),
        ({"tta": 3}, 32, 2.3, (96, 3)),
        ({"size": 64}, 32, 1.1, (64, 4)),
        ({}, 32, None, (128, 8)),
    ],
)
def test_size_and_views_grow_in_turn_with_the_time(
    fold, tmp_path, monkeypatch, asked, stored, seconds, expected
):
    monkeypatch.setattr(frozen._Costs, "_time_a_row", lambda *_: 0.01)
    given = {"backbone": "test_resnet", "tta": "auto", "augment": {"symmetry": "dihedral"}}
    context = Context(fold.layout.model_copy(update={"shape": (3, stored, stored)}), fold.task)
    settings, sizes = frozen.FrozenSettings(**given | asked), Sizes(1, 80, 20, 0, 0)
    resolved = frozen.Frozen().resolve(settings, context, sizes, Allowance(once=seconds), tmp_path)
    assert (resolved.size, resolved.tta) == expected
