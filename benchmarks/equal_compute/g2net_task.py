"""Simulated G2Net as a plain table of files, so that `init` cannot tell which data set it is.

python -m benchmarks.equal_compute.g2net_task TASKS [--seed 0]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from trainables.simulation.observations import Simulation, observe


def write_task(tasks, seed):
    simulation, folder = Simulation(train=6000, test=3000, seed=seed), tasks / "g2net"
    (folder / "files").mkdir(parents=True)
    tables = {}
    for part in ("train", "test"):
        labels = {}
        for chunk in observe(simulation, part):
            for name, strain, label in zip(chunk.ids, chunk.strain, chunk.labels, strict=True):
                np.save(folder / f"files/{name}.npy", strain)
                labels[f"files/{name}.npy"] = label
        tables[part] = pd.Series(labels, name="label").rename_axis("file").reset_index()
    (tasks / "solutions").mkdir(exist_ok=True)
    tables["train"].to_csv(folder / "train.csv", index=False)
    tables["test"][["file"]].to_csv(folder / "test.csv", index=False)
    tables["test"].to_csv(tasks / "solutions" / "g2net.csv", index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    write_task(**vars(parser.parse_args()))
