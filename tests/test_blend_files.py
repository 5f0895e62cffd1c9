"""`unshaken blend --oof`, from files to a submission."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import unshaken
from benchmarks.blend_data import competition, write_competition
from ensembling.blenders import BLENDERS
from ensembling.errors import InputError
from ensembling.saved_blend import load_blend
from platform.cli import main

ARGUMENTS = ["blend", "--oof", "predictions", "--target", "target.csv", "--metric", "auc"]


@pytest.fixture
def written(tmp_path, monkeypatch):
    problem, members = competition("auc", n_test=100)
    write_competition(tmp_path, problem, members)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    return problem, members


def blend(out="out", **changes):
    usual = {"oof": "predictions", "target": "target.csv", "metric": "auc", "draws": 64}
    return unshaken.blend(out, **{**usual, **changes})


def test_the_command_writes_everything_without_the_heavy_libraries(written, tmp_path):
    problem, members = written
    sample = pd.DataFrame({"ID": problem.test_ids[::-1], "prediction": 0.5})
    sample.to_csv("predictions/sample_submission.csv", index=False)
    script = """
import sys
from platform.cli import main
try:
    main(sys.argv[1:])
finally:
    print("loaded:", sorted({"torch", "ray", "optuna", "mlflow", "sklearn"} & set(sys.modules)))
"""
    command = [sys.executable, "-c", script, *ARGUMENTS, "--out", "out", "--public-score", "0.85"]
    printed = subprocess.check_output(command, text=True)
    summary = json.loads((tmp_path / "out/summary.json").read_bytes())
    assert "loaded: []" in printed
    assert f"{summary['score']:.4f}, cross-fitted" in printed
    assert "given 0.8500 in public" in printed

    oof = pd.read_csv("out/oof.csv")
    assert summary["score"] == pytest.approx(roc_auc_score(problem.train.labels, oof["target"]))
    assert summary["interval"][0] < summary["score"] < summary["interval"][1]
    best = max(roc_auc_score(problem.train.labels, member.oof) for member in members)
    assert summary["best_single"] == pytest.approx(best)
    assert sum(summary["members"].values()) == pytest.approx(1)
    assert summary["trials"] == {"complete": 4, "pruned": 0, "failed": 0}

    submission, saved = pd.read_csv("out/submission.csv"), load_blend("out/model")
    assert submission["ID"].equals(sample["ID"])
    scores = saved.predict(
        [member.test[::-1] for member in members if member.name in saved.members]
    )
    np.testing.assert_allclose(submission[["prediction"]], scores, atol=1e-5)
    finals = [pd.read_csv(f"out/final_{number}.csv") for number in (1, 2)]
    assert not finals[0].equals(finals[1])
    assert all(list(final.columns) == ["ID", "prediction"] for final in finals)


def test_method_all_scores_every_blender_and_blends_as_auto(written, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*ARGUMENTS, "--out", "all", "--method", "all", "--evaluations", "40", "--steps", "4"])
    rows = [
        line[2:].split()[0] for line in capsys.readouterr().out.split("\n\n")[0].splitlines()[2:]
    ]
    assert rows == list(BLENDERS)
    blend(steps=4)
    assert pd.read_csv("all/submission.csv").equals(pd.read_csv("out/submission.csv"))


def test_formats_mix_and_a_new_blend_leaves_no_stale_submission(written, tmp_path):
    expected = blend(members="m00, m0[12]")
    submission, folder = pd.read_csv("out/submission.csv"), tmp_path / "predictions"
    for prefix in ("oof", "sub"):
        first, second = (folder / f"{prefix}_m0{number}.csv" for number in (0, 1))
        np.save(first.with_suffix(".npy"), pd.read_csv(first)["target"])
        pd.read_csv(second)[::-1].to_parquet(second.with_suffix(".parquet"))
        for file in (first, second, folder / f"{prefix}_m03.csv"):
            file.unlink()
    with pytest.raises(InputError, match=r"sub_m00\.npy has no ids, .* different orders"):
        blend()
    result = blend(sample_submission="predictions/sub_m02.csv")
    assert result.score == pytest.approx(expected.score)
    assert "taken in order" in result.notes[0]
    pd.testing.assert_frame_equal(pd.read_csv("out/submission.csv"), submission)

    (folder / "sub_m02.csv").unlink()
    with pytest.raises(InputError, match="no test predictions for m02"):
        blend(members="m0[12]")
    names = [file.name for file in blend(members="m02").files]
    assert names == ["report.html", "summary.json", "oof.csv", "model"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"out": "predictions"}, "would overwrite or add to predictions"),
        ({"out": "."}, "already has test.csv, not from a blend"),
        ({"out": "target.csv"}, "a file has that name"),
        ({"oof": "missing"}, "missing is not a folder"),
        ({"target": "missing.csv"}, "Cannot read missing.csv"),
        ({"metric": None}, "Give both the labels and the metric"),
        ({"members": "m0O"}, "Did you mean"),
        ({"label": "traget"}, "Did you mean 'target'"),
        ({"public_scores": {"blends": 0.8}}, "Did you mean 'blend'"),
    ],
)
def test_mistakes_are_refused_and_nothing_is_touched(changes, message, written, tmp_path):
    (tmp_path / "test.csv").write_text("the competition's own file")
    before = {file: file.is_file() and file.read_bytes() for file in tmp_path.rglob("*")}
    with pytest.raises(InputError, match=message):
        blend(**changes)
    assert {file: file.is_file() and file.read_bytes() for file in tmp_path.rglob("*")} == before


@pytest.mark.parametrize("slope", [0, 1])
def test_a_blend_that_has_learnt_nothing_says_so(tmp_path, slope):
    rng, folder = np.random.default_rng(0), tmp_path / "oof"
    labels = pd.DataFrame({"id": range(200), "target": rng.normal(size=200)})
    labels.to_csv(tmp_path / "train.csv", index=False)
    folder.mkdir()
    guesses = labels.assign(target=slope * labels.target + rng.normal(0, 0.3, 200))
    guesses.to_csv(folder / "a.csv", index=False)
    result = unshaken.blend(
        tmp_path / "out", oof=folder, target=tmp_path / "train.csv", metric="rmse"
    )
    assert any("no better than" in note for note in result.notes) == (slope == 0)
