"""The output folder of a search: where each thing lives, and its small JSON records."""

import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from ensembling.errors import InputError
from ensembling.storage import write_text
from ensembling.table import Problem
from platform.records import TrialRecord
from trainables.data.problem_files import read_problem

FORMAT = 1
_LOCK = ".search.lock"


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
    contents: str
    """A digest of the decoded rows."""
    stamp: str = ""
    """Of the files' sizes and times. While it holds, they need not be read again."""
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
        self.trial_folder = self.root / "trials"
        self.lock = FileLock(self.root / _LOCK)
        """Held by whoever writes trials, or their runs in MLflow."""

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """The folder, for one search alone. A folder of the user's other files is refused."""
        if self.root.is_file():
            raise InputError(f"--out {self.root} is a file. Name a folder.")
        names = {entry.name for entry in self.root.glob("*")}
        if not names & {_LOCK, self.manifest_file.name} and any(n[0] != "." for n in names):
            raise InputError(
                f"{self.root} has other files, which a search could overwrite. "
                "Choose a new or empty folder with --out."
            )
        try:
            held = self.lock.acquire(timeout=2)
        except Timeout:
            raise InputError(f"Another search is running in {self.root}.") from None
        with held:
            for draft in [*self.root.glob(".draft-*"), *self.units.glob(".draft-*")]:
                shutil.rmtree(draft, ignore_errors=True)  # Left by a process that was killed.
            yield

    def error_log(self, record: TrialRecord) -> Path:
        return self.logs / f"{record.name}.txt"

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
        files = self.trial_folder.glob("[0-9]*.json")
        records = (TrialRecord.model_validate_json(file.read_bytes()) for file in files)
        return sorted(records, key=lambda record: record.number)

    def save_trial(self, record: TrialRecord) -> None:
        file = self.trial_folder / f"{record.number:05d}.json"
        write_text(file, record.model_dump_json(indent=1))


def count_states(records: Iterable[TrialRecord]) -> dict[str, int]:
    counts = Counter(record.state for record in records)
    return {state: counts[state] for state in ("complete", "pruned", "failed", "unfinished")}
