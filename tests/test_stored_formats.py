"""What a release stored opens whole in every later one.

Each archive in `stored/` holds tiny searches, with their specs and data, as the release that
brought in that format left them. Never change one: for a new format, add another.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import unshaken
from ensembling.errors import InputError
from platform.spec_files import read_tree
from platform.tracking import open_store, trial_runs
from platform.workspace import FORMAT
from tests.samples import search_here, unit_times

STORED = Path(__file__).parent / "stored"


@pytest.fixture(params=[(n, kind) for n in range(1, FORMAT + 1) for kind in ("images", "signals")])
def out(request, tmp_path, monkeypatch):
    number, kind = request.param
    shutil.unpack_archive(STORED / f"format-{number}.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / kind)
    return tmp_path / kind / "out"


def test_a_stored_search_predicts_blends_and_goes_on(out):
    submitted, summary = pd.read_csv(out / "submission.csv"), unshaken.status(out)

    def assert_same(frame):
        pd.testing.assert_frame_equal(frame, submitted, atol=1e-4, check_dtype=False)

    assert_same(unshaken.predict(out / "model", "data/test.csv"))
    assert unshaken.blend(out).score == pytest.approx(summary.blend.score, abs=0.01)
    assert_same(unshaken.predict(out / "model", "data/test.csv"))

    before, n_trials = unit_times(out), sum(summary.trials.values())
    driver = search_here(read_tree(Path("spec.yaml")) | {"trials": n_trials + 1}, out)
    assert [record.state for record in driver.records] == ["complete"] * (n_trials + 1)
    assert before.items() < unit_times(out).items()
    assert len(trial_runs(driver.workspace, open_store(driver.workspace))) == n_trials + 1


def test_a_newer_format_is_refused(out):
    for name, verb in (("model/members.json", unshaken.load), ("workspace.json", unshaken.status)):
        (out / name).write_text(json.dumps({"format": 1000}))
        with pytest.raises(InputError, match="newer unshaken"):
            verb(out)


def test_a_stored_detection_search_predicts_and_blends(tmp_path):
    """Its MLflow store is left out, and is rebuilt from the records."""
    shutil.unpack_archive(STORED / "format-1-detection.tar.xz", tmp_path, filter="data")
    out = tmp_path / "out"
    submitted = pd.read_csv(out / "submission.csv", keep_default_na=False).labels.str.split()
    for _ in range(2):
        again = unshaken.predict(out, tmp_path / "data" / "test_images").labels.str.split()
        # Another processor may round a point to the next pixel.
        assert [sorted(cell[::3]) for cell in again[::-1]] == [sorted(c[::3]) for c in submitted]
        assert unshaken.blend(out).score > 0.5
