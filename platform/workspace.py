"""The output folder of a search: where each thing lives, and its small JSON records."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from ensembling.errors import InputError
from ensembling.storage import write_text
from ensembling.table import Problem
from platform.records import TrialRecord
from trainables.data.problem_files import read_problem

FORMAT = 1


class Manifest(BaseModel):
    format: int = FORMAT
    id: str
    """Tells this search's runs from others' on a shared MLflow server."""
    experiment: str
    tracking_uri: str | None = None
    data_key: str
    """A digest of the decoded data, the labels and the folds."""
    sources: dict[str, str]
    """What the data was made from, to say what changed when a resumed search differs."""
    seconds_spent: float = 0.0
    blend: dict[str, object] = {}
    """The spec's blend options, which `unshaken blend` starts from."""


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.manifest_file = self.root / "workspace.json"
        self.data = self.root / "data"
        self.units = self.root / "units"
        self.pretrained = self.root / "pretrained"
        self.logs = self.root / "logs"
        self.model = self.root / "model"

    @cached_property
    def manifest(self) -> Manifest:
        if not self.manifest_file.is_file():
            raise InputError(
                f"{self.root} is not the output folder of a search: it has no workspace.json."
            )
        manifest = Manifest.model_validate_json(self.manifest_file.read_bytes())
        if manifest.format > FORMAT:
            raise InputError(f"{self.root} was written by a newer unshaken. Upgrade to open it.")
        return manifest

    def save_manifest(self, manifest: Manifest) -> None:
        write_text(self.manifest_file, manifest.model_dump_json(indent=1))
        self.manifest = manifest

    @cached_property
    def problem(self) -> Problem:
        _ = self.manifest
        return read_problem(self.data)

    def trials(self) -> list[TrialRecord]:
        files = (self.root / "trials").glob("[0-9]*.json")
        records = (TrialRecord.model_validate_json(file.read_bytes()) for file in files)
        return sorted(records, key=lambda record: record.number)

    def save_trial(self, record: TrialRecord) -> None:
        file = self.root / "trials" / f"{record.number:05d}.json"
        write_text(file, record.model_dump_json(indent=1))


def count_states(records: Iterable[TrialRecord]) -> dict[str, int]:
    counts = Counter(record.state for record in records)
    return {state: counts[state] for state in ("complete", "pruned", "failed", "unfinished")}
