"""Writing a simulated data set as the files of Kaggle's G2Net competition."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ensembling.errors import InputError
from ensembling.storage import atomically
from trainables.simulation.observations import Part, Simulation, observe


def write_kaggle_layout(simulation: Simulation, folder: Path) -> None:
    """Fills a new or empty folder, all or nothing. `solution.csv` has the hidden test labels."""
    try:
        _require_vacant(folder)
        # Resolved, so that a link is followed rather than replaced and "." has a name.
        with atomically(folder.resolve()) as draft:
            train_labels = _write_samples(simulation, "train", draft)
            test_labels = _write_samples(simulation, "test", draft)
            _write_targets(draft / "training_labels.csv", train_labels)
            _write_targets(draft / "sample_submission.csv", dict.fromkeys(test_labels, 0.5))
            _write_targets(draft / "solution.csv", test_labels)
            _require_vacant(folder)  # Whatever was put there meanwhile would be replaced.
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror or error}.") from error


def _require_vacant(folder: Path) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a new or empty folder.")
    if any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Name a new or empty folder.")
    if folder.samefile(Path.cwd()):  # Replacing it would strand the shell in a deleted folder.
        raise InputError(f"{folder} is the current folder. Name a new folder inside it.")


def _write_samples(simulation: Simulation, part: Part, folder: Path) -> dict[str, int]:
    """Writes one array a sample, and returns the labels by id."""
    labels: dict[str, int] = {}
    for chunk in observe(simulation, part):
        for sample_id, strain in zip(chunk.ids, chunk.strain, strict=True):
            file = folder.joinpath(part, *sample_id[:3], f"{sample_id}.npy")
            file.parent.mkdir(parents=True, exist_ok=True)
            np.save(file, strain.astype(np.float64))
        labels.update(zip(chunk.ids, chunk.labels.tolist(), strict=True))
    return labels


def _write_targets(file: Path, targets: Mapping[str, float]) -> None:
    rows = "".join(f"{sample_id},{target}\n" for sample_id, target in sorted(targets.items()))
    file.write_text(f"id,target\n{rows}", encoding="utf-8")
