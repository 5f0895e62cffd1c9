"""Members as MLflow runs: what a run must hold, and how a user's choice selects runs.

A member's artifacts are `oof.parquet`, and where they exist `test.parquet`, `holdout.parquet` and
`curves.json`.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, unquote

from ensembling.errors import InputError, some_of, suggest
from ensembling.gathering import Gathering, Source
from ensembling.prediction_files import PARTS, Part

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

KIND_TAG = "unshaken.kind"
"""`trial`, `member` for a user's own model, or `blend`."""
STATE_TAG = "unshaken.state"
"""Only `complete` runs blend, or in a search that has none yet, `screened` ones."""
FOLDS_TAG = "unshaken.folds"
"""How many folds a trial has run."""
NUMBER_TAG = "unshaken.trial"
FAMILY_TAG = "unshaken.family"
SEARCH_TAG = "unshaken.search"
"""The id of the workspace that the run belongs to."""
MEMBERS_TAG = "unshaken.members"
"""On a blend: the ids of its members' runs, as JSON, largest weight first."""

_FILTER = re.compile(
    r"\s*(metrics?|params?|tags?|attributes?)\.\S.*([<>=]|\s(i?like|in|is)\s)", re.I
)


@dataclass(frozen=True)
class Shelf:
    """Where to look for members: experiments, and only some searches' runs if any are named."""

    client: MlflowClient
    experiment_ids: Sequence[str]
    searches: Collection[str] = ()

    def runs(self, condition: str = "", deleted_too: bool = False) -> Iterator[Run]:
        from mlflow.entities import ViewType

        token, view = None, ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY
        while True:
            page = self.client.search_runs(
                list(self.experiment_ids), condition, view, page_token=token
            )
            for run in page:
                if not self.searches or run.data.tags.get(SEARCH_TAG) in self.searches:
                    yield run
            if not (token := page.token):
                return


Found = tuple[Shelf, "Run"]


def named_runs(shelves: Sequence[Shelf], choice: Sequence[str]) -> list[Found]:
    """The runs that any part of `choice` names, or all."""
    everything = [(shelf, run) for shelf in shelves for run in shelf.runs()]
    picked = [one for part in choice for one in _named_by(part, shelves, everything)]
    unique = {run.info.run_id: (shelf, run) for shelf, run in (picked if choice else everything)}
    return sorted(unique.values(), key=lambda one: (_name(one[1]), one[1].info.start_time))


def choose_runs(
    shelves: Sequence[Shelf], choice: Sequence[str], screened_folds: int | None = None
) -> tuple[list[Found], list[str]]:
    """Those named that are complete, or else were screened on so many folds; and notes."""
    found = named_runs(shelves, choice)
    usable = [(shelf, run) for shelf, run in found if _can_blend(run, screened_folds)]
    unusable = some_of([_name(run) for _, run in found if not _can_blend(run, screened_folds)])
    if not usable:
        raise InputError(
            "There is nothing to blend: no complete trial or member"
            + (f" is among {unusable}." if found else " was found in MLflow.")
        )
    note = f"Only complete trials and members blend, which leaves out {unusable}."
    return usable, [note] if choice and unusable else []


def gather_runs(gathering: Gathering, found: Sequence[Found]) -> None:
    n_named = Counter(_name(run) for _, run in found)
    for shelf, run in found:
        run_id, name = run.info.run_id, _name(run)
        name = name if n_named[name] == 1 else f"{name}@{run_id[:6]}"
        with TemporaryDirectory() as scratch:
            folder = Path(shelf.client.download_artifacts(run_id, "", scratch))
            sources: dict[Part, Source] = {
                part: (file, f"{file.name} of the run {name}")
                for part in PARTS
                if (file := folder / f"{part}.parquet").exists()
            }
            if "oof" not in sources:
                raise InputError(
                    f"The run {name} has no oof.parquet in {run.info.artifact_uri}."
                    " Delete the run, or leave it out with --members."
                )
            curves = folder / "curves.json"
            gathering.add(
                name,
                sources,
                run_id=run_id,
                family=run.data.tags.get(FAMILY_TAG),
                settings=dict(run.data.params),
                curves=json.loads(curves.read_bytes()) if curves.exists() else {},
                seconds=run.data.metrics.get("seconds"),
                predict_ms=run.data.metrics.get("predict_ms"),
            )


def _name(run: Run) -> str:
    return str(run.info.run_name or run.info.run_id)


def _can_blend(run: Run, screened_folds: int | None) -> bool:
    tags = run.data.tags
    if screened_folds:
        covers = (tags.get(STATE_TAG), tags.get(FOLDS_TAG)) == ("screened", str(screened_folds))
    else:
        covers = tags.get(STATE_TAG) == "complete"
    return (
        covers
        and tags.get(KIND_TAG) in ("trial", "member")
        and run.info.lifecycle_stage == "active"
    )


def _named_by(part: str, shelves: Sequence[Shelf], everything: list[Found]) -> list[Found]:
    """The runs of a URL from the MLflow UI, a filter, or names and tags between commas."""
    part = part.strip()
    if exact := [(shelf, run) for shelf, run in everything if _name(run) == part]:
        return exact
    if "://" in part or "#/" in part:
        return _in_url(part, shelves, everything)
    if _FILTER.match(part):
        return _filtered(part, shelves)
    return [one for word in part.split(",") for one in _with_word(word.strip(), everything)]


def _in_url(url: str, shelves: Sequence[Shelf], everything: list[Found]) -> list[Found]:
    """The URL is only read, never opened."""
    from mlflow.exceptions import MlflowException

    query = parse_qs(url.rpartition("?")[2])
    run_ids = re.findall(r"\b[0-9a-f]{32}\b", unquote(query.get("runs", [url])[0]))
    if not run_ids and "searchFilter" in query:
        return _filtered(query["searchFilter"][0], shelves)
    if not run_ids:
        raise InputError("That URL names no runs. Tick runs, press Compare, and copy its address.")
    known = {run.info.run_id: (shelf, run) for shelf, run in everything}
    try:
        return [known.get(one) or (shelves[0], shelves[0].client.get_run(one)) for one in run_ids]
    except MlflowException as error:
        raise InputError(f"That URL is from another MLflow store: {error.message}") from error


def _filtered(condition: str, shelves: Sequence[Shelf]) -> list[Found]:
    from mlflow.exceptions import MlflowException

    try:
        found = [(shelf, run) for shelf in shelves for run in shelf.runs(condition)]
    except MlflowException as error:
        raise InputError(f"MLflow refused the filter {condition!r}: {error.message}") from error
    if not found:
        raise InputError(f"No run passes the filter {condition!r}.")
    return found


def _with_word(word: str, everything: list[Found]) -> list[Found]:
    """By name, id or pattern; failing that by a tag, given as `key` or `key=value`."""
    key, has_value, value = (piece.strip() for piece in word.removeprefix("tag:").partition("="))

    def is_named(run: Run) -> bool:
        return word in (run.info.run_id, _name(run)) or fnmatchcase(_name(run), word)

    def is_tagged(run: Run) -> bool:
        return key in run.data.tags and (not has_value or run.data.tags[key] == value)

    for test in (is_named, is_tagged):
        if found := [(shelf, run) for shelf, run in everything if test(run)]:
            return found
    known = [_name(run) for _, run in everything]
    tags = {tag for _, run in everything for tag in run.data.tags.items()}
    known += [f"{k}={v}" if has_value else k for k, v in tags if not k.startswith("mlflow.")]
    raise InputError(f"No run has the name or tag {word!r}. {suggest(word, known)}")
