"""The spec: what to search, on which data, and for how long."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, Field, field_validator

from ensembling.errors import InputError, look_up
from ensembling.metrics import BUILT_IN, METRICS, own
from ensembling.options import BlendOptions
from ensembling.user_code import is_reference
from platform.mistakes import validated
from platform.records import TrialRecord
from platform.space import Space
from platform.space_parsing import parse_space
from platform.spec_files import find_spec, read_tree, with_overrides
from platform.trees import with_value
from trainables.data.spec import DataSpec
from trainables.settings import Count, Settings

SamplerName = Literal["tpe", "gp", "cma_es", "qmc", "random"]

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_SPAN = r"(\d+(?:\.\d+)?)\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?)\s*"
_DEFAULT_BUDGET = 600.0


def _seconds(text: object) -> float:
    # A bare number is refused: some would mean minutes by it, and others seconds.
    words = str(text).strip().lower()
    seconds = sum(float(n) * _SECONDS[unit[0]] for n, unit in re.findall(_SPAN, words))
    if not re.fullmatch(f"(?:{_SPAN})+", words) or seconds <= 0:
        raise ValueError(f"{text!r} is not a length of time. Write it as 90s, 10m or 1h30m.")
    return seconds


def _with_unit(size: object) -> object:
    if not re.fullmatch(r"[\d.]+\s*[kmgt]?i?b", str(size).strip().lower()):
        raise ValueError(f"{size!r} is not a size. Write it as 500MB or 20GB.")
    return size


class Tracking(Settings):
    uri: str | None = Field(
        None, description="A tracking server. By default `MLFLOW_TRACKING_URI`, else SQLite in OUT."
    )
    experiment: str | None = Field(None, description="By default the spec's name.")


class Spec(Settings):
    data: DataSpec = Field(DataSpec(), description="See below.")
    metric: str = Field(
        description=f"One of {', '.join(f'`{name}`' for name in BUILT_IN)}; "
        "or your own, as `file.py:function`."
    )
    families: dict[str, Any] = Field(description="The search space of each family.")
    folds: int = Field(5, ge=2, le=100, description="Fewer if there are fewer groups.")
    screen: Count | Literal["auto"] | None = Field(
        None,
        description="Run only this many of the folds, or with `auto` as many as suit the budget. "
        "`--finish` runs the rest later.",
    )
    learn_from_test: bool = Field(
        False,
        description="End a planned search with a round of the ensemble's pseudo-labels for the "
        "test rows.",
    )
    refit: bool = Field(False, description="In the end, train the blend's members on all rows.")
    holdout: Annotated[float, Field(ge=0.05, le=0.5)] | None = Field(
        None, description="A share of the rows that only scores the finished blend."
    )
    budget: Annotated[float, BeforeValidator(_seconds)] | None = Field(
        None,
        description="Wall time over all runs of the search, such as `90s` or `1h30m`. "
        "With ranges to search and no `trials`, it is `10m`.",
    )
    trials: Count | None = Field(None, description="The most trials, over all runs of the search.")
    sampler: SamplerName = Field("tpe", description="Optuna's sampler.")
    race: bool = Field(True, description="Stop trials that fall behind, fold by fold.")
    seed: int = Field(0, ge=0, lt=2**32, description="Of the folds and the sampler.")
    workers: Count = Field(1, description="Devices that train each trial together.")
    trainer: bool = Field(False, description="Use Ray Train's `TorchTrainer` for one worker too.")
    threads: Count | None = Field(
        None, description="CPU threads a worker. By default the cores are shared out evenly."
    )
    per_gpu: int = Field(
        4, ge=1, le=16, description="The most trials on one GPU, where their measured memory fits."
    )
    checkpoint: Annotated[float, BeforeValidator(_seconds)] = Field(
        "1m",
        validate_default=True,
        description="How often a stage in progress is saved: the most that a lost worker costs.",
    )
    keep_weights: Annotated[ByteSize, BeforeValidator(_with_unit)] = Field(
        "50GB",
        validate_default=True,
        description="The cap on weights in OUT. Past it, those of the least useful trials go.",
    )
    blend: BlendOptions = Field(BlendOptions(), description="See [blending](blending.md).")
    mlflow: Tracking = Field(Tracking(), description="See below.")

    @field_validator("metric")
    @classmethod
    def _known_metric(cls, name: str) -> str:
        if not is_reference(name):
            look_up(METRICS, name, "metric")
        return name


class Search:
    """A checked spec with its parsed spaces. Relative paths start from the spec's folder."""

    def __init__(self, tree: Mapping[str, Any], name: str, folder: Path) -> None:
        spec = validated(Spec, tree)
        self.name, self.folder = name, folder
        self.spaces: list[Space] = [
            parse_space(key, space, folder)
            for key, space in spec.families.items()
            if space is not False
        ]
        if not self.spaces:
            raise InputError("families is empty. Name at least one, as in `plain_cnn: {}`.")
        if spec.budget is None and spec.trials is None and any(s.size > 1 for s in self.spaces):
            spec = spec.model_copy(update={"budget": _DEFAULT_BUDGET})
        data = spec.data
        if data.root is not None or (data.train is not None and data.simulate is None):
            root = (folder / (data.root or Path()).expanduser()).resolve()
            spec = spec.model_copy(update={"data": data.model_copy(update={"root": root})})
        self.spec = spec.model_copy(update={"metric": own.metric_name(spec.metric, folder)})

    def space_of(self, record: TrialRecord) -> Space | None:
        return next((space for space in self.spaces if space.holds(record)), None)

    def holds(self, record: TrialRecord) -> bool:
        return self.space_of(record) is not None

    def wants_teachers(self, record: TrialRecord) -> bool:
        spaces = (space for space in self.spaces if space.family.name == record.family)
        return any(space.family.wants_teachers(space.settings_of(record)) for space in spaces)

    @property
    def most_trials(self) -> float:
        return min(self.spec.trials or float("inf"), sum(space.size for space in self.spaces))


def load_search(
    spec: str | Path | Mapping[str, Any], overrides: Iterable[str], values: Mapping[str, object]
) -> Search:
    """`values`, by dotted key, come from options such as `--budget`. None is not given."""
    if isinstance(spec, Mapping):
        path, tree = None, dict(spec)
    else:
        path = find_spec(spec)
        tree = read_tree(path)
    tree = with_overrides(tree, overrides)
    for key, value in values.items():
        if value is not None:
            tree = with_value(tree, key, value)
    if path is None:
        return Search(tree, "search", Path.cwd())
    try:
        return Search(tree, path.stem, path.resolve().parent)
    except InputError as error:
        raise InputError(f"{spec}: {error}") from None
