"""From files to a workspace: layouts, folds, refusals and changes."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from ensembling.errors import InputError
from ensembling.table import Task, Truth
from platform.spec_files import find_spec, read_tree
from tests.samples import CLASSES, prepared, quick, search_here, spec
from trainables.data import decoding, folds
from trainables.data.dataset import Dataset
from trainables.data.layout import Layout
from trainables.simulation.kaggle_layout import write_kaggle_layout
from trainables.simulation.observations import Simulation


@pytest.fixture
def root(images, tmp_path):
    return shutil.copytree(images, tmp_path / "data")


def dataset(tree, out):
    return Dataset(prepared(tree, out).workspace.data, "")


def edit(table, change):
    change(pd.read_csv(table, dtype=str)).to_csv(table, index=False)


def test_kaggles_layout_of_g2net_gives_the_same_rows_as_the_simulator(tmp_path):
    sizes = {"train": 12, "test": 5}
    write_kaggle_layout(Simulation(**sizes), tmp_path / "kaggle")
    tree = read_tree(find_spec("g2net"))
    simulated = dataset(tree | {"data": tree["data"] | {"simulate": sizes}}, tmp_path / "a")
    files = dataset(tree | {"data": tree["data"] | {"root": tmp_path / "kaggle"}}, tmp_path / "b")

    def by_id(data):
        ids = [*data.problem.train.ids, *data.problem.test_ids]
        return {name: row.tobytes() for name, row in zip(ids, data.inputs, strict=True)}

    assert by_id(files) == by_id(simulated)
    assert files.problem.submission_columns == ("id", "target")
    assert "simulated" in simulated.problem.notes[0]
    assert files.problem.notes == ()


def test_class_folders_with_a_test_folder_and_a_sample_submission(images, tmp_path):
    root = tmp_path / "data"
    for _, (file, label) in pd.read_csv(images / "train.csv").iterrows():
        (root / "train" / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(images / file, root / "train" / label / file[6:].upper())
    (root / "train" / "ant" / ".DS_Store").write_bytes(b"\0")
    (root / "train" / "ant" / "._000.png").write_bytes(b"\0")
    (root / "test").mkdir()
    for name in ("060", "061"):
        shutil.copy(images / "files" / f"{name}.png", root / "test")
    (root / "sampleSubmission.csv").write_text("image,cat,ant,bee\n061,0,0,1\n060,0,0,1\n")
    data = dataset(spec(root), tmp_path / "out")
    assert (data.problem.task.classes, len(data.problem.train)) == (CLASSES, 60)
    assert (data.problem.id_column, list(data.problem.test_ids)) == ("image", ["061", "060"])
    first = data.inputs[data.rows["test"][0]].transpose(1, 2, 0)
    assert np.array_equal(first, Image.open(root / "test" / "061.png"))


def test_a_group_column_is_kept_whole_and_limits_the_folds(root, tmp_path):
    edit(root / "train.csv", lambda frame: frame.assign(Group=[f"p{i // 15}" for i in range(60)]))
    train = dataset(spec(root, folds=10), tmp_path / "out").problem.train
    assert pd.Series(train.folds).groupby(train.groups).nunique().tolist() == [1] * 4
    assert len(set(train.folds)) == 4


def test_exact_copies_share_a_fold_and_copies_in_the_test_set_are_reported(root, tmp_path):
    for twin in ("003", "006", "009", "012", "060"):
        shutil.copy(root / "files" / "000.png", root / "files" / f"{twin}.png")
    problem = dataset(spec(root), tmp_path / "out").problem
    assert len(set(problem.train.folds[[0, 3, 6, 9, 12]])) == 1
    assert "copies" in problem.notes[0]


@pytest.mark.parametrize("seed", range(20))
def test_folds_are_stratified_never_empty_and_never_split_a_tie(seed):
    rng = np.random.default_rng(seed)
    rows, parts = rng.integers(12, 200), rng.integers(2, 7)
    labels = rng.choice(4, rows, p=[0.6, 0.3, 0.08, 0.02])
    task, ids = Task("multiclass", "y", tuple("abcd")), np.arange(rows).astype(str)
    plain = folds.split(task, Truth(ids, labels), np.arange(rows), parts, seed)
    counts = pd.crosstab(labels, plain).to_numpy()
    assert counts.shape[1] == parts
    assert np.ptp(counts, axis=1).max() <= 1

    groups = folds.codes_of(rng.integers(0, rows // 2, rows))
    copies = np.arange(rows)
    copies[1] = copies[0]
    grouped = folds.split(
        task, Truth(ids, labels, groups=groups), folds.ties(copies, groups), parts, seed
    )
    assert set(grouped) == set(range(grouped.max() + 1))
    assert pd.Series(grouped).groupby(groups).nunique().max() == 1
    assert grouped[0] == grouped[1]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda f: f.rename(columns={"label": "labels"}), "Did you mean 'labels'"),
        (lambda f: f.replace("files/004.png", "files/004.pgn"), "line 6: there is no file 'files/004.pgn'"),
        (lambda f: f.replace("files/004.png", "files/005.png"), "repeated, on lines 6, 7"),
        (lambda f: f.assign(label=["", *f.label[1:]]), "line 2"),
        (lambda f: f.assign(label=[*f.label[:4], "Bee", *f.label[5:]]), "line 6: the label 'Bee' looks like"),
        (lambda f: f.assign(label=["é", "e\u0301", "x"] * 20), "another spelling"),
        (lambda f: f.assign(fold="0"), "same fold"),
        (lambda f: f.assign(group="a"), "all one group"),
        (lambda f: f.assign(group=np.arange(60) // 2, fold=np.arange(60) % 2), "lines 2, 3 are one group"),
        (lambda f: f[:0], "no rows"),
    ],
)  # fmt: skip
def test_a_mistake_in_the_table_is_named(root, tmp_path, change, words):
    edit(root / "train.csv", change)
    with pytest.raises(InputError, match=words):
        prepared(spec(root), tmp_path / "out")


def test_all_unreadable_files_are_listed_and_the_mended_data_then_works(root, images, tmp_path):
    (root / "files" / "002.png").write_bytes(b"")
    (root / "files" / "065.png").write_bytes((images / "files" / "065.png").read_bytes()[:300])
    with pytest.raises(InputError, match=r"(?s)002\.png.*065\.png"):
        prepared(spec(root), tmp_path / "out")
    shutil.copytree(images, root, dirs_exist_ok=True)
    assert len(dataset(spec(root), tmp_path / "out").inputs) == 72


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.full((2, 256), np.nan), "NaN"),
        (np.zeros((3, 256)), "3 channels"),
        (np.array([{"a": 1}] * 20), "cannot be read"),
    ],
)
def test_bad_signals_are_refused_and_never_unpickled(signals, tmp_path, array, words):
    root = shutil.copytree(signals, tmp_path / "data")
    np.save(root / "files" / "007.npy", array)
    with pytest.raises(InputError, match=words) as caught:
        prepared(spec(root), tmp_path / "out")
    assert "007.npy" in str(caught.value)


@pytest.mark.parametrize(
    ("families", "data", "words"),
    [
        ({"branch_cnn": {}}, {}, "families.branch_cnn: it does not take images"),
        ({"plain_cnn": {"augment": {"negate": True}}}, {}, "augment.negate is for signals"),
        ({"plain_cnn": {"pseudo_label": {"rounds": [0, 1]}}}, {"test": None}, "needs test rows"),
        ({"timm": {"weights": "absent.safetensors"}}, {}, "not a safetensors file"),
        (None, {"train": "trian.csv"}, "Did you mean 'train.csv'"),
    ],
)
def test_settings_that_do_not_fit_the_data_are_refused(images, tmp_path, families, data, words):
    with pytest.raises(InputError, match=words):
        prepared(spec(images, families, data=data), tmp_path / "out")


def test_a_folder_of_other_files_is_never_taken_as_the_output(root):
    before = (root / "test.csv").read_bytes()
    with pytest.raises(InputError, match="has other files"):
        prepared(spec(root), root)
    assert (root / "test.csv").read_bytes() == before


def test_a_search_resumes_on_moved_data_and_refuses_changed_data(root, tmp_path):
    out = tmp_path / "out"
    search_here(spec(root, {"plain_cnn": quick("plain_cnn", epochs=1)}), out)
    moved = shutil.copytree(root, tmp_path / "moved", copy_function=shutil.copy)
    assert prepared(spec(moved), out).records[0].state == "complete"
    for changes, words in (({"folds": 4}, "other folds"), ({"metric": "accuracy"}, "other metric")):
        with pytest.raises(InputError, match=words):
            prepared(spec(root, **changes), out)
    Image.new("RGB", (16, 16)).save(moved / "files" / "001.png")
    with pytest.raises(InputError, match="other files"):
        prepared(spec(moved), out)
    edit(root / "train.csv", lambda frame: frame.assign(label=np.roll(frame.label, 1)))
    with pytest.raises(InputError, match="other labels"):
        prepared(spec(root), out)


def test_one_colour_image_among_grey_ones_keeps_its_colour(root, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_INSPECTED", 2)
    for file in sorted((root / "files").iterdir()):
        Image.open(file).convert("L").convert("RGB").save(file)
    assert dataset(spec(root), tmp_path / "grey").layout.shape == (1, 16, 16)
    Image.new("RGB", (16, 16), "red").save(root / "files" / "050.png")
    assert dataset(spec(root), tmp_path / "mixed").inputs[50, :, 0, 0].tolist() == [255, 0, 0]


@pytest.mark.parametrize("brightest", [0, 50])
def test_twelve_bits_in_a_file_of_sixteen_keep_their_shades(root, tmp_path, monkeypatch, brightest):
    monkeypatch.setattr(decoding, "_INSPECTED", 2)
    ramp = np.arange(256).reshape(16, 16)
    for row, file in enumerate(sorted((root / "files").iterdir())):
        shades = ramp * 4095 // 255 if row == brightest else ramp + row
        Image.fromarray(shades.astype(np.uint16)).save(file)
    assert np.array_equal(dataset(spec(root), tmp_path / "out").inputs[brightest, 0], ramp)


def test_decoding_in_processes_keeps_the_order(images, monkeypatch):
    files, layout = sorted((images / "files").iterdir()), Layout(kind="image", shape=(3, 16, 16))
    monkeypatch.setattr(decoding, "_WORTH_PROCESSES", 0)
    rows = np.stack(list(decoding.decode(files, layout))).transpose(0, 2, 3, 1)
    assert np.array_equal(rows, [np.asarray(Image.open(file)) for file in files])


def save_turned(picture, file):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.rotate(90, expand=True).save(file, "PNG", exif=exif)


def save_transparent(picture, file):
    """White is transparent, over a black that must not show."""
    grey = np.asarray(picture)
    pixels = np.stack([np.where(grey == 255, 0, grey)] * 3 + [255 * (grey != 255)], axis=-1)
    Image.fromarray(pixels.astype(np.uint8)).save(file, "PNG")


@pytest.mark.parametrize(
    "save",
    [
        lambda picture, file: picture.convert("P").save(file, "PNG"),
        lambda picture, file: picture.convert("RGBA").save(file, "PNG"),
        lambda picture, file: picture.convert("CMYK").save(file, "TIFF"),
        lambda picture, file: Image.fromarray(np.asarray(picture, np.uint16) * 257).save(
            file, "PNG"
        ),
        lambda picture, file: Image.fromarray(np.asarray(picture, np.float32) / 255).save(
            file, "TIFF"
        ),
        save_turned,
        save_transparent,
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_an_image_decodes_the_same_however_it_was_saved(tmp_path, save, channels):
    picture = Image.fromarray(np.linspace(0, 255, 12 * 16).astype(np.uint8).reshape(12, 16))
    picture.save(tmp_path / "clean.png")
    save(picture, tmp_path / "other.png")
    layout = Layout(kind="image", shape=(channels, 16, 16), deep_white=65535)
    clean, other = decoding.decode([tmp_path / "clean.png", tmp_path / "other.png"], layout)
    assert np.array_equal(clean, other)


def test_blend_options_that_do_not_suit_the_metric_are_refused_before_the_search(images, tmp_path):
    with pytest.raises(InputError, match="Ranks keep only the order"):
        prepared(spec(images, blend={"inputs": "ranks"}), tmp_path / "out")
