"""The plain stack, as Ray's documentation has it, on the networks and the space of a spec.

python -m benchmarks.equal_compute.plain_stack SPEC SECONDS SEED OUT

Tune with `OptunaSearch`, ASHA, reused actors and the MLflow callback. A trial trains in float32
from a `DataLoader` that augments row by row, and is scored on one split. The best checkpoint
predicts. It has the product's decoded rows, optimiser, test-time views and whole `frozen` family.
"""

import json
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import torch
from torch.utils.data import DataLoader

from ensembling.metrics import METRICS
from ensembling.submission import Layout
from platform.cluster import ray_session
from platform.mlflow_store import connect
from platform.preparing import prepare
from platform.sampling import suggest
from platform.spec import load_search
from platform.workspace import Workspace
from trainables.data.dataset import Dataset
from trainables.data.source import open_source
from trainables.families import FAMILIES
from trainables.families.base import Allowance, Context
from trainables.feed import Feed
from trainables.messages import Job
from trainables.optimisers import optimiser_for
from trainables.trial import Runner
from trainables.units import Unit

WIDTHS = [16, 24, 32]
"""In place of `width: auto`."""
SECONDS_TO_PREDICT = 15


class Trial:
    def __init__(self, config):
        self.workspace = Workspace(Path(config["workspace"]))
        self.data, self.family = Dataset(self.workspace.data, ""), FAMILIES[config["family"]]
        self.context = Context(self.data.layout, self.data.problem.task, self.workspace.pretrained)
        self.settings = self.family.settings.model_validate_json(config["settings"])
        self.fold = self.data.fold(0)

    def score(self, scores):
        problem = self.data.problem
        metric, truth = METRICS[problem.metric], problem.train.take(problem.train.folds == 0)
        return metric.sign * metric.score(problem.task, truth, scores)

    def model(self):
        model = self.family.model(self.family.usual(self.settings, self.context), self.context)
        model.target.fit(model.target.encode(self.fold.train_labels))
        model.standardise.fit(torch.from_numpy(self.fold.metadata[self.fold.train_rows]))
        feed = Feed(model.front, self.fold)
        model.front.load_state_dict(feed.front.state_dict())
        return model, feed

    def epochs(self):
        """The validation score and the weights after each."""
        settings, fold, (model, feed) = self.settings, self.fold, self.model()
        feed.keep()
        wanted = model.target.encode(fold.train_labels)
        if settings.label_smoothing:
            wanted = model.target.smoothed(wanted, settings.label_smoothing)
        rows = AugmentedRows(model, feed, fold.train_rows, wanted)
        loader = DataLoader(rows, settings.batch_size, shuffle=True, drop_last=True)
        epochs = self.family.least_sound(settings, self.context, self.data.sizes).epochs
        optimiser = optimiser_for(model, settings, settings.weight_decay, settings)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimiser,
            settings.learning_rate,
            epochs * len(loader),
            pct_start=0.1,
            cycle_momentum=False,
        )
        for _ in range(epochs):
            model.train()
            for inputs, metadata, targets in loader:
                optimiser.zero_grad()
                model.target.loss(model(inputs, metadata), targets).mean().backward()
                optimiser.step()
                schedule.step()
            plain = model.predict(
                feed, fold.to_predict["oof"], lambda batch: model.to_scores(model.outputs(batch))
            )
            yield self.score(np.concatenate(list(plain))), model.state_dict()

    def frozen(self, seconds):
        """Its score and its test predictions, once."""
        workspace, runner = self.workspace, Runner()
        places = {name: getattr(workspace, name) for name in ("data", "units", "pretrained")}
        settings, allowance = self.settings.model_dump(mode="json"), Allowance(once=seconds / 4)
        runner.start(
            Job(
                family="frozen",
                settings=settings,
                folds=[0],
                allowance=allowance,
                data_key="",
                **places,
            )
        )
        while not (report := runner.advance()).fold_units:
            assert report.error is None, report.traceback
        unit = Unit(workspace.units, report.fold_units[-1])
        yield self.score(unit.predictions("oof")), torch.from_numpy(unit.predictions("test"))

    def predict(self, saved):
        if self.family.name == "frozen":
            return saved.numpy()
        model, feed = self.model()
        model.load_state_dict(saved)
        return np.concatenate(list(model.predict(feed, self.fold.to_predict["test"])))


class AugmentedRows(torch.utils.data.Dataset):
    def __init__(self, model, feed, rows, wanted):
        self.model, self.feed, self.rows, self.wanted = model, feed, rows, wanted

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, at):
        row, metadata = self.feed(self.rows[at : at + 1])
        changed = self.model.augmentation.for_rows(metadata).random(self.model.front.finish(row))
        return changed[0], metadata[0], self.wanted[at]


def train(config):
    from ray import tune

    torch.set_flush_denormal(True)
    trial = Trial(config)
    steps = trial.frozen(config["seconds"]) if config["family"] == "frozen" else trial.epochs()
    for score, saved in steps:
        with tempfile.TemporaryDirectory() as folder:
            torch.save(saved, Path(folder, "saved.pt"))
            tune.report({"score": score}, checkpoint=tune.Checkpoint.from_directory(folder))


class Points:
    """The spec's spaces, as one define-by-run function."""

    def __init__(self, search, constants):
        self.spaces, self.constants = {space.name: space for space in search.spaces}, constants

    def __call__(self, trial):
        space = self.spaces[trial.suggest_categorical("space", list(self.spaces))]
        point = space.point(
            lambda one: suggest(trial, replace(one, name=f"{space.name}.{one.name}"))
        )
        if point.get("width") == "auto":
            point["width"] = trial.suggest_categorical("width", WIDTHS)
        settings = json.dumps(space.settings(point).model_dump(mode="json"))
        return {"family": space.family.name, "settings": settings, **self.constants}


def best_trial(search, out, seconds, seed):
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    logger = MLflowLoggerCallback(connect(out, "plain").uri, experiment_name="plain")
    points = Points(search, {"workspace": str(out / "decoded"), "seconds": seconds})
    tuning = tune.TuneConfig(
        metric="score",
        mode="max",
        search_alg=OptunaSearch(points, metric="score", mode="max", seed=seed),
        scheduler=ASHAScheduler(grace_period=3, reduction_factor=3),
        num_samples=-1,
        max_concurrent_trials=torch.get_num_threads(),
        time_budget_s=seconds - SECONDS_TO_PREDICT - (time.time() - psutil.Process().create_time()),
        reuse_actors=True,
        trial_dirname_creator=lambda trial: trial.trial_id,
    )
    running = tune.RunConfig(storage_path=out / "tune", verbose=0, callbacks=[logger])
    results = tune.Tuner(train, tune_config=tuning, run_config=running).fit()
    print(f"{len(results)} trials, of which {results.num_errors} failed")
    return results.get_best_result(scope="all")


if __name__ == "__main__":
    spec, seconds, seed, out = sys.argv[1:]
    out, search = Path(out).resolve(), load_search(spec, [f"seed={seed}"], {})
    workspace = Workspace(out / "decoded")
    with workspace.claimed():
        prepare(search, open_source(search.spec.data, search.spec.metric), workspace, print)
    with ray_session(None, out / "ray.log"):
        best = best_trial(search, out, int(seconds), int(seed))
    checkpoint = Path(best.get_best_checkpoint("score", "max").path, "saved.pt")
    scores, problem = Trial(best.config).predict(torch.load(checkpoint)), workspace.problem
    Layout.of(problem).frame(problem.test_ids, scores).to_csv(out / "submission.csv", index=False)
    print("The best:", {name: value for name, value in best.config.items() if name != "settings"})
