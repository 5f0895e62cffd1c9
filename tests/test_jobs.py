"""Audio, metadata, weights, extra rows, screening, refitting, predicting and the dry run."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile

import unshaken
from ensembling.errors import InputError
from tests.samples import (
    oof_of,
    prepared,
    quick,
    run_here,
    search_here,
    spec,
    unit_times,
    write_table,
)
from trainables.data import decoding
from trainables.data.dataset import Dataset
from trainables.data.layout import Layout

FORMATS = [(".wav", 8000, 1), (".FLAC", 16000, 2), (".ogg", 22050, 1), (".mp3", 44100, 2)]


def tone(hertz, seconds, rate):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def clip(stem, label, rng):
    """One to three beeps, in any format, rate, length and number of channels."""
    suffix, rate, channels = FORMATS[rng.integers(len(FORMATS))]
    beeps = tone(400 * 2**label, rng.uniform(0.2, 0.3), rate)
    beeps *= np.sin(np.linspace(0, np.pi * (label + 1), len(beeps))) ** 2
    soundfile.write(stem.with_suffix(suffix), np.tile(beeps[:, None], channels), rate)
    return stem.with_suffix(suffix)


def table_with(images, file, **columns):
    pd.read_csv(images / file.name).assign(**columns).to_csv(file, index=False)
    return str(file)


def assert_predicts_the_submission(out, inputs, **options):
    submitted = pd.read_csv(out / "submission.csv")
    predicted = unshaken.predict(out / "model", inputs, **options)
    pd.testing.assert_frame_equal(predicted, submitted, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize(("suffix", "rate", "channels"), FORMATS)
def test_audio_decodes_alike_in_any_format_rate_and_number_of_channels(
    tmp_path, suffix, rate, channels
):
    file = tmp_path / f"a{suffix}"
    soundfile.write(file, np.tile(tone(440, 0.5, rate)[:, None], channels), rate)
    (row,) = decoding.decode([file], Layout(kind="signal", shape=(1, 8000), sample_rate=8000))
    assert np.abs(np.fft.rfft(row[0])).argmax() == 440
    assert np.square(row).sum() == pytest.approx(4000 * 0.5**2 / 2, rel=0.1)
    assert not row[0, :1500].any()


def test_of_a_long_signal_the_loudest_stretch_is_kept_and_time_may_be_either_axis(tmp_path):
    signal = np.zeros((1000, 2))
    signal[700:764] = np.arange(1, 65)[:, None]
    np.save(tmp_path / "a.npy", signal)
    (row,) = decoding.decode([tmp_path / "a.npy"], Layout(kind="signal", shape=(2, 64)))
    assert np.array_equal(row, signal[700:764].T)


def test_mixed_audio_is_learnt_as_mel_pictures_and_as_waveforms(tmp_path):
    root, out = write_table(tmp_path / "data", clip), tmp_path / "out"
    families = {name: quick(name, epochs=10) for name in ("plain_cnn", "branch_cnn", "frozen")}
    families["plain_cnn"]["signal"] = {"trim": True, "level": "clip"}
    driver = search_here(spec(root, families, data={"sample_rate": 8000}), out)
    for number in range(3):
        assert (oof_of(driver, number).argmax(axis=1) == np.arange(60) % 3).mean() > 0.8
    unshaken.blend(out, method="mean")
    assert_predicts_the_submission(out, root / "test.csv")


@pytest.mark.parametrize("family", ["plain_cnn", "frozen"])
def test_metadata_columns_inform_the_model_and_predict_needs_them(images, tmp_path, family):
    rng, data = np.random.default_rng(0), {"features": ["Site", "age"]}
    label = rng.permutation(np.arange(60) % 2)  # Nothing in the image tells it.
    age = [f"{value:.1f}".replace(".", ",") for value in rng.normal(50, 9, 58)] + ["", "NA"]
    data["train"] = table_with(
        images, tmp_path / "train.csv", label=label, site=np.array(["x", "y"])[label], age=age
    )
    data["test"] = table_with(images, tmp_path / "test.csv", site=["x", "y", "new"] * 4, age=40)
    settings = quick(family, epochs=25, learning_rate=0.02, augment={"strength": 1})
    search_here(spec(images, {family: settings}, metric="auc", data=data), tmp_path / "out")
    assert unshaken.blend(tmp_path / "out").score > 0.8
    assert_predicts_the_submission(tmp_path / "out", data["test"], files=images)
    with pytest.raises(InputError, match="also takes site, age"):
        unshaken.predict(tmp_path / "out", images / "files")


def test_the_label_cannot_be_a_feature(images, tmp_path):
    with pytest.raises(InputError, match="gives it away"):
        prepared(spec(images, data={"features": ["Label"]}), tmp_path / "out")


@pytest.mark.parametrize("family", ["plain_cnn", "frozen"])
def test_a_row_of_no_weight_teaches_nothing_and_counts_for_nothing(images, tmp_path, family):
    weight, right = (np.arange(60) % 4 > 0).astype(float), np.arange(60) % 3

    def run(name, label):
        train = table_with(
            images, tmp_path / "train.csv", label=label, w=weight, fold=np.arange(60) // 20
        )
        return search_here(
            spec(images, {family: quick(family)}, data={"train": train, "weight": "w"}),
            tmp_path / name,
        )

    clean, noisy = run("clean", right), run("noisy", np.where(weight > 0, right, (right + 1) % 3))
    assert np.array_equal(oof_of(clean), oof_of(noisy))
    assert clean.records[0].score == noisy.records[0].score


def test_extra_rows_are_trained_on_but_never_where_their_group_or_copy_is_scored(images, tmp_path):
    train = pd.read_csv(images / "train.csv")[:48].assign(group=np.arange(48) // 4)
    extra = pd.read_csv(images / "train.csv")[47:].assign(group=["copy", *range(12)])
    extra.loc[54:, "group"] = "elsewhere"
    train.to_csv(tmp_path / "train.csv", index=False)
    extra.to_csv(tmp_path / "extra.csv", index=False)
    data = {"train": str(tmp_path / "train.csv"), "extra": str(tmp_path / "extra.csv")}
    driver = search_here(spec(images, data=data, holdout=0.25), tmp_path / "out")
    dataset = Dataset(driver.workspace.data, "")
    group = np.array([*train.group, 11, *extra.group[1:]], str)  # Of each row of the array.
    for fold in map(dataset.fold, range(3)):
        scored = np.concatenate([fold.to_predict["oof"], fold.to_predict["holdout"]])
        assert set(fold.train_rows) == set(np.flatnonzero(~np.isin(group, group[scored])))
    assert len(oof_of(driver)) == len(driver.workspace.problem.train) < 48


def test_frozen_features_are_computed_once_for_all_folds_and_heads(images, tmp_path):
    search_here(
        spec(images, {"frozen": quick("frozen") | {"l2": [1, 10]}}, race=False), tmp_path / "out"
    )
    assert len(unit_times(tmp_path / "out")) == 1 + 2 * 3
    unshaken.blend(tmp_path / "out", method="mean")
    assert len(list((tmp_path / "out" / "model" / "weights").iterdir())) == 1 + 2 * 3
    assert_predicts_the_submission(tmp_path / "out", images / "test.csv")


def test_screened_trials_blend_on_their_rows_and_chosen_ones_finish_and_refit(
    images, tmp_path, monkeypatch
):
    from platform import searching

    monkeypatch.setattr(searching, "_train", lambda driver, *_: run_here(driver))
    tree = spec(
        images, {"plain_cnn": quick("plain_cnn", epochs=6, seed=[0, 1, 2])}, screen=2, race=False
    )
    out = tmp_path / "out"
    screened = unshaken.search(tree, out=out, quiet=True)
    assert (screened.trials["screened"], screened.trials["complete"]) == (3, 0)
    assert len(pd.read_csv(out / "oof.csv")) == 40
    assert "2 of 3 folds" in screened.notes[0]
    copy = shutil.copytree(out, tmp_path / "copy")
    early = unshaken.search(tree, out=copy, refit=True, quiet=True)
    assert len(list((copy / "model" / "weights").iterdir())) == len(early.members)
    assert (early.score, early.trials) == (screened.score, screened.trials)
    assert_predicts_the_submission(out, images / "test.csv")

    best = unshaken.status(out).best[0].name
    other = next(f"plain_cnn-00{n}" for n in range(3) if f"plain_cnn-00{n}" != best)
    spent, stopped = unshaken.status(out).seconds_spent, prepared(tree, out)
    stopped.only(stopped.ranked()[:1])
    stopped.next_job()  # And then it is killed.
    assert list(unshaken.search(tree, out=out, finish=1, quiet=True).members) == [best]
    finished = unshaken.search(tree, out=out, finish=other, quiet=True)
    assert (finished.trials["complete"], len(unit_times(out))) == (2, 3 * 2 + 2)
    assert len(pd.read_csv(out / "oof.csv")) == 60
    assert unshaken.status(out).seconds_spent == spent

    before = pd.read_csv(out / "submission.csv")
    refitted = unshaken.search(tree, out=out, refit=True, quiet=True)
    assert (refitted.score, refitted.members) == (finished.score, finished.members)
    assert not before.equals(pd.read_csv(out / "submission.csv"))
    assert len(list((out / "model" / "weights").iterdir())) == len(refitted.members)
    assert_predicts_the_submission(out, images / "test.csv")


@pytest.fixture(scope="module")
def searched(images, tmp_path_factory):
    out = tmp_path_factory.mktemp("searched") / "out"
    space = quick("plain_cnn", epochs=5, tta=[1, 64])
    search_here(spec(images, {"plain_cnn": space}, race=False), out)
    unshaken.blend(out)
    return out


def test_predict_takes_a_folder_a_table_a_frame_files_and_an_array(searched, images, tmp_path):
    from PIL import Image

    files = [images / name for name in pd.read_csv(images / "test.csv").file]
    np.save(tmp_path / "X.npy", np.stack([np.asarray(Image.open(file)) for file in files]))
    (tmp_path / "new").mkdir()
    for file in files:
        shutil.copy(file, tmp_path / "new")
    model, wanted = unshaken.load(searched), pd.read_csv(searched / "test.csv").iloc[:, 1:]
    frame = pd.DataFrame({"FILE": [str(file) for file in files]})
    for inputs in (tmp_path / "new", images / "test.csv", frame, files, tmp_path / "X.npy"):
        np.testing.assert_allclose(model.scores(inputs), wanted, atol=1e-4)
    assert model.predict(tmp_path / "new").file[0] == "060.png"
    (tmp_path / "new" / "061.png").write_bytes(b"not a picture")
    with pytest.raises(InputError, match=r"061\.png"):
        model.predict(tmp_path / "new")
    with pytest.raises(InputError, match="an input"):
        unshaken.predict(searched, images / "test.csv", images / "test.csv")


def test_the_predict_command_needs_no_ray_mlflow_or_optuna(searched, images, tmp_path):
    model = shutil.copytree(searched / "model", tmp_path / "model")
    code = f"""
import sys
sys.modules.update(ray=None, mlflow=None, optuna=None)
from platform.cli import main
main(["predict", {str(model)!r}, {str(images / "test.csv")!r}, "-o", "new.csv"])
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    new, submitted = pd.read_csv(tmp_path / "new.csv"), pd.read_csv(searched / "submission.csv")
    pd.testing.assert_frame_equal(new, submitted, atol=1e-4)


def test_a_blend_keeps_to_a_budget_of_inference_time(searched, tmp_path):
    from platform.results import milliseconds_a_row
    from platform.workspace import Workspace

    workspace = Workspace(shutil.copytree(searched, tmp_path / "out"))
    costs = {record.name: milliseconds_a_row(workspace, record) for record in workspace.trials()}
    limit = max(costs.values()) * 0.999
    held = unshaken.blend(workspace.root, method="mean", max_predict_ms=limit)
    assert list(held.members) == [min(costs, key=costs.get)]
    assert len(unshaken.blend(workspace.root, method="mean", max_predict_ms=3 * limit).members) == 2
    with pytest.raises(InputError, match="quickest member"):
        unshaken.blend(workspace.root, max_predict_ms=1e-9)


def test_a_dry_run_plans_and_writes_nothing(images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    families = {
        "plain_cnn": quick("plain_cnn", epochs="auto", seed=[0, 1]),
        "frozen": quick("frozen"),
    }
    plan = unshaken.plan(spec(images, families, budget="10h", holdout=0.2, screen=2))
    assert (plan.trials, plan.sizes.folds, plan.sizes.train, plan.sizes.predicted) == (3, 2, 32, 40)
    assert plan.defaults[0].adapted == {"epochs": 100, "size": 16, "compile": False}
    assert 0 < plan.seconds < 36000
    assert plan.disk_bytes > 72 * 3 * 16 * 16
    assert "Nothing was trained" in list(plan.lines())[-1]
    assert not list(tmp_path.iterdir())
