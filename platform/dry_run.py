"""`search --dry-run`: what a search would do, and its time and disk, from timing a few steps."""

import math
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from joblib import cpu_count

from platform.budget import Budget
from platform.planning import folds_to_run, is_planned
from platform.preparing import check_search
from platform.slots import Slots, share_out
from platform.spec import Search
from platform.status import clock
from trainables.data.dataset import Sizes
from trainables.data.source import Source
from trainables.families.base import Context


@dataclass(frozen=True)
class DefaultTrial:
    space: str
    points: float
    seconds: float
    disk_bytes: int
    adapted: dict[str, object]
    """What each `auto` became."""


@dataclass(frozen=True)
class Plan:
    sizes: Sizes
    slots: Slots
    defaults: list[DefaultTrial]
    trials: int
    """If all cost what their family's default costs. Racing makes room for more."""
    seconds: float
    disk_bytes: int
    has_scouts: bool

    def lines(self) -> Iterator[str]:
        sizes = self.sizes
        yield (
            f"{sizes.folds} folds a trial, each training on {sizes.train:,} rows and predicting "
            f"{sizes.predicted:,}. On this machine: {self.slots}."
        )
        for trial in self.defaults:
            points = "has ranges" if math.isinf(trial.points) else f"{trial.points} to try"
            adapted = " ".join(f"{name}={value}" for name, value in trial.adapted.items())
            cost = f"{clock(trial.seconds)} and {trial.disk_bytes / 1e6:,.0f} MB"
            yield f"  {trial.space}: {points}; its default takes {cost}  {adapted}".rstrip()
        if self.has_scouts:
            yield "Short trials on one fold come first. These figures are for the long ones after."
        yield (
            f"About {self.trials:,} trials, {clock(self.seconds)} and "
            f"{self.disk_bytes / 1e9:.2f} GB of disk. Nothing was trained or written."
        )


def plan_for(search: Search, source: Source) -> Plan:
    spec, problem, layout = search.spec, source.problem, source.layout()
    context = Context(layout, problem.task)  # Weights do not change the speed, so none are fetched.
    check_search(search, source, context)
    machine = {"CPU": cpu_count(), "GPU": torch.cuda.device_count()}
    slots = share_out([machine], spec, search.most_trials)
    sizes, budget = _sizes(search, source), Budget(spec.budget, 0, time.monotonic())
    has_plan = is_planned(search, problem, slots.count)

    threads, defaults = torch.get_num_threads(), []
    torch.set_num_threads(slots.threads)
    with tempfile.TemporaryDirectory() as timings:
        sound = _sound_seconds(search, context, sizes, Path(timings)) if has_plan else None
        sound_folds = budget.seconds / (sound or 1) if sound or spec.budget is None else None
        sizes = replace(
            sizes, folds=folds_to_run(spec.screen, sizes.folds, problem.train, sound_folds)
        )
        allowance = budget.allowance(search.most_trials / slots.count, sizes.folds)
        for space in search.spaces:
            asked, family = space.settings(space.default()), space.family
            settings = family.resolve(asked, context, sizes, allowance, Path(timings))
            cost = family.cost(settings, context, sizes, Path(timings))
            # Each fold's scores are kept, and MLflow has their mean.
            scores = 4 * len(problem.task.columns) * sizes.predicted * (sizes.folds + 1)
            adapted = {name: getattr(settings, name) for name, was in asked if was == "auto"}
            seconds = cost.seconds / spec.workers
            defaults.append(
                DefaultTrial(space.name, space.size, seconds, cost.stored_bytes + scores, adapted)
            )
    torch.set_num_threads(threads)

    usual = float(np.mean([trial.seconds for trial in defaults]))
    trials = max(1, round(min(search.most_trials, budget.seconds * slots.count / usual)))
    seconds = min(max(budget.seconds, usual), math.ceil(trials / slots.count) * usual)
    data = len(source) * math.prod(layout.shape) * layout.dtype.itemsize
    disk = data + round(trials * np.mean([trial.disk_bytes for trial in defaults]))
    return Plan(sizes, slots, defaults, trials, seconds, disk, has_scouts=sound is not None)


def _sound_seconds(search: Search, context: Context, sizes: Sizes, timings: Path) -> float | None:
    """Of the first space that has scouts."""
    for space in search.spaces:
        if space.family.can_lengthen(asked := space.settings(space.default())):
            return space.family.sound_seconds(asked, context, sizes, timings)
    return None


def _sizes(search: Search, source: Source) -> Sizes:
    spec, train = search.spec, source.problem.train
    folds = spec.folds if train.groups is None else min(spec.folds, len(np.unique(train.groups)))
    folds = folds if train.folds is None else len(np.unique(train.folds))
    extra, holdout = len(source.extra or ()), round(len(train) * (spec.holdout or 0))
    return Sizes.of(folds, len(train) - holdout, extra, len(source) - len(train) - extra, holdout)
