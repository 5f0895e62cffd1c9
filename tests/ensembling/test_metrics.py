"""Every metric against scikit-learn's, with ties, absent classes, exact zeros and weights."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

from ensembling.metrics import METRICS
from ensembling.metrics.base import decide, indicators
from ensembling.table import Task, Truth

CASES = [
    (name, kind) for name, metric in METRICS.items() for kind in metric.kinds if kind != "detection"
]


def awkward(kind, seed, weighted):
    """Few rows and coarse scores, so that ties, zeros and absent classes are all common."""
    rng = np.random.default_rng(seed)
    n_rows, n_classes = rng.integers(2, 40), 2 if kind == "binary" else rng.integers(3, 7)
    task = Task(kind, "y", () if kind == "regression" else tuple(map(str, range(n_classes))))
    shape = (n_rows, len(task.columns))
    labels = rng.choice(n_classes, n_rows, p=rng.dirichlet(np.full(n_classes, 0.7)))
    coarseness = rng.choice([2, 5, 10**9])
    scores = rng.integers(0, coarseness + 1, shape) / coarseness
    if kind == "multiclass":
        scores[scores.sum(axis=1) == 0] = 1
        scores /= scores.sum(axis=1, keepdims=True)
    elif kind == "multilabel":
        labels = (rng.random(shape) < rng.random(n_classes) ** 2).astype(int)
    elif kind != "binary":
        scores = scores * (n_classes + 1) - 1
        labels = labels + (rng.normal(size=n_rows) if kind == "regression" else 0)
    weights = rng.uniform(0.1, 3, n_rows) if weighted else None
    return task, Truth(np.arange(n_rows).astype(object), labels, weights=weights), scores


def reference(name, task, labels, scores, weights):
    common, every = {"sample_weight": weights}, range(len(task.classes))
    if name in ("rmse", "mae"):
        function = sk.root_mean_squared_error if name == "rmse" else sk.mean_absolute_error
        return function(labels, scores[:, 0], **common)
    columns = (
        list(zip(indicators(task, labels).T, scores.T, strict=True))
        if name in ("auc", "log_loss")
        else []
    )
    if name == "auc":
        areas = [sk.roc_auc_score(y, p, **common) for y, p in columns if 0 < y.sum() < len(y)]
        return np.mean(areas) if areas else np.nan
    if name == "log_loss" and task.kind == "multiclass":
        return sk.log_loss(labels, scores, labels=every, **common)
    if name == "log_loss":
        return np.mean([sk.log_loss(y, p, labels=[False, True], **common) for y, p in columns])
    if task.kind == "multiclass":
        decided = scores.argmax(axis=1)
    elif task.kind == "multilabel":
        decided = scores > 0.5
    else:
        decided = np.clip(np.ceil(scores[:, 0] - 0.5), 0, len(every) - 1).astype(int)
    if name == "accuracy":
        return sk.accuracy_score(labels, decided, **common)
    if name == "f1":
        return sk.f1_score(labels, decided, average="macro", zero_division=0, **common)
    with warnings.catch_warnings(action="ignore"):
        return sk.cohen_kappa_score(labels, decided, labels=every, weights="quadratic", **common)


@pytest.mark.parametrize(("name", "kind"), CASES)
@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32), weighted=st.booleans())
def test_equals_scikit_learn_whole_and_resampled(name, kind, seed, weighted):
    metric, (task, truth, scores) = METRICS[name], awkward(kind, seed, weighted)
    expected = reference(name, task, truth.labels, scores, truth.weights)
    assert metric.score(task, truth, scores) == pytest.approx(expected, abs=1e-9, nan_ok=True)

    rows = np.random.default_rng(seed).integers(len(truth), size=len(truth))
    counts = np.bincount(rows, minlength=len(truth)).astype(np.uint8)
    drawn = truth.take(rows)
    tally = metric.tally(task, truth, metric.answers(task, scores))
    found = tally.resampled(np.column_stack([np.ones_like(counts), counts]))
    again = reference(name, task, drawn.labels, scores[rows], drawn.weights)
    assert found == pytest.approx([expected, again], abs=1e-9, nan_ok=True)


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_the_searcher_agrees_with_the_score(name, kind):
    metric = METRICS[name]
    for seed in range(20):
        task, truth, scores = awkward(kind, seed, weighted=seed % 2)
        stack = np.stack([scores, scores[::-1]])
        stack = stack.astype(np.float32) if name == "auc" else stack  # As a search holds them.
        expected = [metric.score(task, truth, one) for one in stack]
        found = metric.searcher(task, truth)(metric.answers(task, stack))
        assert found == pytest.approx(expected, abs=2.5e-3 if name == "auc" else 1e-9, nan_ok=True)


@pytest.mark.parametrize("power", [1, 12])
def test_binned_auc_stays_close_even_when_scores_pile_up_near_zero(power):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=100_000)
    scores = (1 / (1 + np.exp(-rng.normal(labels - 2.0)))) ** power
    truth, task = Truth(labels.astype(object), labels), Task("binary", "y", ("0", "1"))
    found = METRICS["auc"].searcher(task, truth)(scores[None, :, None])[0]
    assert found == pytest.approx(sk.roc_auc_score(labels, scores), abs=3e-6)


@pytest.mark.parametrize(
    ("name", "n_classes"), [("log_loss", 2), ("log_loss", 30), ("accuracy", 30)]
)
def test_a_shortcut_scores_averages_the_same(name, n_classes):
    rng, metric = np.random.default_rng(0), METRICS[name]
    task = Task(
        "binary" if n_classes == 2 else "multiclass", "y", tuple(map(str, range(n_classes)))
    )
    labels = rng.integers(n_classes, size=300)
    truth = Truth(labels.astype(object), labels)
    stack = rng.dirichlet(np.full(n_classes, 0.1), (3, 300)) * 0.8 + 0.2 * np.eye(n_classes)[labels]
    stack = stack[..., -len(task.columns) :]
    small_task, small_truth, small = metric.shortcut(task, truth, stack)
    assert small.shape[-1] <= 8
    expected = metric.score(task, truth, stack.mean(axis=0))
    assert metric.score(small_task, small_truth, small.mean(axis=0)) == pytest.approx(expected)


def test_thresholds_decide_levels_and_classes():
    ordinal, classes = (Task(kind, "y", ("1", "2", "3")) for kind in ("ordinal", "multiclass"))
    assert list(decide(ordinal, np.array([[-3], [0.8], [1.1], [9]]), np.array([0.9, 1]))) == [
        0,
        0,
        2,
        2,
    ]
    assert list(decide(classes, np.array([[0.5, 0.3, 0.2]]), np.array([9, 9, 1]))) == [2]


def test_scoring_once_loads_nothing_heavy():
    script = """
import sys, numpy as np
import ensembling.options
from ensembling.metrics import METRICS
from ensembling.table import Task, Truth
truth = Truth(np.arange(2).astype(object), np.arange(2))
assert METRICS["auc"].score(Task("binary", "y", ("0", "1")), truth, np.array([[.1], [.9]])) == 1
print(sorted({"numba", "scipy", "pandas", "torch", "mlflow", "matplotlib"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
