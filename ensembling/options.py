"""The settings of a blend, shared by the spec's `blend:` section, the command and Python."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from ensembling.blenders import BLENDERS
from ensembling.errors import InputError, look_up, suggest


class BlendOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    method: str = Field(
        default="auto",
        description="A blender's name; `auto` to choose one by cross-fitting; or `all`, which"
        " blends as `auto` does and also scores every other blender.",
    )
    candidates: tuple[str, ...] = Field(
        default=(),
        description="Blenders that `auto` compares after `mean`, `greedy` and `weights`.",
    )
    inputs: Literal["auto", "logits", "probabilities", "ranks"] = Field(
        default="auto",
        description="The scale on which members are combined. `auto` lets each blender choose.",
    )
    max_members: int | None = Field(
        default=None, ge=1, description="The most members that the blend may use."
    )
    max_predict_ms: float | None = Field(
        default=None,
        gt=0,
        description="The most that its members together may take to predict a row.",
    )
    thresholds: Literal["fitted", "fixed"] = Field(
        default="fitted",
        description="For kappa and F1: fit the cuts between classes, or leave them half-way.",
    )
    temperature: bool = Field(
        default=True, description="For log loss: fit how sharp the blend's probabilities are."
    )
    steps: int = Field(default=25, ge=1, description="The number of picks in greedy selection.")
    evaluations: int = Field(
        default=2000, ge=1, description="The most weightings that CMA-ES or SciPy tries in one fit."
    )
    public_share: float = Field(
        default=0.3,
        ge=0,
        lt=1,
        description="The share of the test rows on the public leaderboard; 0 if there is none.",
    )
    public_scores: dict[str, float] = Field(
        default={},
        description="Scores seen on the public leaderboard, by a member's or blender's name, or"
        " `blend`. Each gives a range for that submission's private score.",
    )
    test_size: int | None = Field(
        default=None,
        ge=2,
        description="The test set's rows. By default those predicted, or else the training rows.",
    )
    draws: int = Field(default=1000, ge=20, description="The number of simulated leaderboards.")
    check_folds: bool = Field(
        default=True, description="Refuse members that were trained on different folds."
    )
    seed: int = Field(default=0, ge=0, description="Seeds the blenders and the simulation.")

    @field_validator("method")
    @classmethod
    def _known_method(cls, name: str) -> str:
        look_up(dict.fromkeys(["auto", "all", *BLENDERS]), name, "blending method")
        return name

    @field_validator("candidates")
    @classmethod
    def _known_candidates(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            look_up(BLENDERS, name, "blender")
        return names


def parse_options(given: dict[str, object]) -> BlendOptions:
    """The options, or an `InputError` about the first that is wrong."""
    for name in given.keys() - BlendOptions.model_fields.keys():
        hint = suggest(name, BlendOptions.model_fields)
        raise InputError(f"There is no blend option {name!r}. {hint}")
    try:
        return BlendOptions.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "value_error":
            raise InputError(str(first["ctx"]["error"])) from None
        raise InputError(
            f"The blend option {first['loc'][0]!r} is {first['input']!r}. {first['msg']}."
        ) from None
