"""A user's own network and metric."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import unshaken
from ensembling.errors import InputError
from platform.spec_files import read_tree
from tests.samples import oof_of, prepared, search_here, spec

EXAMPLE = Path(__file__).parent.parent / "examples" / "own_model"
LINEAR = """
from torch import nn
from sizes import HIDDEN

# Only a type checker knows these names.
def build(
    shape: Shape, outputs, hidden: Width = HIDDEN, dropout: Share | None = 0.5, flatten=nn.Flatten
):
    layers = flatten(), nn.LazyLinear(hidden), nn.Dropout(dropout), nn.Linear(hidden, outputs)
    return nn.Sequential(*layers)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLE, tmp_path / "project")
    (tmp_path / "project" / "linear.py").write_text(LINEAR)
    (tmp_path / "project" / "sizes.py").write_text("HIDDEN = 8")
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def test_the_example_searches_blends_and_predicts_after_its_source_is_gone(
    project, images, tmp_path
):
    tree, out = read_tree(project / "spec.yaml") | {"data": {"root": str(images)}}, tmp_path / "out"
    driver = search_here(tree | {"trials": 2, "race": False}, out)
    truth = np.eye(3)[driver.workspace.problem.train.labels]
    assert driver.records[0].score == pytest.approx(np.square(oof_of(driver) - truth).sum(1).mean())
    for file in project.glob("*.py"):
        file.unlink()
    code = f"""
import unshaken
result = unshaken.blend({str(out)!r})
unshaken.predict({str(out / "model")!r}, {str(images / "test.csv")!r}, "again.csv")
print(result.metric, result.score, result.best_single)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    name, score, best = done.stdout.split() or [done.stderr]
    assert (name, float(best)) == ("brier", pytest.approx(driver.ranked()[0].score))
    assert float(score) < 0.3
    pd.testing.assert_frame_equal(
        pd.read_csv("again.csv"), pd.read_csv(out / "submission.csv"), atol=1e-4
    )


def test_an_edit_to_what_the_model_imports_is_a_new_family_and_old_trials_still_load(
    project, signals, tmp_path
):
    tree, out = spec(signals, {"linear:build": {"epochs": 2}}, race=False), tmp_path / "out"
    first = search_here(tree, out)
    assert (first.records[0].name, first.records[0].settings["dropout"]) == ("build-000", 0.5)
    assert not prepared(tree, out).has_work()
    (project / "sizes.py").write_text("HIDDEN = 9")
    assert [record.settings["hidden"] for record in search_here(tree, out).records] == [8, 9]
    assert len(unshaken.blend(out, method="mean").members) == 2
    predicted = unshaken.predict(out, signals / "test.csv")
    pd.testing.assert_frame_equal(
        predicted, pd.read_csv(out / "submission.csv"), atol=1e-4, check_dtype=False
    )


@pytest.mark.parametrize(
    ("source", "reference", "words"),
    [
        ("", "modle.py:build", "Did you mean 'model.py'"),
        ("", "model.py:biuld", "Did you mean 'build'"),
        ("x = 1\n1 / 0", "mine.py:f", r"ZeroDivisionError.*mine.py, line 2"),
        ("def f(shape, outputs, width): ...", "mine.py:f", "all have defaults"),
        (
            "from torch import nn\ndef f(s, o): return nn.Flatten()",
            "mine.py:f",
            r"should give \(2, 3\)",
        ),
        (
            "from torch import nn\ndef f(s, o): return nn.Linear(5, o)",
            "mine.py:f",
            "fails on a batch",
        ),
    ],
)
def test_a_mistake_in_a_model_is_told_before_training(
    project, images, tmp_path, source, reference, words
):
    (project / "mine.py").write_text(source)
    with pytest.raises(InputError, match=words):
        prepared(spec(images, {"mine": {"family": reference}}), tmp_path / "out")


def test_its_settings_are_checked_like_any_other(project, images, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'kernel'"):
        prepared(spec(images, {"model.py:build": {"kernal": 3}}), tmp_path / "out")


@pytest.mark.parametrize(
    ("mark", "words"),
    [
        ("", "which way is better"),
        ("@unshaken.metric(greater_is_better=True, takes='classes')", "The metric f fails: Zero"),
    ],
)
def test_a_mistake_in_a_metric_is_told_before_training(project, images, tmp_path, mark, words):
    (project / "mine.py").write_text(
        f"import unshaken\n{mark}\ndef f(labels, guesses): return 1 / 0"
    )
    with pytest.raises(InputError, match=words):
        prepared(spec(images, metric="mine.py:f"), tmp_path / "out")


def test_a_metric_may_refuse_a_fold_and_its_file_may_change_round_it(project, images, tmp_path):
    source = """
import unshaken
@unshaken.metric(greater_is_better=True, takes="classes")
def whole(labels, guesses):
    assert len(labels) > 20
    return (labels == guesses).mean()
"""
    (project / "mine.py").write_text(source)
    tree = spec(images, metric="mine.py:whole")
    (record,) = search_here(tree, tmp_path / "out").records
    assert (record.folds[0].score, record.score > 0) == (None, True)
    (project / "mine.py").write_text(f"# A comment.{source}")
    assert prepared(tree, tmp_path / "out").records == [record]
