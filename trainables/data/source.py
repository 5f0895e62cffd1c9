"""Where rows come from, before they are decoded: the user's files, or the simulator."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ensembling.errors import InputError
from ensembling.labels import encode_labels
from ensembling.table import Problem, Truth
from trainables.data import decoding
from trainables.data.layout import Layout
from trainables.data.listing import list_rows
from trainables.data.spec import DataSpec
from trainables.digests import digest
from trainables.simulation import observations

SIMULATED = "The data is simulated, not G2Net's. Pass --data DIR to search on the real files."


@dataclass(frozen=True)
class Source:
    problem: Problem
    """Without a holdout, and without folds unless the user gave some."""
    stamp: str
    """Cheap to compute, and changes whenever the rows could have."""
    layout: Callable[[], Layout]
    rows: Callable[[Layout], Iterator[NDArray[Any]]]
    """The train rows and then the test rows."""


def open_source(spec: DataSpec, metric: str) -> Source:
    if spec.root is None and spec.simulate is not None:
        return _simulated(spec.simulate, metric)
    if spec.root is None:
        raise InputError("The spec does not say where the data is. Pass --data DIR.")
    problem, files = list_rows(spec, spec.root, metric)
    return Source(
        problem,
        digest([_stamp(file) for file in files]),
        lambda: decoding.layout_of(files, spec),
        lambda layout: decoding.decode(files, layout, lossless=True),
    )


def _stamp(file: Path) -> tuple[str, int, int]:
    status = file.stat()
    return str(file), status.st_size, status.st_mtime_ns


def _simulated(simulation: observations.Simulation, metric: str) -> Source:
    parts: tuple[observations.Part, ...] = ("train", "test")
    catalogues = (observations.catalogue(simulation, part) for part in parts)
    train, test = (Truth(np.array(ids, object), labels) for ids, labels in catalogues)
    labels = pd.DataFrame({"target": train.labels.astype(str)})
    task, _ = encode_labels(labels, ["target"], Path("the simulated data"), metric)
    problem = Problem(task, metric, "id", train, test.ids, solution=test, notes=(SIMULATED,))
    layout = Layout(kind="signal", shape=observations.SHAPE, sample_rate=observations.SAMPLE_RATE)

    def rows(_: Layout) -> Iterator[NDArray[Any]]:
        for part in parts:
            for chunk in observations.observe(simulation, part):
                yield from chunk.strain

    return Source(problem, digest(simulation.model_dump()), lambda: layout, rows)
