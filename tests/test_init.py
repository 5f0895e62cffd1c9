"""`init` on data as people have it. Each spec that it writes must prepare with no edit."""

import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

import unshaken
from ensembling.errors import InputError
from platform import initialising
from platform.measuring import Measured
from platform.space_parsing import check_input_kind
from platform.spec import load_search
from platform.starter_spaces import Starter
from tests.samples import CLASSES, prepared
from trainables.data.layout import Layout
from trainables.data.source import open_source
from trainables.data.spec import DataSpec
from trainables.simulation.kaggle_layout import write_kaggle_layout
from trainables.simulation.observations import Simulation


@pytest.fixture(autouse=True)
def _no_weights(monkeypatch):
    monkeypatch.setattr(initialising, "can_fetch", lambda name: False)


@pytest.fixture
def root(images, tmp_path):
    return shutil.copytree(images, tmp_path / "my data: #1", ignore=shutil.ignore_patterns("sol*"))


def start(data, tmp_path, **options):
    started = unshaken.init(data, tmp_path / "specs" / "spec.yaml", **options)
    problem = prepared(started.spec, tmp_path / "out").workspace.problem
    return problem, yaml.safe_load(started.spec.read_text())["data"], "\n".join(started.findings)


def with_columns(root, train, test=None):
    for name, columns in (("train.csv", train), ("test.csv", test or {})):
        pd.read_csv(root / name)[["file"]].assign(**columns).to_csv(root / name, index=False)


def test_a_table_says_what_it_holds_and_leaves_flips_to_the_search(root, tmp_path):
    problem, _, said = start(root, tmp_path)
    assert (problem.task.classes, problem.metric, len(problem.test_ids)) == (
        CLASSES,
        "accuracy",
        12,
    )
    for words in ("60 labelled", "colour images", "multiclass", "(20)", "cannot be fetched"):
        assert words in said
    (space,) = load_search(tmp_path / "specs" / "spec.yaml", [], {}).spaces
    assert space.default()["augment.symmetry"] == "none"
    with pytest.raises(InputError, match="exists"):
        unshaken.init(root, tmp_path / "specs" / "spec.yaml")


def test_kaggles_usual_layout_with_bare_ids_saved_by_a_spreadsheet(images, tmp_path):
    root = tmp_path / "data"
    for folder, rows in (("train_images", range(60)), ("test_images", range(60, 72))):
        (root / folder).mkdir(parents=True)
        for row in rows:  # The same names on both sides.
            shutil.copy(images / "files" / f"{row:03d}.png", root / folder / f"{row % 60:03d}.PNG")
    lines = [
        " Image_ID ; Patient ID;Diagnosis",
        *(f"{i:03d};p{i // 4};{('NA', 'é', '007')[i % 3]}" for i in range(60)),
    ]
    (root / "train.csv").write_bytes("\r\n".join([*lines, ";;", ""]).encode("utf-8-sig"))
    (root / "sample_submission.csv").write_text(
        "image_id,diagnosis\n" + "".join(f"{i:03d},NA\n" for i in reversed(range(12)))
    )
    problem, data, _ = start(root, tmp_path)
    assert (data["train_files"], data["test_files"], data["group"]) == (
        "train_images",
        "test_images",
        "Patient ID",
    )
    assert set(problem.task.classes) == {"NA", "é", "007"}
    assert (problem.test_ids[0], problem.submission_columns) == ("011", ("image_id", "diagnosis"))


@pytest.mark.parametrize(
    ("columns", "kind", "metric"),
    [
        ({"sick": np.arange(60) % 2}, "binary", "auc"),
        ({"age": np.arange(60) * 1.5}, "regression", "rmse"),
        ({"price": np.arange(60) * 100 + 7}, "regression", "rmse"),
        ({"a": np.arange(60) % 2, "b": np.arange(60) // 30}, "multilabel", "auc"),
        ({"tags": ["sun", "sun sea", "sea", "sea sand", "sun sand", ""] * 10}, "multilabel", "f1"),
        ({"breed": ["great dane", "great tit", "sea cow"] * 20}, "multiclass", "accuracy"),
        (
            {"leaf": [f"{a} {b}" for a in "xyz" for b in ("ok", "rot")] * 10},
            "multiclass",
            "accuracy",
        ),
    ],
)
def test_the_task_follows_from_the_labels(root, tmp_path, columns, kind, metric):
    with_columns(root, columns)
    problem, _, _ = start(root, tmp_path)
    assert (problem.task.kind, problem.metric) == (kind, metric)


def test_a_group_shows_by_its_values_and_other_columns_are_offered(root, tmp_path):
    train = {"y": np.arange(60) % 3, "farm": np.arange(60) // 6, "side": ["l", "r"] * 30}
    with_columns(root, train, {"farm": 100 + np.arange(12) // 6, "side": ["l", "r"] * 6})
    problem, data, _ = start(root, tmp_path, metric="kappa")
    assert (problem.task.kind, data["group"], "features" in data) == ("ordinal", "farm", False)
    assert '# features: ["side"]' in (tmp_path / "specs" / "spec.yaml").read_text()


def test_a_stray_cell_among_amounts_is_named(root, tmp_path):
    with_columns(root, {"age": ["n/a", *np.arange(59) * 1.5]})
    with pytest.raises(InputError, match="line 2: column 'age' needs a finite number"):
        start(root, tmp_path)


def test_an_unclear_label_is_asked_for(root, tmp_path):
    with_columns(root, {"colour": list("rgb") * 20, "shape": list("abcd") * 15})
    with pytest.raises(InputError, match="Pass --label: colour, shape"):
        start(root, tmp_path)
    assert start(root, tmp_path, label="Shape")[0].task.classes == tuple("abcd")


@pytest.mark.parametrize("inside", ["", "train"])
def test_class_folders(images, tmp_path, inside):
    for _, (file, label) in pd.read_csv(images / "train.csv").iterrows():
        (tmp_path / "data" / inside / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(images / file, tmp_path / "data" / inside / label)
    problem, _, said = start(tmp_path / "data", tmp_path)
    assert (problem.task.classes, problem.test_ids) == (CLASSES, None)
    assert "no test set" in said


def test_a_class_may_be_named_like_a_split(images, tmp_path):
    for row, name in enumerate(["beaker", "test_tube", "train"] * 4):
        (tmp_path / "data" / name).mkdir(parents=True, exist_ok=True)
        shutil.copy(images / "files" / f"{row:03d}.png", tmp_path / "data" / name)
    assert start(tmp_path / "data", tmp_path)[0].task.classes == ("beaker", "test_tube", "train")


def test_listed_labels_are_submitted_with_their_own_separator(root, tmp_path):
    from ensembling.submission import Layout as Submission

    with_columns(
        root, {"labels": ["No Finding", "Mass", "Mass|Cyst", "Cyst", "Cyst|No Finding"] * 12}
    )
    pd.read_csv(root / "test.csv").assign(labels="Mass").to_csv(
        root / "sample_submission.csv", index=False
    )
    frame = Submission.of(start(root, tmp_path)[0]).frame(np.array(["a"]), np.array([[0.0, 1, 1]]))
    assert frame.labels[0] == "Mass|No Finding"


@pytest.mark.parametrize("form", ["npy", "npz", "floats, channels first, one-hot"])
def test_arrays_of_images(images, tmp_path, form):
    pixels = np.stack([np.asarray(Image.open(file)) for file in sorted(images.glob("files/*"))])
    arrays = {"X_train": pixels[:60], "y_train": np.arange(60) % 3, "X_test": pixels[60:]}
    if form.startswith("floats"):
        arrays = {
            name: (a / 255).transpose(0, 3, 1, 2) if a.ndim > 1 else np.eye(3)[a]
            for name, a in arrays.items()
        }
    (root := tmp_path / "data").mkdir()
    if form == "npz":
        np.savez(root / "all.npz", **arrays)
    for name, array in arrays.items() if form != "npz" else ():
        np.save(root / name, array)
    problem, _, _ = start(root, tmp_path)
    assert (problem.task.classes, list(problem.test_ids[:2])) == (("0", "1", "2"), ["0", "1"])
    assert np.array_equal(
        np.load(tmp_path / "out" / "data" / "inputs.npy"), pixels.transpose(0, 3, 1, 2)
    )


def test_an_array_of_signals_with_a_table_of_labels(tmp_path):
    (root := tmp_path / "data").mkdir()
    np.save(root / "train.npy", np.random.default_rng(0).normal(size=(30, 4, 100)))
    np.save(root / "test.npy", np.ones((2, 4, 100)))
    pd.DataFrame({"row_id": ["t7", "t9"]}).to_csv(root / "test.csv", index=False)
    pd.DataFrame(
        {"row_id": np.arange(30) + 100, "subject": np.arange(30) // 5, "state": [0, 1] * 15}
    ).to_csv(root / "train.csv", index=False)
    problem, data, said = start(root, tmp_path)
    assert (problem.task.kind, data["group"]) == ("binary", "subject")
    assert (problem.train.ids[0], list(problem.test_ids)) == ("100", ["t7", "t9"])
    assert "4 x 100 samples" in said


def test_g2net(tmp_path):
    write_kaggle_layout(Simulation(train=12, test=4), tmp_path / "data")
    problem, _, said = start(tmp_path / "data", tmp_path)
    assert (problem.metric, len(problem.test_ids), problem.notes) == ("auc", 4, ())
    assert "G2Net" in said


def test_a_folder_of_nothing_known_is_told_what_was_looked_for(tmp_path):
    with pytest.raises(InputError, match="no table of labels"):
        unshaken.init(tmp_path, tmp_path / "spec.yaml")


@pytest.mark.parametrize("gpu", [False, True])
@pytest.mark.parametrize(
    "layout",
    [
        Layout(kind="image", shape=(3, 256, 256)),
        Layout(kind="signal", shape=(1, 8000), sample_rate=8000, is_audio=True),
        Layout(kind="signal", shape=(3, 4096)),
    ],
)
def test_every_starter_space_is_valid_for_its_data(images, layout, gpu):
    problem = open_source(DataSpec(root=images), "accuracy").problem
    starter = Starter(problem, layout, Measured(("mirror", "none")), gpu, available=list)
    families = yaml.safe_load("\n".join(starter.families()))
    search = load_search({"metric": "accuracy", "families": families}, [], {})
    assert search.most_trials > 1
    for space in search.spaces:
        check_input_kind(space, layout.kind)
        assert space.default().get("augment.symmetry", "mirror") == "mirror"


def shapes(folder, views, sizes=lambda rng: 24):
    """Corners, crosses and bars, each under a random one of the views of its class."""
    rng, glyphs = np.random.default_rng(0), np.zeros((3, 16, 16))
    glyphs[0, 3:13, 3:5] = glyphs[0, 11:13, 3:9] = 1
    glyphs[1, 3:13, 7:9] = glyphs[1, 5:7, 3:13] = 1
    glyphs[2, 3:13, 3:5] = glyphs[2, 3:13, 9:11] = 1
    for row in range(180):
        glyph, (turns, mirrored) = views(row % 3, rng)
        seen = np.rot90(np.flip(glyphs[glyph], 1) if mirrored else glyphs[glyph], turns)
        seen = np.roll(seen, rng.integers(-2, 3, 2), (0, 1)) + rng.normal(0, 0.25, seen.shape)
        (folder / str(row % 3)).mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray((60 + 130 * seen).clip(0, 255).astype(np.uint8))
        picture.resize((sizes(rng), sizes(rng))).save(folder / str(row % 3) / f"{row}.png")
    return folder


@pytest.mark.parametrize(
    ("views", "symmetry"),
    [
        (lambda label, rng: (label, (rng.integers(4), rng.integers(2))), "dihedral"),
        (lambda label, rng: (0, (label, 0)), "none"),  # The label is the way that it faces.
        (lambda label, rng: (label // 2, (2 * label, rng.integers(2))), "mirror"),
    ],
)
def test_flips_and_turns_are_on_only_where_they_keep_the_label(tmp_path, views, symmetry):
    started = unshaken.init(shapes(tmp_path / "data", views), tmp_path / "spec.yaml")
    (space,) = load_search(started.spec, [], {}).spaces
    assert space.default()["augment.symmetry"] == symmetry
    assert "original_size" not in started.spec.read_text()


def test_sizes_that_vary_from_picture_to_picture_are_an_input(tmp_path):
    data = shapes(tmp_path / "data", lambda label, _: (label, (0, 0)), lambda r: r.integers(16, 60))
    assert start(data, tmp_path)[1]["original_size"]


@pytest.mark.parametrize("hum", [0, 1000])
def test_whitening_starts_on_where_a_few_frequencies_drown_the_rest(tmp_path, hum):
    (root := tmp_path / "data").mkdir()
    noise = np.random.default_rng(0).normal(size=(30, 2, 500))
    np.save(root / "X_train.npy", noise + hum * np.sin(0.1 * np.arange(500)))
    np.save(root / "y_train.npy", np.arange(30) % 2)
    spaces = load_search(unshaken.init(root, tmp_path / "spec.yaml").spec, [], {}).spaces
    assert {space.default()["signal.whiten"] for space in spaces} == {bool(hum)}
