"""Tiny data sets and specs, and a way to run a search in this process, without Ray."""

import functools
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from trainables.data.layout import BOXED
from trainables.families import FAMILIES

SCRATCH = tempfile.TemporaryDirectory()
CLASSES = ("ant", "bee", "cat")
LABELLING = {name: one for name, one in FAMILIES.items() if BOXED not in one.input_kinds}
"""The families that give a row one label. `tests/detection` covers the others."""


def image(stem, label, rng):
    """Noise with a bright band whose height tells the class."""
    pixels = rng.integers(0, 120, (16, 16, 3), dtype=np.uint8)
    pixels[5 * label : 5 * label + 5] += 130
    Image.fromarray(pixels).save(stem.with_suffix(".png"))
    return stem.with_suffix(".png")


def signal(stem, label, rng):
    """Two channels of noise with a tone whose pitch tells the class."""
    tone = np.sin(np.arange(256) * (0.3 + 0.6 * label) + rng.uniform(0, 6))
    np.save(stem.with_suffix(".npy"), rng.normal(size=(2, 256)) + 2 * tone)
    return stem.with_suffix(".npy")


def write_table(folder, draw, train=60, test=12):
    rng = np.random.default_rng(0)
    (folder / "files").mkdir(parents=True)
    labels = np.arange(train + test) % len(CLASSES)
    files = [draw(folder / "files" / f"{row:03d}", label, rng) for row, label in enumerate(labels)]
    names = [file.relative_to(folder).as_posix() for file in files]
    table = pd.DataFrame({"file": names, "label": np.array(CLASSES)[labels]})
    table[:train].to_csv(folder / "train.csv", index=False)
    table[train:].to_csv(folder / "solution.csv", index=False)
    table[train:][["file"]].to_csv(folder / "test.csv", index=False)
    return folder


@functools.cache
def backbone_file():
    """Random weights, which give features enough for these samples."""
    import safetensors.torch
    import timm
    import torch

    torch.manual_seed(0)
    file = Path(SCRATCH.name, "backbone.safetensors")
    safetensors.torch.save_file(
        timm.create_model("test_resnet", zero_init_last=False).state_dict(), file
    )
    return file


def quick(family, **changes):
    """Settings with which any registered family trains in a moment."""
    small = {
        "timm": {"backbone": "test_resnet", "pretrained": False, "size": 32},
        "plain_cnn": {"width": 8},
        "classic_cnn": {"width": 0.02, "size": 16, "dropout": 0.1, "norm_momentum": 0.1},
        "wave_cnn": {"width": 4, "first_kernel": 15, "kernel": 5, "head_width": 32, "dropout": 0.1},
    }
    small["joint"] = small["wave_cnn"] | small["timm"] | {"head": {"epochs": 8}}
    if family == "frozen":
        mine = {name: value for name, value in changes.items() if name in ("augment", "signal")}
        return {
            "backbone": "test_resnet",
            "weights": str(backbone_file()),
            "size": 32,
        } | mine
    common = {"epochs": 2, "batch_size": 10, "tta": 2, "precision": "float32"}
    return common | small.get(family, {}) | changes


TONES = """
import torch

def draw(count, generator):
    phases = 6 * torch.rand(count, 1, 1, generator=generator, device=generator.device)
    return (0.9 * torch.arange(256, device=generator.device) + phases).sin().expand(-1, 2, -1)
"""


def tones(folder):
    """For `pretraining.signals`: clean signals of the class `bee`."""
    (folder / "tones.py").write_text(TONES)
    return f"{folder}/tones.py:draw"


def every_phase(folder, kind="signal"):
    """Settings that switch on each part of training, for a binary task."""
    phases = {
        "optimiser": "ranger_lars",
        "mixup": 0.4,
        "hard_positives": 1,
        "best_epoch": {"by": "auc", "share": 0.2},
        "pseudo_label": {"rounds": 1, "teacher": "ensemble", "oof": True, "unsure": [0.49, 0.51]},
        "rank_loss": {"epochs": 1},
    }
    pretraining = {"pretraining": {"epochs": 1, "signals": tones(folder)}}
    return phases | (pretraining if kind == "signal" else {})


def bees(root, folder):
    """A spec's `data` for the binary task of finding that class."""
    table = pd.read_csv(root / "train.csv")
    table.assign(label=(table.label == "bee").astype(int)).to_csv(folder / "bees.csv", index=False)
    return {"train": str(folder / "bees.csv")}


def spec(root, families=None, **changes):
    data = {"root": str(root)} | changes.pop("data", {})
    families = families or {"plain_cnn": quick("plain_cnn")}
    return {"data": data, "metric": "log_loss", "folds": 3, "families": families} | changes


def prepared(tree, out):
    """The driver of a search whose workspace has been made or checked."""
    from platform.budget import Budget
    from platform.driver import Driver
    from platform.preparing import prepare
    from platform.spec import load_search
    from platform.workspace import Workspace
    from trainables.data.source import open_source

    search, workspace = load_search(tree, [], {}), Workspace(Path(out))
    with workspace.claimed():
        prepare(search, open_source(search.spec.data, search.spec.metric), workspace, print)
    budget = Budget(search.spec.budget, workspace.manifest.seconds_spent, time.monotonic())
    return Driver(search, workspace, budget)


def search_here(tree, out, until=lambda driver: False):
    return run_here(prepared(tree, out), until)


def run_here(driver, until=lambda driver: False):
    from trainables.trial import Runner

    runner = Runner()
    while not until(driver) and (started := driver.next_job()):
        number, job = started
        runner.start(job)
        while driver.on_report(number, runner.advance()) and not until(driver):
            pass
    runner.stop()
    driver.close(ended_by_itself=not until(driver))
    return driver


def oof_of(driver, number=0):
    from platform.results import predictions

    record = driver.records[number]
    assert record.state == "complete", record.error
    return predictions(driver.workspace, record, "oof")


def unit_times(out):
    """When each stored unit was written."""
    return {
        file.parent.name: file.stat().st_mtime_ns
        for file in Path(out).glob("units/[!.]*/unit.json")
    }
