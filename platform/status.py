"""`unshaken status`: how a search stands, from its JSON records alone."""

import json
import math
import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import Timeout

from ensembling.figures import decimals_for
from platform.records import TrialRecord, ranked
from platform.s3.urls import errors_by_url, is_url, shown
from platform.workspace import Workspace, count_states

_MOST_SHOWN = 5


@dataclass(frozen=True)
class Failure:
    name: str
    error: str
    log: Path


@dataclass(frozen=True)
class LatestBlend:
    metric: str
    score: float
    interval: tuple[float, float]
    members: dict[str, float]
    trials: dict[str, int]
    """How many were in each state when it was made."""


@dataclass(frozen=True)
class Status:
    out: Path
    """For a search on S3, a local copy of its records."""
    is_live: bool
    disk_bytes: int
    metric: str | None = None
    """None until the data has been prepared."""
    seconds_spent: float = 0.0
    trials: dict[str, int] = field(default_factory=dict)
    """How many are in each state."""
    best: list[TrialRecord] = field(default_factory=list, repr=False)
    """The first few, best first."""
    failures: list[Failure] = field(default_factory=list)
    blend: LatestBlend | None = None


def status(out: str | Path) -> Status:
    """How the search in `out` stands. It is safe while the search runs."""
    if is_url(out):
        from platform.s3.working_copy import records

        with errors_by_url():
            return _status(*records(out))
    out = Path(out).expanduser()
    is_live = _is_live(Workspace(out))
    return _status(out, is_live, _bytes_in(out))


def _status(out: Path, is_live: bool, disk_bytes: int) -> Status:
    workspace = Workspace(out)
    if is_live and not workspace.manifest_file.exists():
        return Status(out, is_live, disk_bytes)
    seconds, records = workspace.manifest.seconds_spent, workspace.trials()
    problem = json.loads((workspace.data / "problem.json").read_bytes())
    sign = 1 if problem["greater_is_better"] else -1
    return Status(
        out=out,
        is_live=is_live,
        disk_bytes=disk_bytes,
        metric=problem["metric"],
        seconds_spent=seconds,
        trials=count_states(records),
        best=ranked(records, sign)[:_MOST_SHOWN],
        failures=[
            Failure(record.name, record.error or "", workspace.error_log(record))
            for record in records
            if record.state == "failed"
        ],
        blend=_latest_blend(workspace),
    )


def print_status(status: Status) -> None:
    print(*map(shown, _lines(status)), sep="\n")


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02d}:{seconds:02d}" if hours else f"{minutes}:{seconds:02d}"


def tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{n:,} {state}" for state, n in counts.items() if n)


def choices_of(record: TrialRecord) -> str:
    return " ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in record.choices.items()
    )


def _is_live(workspace: Workspace) -> bool:
    """The lock is held for an instant, and a search that is starting waits longer than that."""
    if workspace.lock.is_locked:  # By this very thread, which could take it again.
        return True
    if not Path(workspace.lock.lock_file).is_file():
        return False  # Making the file would mark any folder as a search's.
    try:
        with workspace.lock.acquire(timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # A folder that cannot be written to.
        return False


def _latest_blend(workspace: Workspace) -> LatestBlend | None:
    if not (file := workspace.root / "summary.json").is_file():
        return None
    summary = json.loads(file.read_bytes())
    score, low, high = (
        math.nan if value is None else value for value in (summary["score"], *summary["interval"])
    )
    return LatestBlend(summary["metric"], score, (low, high), summary["members"], summary["trials"])


def _bytes_in(folder: Path | str) -> int:
    total = 0
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):  # A live search renames its drafts.
                is_folder = entry.is_dir(follow_symlinks=False)
                total += _bytes_in(entry.path) if is_folder else os.lstat(entry).st_size
    return total


def _lines(status: Status) -> Iterator[str]:
    if status.metric is None:
        yield f"{status.out}: running, and still preparing the data"
        return
    yield f"{status.out}: {'running' if status.is_live else 'not running'}"
    counts = tally(status.trials)
    counts = counts.replace("unfinished", "under way") if status.is_live else counts
    yield f"Time    {clock(status.seconds_spent)}"
    yield f"Trials  {counts or 'none yet'}"
    yield f"Disk    {_size(status.disk_bytes)}"
    decimals = 4
    if blend := status.blend:
        decimals = decimals_for(blend.interval)
        score, low, high = (f"{value:.{decimals}f}" for value in (blend.score, *blend.interval))
        yield (
            f"Blend   {blend.metric} {score}, 90% interval {low} to {high}, "
            f"from {len(blend.members)} member(s)"
        )
    if status.best:
        yield f"\nBest trials, by {status.metric}:"
        yield from _aligned(
            [
                (
                    record.name + ("" if record.state == "complete" else f" ({record.state})"),
                    f"{record.score:.{decimals}f}  {clock(record.seconds)}  {choices_of(record)}",
                )
                for record in status.best
            ]
        )
    if failures := status.failures:
        yield "\nFailed:" if len(failures) <= _MOST_SHOWN else f"\nFailed, the last {_MOST_SHOWN}:"
        for failure in failures[-_MOST_SHOWN:]:
            first_line = failure.error.partition("\n")[0]
            yield f"  {failure.name}  {first_line}\n    {failure.log}"
    yield "\nNext:"
    yield from _aligned([(command, f"# {purpose}") for command, purpose in _next_steps(status)])


def _next_steps(status: Status) -> Iterator[tuple[str, str]]:
    out, then = shlex.quote(shown(status.out)), status.blend.trials if status.blend else {}
    yield f"unshaken ui {out}", "compare the trials in MLflow, and tag some"
    if any(status.trials[state] > then.get(state, 0) for state in ("complete", "screened")):
        yield f"unshaken blend {out}", "take in the trials that have not been blended"
    if status.blend:
        model = shlex.quote(shown(status.out / "model"))
        yield f"unshaken predict {model} FILES -o new.csv", "use the blend"
    if status.is_live:
        return
    if status.trials["unfinished"] or not status.best:
        yield "the same search again, with more --budget if that is spent", "go on from here"
    else:
        yield "the same search with a larger --budget or --trials", "go further"


def _aligned(rows: list[tuple[str, str]]) -> Iterator[str]:
    width = max(len(left) for left, _ in rows)
    return (f"  {left:<{width}}  {right}".rstrip() for left, right in rows)


def _size(n_bytes: int) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.1f} MB"
