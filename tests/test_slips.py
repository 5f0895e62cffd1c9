"""Specs that would run, and quietly do something other than what was meant."""

import os

import numpy as np
import pandas as pd
import pytest

import unshaken
from ensembling.errors import InputError
from platform.space_parsing import parse_space
from tests.samples import every_phase, oof_of, prepared, quick, search_here, spec
from trainables import clean_signals, timing
from trainables.data.layout import Layout
from trainables.families import FAMILIES
from trainables.families.base import Context


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"pretraining": {"snr": 5}}, "unless pretraining.epochs is above 0"),
        ({"pseudo_label": {"teacher": "ensemble"}}, "unless pseudo_label.rounds is above 0"),
        ({"signal": {"band": [20, 500]}}, "unless signal.picture is cqt or cwt"),
        ({"mixup": True}, "not a switch"),
        ({"mc_dropout": 1}, "one mask"),
    ],
)
def test_a_setting_that_could_have_no_good_effect_is_refused(settings, words):
    with pytest.raises(InputError, match=words):
        parse_space("wave_cnn", settings)


@pytest.mark.parametrize(
    ("settings", "points"),
    [
        ({"design": ["v0", "v2"], "cbam": [False, True]}, 3),
        ({"rank_loss": {"epochs": 0, "learning_rate": [0.1, 0.2]}}, 1),
        ({"rank_loss": {"epochs": {"range": [0, 2]}, "learning_rate": [0.1, 0.2]}}, 5),
    ],
)
def test_a_setting_is_not_searched_where_it_has_no_effect(settings, points):
    space = parse_space("wave_cnn", settings)
    assert space.size == points
    assert list(space.landmarks())


def test_pretraining_must_be_told_which_class_to_find(signals, tmp_path):
    table = pd.read_csv(signals / "train.csv")
    is_event = table.label == "bee"
    table.assign(label=np.where(is_event, "event", "noise")).to_csv(tmp_path / "t.csv", index=False)
    families = {"branch_cnn": quick("branch_cnn", pretraining=every_phase(tmp_path)["pretraining"])}

    def tree(**data):
        return spec(signals, families, metric="auc", data={"train": str(tmp_path / "t.csv")} | data)

    with pytest.raises(InputError, match=r"Set data\.positive to event or noise"):
        prepared(tree(), tmp_path / "out")
    with pytest.raises(InputError, match="the classes are"):
        prepared(tree(positive="events"), tmp_path / "out")
    families["branch_cnn"]["epochs"] = 8
    scores = oof_of(search_here(tree(positive="event"), tmp_path / "out"))
    assert scores[is_event].mean() > 0.5 > scores[~is_event].mean()
    unshaken.blend(tmp_path / "out")
    submitted = pd.read_csv(tmp_path / "out" / "submission.csv").label.to_numpy()
    assert submitted[1::3].min() > submitted[::3].max()
    predicted = unshaken.predict(tmp_path / "out", signals / "test.csv")
    np.testing.assert_allclose(predicted.label, submitted, atol=1e-4)


def test_a_teacher_that_diverges_is_left_out(signals, tmp_path):
    student = quick("branch_cnn", pseudo_label={"rounds": 1, "teacher": "ensemble"})
    bad = quick("branch_cnn", learning_rate=1e30) | {"family": "branch_cnn"}
    driver = search_here(spec(signals, {"branch_cnn": student, "bad": bad}), tmp_path)
    assert [record.state for record in driver.records] == ["complete", "failed"]


def test_a_bank_of_signals_is_known_by_its_contents(tmp_path):
    layout, file, names = Layout(kind="signal", shape=(1, 64)), tmp_path / "bank.npy", []
    for value, changed in ((1, 1), (1, 2), (2, 3)):
        np.save(file, np.full((3, 64), value, np.float32))
        os.utime(file, (changed, changed))
        clean_signals.fetch("bank.npy", layout, tmp_path / "kept", tmp_path)
        names.append(clean_signals.CleanSignals.fetched("bank.npy", tmp_path / "kept").array)
    assert names[0] == names[1] != names[2]
    np.save(file, np.zeros((3, 64)))
    with pytest.raises(InputError, match="all zero"):
        clean_signals.fetch("bank.npy", layout, None, tmp_path)


def test_each_size_of_a_picture_is_timed_by_itself(signals, tmp_path, monkeypatch):
    task = prepared(spec(signals), tmp_path / "out").workspace.problem.task
    context = Context(Layout(kind="signal", shape=(2, 4096), sample_rate=2048), task)
    monkeypatch.setattr(timing, "_time_a_step", lambda *_: 1.0)
    family = FAMILIES["timm"]
    for size in (128, 384, 128):
        asked = quick("timm", size=size, signal={"picture": "cqt"})
        model = family.model(family.settings(**asked), context)
        timing.seconds_a_row(model, 8, "float32", False, tmp_path / "timings")
    assert len(list((tmp_path / "timings").iterdir())) == 2
