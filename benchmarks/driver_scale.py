"""How busy one driver keeps many GPUs. They are only declared, and the trials only sleep.

python -m benchmarks.driver_scale [--gpus 64] [--fold-seconds 10] [--waves 3]

Everything on the driver's side is real: Tune, Optuna, racing, the records and MLflow.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from ray import tune

FOLDS, ROWS, TEST_ROWS = 5, 5000, 1000


class StandIn(tune.Trainable):
    """Reports as often as a real trial, stores real units, and notes when it was at work."""

    def setup(self, config):
        self.reset_config(config)

    def reset_config(self, config):
        self.reports = self.sleep_through(config["number"], json.loads(config["job"]))
        return True

    def step(self):
        return {"report": json.dumps(next(self.reports))}

    def sleep_through(self, number, job):
        from trainables.units import Fitted, Unit

        rng, seconds = np.random.default_rng(number), float(os.environ["FOLD_SECONDS"])
        log = Path(job["units"]).parent.parent / f"busy-{os.getpid()}.txt"
        yield {"resolved": job["settings"]}
        log.touch()
        while len(list(log.parent.glob("busy-*"))) < int(os.environ["GPUS"]):
            time.sleep(2)  # On one machine, starting all the processes takes minutes.
        for fold in job["folds"]:
            left = seconds * rng.uniform(0.7, 1.3)
            while left > 0:
                start, nap = time.time(), min(left, job["report_seconds"])
                time.sleep(nap)
                with log.open("a") as file:
                    file.write(f"{start} {start + nap}\n")
                if (left := left - nap) > 0:
                    yield {"done": fold / FOLDS}
            sizes = {"oof": ROWS // FOLDS, "test": TEST_ROWS}
            scores = {part: rng.random((n, 1), np.float32) for part, n in sizes.items()}
            unit = Unit(Path(job["units"]), f"{number}-{fold}")
            unit.save(Fitted(scores, b"0", {"train_loss": [1.0] * 10}, 0.0), seconds)
            yield {"done": (fold + 1) / FOLDS, "fold": fold, "fold_units": [unit.key]}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--gpus", type=int, default=64)
    parser.add_argument("--fold-seconds", type=float, default=10)
    parser.add_argument("--waves", type=int, default=3)
    options = parser.parse_args()
    gpus = options.gpus
    os.environ["RAY_OVERRIDE_RESOURCES"] = json.dumps({"CPU": gpus, "GPU": gpus})
    os.environ |= {"FOLD_SECONDS": str(options.fold_seconds), "GPUS": str(gpus)}
    os.environ |= {"RAY_worker_register_timeout_seconds": "600"}  # All start on this machine.

    import unshaken
    from platform import searching, tuning
    from platform.driver import Driver
    from platform.tracking import Mirror

    starts, usage, delays = [], [], []
    next_job, on_report, update = Driver.next_job, Driver.on_report, Mirror.update
    saved = {}

    def note_start(self, slots):
        if started := next_job(self, slots):
            starts.append(time.time())
        return started

    def note_report(self, number, report):
        usage.append((time.time(), time.process_time(), bool(report.fold_units)))
        if report.fold_units:
            saved[number, report.fold + 1] = time.time()
        return on_report(self, number, report)

    def note_update(self, record, is_live):
        update(self, record, is_live)
        if is_live and (when := saved.get((record.number, len(record.folds)))):
            delays.append(time.time() - when)

    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.object(tuning, "TrialActor", StandIn),
        mock.patch.object(searching, "_blend"),
        mock.patch.multiple(Driver, next_job=note_start, on_report=note_report),
        mock.patch.object(Mirror, "update", note_update),
    ):
        folder, rng = Path(scratch), np.random.default_rng(0)
        np.save(folder / "x.npy", rng.normal(size=(ROWS, 32)).astype(np.float32))
        np.save(folder / "y.npy", np.arange(ROWS) % 2)
        np.save(folder / "t.npy", rng.normal(size=(TEST_ROWS, 32)).astype(np.float32))
        space = {name: {"range": [0.001, 0.3]} for name in ("leak", "dropout", "learning_rate")}
        spec = {
            "data": {"root": scratch, "train": "x.npy", "labels": "y.npy", "test": "t.npy"},
            "metric": "auc",
            "trials": options.waves * gpus,
            "families": {"branch_cnn": space},
        }
        unshaken.search(spec, out=folder / "out", quiet=True)
        busy = [np.loadtxt(file, ndmin=2) for file in folder.glob("busy-*") if file.stat().st_size]

    # From when every slot has had a worker, until no trial is left to start.
    first, last = sorted(naps[0, 0] for naps in busy)[gpus - 1], starts[-1]
    naps = np.concatenate(busy).clip(first, last)
    inside = np.array([row for row in usage if first <= row[0] <= last])
    span, cpu = last - first, inside[-1, 1] - inside[0, 1]
    print(f"{len(starts)} trials on {len(busy)} workers, started in {first - starts[0]:.0f} s")
    print(f"Slots busy: {np.diff(naps).sum() / (gpus * span):.1%} of {span:.0f} s")
    print(f"Reports a second: {len(inside) / span:.1f}; folds: {inside[:, 2].sum() / span:.1f}")
    print(f"The driver's CPU: {cpu / span:.0%} of a core")
    print(f"MLflow's delay: median {np.median(delays):.2f} s, most {max(delays):.1f} s")


if __name__ == "__main__":
    main()
