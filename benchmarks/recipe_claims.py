"""What the three image write-ups claim, tried on small networks and one validation fold.

python -m benchmarks.recipe_claims {retina,plankton,ships} DATA OUT

DATA has a train.csv of `file` and `label`, and for retina `group` and `eye`. Each difference has
a paired 90% bootstrap interval over the validation rows, or patients. It leaves out the chance
in training, which "another seed" shows.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.paired import resamplings, with_interval
from benchmarks.side_by_side import as_a_worker
from ensembling.metrics import METRICS
from platform.results import predictions
from platform.spec_files import merged
from tests.samples import search_here
from trainables.data.dataset import Dataset
from trainables.families import FAMILIES
from trainables.families.base import Context
from trainables.units import Unit

NO_LIMITS = dict.fromkeys(
    ("rotate", "zoom", "aspect", "shear", "shift", "contrast", "brightness"), 0
)


class Bench:
    def __init__(self, out, common, **tree):
        self.out, self.common, self.tree = out, common | {"compile": False}, tree

    def train(self, **changes):
        """The first fold's predictions. Stages that an earlier call trained are not repeated."""
        families = {"classic_cnn": merged(self.common, changes)}
        driver = search_here(self.tree | {"families": families, "screen": 1}, self.out)
        self.workspace = driver.workspace
        self.record = next(record for record in driver.records if driver.search.holds(record))
        return predictions(self.workspace, self.record, "oof")

    def with_views(self, count):
        """Of the latest model."""
        dataset, family = Dataset(self.workspace.data, ""), FAMILIES["classic_cnn"]
        weights = Unit(self.workspace.units, self.record.folds[0].units[-1]).weights
        settings = family.settings(**self.record.resolved | {"tta": count})
        predict = family.load(settings, Context(dataset.layout, dataset.problem.task), [[weights]])
        rows = dataset.fold(0).to_predict["oof"]
        return predict(dataset.inputs[rows], dataset.metadata[rows], None)

    def compare(self, claim, first, second):
        problem = self.workspace.problem_of(1)
        truth, metric = problem.train, METRICS[problem.metric]
        everyone = np.arange(len(truth))
        units = everyone if truth.groups is None else np.unique_inverse(truth.groups)[1]
        draws = [everyone.repeat(counts[units]) for counts in resamplings(units.max() + 1, 400)]
        one, other = (
            np.array([metric.score(problem.task, truth.take(rows), scores[rows]) for rows in draws])
            for scores in (first, second)
        )
        gap = with_interval(one - other)
        print(f"| {claim} | {one[0]:.3f} | {other[0]:.3f} | {gap} |", flush=True)


def retina(data, out):
    common = {"design": "net_b", "width": 0.25, "head_width": 0.125, "size": 84, "epochs": 20}
    common |= {"learning_rate": 1e-3, "batch_size": 32, "dropout": 0.2, "tta": 4}
    common["augment"] = {"strength": 1, "symmetry": "rotation", "crop": 0.875, "fill": "black"}
    common["augment"] |= {"interpolation": "nearest", "test_views": "halton"}
    common["augment"]["limits"] = NO_LIMITS | {"stretch": 0.14, "shift": 0.04, "colour": 0.25}
    data = {"root": data, "test": None, "side": "eye", "size": 96}
    bench = Bench(out, common, data=data, metric="kappa", folds=3)
    slight, leaky = bench.train(leak=0.01), bench.train(leak=0.33)
    bench.compare("Leak 0.33 against 0.01", leaky, slight)
    pairs = {"epochs": 50, "views": 8}
    with_other, alone = (
        bench.train(leak=0.01, pairs=pairs | {"partner": p}) for p in (True, False)
    )
    bench.compare("With the other eye against without", with_other, alone)
    bench.compare("The per-patient network against the plain one", with_other, slight)
    grown = bench.train(leak=0.01, first_phase={"size": 28, "epochs": 20})
    bench.compare("Leak 0.33 against 0.01 grown from a smaller network", leaky, grown)
    bench.compare("Another seed", bench.train(leak=0.01, seed=1), slight)


def plankton(data, out):
    rows = pd.read_csv(Path(data, "train.csv")).groupby("label").sample(frac=0.4, random_state=0)
    rows.to_csv(table := Path(f"{out}.csv").resolve(), index=False)
    common = {"design": "cxxnet", "width": 0.125, "head_width": 0.25, "size": 40, "epochs": 20}
    common |= {
        "optimiser": "muon",
        "learning_rate": 0.01,
        "batch_size": 128,
        "dropout": 0.1,
        "tta": 8,
    }
    common["augment"] = {"strength": 1, "symmetry": "rotation", "fill": "white"}
    common["augment"] |= {"test_views": "halton", "limits": NO_LIMITS | {"shift": 0.03}}
    data = {"root": data, "train": str(table), "test": None, "size": 64}
    bench = Bench(out, common, data=data, metric="log_loss", folds=2)
    usual = bench.train()
    bench.compare("8 views against 1", usual, bench.with_views(1))
    bench.compare("Online against 2 offline copies", usual, bench.train(sampling={"offline": 2}))
    bilinear = bench.train(augment={"interpolation": "bilinear"})
    bench.compare("Bicubic against bilinear", usual, bilinear)
    bench.compare("Another seed", twin := bench.train(seed=1), usual)
    other = bench.train(design="googlenet", head_width=0.125)
    bench.compare("GoogLeNet against cxxnet", other, usual)
    bench.compare("Two families against two seeds", (usual + other) / 2, (usual + twin) / 2)


def ships(data, out):
    common = {"width": 0.0625, "norm_momentum": 0.1, "dropout": 0.2, "label_smoothing": 0.1}
    common |= {"learning_rate": 5e-3, "tta": 1, "augment": {"strength": 0.6, "symmetry": "mirror"}}
    bench = Bench(out, common, data={"root": data, "test": None}, metric="accuracy", folds=3)
    base = {"epochs": 5, "learning_rate": 1e-3, "strength": 0.15}
    phased = bench.train(first_phase=base, second_phase={"epochs": 10, "strength": 0.3}, epochs=10)
    single = bench.train(epochs=25, augment={"strength": 0.3})
    bench.compare("Three phases against one mild phase as long", phased, single)
    bench.compare("Another seed", bench.train(epochs=25, augment={"strength": 0.3}, seed=1), single)


if __name__ == "__main__":
    recipe, data, out = sys.argv[1:]
    as_a_worker()
    {"retina": retina, "plankton": plankton, "ships": ships}[recipe](data, out)
