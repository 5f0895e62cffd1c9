"""What a trial costs besides its training, after start-up, beside the plain stack in one run.

python -m benchmarks.trial_overhead [--trials 60]

Overhead is the time that a slot was held, less the time in training, for each trial. Ours run three
folds of a tiny network, and store and log everything. The plain stack is Ray Tune with
`OptunaSearch` and the MLflow callback; its trials report three times and save their predictions,
but train nothing. It runs as the documentation has it, and again with `reuse_actors`.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import unshaken
from benchmarks.search_data import write_images
from platform.cluster import ray_session
from platform.mlflow_store import connect
from platform.workspace import Workspace

SLOTS, FOLDS, WARM_UP = 2, 3, 4


def overhead(ends, training_seconds):
    """`ends` are when the trials ended. The first few include their workers' start."""
    order = np.argsort(ends)
    counted = order[WARM_UP:]
    held = SLOTS * (ends[order[-1]] - ends[order[WARM_UP - 1]])
    return (held - training_seconds[counted].sum()) / len(counted)


def ours(folder, trials):
    space = {"width": 2, "epochs": 1, "tta": 1, "precision": "float32", "leak": {"range": [0, 0.3]}}
    spec = {"metric": "auc", "folds": FOLDS, "race": False, "families": {"plain_cnn": space}}
    data = write_images(folder / "data", 48, 16)
    unshaken.search(spec | {"threads": 1}, data=data, out=folder / "out", trials=trials, quiet=True)
    workspace = Workspace(folder / "out")
    ends = [file.stat().st_mtime for file in sorted(workspace.trial_folder.glob("*.json"))]
    store = connect(workspace.root, workspace.manifest.experiment)
    runs = store.client.search_runs([store.experiment_id], "tags.`unshaken.kind` = 'trial'")
    lag = max(run.info.end_time for run in runs) / 1000 - max(ends)
    print(f"  (MLflow had every run {lag:.1f} s after the last trial, Ray's shutdown included)")
    return overhead(np.array(ends), np.array([record.seconds for record in workspace.trials()]))


def plain_trial(config):
    import torch
    from ray import tune

    for fold in range(FOLDS):
        np.save(f"oof_{fold}.npy", torch.rand(16).numpy())
        tune.report({"score": config["leak"]})


def plain_stack(folder, trials, reuse_actors):
    store = connect(folder, "plain")
    with ray_session(None, folder / "ray.log"):
        from ray import tune
        from ray.air.integrations.mlflow import MLflowLoggerCallback
        from ray.tune.search.optuna import OptunaSearch

        ends = []

        class Clock(tune.Callback):
            def on_trial_complete(self, **_):
                ends.append(time.time())

        logger = MLflowLoggerCallback(store.uri, experiment_name="plain", save_artifact=True)
        tune.Tuner(
            plain_trial,
            param_space={"leak": tune.uniform(0, 0.3)},
            tune_config=tune.TuneConfig(
                metric="score",
                mode="max",
                search_alg=OptunaSearch(),
                num_samples=trials,
                max_concurrent_trials=SLOTS,
                reuse_actors=reuse_actors,
            ),
            run_config=tune.RunConfig(storage_path=folder, verbose=0, callbacks=[logger, Clock()]),
        ).fit()
    return overhead(np.array(ends), np.zeros(len(ends)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=60)
    n_trials = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as scratch:
        seconds = {
            "unshaken": ours(Path(scratch, "ours"), n_trials),
            "plain stack, reuse_actors": plain_stack(Path(scratch, "warm"), n_trials, True),
            "plain stack, defaults": plain_stack(Path(scratch, "cold"), WARM_UP + 6, False),
        }
    for name, each in seconds.items():
        print(f"{name:<28}{each:.3f} s a trial")
