"""Adversarial validation: it warns of a real difference, and not of copies, groups or chance."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import unshaken
from benchmarks.shift_rates import CASES, LAYOUTS, draw, measure
from ensembling import adversarial
from platform.shift import _sample_by_group
from tests.samples import prepared, search_here, spec


def test_the_closed_form_is_leave_one_out_ridge_regression():
    random = np.random.default_rng(0)
    is_test = np.arange(40) < 15
    features = adversarial._features(random.normal(size=(40, 4)) + 0.4 * is_test[:, None])
    ridge = Ridge(adversarial._PENALTY * 40, fit_intercept=False)
    scores = cross_val_predict(ridge, features, is_test - is_test.mean(), cv=LeaveOneOut())
    assert adversarial._aucs(features, is_test[:, None]) == pytest.approx(
        roc_auc_score(is_test, scores)
    )


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.train < 1000])
def test_alarms_are_rare_without_a_difference_and_usual_with_one(name):
    case = CASES[name]
    alarms = sum(measure(case, seed).differs for seed in range(12))
    assert alarms >= 8 if case.louder or case.odd_share else alarms <= 1


def test_groups_that_the_spec_does_not_name_are_a_difference():
    case = CASES["groups of 10"]
    assert measure(case, 0, groups=None).differs
    assert "data.group" in measure(case, 0, groups=None).warnings[0]


def test_too_few_distinct_rows_give_no_figure():
    case = CASES["alike"]
    assert measure(case._replace(test=9, louder=9), 0) is None
    assert measure(case._replace(test=90, copies=10), 0) is None


def blurred(images):
    return ((images.astype(int) + np.roll(images, 1, 3)) // 2).astype(np.uint8)


def tinted(images):
    return (images * np.array([1, 1, 0.9])[:, None, None]).astype(np.uint8)


def humming(signals):
    signals[:, 1] += 0.5e-20 * np.sin(2 * np.pi * 60 / 256 * np.arange(signals.shape[2]))
    return signals


@pytest.mark.parametrize(
    ("kind", "change", "named"),
    [
        ("image", blurred, "horizontal detail (lower)"),
        ("image", tinted, "the blue tint (lower)"),
        ("signal", humming, "power at 46 to 64 Hz in channel 1 (higher)"),
    ],
)
def test_the_warning_names_what_differs(kind, change, named):
    case = CASES["alike"]._replace(kind=kind)
    inputs, _ = draw(case, np.random.default_rng(0))
    inputs[case.train :] = change(inputs[case.train :])
    shift = measure(case, 0, inputs=inputs)
    assert shift.interval[0] <= shift.auc <= shift.interval[1]
    assert shift.auc > 0.8
    assert named in shift.warnings[0]


@pytest.mark.parametrize("kind", LAYOUTS)
def test_the_smallest_and_blank_rows_are_described(kind):
    case = CASES["alike"]._replace(kind=kind)
    shape = (1, 8, 8) if kind == "image" else (9, 16)
    inputs = np.random.default_rng(0).uniform(0, 255, (case.train + case.test, *shape))
    inputs[::3] = 0
    layout = LAYOUTS[kind].model_copy(update={"shape": shape, "sample_rate": None})
    with np.errstate(all="raise"):
        shift = measure(case, 0, inputs=inputs.astype(layout.dtype), layout=layout)
    assert shift.auc == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(("size", "fewest_groups"), [(1, 1000), (50, 20), (30_000, 10)])
def test_the_sample_of_a_large_training_set_is_bounded_and_has_many_groups(size, fewest_groups):
    groups = np.arange(300_000) // size
    chosen = _sample_by_group(groups, 0.5, 1000, np.random.default_rng(0))
    assert 1500 < len(set(chosen)) == len(chosen) <= 2000
    assert len(set(groups[chosen])) >= fewest_groups


def test_a_feature_that_differs_reaches_the_blend_with_its_warning(images, tmp_path):
    root = shutil.copytree(images, tmp_path / "data")
    for name, youngest in (("train.csv", 20), ("test.csv", 60)):
        table = pd.read_csv(root / name)
        ages = [str(youngest + row % 30) if row else "" for row in range(len(table))]
        table.assign(age=ages, site="a").to_csv(root / name, index=False)
    plain = prepared(spec(root), tmp_path / "plain").workspace.problem
    assert (plain.shift.differs, plain.shift.test_rows, plain.notes) == (False, 12, ())
    out = tmp_path / "aged"
    search_here(spec(root, data={"features": ["age", "site"]}, trials=1), out)
    result = unshaken.blend(out, draws=64)
    assert "the feature age (higher)" in result.notes[0]
    assert json.loads((out / "summary.json").read_text())["shift"]["auc"] == result.shift.auc
