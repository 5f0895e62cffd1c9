import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import unshaken
from ensembling.errors import InputError
from platform.cli import main
from platform.records import FoldRecord, TrialRecord
from platform.workspace import Workspace
from tests import samples

HEAVY = ("torch", "ray", "mlflow", "optuna", "pandas", "numpy")


def add_trial(out, number, state, score=None, **fields):
    folds = [FoldRecord(score=score, units=[], seconds=61)]
    known = {"space": "net", "family": "plain_cnn", "choices": {}, "settings": {}} | fields
    record = TrialRecord(number=number, state=state, score=score, folds=folds, **known)
    Workspace(out).save_trial(record)


def printed(out, capsys):
    capsys.readouterr()
    with pytest.raises(SystemExit, match="0"):
        main(["status", str(out)])
    return capsys.readouterr().out


@pytest.fixture
def out(images, tmp_path):
    samples.prepared(samples.spec(images), tmp_path / "out")
    return tmp_path / "out"


@pytest.mark.parametrize(
    ("metric", "order"), [("log_loss", [0, 1, 2, 3, 4]), ("accuracy", [6, 5, 4, 3, 2])]
)
def test_the_best_trials_come_first(images, tmp_path, metric, order):
    samples.prepared(samples.spec(images, metric=metric), tmp_path)
    for number in range(7):
        add_trial(tmp_path, number, "complete", number / 10)
    add_trial(tmp_path, 7, "pruned")
    add_trial(tmp_path, 8, "screened", 0.35)
    status = unshaken.status(tmp_path)
    assert [record.number for record in status.best] == order
    assert (status.metric, status.trials["complete"], status.trials["pruned"]) == (metric, 7, 1)
    assert status.disk_bytes == sum(f.stat().st_size for f in tmp_path.rglob("*") if f.is_file())


def test_settings_and_failures_are_printed_as_they_were_written(out, capsys):
    add_trial(out, 0, "complete", 0.25, choices={"backbone": "[bold]b0", "leak": 0.123456})
    add_trial(out, 1, "failed", error="ValueError: [/red] :smile: is bad\nmore")
    add_trial(out, 2, "unfinished")
    text = printed(out, capsys)
    assert "1 complete, 1 failed, 1 unfinished" in text
    assert "net-000  0.2500  1:01  backbone=[bold]b0 leak=0.123\n" in text
    assert f"net-001  ValueError: [/red] :smile: is bad\n    {out}/logs/net-001.txt" in text
    assert f"unshaken blend {out}" in text
    assert "the same search again" in text


def test_the_latest_blend_is_shown_until_new_trials_call_for_another(images, tmp_path, capsys):
    samples.search_here(samples.spec(images), tmp_path)
    result = unshaken.blend(tmp_path, draws=20)
    blend = unshaken.status(tmp_path).blend
    assert (blend.score, blend.interval) == (result.score, tuple(result.interval))
    text = printed(tmp_path, capsys)
    assert f"log_loss {result.score:.4f}, 90% interval {result.interval[0]:.4f} to" in text
    assert "unshaken predict" in text
    assert "unshaken blend" not in text

    add_trial(tmp_path, 1, "complete", 0.5)
    summary = json.loads((tmp_path / "summary.json").read_bytes())
    (tmp_path / "summary.json").write_text(json.dumps(summary | {"interval": [None, None]}))
    assert "have not been blended" in printed(tmp_path, capsys)


def test_a_live_search_is_seen_from_its_first_moment(out, tmp_path, capsys):
    assert "not running" in printed(out, capsys)
    with Workspace(out).claimed():
        assert unshaken.status(out).is_live
        with ThreadPoolExecutor(1) as elsewhere:
            assert elsewhere.submit(unshaken.status, out).result().is_live
        assert "the same search" not in printed(out, capsys)
    assert not unshaken.status(out).is_live
    with Workspace(tmp_path / "new").claimed():
        assert "still preparing the data" in printed(tmp_path / "new", capsys)


def test_another_folder_is_refused_and_left_as_it_was(out, tmp_path):
    shutil.rmtree(out)
    for folder in (out, tmp_path):
        with pytest.raises(InputError, match="not the output folder of a search"):
            unshaken.status(folder)
    assert list(tmp_path.iterdir()) == []


def test_nothing_heavy_is_imported(out):
    add_trial(out, 0, "complete", 0.25)
    code = f"""
import sys
from platform.status import print_status, status
print_status(status({str(out)!r}))
print("Loaded:", *[name for name in {HEAVY} if name in sys.modules])
"""
    lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert lines[-1] == "Loaded:"
