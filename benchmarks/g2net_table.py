"""What each technique of the G2Net third place gains on simulated data, beside a matched filter.

    python -m benchmarks.g2net_table OUT [--train 7500] [--test 6000] [--epochs 6]

Each row is a space of one point, trained on one fold by the product's own driver, on one thread.
The same command resumes. The test labels are read only to print the table.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import unshaken
from benchmarks.matched_filter import MatchedFilter
from benchmarks.paired import resamplings, with_interval
from benchmarks.side_by_side import as_a_worker
from ensembling.metrics import METRICS
from platform.results import predictions
from tests.samples import search_here
from trainables.data.dataset import Dataset
from trainables.families import FAMILIES
from trainables.families.base import Context
from trainables.units import Unit

DRAWS, TIMED_ROWS = 1000, 512
AGAINST = {
    "v2_unwhitened": None,
    "v0": None,
    "v1": "v0",
    "v2": "v2_unwhitened v1",
    "v2_other_seed": "v2",
    "cqt_unwhitened": None,
    "cqt": "cqt_unwhitened",
    "augmented": "v2",
    "longer": "augmented",
    "pretrained": "augmented longer",
    "pseudo_self": "pretrained",
    "pseudo_ensemble": "pretrained",
    "ranked": "pseudo_ensemble",
    "blend": "best_single",
    "matched_filter": "blend",
}
"""The table's rows, and those over which each one's gain is taken."""


def spaces(epochs):
    """The ladder, whose spaces are also the ensemble's teachers, and the controls."""
    raw = {"downsample": 4}
    white = raw | {"whiten": True, "high_pass": 20}
    picture = {"picture": "cqt", "band": [20, 250], "hop": 2, "frequency_channel": True}
    plain = {"epochs": epochs, "tta": 1, "augment": {"strength": 0}, "precision": "float32"}
    wave = plain | {"family": "wave_cnn", "signal": white, "width": 8, "head_width": 64}
    v2 = wave | {"branches": [0, 0, 1], "first_kernel": 31, "kernel": 7}
    cqt = plain | {"family": "plain_cnn", "size": 64, "signal": white | picture}
    augmented = v2 | {"augment": {"strength": 0, "negate": True, "swap": [0, 1]}, "tta": 4}
    before = max(1, 2 * epochs // 3)
    pretrained = augmented | {"pretraining": {"epochs": before, "snr": 8, "snr_spread": 2.3}}
    taught = pretrained | {"pseudo_label": {"rounds": 1, "teacher": "ensemble"}}
    ladder = {
        "v2": v2,
        "v0": wave | {"design": "v0", "first_kernel": 32, "kernel": 8},
        "v1": v2 | {"design": "v1"},
        "cqt": cqt,
        "augmented": augmented,
        "pretrained": pretrained,
        "pseudo_self": pretrained | {"pseudo_label": {"rounds": 1}},
        "pseudo_ensemble": taught,
        "ranked": taught | {"rank_loss": {"epochs": 2}},
    }
    return ladder, {
        "v2_unwhitened": v2 | {"signal": raw},
        "cqt_unwhitened": cqt | {"signal": raw | picture},
        "v2_other_seed": v2 | {"seed": 1},
        "longer": augmented | {"epochs": epochs + before},
    }


def train(options):
    simulate = {"train": options.train, "test": options.test, "snr": [4, 12]}
    tree = {"data": {"simulate": simulate}, "metric": "auc", "folds": 5, "screen": 1}
    for families in spaces(options.epochs):  # Apart, so that no control teaches.
        driver = search_here(tree | {"families": families}, options.out)
    return driver


def timed(work, *rows):
    """Its result, and the processor's milliseconds for each row."""
    started = time.process_time()
    return work(*rows), 1000 * (time.process_time() - started) / len(rows[0])


def measure(driver):
    """By row: the test scores, and the milliseconds from raw strain to a score."""
    workspace, scores, milliseconds = driver.workspace, {}, {}
    dataset = Dataset(workspace.data, "")
    fold, context = dataset.fold(0), Context(dataset.layout, dataset.problem.task)
    test = dataset.inputs[fold.to_predict["test"]]
    for record in driver.records:
        assert record.folds, record.error
        family, last = FAMILIES[record.family], Unit(workspace.units, record.folds[0].units[-1])
        predict = family.load(family.settings(**record.resolved), context, [[last.weights]])
        some = test[:TIMED_ROWS], dataset.metadata[: min(len(test), TIMED_ROWS)], None
        milliseconds[record.space] = min(timed(predict, *some)[1] for _ in range(2))
        scores[record.space] = predictions(workspace, record, "test")[:, 0]

    members = unshaken.blend(workspace.root).members
    print("The blend:", {name: round(weight, 2) for name, weight in members.items()})
    scores["blend"] = pd.read_csv(workspace.root / "test.csv").iloc[:, -1].to_numpy()
    milliseconds["blend"] = sum(milliseconds[name.rpartition("-")[0]] for name in members)
    best = max(driver.records, key=lambda record: record.folds[0].score).space
    print("The best single model out of fold:", best)
    scores["best_single"] = scores[best]

    bank = MatchedFilter(dataset.inputs[fold.train_rows[fold.train_labels == 0]])
    print(f"The bank: {len(bank.templates)} templates")
    scores["matched_filter"], milliseconds["matched_filter"] = timed(bank, test)
    return scores, milliseconds


def table(problem, scores, milliseconds):
    truth = problem.solution
    counts = np.ascontiguousarray(resamplings(len(truth), DRAWS).T, np.uint8)
    areas = {
        name: METRICS["auc"].tally(problem.task, truth, some[:, None]).resampled(counts)
        for name, some in scores.items()
    }
    yield "| Row | Test AUC (90%) | Gain in 0.0001 (90%) | ms a sample |\n| --- | --- | --- | --- |"
    for name, others in AGAINST.items():
        gains = "; ".join(
            f"{with_interval(1e4 * (areas[name] - areas[other]), '+.0f')} over {other}"
            for other in (others or "").split()
        )
        area = with_interval(areas[name], ".4f")
        yield f"| {name} | {area} | {gains} | {milliseconds[name]:.2f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--train", type=int, default=7500)
    parser.add_argument("--test", type=int, default=6000)
    parser.add_argument("--epochs", type=int, default=6)
    options = parser.parse_args()
    as_a_worker()
    torch.set_num_threads(1)
    driver = train(options)
    print(*table(driver.workspace.problem, *measure(driver)), sep="\n")
