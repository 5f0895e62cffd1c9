"""What the driver knows of a trial. These records are the truth; Optuna and MLflow follow them."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, Field

from platform.trees import flatten

State = Literal["unfinished", "complete", "screened", "pruned", "failed"]


class FoldRecord(BaseModel):
    score: float | None
    """None where the metric is undefined on the fold's rows."""
    units: list[str]
    """The keys of the fold's stages, in order. The last one's predictions are the fold's."""
    seconds: float


class TrialRecord(BaseModel):
    number: int
    space: str
    """The entry under `families` in the spec that it was drawn from."""
    family: str
    choices: dict[str, Any]
    """What the sampler chose, by dotted name."""
    settings: dict[str, Any]
    """Every setting of the family, as asked for."""
    resolved: dict[str, Any] | None = None
    """The settings as trained, with each `auto` replaced. None until a worker has timed them."""
    unused: list[str] = Field(default_factory=list)
    """Settings that have no effect here, such as the leak beside another activation."""
    cut_for_budget: float | None = None
    """The budget, if it made `auto` settings smaller than they would have been."""
    is_default: bool = False
    is_chosen: bool = False
    """The user asked for all its folds."""
    state: State = "unfinished"
    folds: list[FoldRecord] = Field(default_factory=list)
    score: float | None = None
    """Over the rows of all the folds that it was to run, once it has."""
    refit: list[str] | None = None
    """The keys of its stages as trained on all rows."""
    wall_seconds: float = 0.0
    """What it held a worker for. Stages that other trials had trained cost it nothing."""
    error: str | None = None

    @property
    def name(self) -> str:
        return f"{self.space}-{self.number:03d}"

    @property
    def seconds(self) -> float:
        return sum(fold.seconds for fold in self.folds)

    @property
    def can_blend(self) -> bool:
        return self.state in ("complete", "screened")

    def final_chains(self) -> list[list[str]]:
        """The models whose mean predicts new rows."""
        return [self.refit] if self.refit else [fold.units for fold in self.folds]

    def used_settings(self) -> dict[str, Any]:
        """As trained, by dotted name."""
        settings = flatten(self.resolved or {})
        return {name: value for name, value in settings.items() if name not in self.unused}


def ranked(records: Iterable[TrialRecord], sign: int) -> list[TrialRecord]:
    """Those with a score, best first. A score on fewer folds comes after any on more."""
    scored = (record for record in records if record.can_blend and record.score is not None)
    return sorted(
        scored, key=lambda r: (r.state != "complete", -len(r.folds), -sign * (r.score or 0.0))
    )
