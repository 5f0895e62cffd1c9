"""The search's policies, compared by replaying stored trials over many seeds.

python -m benchmarks.replay BANK... [--seeds 40]

A bank is the output of a spec in `benchmarks/banks/`, run with `--set data.solution=...`. Its test
rows should be a part of the task's training rows. A replay draws trials with the real sampler until
they have taken two fifths of the bank's time, blends them, and is scored on those test rows.
"""

import argparse
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from ensembling.cross_fit import CrossFit
from ensembling.metrics import METRICS
from ensembling.options import BlendOptions
from ensembling.pool import Pool
from ensembling.rule import fit_rule
from ensembling.table import Member
from platform import results
from platform.contributions import Contributions
from platform.racing import is_hopeless
from platform.sampling import Sampler
from platform.spec import load_search
from platform.workspace import Workspace

SHARE_OF_THE_BANK = 0.4
METHODS = ("mean", "greedy", "weights")


class Bank:
    def __init__(self, folder):
        self.workspace = workspace = Workspace(folder)
        spec = Path(__file__).with_name("banks") / f"{workspace.manifest.experiment}.yaml"
        self.spaces = load_search(spec, [], {}).spaces
        self.records = [record for record in workspace.trials() if record.can_blend]
        self.problem = workspace.problem_of(len(self.records[0].folds))
        self.metric = METRICS[self.problem.metric]
        self.scores = {
            (record.number, part): results.predictions(workspace, record, part)
            for record, part in product(self.records, ("oof", "test"))
        }

    def find(self, space, point):
        own = (record for record in self.records if record.space == space.name)
        return next(record for record in own if record.choices.items() <= point.items())

    def error(self, drawn, method):
        """Of the blend, on the test rows. Several methods are candidates to choose among."""
        problem = self.problem
        pool = Pool(
            problem, [Member("", self.scores[r.number, "oof"]) for r in drawn], BlendOptions()
        )
        method = method if isinstance(method, str) else CrossFit(pool, method).choose()
        rule = fit_rule(method, pool.sample(method))
        tests = [self.scores[drawn[at].number, "test"] for at in rule.members]
        scores = rule.predict(pool.inputs(method).take(rule.members).stack(problem.task, tests))
        scores = scores[pd.Index(problem.test_ids).get_indexer(problem.solution.ids)]
        score = self.metric.tally(problem.task, problem.solution, rule.answers(scores)).score()
        return 1 - score if self.metric.greater_is_better else score


def evenly(space, trials, blend):
    return (1 + sum(one.varies for one in space.dimensions)) / sum(r.seconds for r in trials)


def by_weight(space, trials, blend):
    weight = sum(blend.weights.get(record.number, 0) for record in trials)
    return (0.1 + weight) / sum(record.seconds for record in trials) / (1 + 1 / len(trials))


def by_late_gains(space, trials, blend):
    """Each trial counts half as much as the next, as first gains say little of later ones."""
    counts = 0.5 ** np.arange(len(trials))[::-1]
    gains = np.minimum([blend.gains[record.number] for record in trials], 0.1)
    seconds = np.array([record.seconds for record in trials])
    return counts @ gains / (counts @ seconds) + 0.002 / seconds.sum()


class Gains(Contributions):
    """With the share of the blend's error that each trial removed as it came."""

    def __init__(self, problem):
        super().__init__(problem.task, problem.train)
        self.gains = {}

    def add(self, number, scores):
        before = self.blend_error
        super().add(number, scores)
        self.gains[number] = 1 - self.blend_error / before


def replay(bank, seed, sharing, objective):
    name = "random" if objective == "none" else "tpe"
    samplers = {space.name: Sampler(space, name, True, seed, []) for space in bank.spaces}
    blend, trials = Gains(bank.problem), defaultdict(list)
    left, drawn = SHARE_OF_THE_BANK * sum(record.seconds for record in bank.records), []

    def priority(space):
        return sharing(space, trials[space.name], blend) if trials[space.name] else np.inf

    while left > 0:
        space = max((one for one in bank.spaces if samplers[one.name].has_more()), key=priority)
        record = bank.find(space, samplers[space.name].ask(len(drawn))[0])
        blend.add(record.number, bank.scores[record.number, "oof"])
        value = bank.metric.sign * record.score
        if objective == "gain":  # Most add nothing, and those are told apart by their own score.
            value = blend.gains[record.number] + 1e-3 * value
        samplers[space.name].tell(record.model_copy(update={"number": len(drawn), "score": value}))
        trials[space.name].append(record)
        if (left := left - record.seconds) > 0:
            drawn.append(record)
    return drawn


def early_stops(bank, seeds):
    """Each network against three random rivals of its space."""
    curves = {r.number: results.first_curve(bank.workspace, r) for r in bank.records}
    rng, saved, stopped_good = np.random.default_rng(0), [], []
    for space, _ in product(bank.spaces, range(seeds)):
        trials = [r for r in bank.records if r.space == space.name and curves[r.number]]
        scores = bank.metric.sign * np.array([record.score for record in trials])
        for at, record in enumerate(trials):
            others = rng.choice(np.delete(np.arange(len(trials)), at), 3, replace=False)
            rivals, curve = (
                [curves[trials[other].number] for other in others],
                curves[record.number],
            )
            ages = ((epoch / len(curve), min(curve[:epoch])) for epoch in range(1, len(curve)))
            done = next((done for done, lowest in ages if is_hopeless(done, lowest, rivals)), 1)
            saved.append(1 - done)
            stopped_good += [done < 1] * bool(scores[at] >= np.quantile(scores, 0.75))
    return f"saves {np.mean(saved):.0%}, and stops {np.mean(stopped_good):.1%} of the best quarter"


def show(errors):
    """Beside the first policy's error on the same seeds, with the standard error."""
    first = np.array(next(iter(errors.values())))
    print(f"  {next(iter(errors)):<44}{first.mean():.4f}")
    for name, each in list(errors.items())[1:]:
        changes = (np.array(each) - first) / first.mean()
        print(f"  {name:<44}{changes.mean():+.1%} ± {changes.std() / len(each) ** 0.5:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("banks", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=40)
    arguments = parser.parse_args()
    seeds = range(arguments.seeds)
    for bank in map(Bank, arguments.banks):
        print(f"{bank.workspace.manifest.experiment}: {len(bank.records)} trials")
        policies = [(one, "score") for one in (by_weight, evenly, by_late_gains)]
        policies += [(by_weight, "gain"), (by_weight, "none")]
        draws = {
            f"time {sharing.__name__}, objective {objective}": [
                replay(bank, seed, sharing, objective) for seed in seeds
            ]
            for sharing, objective in policies
        }
        show({name: [bank.error(one, "weights") for one in each] for name, each in draws.items()})
        searches = draws["time by_weight, objective score"]
        blends = [METHODS, METHODS[::-1], *METHODS]
        show({f"blend {how}": [bank.error(one, how) for one in searches] for how in blends})
        print(f"  stopping within the first fold {early_stops(bank, len(seeds))}", flush=True)
