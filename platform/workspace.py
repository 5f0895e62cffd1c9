"""The output folder of a search: where each thing lives, and its small JSON records."""

import json
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout
from pydantic import BaseModel

from ensembling.errors import InputError
from ensembling.storage import write_text
from ensembling.user_code import Code
from platform.records import TrialRecord
from trainables.digests import code_version
from trainables.names import CHECKPOINTS, SEARCH_LOCK

if TYPE_CHECKING:
    from ensembling.table import Problem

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
    contents: str
    """A digest of the decoded rows."""
    stamp: str = ""
    """Of the files' sizes and times. While it holds, they need not be read again."""
    metric_code: Code | None = None
    """The user's own metric, if the spec names one."""
    seconds_spent: float = 0.0
    planned: tuple[int, float] | None = None
    """The folds that `screen: auto` chose, and the budget that it chose them for."""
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
        self.trial_folder = self.root / "trials"
        self.lock = FileLock(self.root / SEARCH_LOCK)
        """Held by whoever writes trials, or their runs in MLflow."""
        self.kept_file = self.root / "kept.json"
        self.weights_lock = FileLock(self.root / ".weights.lock")
        """Held by whoever removes weights, or relies on their staying."""

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """The folder, for one search alone. A folder of the user's other files is refused."""
        if self.root.is_file():
            raise InputError(f"--out {self.root} is a file. Name a folder.")
        names = {entry.name for entry in self.root.glob("*")}
        if not names & {SEARCH_LOCK, self.manifest_file.name} and any(n[0] != "." for n in names):
            raise InputError(
                f"{self.root} has other files, which a search could overwrite. "
                "Choose a new or empty folder with --out."
            )
        try:
            held = self.lock.acquire(timeout=2)
        except Timeout:
            raise InputError(f"Another search is running in {self.root}.") from None
        with held:
            for folder in (self.root, self.trial_folder, self.units, self.units / CHECKPOINTS):
                for draft in folder.glob(".draft-*"):  # Left by a process that was killed.
                    shutil.rmtree(draft, ignore_errors=True)
                    draft.unlink(missing_ok=True)
            for checkpoint in self.units.glob(f"{CHECKPOINTS}/*"):
                if not checkpoint.name.startswith(code_version()):
                    checkpoint.unlink()  # Only the code that made it could go on from it.
            yield

    def error_log(self, record: TrialRecord) -> Path:
        return self.logs / f"{record.name}.txt"

    @cached_property
    def manifest(self) -> Manifest:
        if not self.manifest_file.is_file():
            raise InputError(
                f"{self.root} is not the output folder of a search: it has no workspace.json."
            )
        described = json.loads(self.manifest_file.read_bytes())
        if described["format"] > FORMAT:
            raise InputError(f"{self.root} was written by a newer unshaken. Upgrade to open it.")
        return Manifest.model_validate(described)

    def save_manifest(self, manifest: Manifest) -> None:
        write_text(self.manifest_file, manifest.model_dump_json(indent=1))
        self.manifest = manifest

    @cached_property
    def problem(self) -> Problem:
        # `status` opens workspaces too, and should not wait for pandas.
        from ensembling.metrics import own
        from trainables.data.problem_files import read_problem

        if self.manifest.metric_code:
            own.register(self.manifest.metric_code)
        return read_problem(self.data)

    @cached_property
    def n_folds(self) -> int:
        assert self.problem.train.folds is not None
        return int(self.problem.train.folds.max()) + 1

    def problem_of(self, n_folds: int) -> Problem:
        """With only the training rows that the first `n_folds` folds predict."""
        problem, train = self.problem, self.problem.train
        if n_folds == self.n_folds:
            return problem
        assert train.folds is not None
        note = f"The trials are only screened: the score is from {n_folds} of {self.n_folds} folds."
        return replace(
            problem, train=train.take(train.folds < n_folds), notes=(*problem.notes, note)
        )

    def save_code(self, code: Code) -> None:
        write_text(self.root / "code" / f"{code.version}.json", code.model_dump_json(indent=1))

    def code(self, family: str) -> Code | None:
        """The source of a user's own family, as it was when its trials ran."""
        _, is_own, version = family.rpartition("@")
        file = self.root / "code" / f"{version}.json"
        return Code.model_validate_json(file.read_bytes()) if is_own else None

    def trial(self, number: int) -> TrialRecord:
        return TrialRecord.model_validate_json(self._trial_file(number).read_bytes())

    def _trial_file(self, number: int) -> Path:
        return self.trial_folder / f"{number:05d}.json"

    def trials(self) -> list[TrialRecord]:
        files = self.trial_folder.glob("[0-9]*.json")
        records = (TrialRecord.model_validate_json(file.read_bytes()) for file in files)
        return sorted(records, key=lambda record: record.number)

    def save_trial(self, record: TrialRecord) -> None:
        write_text(self._trial_file(record.number), record.model_dump_json(indent=1))


def count_states(records: Iterable[TrialRecord]) -> dict[str, int]:
    counts = Counter(record.state for record in records)
    return {
        state: counts[state] for state in ("complete", "screened", "pruned", "failed", "unfinished")
    }
