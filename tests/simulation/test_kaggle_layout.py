import errno
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ensembling.errors import InputError
from trainables.simulation.kaggle_layout import write_kaggle_layout
from trainables.simulation.observations import Simulation, observe

SMALL = Simulation(train=6, test=4)


def targets(file):
    table = pd.read_csv(file, dtype={"id": str})
    assert list(table) == ["id", "target"]
    return dict(zip(table["id"], table["target"], strict=True))


@pytest.mark.parametrize(
    ("part", "labels"), [("train", "training_labels.csv"), ("test", "solution.csv")]
)
def test_files_hold_the_observations(tmp_path, part, labels):
    write_kaggle_layout(SMALL, tmp_path)
    (expected,) = observe(SMALL, part)
    assert targets(tmp_path / labels) == dict(zip(expected.ids, expected.labels, strict=True))
    assert len(list((tmp_path / part).rglob("*.npy"))) == len(expected.ids)
    for name, strain in zip(expected.ids, expected.strain, strict=True):
        stored = np.load(tmp_path / part / name[0] / name[1] / name[2] / f"{name}.npy")
        assert stored.dtype == np.float64
        np.testing.assert_array_equal(stored, strain)


def test_the_sample_submission_lists_the_test_ids_without_their_labels(tmp_path):
    folder = tmp_path / "new" / "data"
    write_kaggle_layout(SMALL, folder)
    expected = dict.fromkeys(targets(folder / "solution.csv"), 0.5)
    assert targets(folder / "sample_submission.csv") == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [(".", "is not empty"), ("notes.txt", "is a file"), ("notes.txt/data", "Cannot write")],
)
def test_existing_files_are_left_alone(tmp_path, name, message):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=message):
        write_kaggle_layout(SMALL, tmp_path / name)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_the_current_folder_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="is the current folder"):
        write_kaggle_layout(SMALL, Path())


def test_a_full_disk_leaves_nothing_behind(tmp_path, monkeypatch):
    def save_until_full(file, array, save=np.save):
        if len(list(tmp_path.rglob("*.npy"))) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        save(file, array)

    monkeypatch.setattr(np, "save", save_until_full)
    with pytest.raises(InputError, match="No space left"):
        write_kaggle_layout(SMALL, tmp_path / "data")
    assert list(tmp_path.iterdir()) == []
