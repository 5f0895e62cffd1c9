"""The files that a blend leaves: submissions, raw scores, the summary and the report."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ensembling.diagnostics import shares
from ensembling.errors import InputError, some_of
from ensembling.leaderboard import Range, Standing
from ensembling.outcome import Outcome
from ensembling.prediction_files import prediction_frame
from ensembling.storage import write_text
from ensembling.submission import write_csv
from ensembling.table import Shift

SUMMARY, REPORT, SUBMISSION, MODEL = "summary.json", "report.html", "submission.csv", "model"
FINALS = ("final_1.csv", "final_2.csv")
OUTPUTS = (SUBMISSION, REPORT, SUMMARY, "oof.csv", "test.csv", *FINALS, MODEL)
_WRITER = "unshaken"


@dataclass(frozen=True)
class BlendResult:
    """What `unshaken.blend` returns. Apart from `out`, it is also what `summary.json` holds."""

    metric: str
    score: float
    """The cross-fitted estimate."""
    interval: Range
    """The 90% interval of the private score."""
    best_single: float
    best_single_name: str
    method: str
    members: dict[str, float]
    """The weight of each member that the blend uses."""
    methods: dict[str, dict[str, float]] = field(repr=False)
    """Each compared blender's cross-fitted `score`, `in_sample` score and number of `members`."""
    holdout_score: float | None
    solution_score: float | None
    finals: tuple[str, ...]
    """The two candidates to submit, in `final_1.csv` and `final_2.csv`."""
    leaderboard: list[Standing] = field(repr=False)
    trials: dict[str, int]
    notes: list[str]
    out: Path
    shift: Shift | None = field(default=None, repr=False)
    """Adversarial validation of the training rows against the test rows."""

    @classmethod
    def of(cls, outcome: Outcome, out: Path, trials: dict[str, int] | None) -> BlendResult:
        best_name, best_score = next(iter(outcome.member_scores.items()))
        return cls(
            metric=outcome.problem.metric,
            score=outcome.score,
            interval=outcome.leaderboard.standings[0].interval,
            best_single=best_score,
            best_single_name=best_name,
            method=outcome.method,
            members=shares(outcome),
            methods={
                name: {
                    "score": one.score,
                    "in_sample": one.in_sample,
                    "members": len(one.blend.members),
                }
                for name, one in outcome.methods.items()
            },
            holdout_score=outcome.unseen_score("holdout"),
            solution_score=outcome.unseen_score("test"),
            finals=outcome.leaderboard.finals,
            leaderboard=outcome.leaderboard.standings,
            trials=trials or {"complete": len(outcome.members), "pruned": 0, "failed": 0},
            notes=outcome.notes,
            out=out,
            shift=outcome.problem.shift,
        )

    @property
    def files(self) -> list[Path]:
        return [self.out / name for name in OUTPUTS if (self.out / name).exists()]


def check_out(out: Path, inputs: list[Path]) -> None:
    """Refuses a folder in which a blend would replace something that no blend wrote."""
    if any(folder.is_file() for folder in (out, *out.parents)):
        raise InputError(f"The output folder {out} cannot be made: a file has that name.")
    targets = [(out / name).resolve() for name in OUTPUTS]
    for path in inputs:
        if path.resolve() == out.resolve() or any(map(path.resolve().is_relative_to, targets)):
            raise InputError(f"Writing to {out} would overwrite or add to {path}. Change --out.")
    taken = [name for name in OUTPUTS if (out / name).exists()]
    if taken and not _holds_a_blend(out):
        raise InputError(f"{out} already has {some_of(taken)}, not from a blend. Change --out.")


def write_outputs(outcome: Outcome, result: BlendResult) -> None:
    from ensembling.report import render_report

    out, problem = result.out, outcome.problem
    summary = {
        "written_by": _WRITER,
        **asdict(result),
        "options": outcome.pool.options.model_dump(),
    }
    del summary["out"]
    # First, so that the folder is known for a blend's even if the rest is cut short.
    write_text(out / SUMMARY, json.dumps(_without_nan(summary), indent=1, ensure_ascii=False))
    test = outcome.predict("test")
    tables = {
        SUBMISSION: outcome.submission(),
        "oof.csv": prediction_frame(problem, "oof", outcome.oof),
        "test.csv": None if test is None else prediction_frame(problem, "test", test),
        **dict(zip(FINALS, map(outcome.submission, result.finals), strict=True)),
    }
    for name, frame in tables.items():
        if frame is None:
            (out / name).unlink(missing_ok=True)  # It would pass for this blend's.
        else:
            write_csv(out / name, frame)
    write_text(out / REPORT, render_report(outcome, result))


def _holds_a_blend(out: Path) -> bool:
    try:
        return bool(json.loads((out / SUMMARY).read_bytes())["written_by"] == _WRITER)
    except OSError, ValueError, KeyError, TypeError:
        return False


def _without_nan(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
