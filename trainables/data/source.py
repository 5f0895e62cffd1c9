"""Where rows come from, before they are decoded: the user's files, or the simulator."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ensembling.errors import InputError, look_up
from ensembling.labels import encode_labels
from ensembling.metrics import METRICS
from ensembling.table import Problem, Truth
from trainables.data import decoding
from trainables.data.arrays import ArrayRow, Item, file_of
from trainables.data.layout import Layout
from trainables.data.pairing import Pairing
from trainables.data.reading import read_data
from trainables.data.spec import DataSpec
from trainables.digests import digest
from trainables.simulation import observations

SIMULATED = "The data is simulated, not G2Net's. Pass --data DIR to search on the real files."


@dataclass(frozen=True)
class Source:
    problem: Problem
    """Without a holdout, and without folds unless the user gave some."""
    extra: Truth | None
    metadata: NDArray[np.float32]
    """(rows, width) for the train, the extra and then the test rows."""
    stamp: str
    """Cheap to compute, and changes whenever the rows could have."""
    layout: Callable[[], Layout]
    rows: Callable[[Layout], Iterator[NDArray[Any]]]
    """In the same order."""
    pairing: Pairing | None = None
    items: Sequence[Item] = ()
    """Likewise, where they are files or rows of arrays."""

    def __len__(self) -> int:
        return len(self.metadata)


def open_source(spec: DataSpec, metric: str) -> Source:
    if spec.root is None and spec.simulate is not None:
        return _simulated(spec.simulate, metric)
    if spec.root is None:
        raise InputError("The spec does not say where the data is. Pass --data DIR.")
    root, is_boxed = spec.root, look_up(METRICS, metric, "metric").kinds == ("detection",)
    spec = _for_boxes(spec) if is_boxed else spec
    reading = read_data(spec, root, metric)
    items = reading.items
    file_column = None if isinstance(items[0], ArrayRow) else spec.file
    table = spec.model_dump(include={"original_size", "name_pattern"})
    table |= {"file_column": file_column, "ids_are_stems": reading.ids_are_stems}
    table |= {"columns": reading.columns, "pairs": reading.pairs}
    if (spec.original_size or spec.crop != "none") and (
        spec.kind or decoding.kind_of(items[0])
    ) != "image":
        raise InputError(
            "Boxes, data.original_size and data.crop are for images, and these are signals."
        )
    return Source(
        reading.problem,
        reading.extra,
        reading.metadata,
        digest([_stamp(file) for file in dict.fromkeys(map(_file, items))]),
        lambda: decoding.layout_of(items, spec).model_copy(update=table),
        lambda layout: decoding.decode(items, layout, lossless=True),
        reading.pairing,
        items,
    )


def _for_boxes(spec: DataSpec) -> DataSpec:
    """Boxes are in the original's pixels, so its size is kept."""
    others = {"fit", "crop", "features", "side", "kind", "label_separator", "number_classes"}
    if given := spec.model_dump(include=others, exclude_defaults=True):
        raise InputError(f"data.{next(iter(given))} does not apply to detection. Remove it.")
    return spec.model_copy(update={"task": spec.task or "detection", "original_size": True})


def _file(item: Item) -> Path:
    return item.array if isinstance(item, ArrayRow) else item


def _stamp(file: Path) -> tuple[str, int, int]:
    status = (file_of(file) if ":" in file.name else file).stat()
    return str(file), status.st_size, status.st_mtime_ns


def _simulated(simulation: observations.Simulation, metric: str) -> Source:
    parts: tuple[observations.Part, ...] = ("train", "test")
    catalogues = (observations.catalogue(simulation, part) for part in parts)
    train, test = (Truth(np.array(ids, object), labels) for ids, labels in catalogues)
    labels = pd.DataFrame({"target": train.labels.astype(str)})
    task, _ = encode_labels(labels, ["target"], Path("the simulated data"), metric)
    problem = Problem(task, metric, "id", train, test.ids, solution=test, notes=(SIMULATED,))
    layout = Layout(
        kind="signal",
        shape=observations.SHAPE,
        sample_rate=observations.SAMPLE_RATE,
        file_column="id",
    )

    def rows(_: Layout) -> Iterator[NDArray[Any]]:
        for part in parts:
            for chunk in observations.observe(simulation, part):
                yield from chunk.strain

    nothing = np.empty((len(train) + len(test), 0), np.float32)
    return Source(problem, None, nothing, digest(simulation.model_dump()), lambda: layout, rows)
