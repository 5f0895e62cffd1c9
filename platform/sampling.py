"""One Optuna study for each space, kept in memory and rebuilt from the trial records."""

import json
import math
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from platform.records import TrialRecord
from platform.space import Dimension, Point, Range, Space
from platform.spec import SamplerName
from trainables.digests import digest, seed_from
from trainables.settings import Settings

# Optuna's own ten would use up most of a laptop's search.
_RANDOM_TRIALS = 5
_TRIES_FOR_A_NEW_POINT = 3
_BLIND_TRIES = 200
_STATES = {
    "complete": TrialState.COMPLETE,
    "screened": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


class Sampler:
    def __init__(
        self,
        space: Space,
        name: SamplerName,
        maximise: bool,
        seed: int,
        records: Sequence[TrialRecord],
        excess: Callable[[Any], str | None] = lambda settings: None,
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.space, self._excess = space, excess
        seed = seed_from(seed, space.name)
        self._random = random.Random(seed)
        self.study = optuna.create_study(
            direction="maximize" if maximise else "minimize", sampler=_sampler(name, seed)
        )
        # Samplers pay no heed to failures. TPE ranks last a pruned trial that has no score.
        self._worst: tuple[TrialState, float | None] = (
            (TrialState.PRUNED, None)
            if name == "tpe"
            else (TrialState.COMPLETE, -math.inf if maximise else math.inf)
        )
        self._tried = {_key(space.settings_of(record)) for record in records}
        self._is_spent = False
        self._open: dict[int, optuna.Trial] = {}
        for record in records:
            self.tell(record)

    def ask(self, number: int) -> tuple[Point, bool] | None:
        """A point not tried before and whether it is the default, or None if none is left."""
        if self._may_try(default := self.space.default()):
            return self._take(number, *self._draw(default)), True
        # So few would all be drawn at random, and people list the likeliest first.
        is_few = self.space.size <= _RANDOM_TRIALS
        for _ in range(0 if is_few else _TRIES_FOR_A_NEW_POINT):
            trial, point = self._draw()
            if self._may_try(point):
                return self._take(number, trial, point), False
            self.study.tell(trial, state=TrialState.FAIL)  # Which samplers pay no heed to.
        for point in self.space.grid() if is_few else self._untried():
            if self._may_try(point):
                return self._take(number, *self._draw(point)), False
        self._is_spent = True
        return None

    def has_more(self) -> bool:
        # Every point that was tried is one of the space's, though two may mean the same.
        return not self._is_spent and len(self._tried) < self.space.size

    def tell(self, record: TrialRecord) -> None:
        """Passes on a trial's end. A pruned trial is ranked by the folds that it ran."""
        if record.state not in _STATES:
            return
        scores = [fold.score for fold in record.folds if fold.score is not None]
        means = {step: sum(scores[: step + 1]) / (step + 1) for step in range(len(scores))}
        state, value = _STATES[record.state], record.score if record.can_blend else None
        if state == TrialState.COMPLETE and value is None:
            state = TrialState.FAIL
        if record.is_to_avoid:
            state, value, means = *self._worst, {}
        if (trial := self._open.pop(record.number, None)) is not None:
            for step, mean in means.items():
                trial.report(mean, step)
            self.study.tell(trial, value, state)
        elif self.space.holds(record):
            point = self.space.point_of(record)
            varied = [d for d in self.space.dimensions if d.varies and d.name in point]
            past = optuna.trial.create_trial(
                state=state,
                value=value,
                params={d.name: _encode(d, point[d.name]) for d in varied},
                distributions={d.name: _distribution(d) for d in varied},
                intermediate_values=means,
            )
            self.study.add_trial(past)

    def _draw(self, wanted: Point | None = None) -> tuple[optuna.Trial, Point]:
        if wanted is not None:
            varied = (d for d in self.space.dimensions if d.varies and d.name in wanted)
            self.study.enqueue_trial({d.name: _encode(d, wanted[d.name]) for d in varied})
        with warnings.catch_warnings(action="ignore"):  # Of the infinite scores of failures.
            trial = self.study.ask()
            return trial, self.space.point(lambda dimension: suggest(trial, dimension))

    def _take(self, number: int, trial: optuna.Trial, point: Point) -> Point:
        self._open[number] = trial
        self._tried.add(_key(self.space.settings(point)))
        return point

    def _untried(self) -> Iterator[Point]:
        """In random order."""
        if math.isinf(self.space.size):
            yield from (self.space.point(self._any_value) for _ in range(_BLIND_TRIES))
        else:
            left = [point for point in self.space.grid() if self._is_new(point)]
            while left:
                yield left.pop(self._random.randrange(len(left)))

    def _any_value(self, dimension: Dimension) -> Any:
        values = dimension.values
        if not isinstance(values, Range):
            return self._random.choice(values)
        value = self._random.uniform(values.low, values.high)
        return round(value) if values.integer else value

    def _may_try(self, point: Point) -> bool:
        """One that is over a limit counts as tried."""
        if self._is_new(point) and self._excess(settings := self.space.settings(point)):
            self._tried.add(_key(settings))
        return self._is_new(point)

    def _is_new(self, point: Point) -> bool:
        return _key(self.space.settings(point)) not in self._tried


def _key(settings: Settings) -> str:
    return digest(settings.model_dump(mode="json"))


def _sampler(name: SamplerName, seed: int) -> optuna.samplers.BaseSampler:
    samplers = optuna.samplers
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        if name == "tpe":
            return samplers.TPESampler(
                seed=seed, n_startup_trials=_RANDOM_TRIALS, multivariate=True, group=True
            )
        if name == "gp":
            return samplers.GPSampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        if name == "cma_es":
            return samplers.CmaEsSampler(seed=seed, consider_pruned_trials=True)
        if name == "qmc":
            return samplers.QMCSampler(seed=seed, scramble=True)
    return samplers.RandomSampler(seed=seed)


def _ordered(dimension: Dimension) -> list[Any] | None:
    """A list of numbers is searched by position, so that the sampler knows 32 is near 16."""
    values = dimension.landmarks()
    return sorted(values) if all(type(value) in (int, float) for value in values) else None


def _distribution(dimension: Dimension) -> BaseDistribution:
    values = dimension.values
    if isinstance(values, Range) and values.integer:
        return IntDistribution(int(values.low), int(values.high), log=values.log)
    if isinstance(values, Range):
        return FloatDistribution(values.low, values.high, log=values.log)
    if _ordered(dimension):
        return IntDistribution(0, len(values) - 1)
    return CategoricalDistribution([json.dumps(value) for value in values])


def _encode(dimension: Dimension, value: Any) -> Any:
    if isinstance(dimension.values, Range):
        return value
    ordered = _ordered(dimension)
    return ordered.index(value) if ordered else json.dumps(value)


def suggest(trial: optuna.Trial, dimension: Dimension) -> Any:
    name, shape = dimension.name, _distribution(dimension)
    if isinstance(shape, CategoricalDistribution):
        return json.loads(str(trial.suggest_categorical(name, shape.choices)))
    if isinstance(shape, FloatDistribution):
        return trial.suggest_float(name, shape.low, shape.high, log=shape.log)
    assert isinstance(shape, IntDistribution)
    number = trial.suggest_int(name, shape.low, shape.high, log=shape.log)
    return number if isinstance(dimension.values, Range) else sorted(dimension.values)[number]
