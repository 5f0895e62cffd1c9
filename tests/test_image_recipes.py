"""The three image recipes: their competitions' files, and the invariants with every part on."""

import base64
import itertools
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import unshaken
from ensembling.errors import InputError
from platform import initialising, results
from platform.pyfunc import TableModel
from platform.spec_files import read_tree
from tests.commands import Command
from tests.samples import image, prepared, quick, search_here, spec
from trainables import chain, loop, saved_model
from trainables.best_epoch import inner_split
from trainables.data.dataset import Dataset
from trainables.data.layout import PairColumns
from trainables.data.pairing import Partners
from trainables.training_settings import NetworkSettings
from trainables.trial import Runner

PHASES = {
    "first_phase": {"epochs": 1, "strength": 0.1, "balance": "median", "batch_size": 8},
    "second_phase": {"epochs": 1, "learning_rate": 0.003, "scale": 1.4},
    "epochs": 3,
    "sampling": {"balance": "max", "offline": 2, "originals": "plain", "resample": 0.9},
    "best_epoch": {"by": "kappa", "patience": 2, "share": 0.2},
    "rate_decay": {"kind": "plateau", "patience": 1},
    "optimiser": "muon",
    "l2_penalty": 1e-4,
    "clip_norm": 1,
    "first_layer_rate": 0.5,
    "bias_rate": 2,
    "mixup": 0.2,
    "cutmix": 0.5,
    "weight_average": 0.9,
    "norm_batches": 3,
}
EVERY_PART = PHASES | {
    "first_phase": PHASES["first_phase"] | {"size": 16, "shift": 0.2},
    "design": "net_b",
    "size": 24,
    "width": 0.1,
    "head_width": 0.02,
    "batch_norm": True,
    "pixels": "mean_image",
    "augment": {
        "symmetry": "rotation",
        "crop": 0.875,
        "on_original": True,
        "fill": "white",
        "test_views": "halton",
        "limits": {"stretch": 0.1, "trim": 1, "colour": 0.5, "noise": 0.1},
    },
    "pseudo_label": {"rounds": 1},
    "pairs": {"epochs": 2, "views": 2, "checkpoints": 3, "batch_size": 10},
}
EYES = {"group": "patient", "side": "eye", "original_size": True}


@pytest.fixture(scope="module")
def eyes(images, tmp_path_factory):
    """Partners are far apart in the tables, and two test rows have none."""
    root = shutil.copytree(images, tmp_path_factory.mktemp("eyes") / "data")
    for name, patients in (("train", np.arange(60) % 30), ("test", np.arange(12) % 7)):
        eye = np.where(pd.Series(patients).duplicated(), "right", "left")
        frame = pd.read_csv(root / f"{name}.csv").assign(patient=patients, eye=eye)
        if name == "train":
            frame = frame.assign(label=np.arange(60) % 3, fold=patients // 10)
        frame.to_csv(root / f"{name}.csv", index=False)
    return root


def oof_of(driver):
    assert driver.records[0].state == "screened", driver.records[0].error
    return results.predictions(driver.workspace, driver.records[0], "oof")


def every_part(root, settings=EVERY_PART, **data):
    families = {"classic_cnn": quick("classic_cnn", **settings)}
    return spec(root, families, metric="kappa", data=EYES | data, screen=1)


@pytest.mark.parametrize(
    "changes",
    [{}, pytest.param({"design": "googlenet", "label_smoothing": 0.1}, marks=pytest.mark.slow)],
    ids=["net_b", "googlenet"],
)
def test_with_every_part_on_no_label_reaches_its_own_prediction(changes, eyes, tmp_path):
    frame, found = pd.read_csv(eyes / "train.csv"), []
    for changed_fold in (None, 0, 1):
        labels = frame.label.where(frame.fold != changed_fold, frame.label // 2)
        frame.assign(label=labels).to_csv(table := tmp_path / f"{changed_fold}.csv", index=False)
        task = "multiclass" if changes else "ordinal"
        tree = every_part(eyes, EVERY_PART | changes, train=str(table), task=task)
        found.append(oof_of(search_here(tree, tmp_path / str(changed_fold))))
    assert np.array_equal(found[0], found[1])
    assert not np.array_equal(found[0], found[2])


def test_with_every_part_on_resuming_gives_the_same_bits(eyes, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_STEPS_A_BEAT", 2)
    monkeypatch.setattr(chain, "_MOST_TIME_SAVING", np.inf)
    tree = every_part(eyes) | {"checkpoint": "0.000001s"}
    calm, driver = search_here(tree, tmp_path / "calm"), prepared(tree, tmp_path / "killed")
    number, job = driver.next_job()
    for n_kills in itertools.count():
        runner = Runner()
        runner.start(job.model_copy(update={"report_seconds": 0}))
        goes_on = all(driver.on_report(number, runner.advance()) for _ in range(3))
        runner.stop()
        if not goes_on:
            break
        assert n_kills < 100
    assert n_kills > 10
    assert np.array_equal(oof_of(driver), oof_of(calm))
    for key in calm.records[0].folds[0].units:
        ours, theirs = (one.workspace.units / key / "weights.safetensors" for one in (driver, calm))
        assert ours.read_bytes() == theirs.read_bytes()


@pytest.mark.parametrize("family", ["classic_cnn", "frozen"])
def test_predict_finds_partners_in_any_order_and_across_chunks(family, eyes, tmp_path, monkeypatch):
    tree = every_part(eyes)
    if family == "frozen":
        tree["families"] = {"frozen": quick("frozen") | {"partner": True}}
    search_here(tree, tmp_path)
    unshaken.blend(tmp_path)
    monkeypatch.setattr(saved_model, "_VALUES_A_CHUNK", 3 * 3 * 16 * 16)
    model, table = unshaken.load(tmp_path), pd.read_csv(eyes / "test.csv")
    expected = pd.read_csv(tmp_path / "test.csv").iloc[:, 1:].to_numpy()
    np.testing.assert_allclose(model.scores(table[::-1], files=eyes), expected[::-1], atol=1e-4)
    apart = model.scores(table.assign(patient=np.arange(12)), files=eyes)
    assert np.flatnonzero(np.abs(apart - expected) < 1e-5).tolist() == [5, 6]
    with pytest.raises(InputError, match="also takes patient, eye"):
        model.scores(eyes / "files")


@pytest.mark.slow
def test_with_every_part_on_two_workers_train_what_predict_gives(eyes, tmp_path):
    command = Command(tmp_path, every_part(eyes) | {"workers": 2, "threads": 1})
    assert command.wait() == 0, command.output
    out = command.workspace.root
    expected = pd.read_csv(out / "test.csv").iloc[:, 1:]
    np.testing.assert_allclose(unshaken.load(out).scores(eyes / "test.csv"), expected, atol=1e-4)


def test_partners_are_the_groups_other_side_or_else_the_row_itself():
    pairing = np.array([[0, 0, 0], [1, 2, 1], [0, 1, 1], [0, 1, 1]])
    partners = Partners(pairing, PairColumns(group="a", side="b", sides=("left", "right")))
    found = partners(np.array([[1.0], [5], [2], [4]]), np.arange(4))
    assert found.tolist() == [[1, 3, 0], [5, 5, 1], [3, 1, 1], [3, 1, 1]]
    assert partners(np.zeros((4, 3, 2 * 2048)), np.arange(2)).shape == (2, 3, 8193)


def test_the_inner_split_parts_no_group(eyes, tmp_path):
    fold = Dataset(prepared(every_part(eyes), tmp_path).workspace.data, "").fold(0)
    outer, keeper = inner_split(fold, NetworkSettings(best_epoch={"by": "loss", "share": 0.2}))
    patients = [set(each.train_rows % 30) for each in (outer, keeper.inner)]
    assert [len(each) for each in patients] == [16, 4]
    assert not patients[0] & patients[1]


def test_the_phases_work_on_signals_and_the_report_marks_them(signals, tmp_path):
    settings = quick("branch_cnn", **PHASES, label_smoothing=0.1)
    driver = search_here(spec(signals, {"branch_cnn": settings}, screen=1), tmp_path)
    assert results.curves(driver.workspace, driver.records[0], 0)["fold_0/phase_starts"] == [1, 2]
    unshaken.blend(tmp_path)
    assert (tmp_path / "report.html").read_text().count("stroke-dasharray: 0.6,0.99") == 4


def draw(file, label, rng, size=(16, 16)):
    file.parent.mkdir(parents=True, exist_ok=True)
    drawn = image(file.with_name("drawn"), label, rng)
    Image.open(drawn).resize(size).save(file)
    drawn.unlink()


def retinopathy(root, rng):
    names = [f"{patient}_{eye}" for patient in range(1, 34) for eye in ("left", "right")]
    levels = np.arange(66) // 2 % 3
    for row, name in enumerate(names):
        draw(root / ("train" if row < 60 else "test") / f"{name}.jpeg", levels[row], rng, (30, 20))
    frame = pd.DataFrame({"image": names, "level": levels})
    frame[:60].to_csv(root / "trainLabels.csv", index=False)
    return frame[60:], root / "test"


def plankton(root, rng):
    classes = ["acantharia_protist", "diatom", "artifacts"]
    for row in range(66):
        folder = root / "train" / classes[row % 3] if row < 60 else root / "test"
        draw(folder / f"{row}.jpg", row % 3, rng, tuple(rng.integers(20, 60, 2)))
    frame = pd.DataFrame(np.eye(3)[np.arange(6) % 3], columns=classes)
    frame.insert(0, "image", [f"{row}.jpg" for row in range(60, 66)])
    frame.assign(**dict.fromkeys(classes, 1 / 3)).to_csv(root / "sampleSubmission.csv", index=False)
    return frame, root / "test"


def ships(root, rng):
    for row in range(66):
        folder = "ships32/" + ("cv", "ferry", "tug")[row % 3] if row < 60 else ".test"
        draw(root / folder / f"{row}.png", row % 3, rng, (32, 32))
    pixels = [np.asarray(Image.open(root / ".test" / f"{row}.png")) for row in range(60, 66)]
    np.savez(root / "ships_competition.npz", X=np.float32(pixels))
    frame = pd.DataFrame({"Id": range(6), "Category": np.arange(6) % 3})
    return frame, root / "ships_competition.npz"


@pytest.mark.parametrize("write", [retinopathy, plankton, ships])
def test_a_competitions_files_give_its_submission(write, tmp_path, monkeypatch):
    monkeypatch.setattr(initialising, "can_fetch", lambda _: False)
    expected, test = write(tmp_path / "data", np.random.default_rng(0))
    started = unshaken.init(tmp_path / "data", tmp_path / "spec.yaml")
    assert started.findings[0] == f"Found the {write.__name__} competition's files."
    tree = read_tree(tmp_path / "spec.yaml")
    assert tree["families"].get("frozen", False) is False
    tree["data"] |= {"root": str(tmp_path / "data"), "size": 16}
    families = {"plain_cnn": quick("plain_cnn", epochs=12)}
    search_here(tree | {"families": families, "folds": 3, "screen": 1}, tmp_path / "out")
    unshaken.blend(tmp_path / "out")
    submission = pd.read_csv(tmp_path / "out" / "submission.csv")
    pd.testing.assert_frame_equal(submission, expected.reset_index(drop=True), atol=0.45)
    unshaken.predict(tmp_path / "out", test, tmp_path / "again.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "again.csv"), submission, atol=1e-4)
    if write is retinopathy:  # A server finds the patient and the eye in the names.
        sent = [(file.name, base64.b64encode(file.read_bytes())) for file in sorted(test.iterdir())]
        served = TableModel(tmp_path / "out", None).predict(
            pd.DataFrame(sent, columns=["image", "base64"])
        )
        assert served.level.astype(int).tolist() == submission.level.tolist()
