"""What the driver knows of a trial. These records are the truth; Optuna and MLflow follow them."""

from collections.abc import Container, Iterable
from typing import Any, Literal

from pydantic import BaseModel, Field

from platform.trees import flatten
from trainables.messages import Trouble

State = Literal["unfinished", "complete", "screened", "pruned", "failed"]


class FoldRecord(BaseModel):
    score: float | None
    """None where the metric is undefined on the fold's rows."""
    units: list[str]
    """The keys of the fold's stages, in order. The last one's predictions are the fold's."""
    seconds: float
    node: str | None = None
    """The address of the node that finished it."""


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
    is_scout: bool = False
    """It was cut short, and is judged on the first fold alone."""
    sound_seconds: float | None = None
    """What a fold of the least sound training of its settings would take."""
    parent: int | None = None
    """The trial of which it is a longer training, another seed, an enlargement or a student."""
    given: dict[str, Any] | None = None
    """What a trial with a parent trains, in place of `settings`."""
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
    trouble: Trouble | None = None
    micro_batches: int = 1
    """The pieces that a batch has been split into since memory last ran out."""
    teachers: list[tuple[str, dict[str, Any]]] = Field(default_factory=list)
    """The family and settings of the models that give it pseudo-labels, besides itself."""
    teacher_weights: dict[int, list[float]] = Field(default_factory=dict)
    """By fold: its own weight, and then its teachers'. Without any, they count equally."""
    teacher_units: dict[int, list[str]] = Field(default_factory=dict)
    """By fold: each teacher's last unit, if they had all run it when they were chosen."""
    replaces: int | None = None
    """The trial of which it is a new training, because that one's weights are gone."""

    @property
    def name(self) -> str:
        return f"{self.space}-{self.number:03d}"

    @property
    def seconds(self) -> float:
        return sum(fold.seconds for fold in self.folds)

    @property
    def can_blend(self) -> bool:
        return self.state in ("complete", "screened")

    @property
    def is_to_avoid(self) -> bool:
        """Whether it failed for its settings, as far as one can tell."""
        return self.state == "failed" and self.trouble in ("diverged", "memory", "lost")

    def may_go_on(self, working_spaces: Container[str]) -> bool:
        """A failed one too, if its workers died or nothing worked: that may be mended by now."""
        is_not_to_blame = self.trouble == "lost" or self.space not in working_spaces
        return self.state == "unfinished" or (self.state == "failed" and is_not_to_blame)

    def again(self, number: int) -> TrialRecord:
        """A new trial with the same settings."""
        outcome = {"state", "folds", "score", "refit", "wall_seconds", "error", "trouble"}
        changes = {"number": number, "replaces": self.number, "is_default": False}
        return TrialRecord.model_validate(self.model_dump(exclude=outcome) | changes)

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
