"""How the commands' time and memory grow with the files and with the trials.

python -m benchmarks.scale files 1000 300000
python -m benchmarks.scale trials 200 2000

Files are 16-pixel PNGs, a sixth of them test rows. Trials are copies of a real one on 1,000 files,
with noise added to their predictions; the first `blend` of those also writes their MLflow runs.
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

from benchmarks.search_data import write_images
from platform.workspace import Workspace
from trainables.units import Fitted, Unit

SPACE = {"width": 8, "epochs": 1, "tta": 1, "batch_size": 256, "leak": {"range": [0, 0.3]}}
PREPARE = """
import sys
from pathlib import Path
from platform.preparing import prepare
from platform.spec import load_search
from platform.workspace import Workspace
from trainables.data.source import open_source
search, workspace = load_search("spec.yaml", [], {}), Workspace(Path("out"))
with workspace.claimed():
    prepare(search, open_source(search.spec.data, search.spec.metric), workspace, print)
"""


def measure(name, folder, *arguments):
    """Wall time, and the peak memory of the command's own process."""
    started = time.monotonic()
    program = [] if arguments[0] == sys.executable else [Path(sys.executable).with_name("unshaken")]
    process = subprocess.Popen([*program, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0
    seconds = time.monotonic() - started
    print(f"  {name:<24}{seconds:7.1f} s{usage.ru_maxrss / 1024:7.0f} MB", flush=True)


def search_one_trial(folder, n_files):
    write_images(folder / "data", n_files - n_files // 6, n_files // 6)
    spec = {"data": {"root": "data"}, "metric": "auc", "folds": 3, "families": {"plain_cnn": SPACE}}
    (folder / "spec.yaml").write_text(yaml.safe_dump(spec))
    measure("prepare", folder, sys.executable, "-c", PREPARE)
    measure("search of one trial", folder, "search", "spec.yaml", "--out", "out", "--trials", "1")


def files(folder, count):
    search_one_trial(folder, count)
    measure("init", folder, "init", "data", "-o", "new.yaml")
    measure("status", folder, "status", "out")
    measure("blend", folder, "blend", "out")
    measure("predict, all files", folder, "predict", "out/model", "data/files", "-o", "all.csv")


def trials(folder, count):
    search_one_trial(folder, 1000)
    workspace, rng = Workspace(folder / "out"), np.random.default_rng(0)
    (first,) = workspace.trials()
    for number in range(1, count):
        record, leak = first.model_copy(deep=True), rng.uniform(0, 0.3)
        record.number, record.is_default = number, False
        record.choices["leak"] = record.settings["leak"] = record.resolved["leak"] = leak
        for at, fold in enumerate(record.folds):
            unit = Unit(workspace.units, fold.units[0])
            fitted = Fitted({}, unit.weights.read_bytes(), unit.curves, unit.seconds_a_row)
            parts = {part: unit.predictions(part) for part in ("oof", "test")}
            noisy = {
                k: (v * rng.uniform(0.9, 1, v.shape)).astype(np.float32) for k, v in parts.items()
            }
            fold.units = [f"copy-{number}-{at}"]
            Unit(workspace.units, fold.units[0]).save(replace(fitted, predictions=noisy), 1.0)
        workspace.save_trial(record)
    measure("status", folder, "status", "out")
    measure("first blend", folder, "blend", "out")
    measure("blend", folder, "blend", "out")
    resume = ("search", "spec.yaml", "--out", "out", "--trials", str(count + 2))
    measure("resume, 2 trials, blend", folder, *resume)


if __name__ == "__main__":
    what, *counts = sys.argv[1:]
    for count in map(int, counts):
        print(f"{count:,} {what}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            {"files": files, "trials": trials}[what](Path(scratch), count)
