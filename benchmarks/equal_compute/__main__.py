"""Held-out score for wall time: unshaken from `init`, and three peers, one run at a time.

python -m benchmarks.equal_compute TASKS OUT [--only ENTRANT[:SECONDS]...] [--tasks NAME...]
    [--repeats 1] [--autogluon PYTHON]

TASKS has a folder for each task, with train.csv and test.csv, and `solutions/NAME.csv`. Each run is
added to results.csv as it ends. One that is there already, for this kind of CPU, is not run again.
"""

import argparse
import math
import shutil
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import pandas as pd
import torch
import yaml

from benchmarks.equal_compute.results import METRICS, RESULTS, RUNS, read_results
from benchmarks.scoring import score
from platform.spec import load_search
from platform.trees import nest

UNSHAKEN = Path(sys.executable).with_name("unshaken")


def takes(entrant, task):
    return entrant != "autogluon" or task not in ("g2net", "digits")


def run(log, *command):
    with log.open("a") as output:
        subprocess.run(list(map(str, command)), stdout=output, stderr=output, check=True)


def only_seeds(spec):
    """Each space becomes its default. A limit on trials turns the planning off."""
    tree = yaml.safe_load(spec.read_text())
    for space in load_search(spec, [], {}).spaces:
        seeds = {"seed": {"range": [0, 10**6]}} if "seed" in space.family_defaults else {}
        tree["families"][space.name] = nest(space.default()) | seeds
    plain = {"trials": 10**6, "race": False, "sampler": "random", "learn_from_test": False}
    spec.write_text(yaml.safe_dump(tree | plain, sort_keys=False))


def enter(entrant, data, metric, budget, seed, out, autogluon):
    """Leaves a submission in `out`, and returns the seconds from the first command's start."""
    shutil.rmtree(out, ignore_errors=True)
    spec, log, started = out.with_suffix(".yaml"), out.with_suffix(".log"), time.monotonic()
    if entrant == "autogluon":
        script = Path(__file__).with_name("autogluon_peer.py")
        run(log, autogluon, script, data, metric, budget, seed, out)
        return time.monotonic() - started
    run(log, UNSHAKEN, "init", data, "-o", spec, "--metric", metric, "--force")
    spent = time.monotonic() - started
    if entrant == "seeds":
        only_seeds(spec)
    if entrant != "unshaken":  # A peer is given the spec, and is not charged for it.
        started, spent = time.monotonic(), 0
    left = budget - math.ceil(spent)
    if entrant == "plain":
        run(
            log, sys.executable, "-m", "benchmarks.equal_compute.plain_stack", spec, left, seed, out
        )
    else:
        options = "--budget", f"{left}s", "--set", f"seed={seed}", "--out", out
        run(log, UNSHAKEN, "search", spec, *options)
    return time.monotonic() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", nargs="+", default=[entrant for entrant, _ in RUNS])
    parser.add_argument("--tasks", nargs="+", default=list(METRICS), choices=METRICS)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--autogluon", help="The Python of a venv with autogluon.multimodal.")
    parser.add_argument("--results", type=Path, default=RESULTS)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    name = torch.cpu.get_capabilities()["cpu_name"]
    machine = f"{name} {torch.backends.cpu.get_cpu_capability()}"  # Generations share a name.
    for seed, (entrant, budget), task in product(range(given.repeats), RUNS, given.tasks):
        row = {"machine": machine, "task": task, "entrant": entrant, "budget": budget, "seed": seed}
        results = read_results(given.results)
        is_done = (results[list(row)] == pd.Series(row)).all(axis=1).any()
        is_wanted = {entrant, f"{entrant}:{budget}"} & set(given.only)
        if is_done or not is_wanted or not takes(entrant, task):
            continue
        out, metric = given.out / f"{task}-{entrant}-{budget}-{seed}", METRICS[task]
        seconds = enter(entrant, given.folder / task, metric, budget, seed, out, given.autogluon)
        solution = given.folder / "solutions" / f"{task}.csv"
        row |= {"seconds": round(seconds), "score": score(metric, solution, out / "submission.csv")}
        results.loc[len(results)] = row
        results.to_csv(given.results, index=False, float_format="%.4f")
        print(*row.values(), flush=True)
