"""A family's search space: its dimensions, when each exists, and the settings at a point."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from platform.mistakes import validated
from platform.records import TrialRecord
from platform.trees import flatten, nest
from trainables.families.base import Family

Point = dict[str, Any]
"""A JSON value for each dimension that exists there, by dotted name."""

_MOST_COUNTED = 10_000


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool
    integer: bool


@dataclass(frozen=True)
class Dimension:
    """One setting that the spec names. A single value is a list of one."""

    name: str
    values: list[Any] | Range
    when: dict[str, list[Any]] = field(default_factory=dict)
    """It exists only where each of these other settings has one of the listed values."""
    start: tuple[Any, ...] = ()
    """Its value in the space's first trial, if the spec names one."""

    @property
    def varies(self) -> bool:
        return isinstance(self.values, Range) or len(self.values) > 1

    def holds(self, value: Any) -> bool:
        if isinstance(self.values, Range):
            return _is_number(value) and self.values.low <= value <= self.values.high
        return value in self.values

    def nearest(self, default: Any) -> Any:
        """The value that is most like the family's default."""
        values = self.values
        if self.holds(default):
            return default
        if isinstance(values, Range):
            return min(max(default, values.low), values.high) if _is_number(default) else values.low
        if _is_number(default) and all(map(_is_number, values)):
            return min(values, key=lambda value: abs(value - default))
        return values[0]

    def landmarks(self) -> list[Any]:
        values = self.values
        return [values.low, values.high] if isinstance(values, Range) else values


@dataclass(frozen=True)
class Space:
    name: str
    family: Family[Any]
    dimensions: list[Dimension]
    """Each comes after those that its `when` names."""

    @cached_property
    def family_defaults(self) -> dict[str, Any]:
        return flatten(self.family.settings().model_dump(mode="json"))

    def point(self, choose: Callable[[Dimension], Any]) -> Point:
        point: Point = {}
        for dimension in self.dimensions:
            if self._exists(dimension, point):
                varies = dimension.varies
                point[dimension.name] = choose(dimension) if varies else dimension.landmarks()[0]
        return point

    def default(self, **changes: Any) -> Point:
        starts = {one.name: one.start[0] for one in self.dimensions if one.start}
        wanted = self.family_defaults | starts | changes
        return self.point(lambda dimension: dimension.nearest(wanted[dimension.name]))

    def settings(self, point: Point) -> Any:
        return validated(self.family.settings, nest(point), f"families.{self.name}.")

    def holds(self, record: TrialRecord) -> bool:
        """Whether a trial is a point of the space as it is now. The spec may have changed."""
        if (record.space, record.family) != (self.name, self.family.name):
            return False
        point = self.point_of(record)
        return bool(self.settings(point) == self.settings_of(record))

    def settings_of(self, record: TrialRecord) -> Any:
        """A setting that is newer than the record has its default."""
        return self.family.settings.model_validate(record.settings)

    def point_of(self, record: TrialRecord) -> Point:
        asked = flatten(self.settings_of(record).model_dump(mode="json"))
        return self.point(lambda dimension: dimension.nearest(asked.get(dimension.name)))

    def landmarks(self) -> Iterator[Any]:
        """Settings that between them have every choice, and both ends of every range."""
        yield self.settings(self.default())
        for dimension in self.dimensions:
            conditions = {name: values[0] for name, values in dimension.when.items() if values}
            for value in dimension.landmarks() if dimension.varies or conditions else ():
                yield self.settings(self.default(**conditions, **{dimension.name: value}))

    def grid(self, start: Point | None = None, depth: int = 0) -> Iterator[Point]:
        """Every point of a space whose `size` is finite."""
        point = start or {}
        if depth == len(self.dimensions):
            yield point
        elif not self._exists(dimension := self.dimensions[depth], point):
            yield from self.grid(point, depth + 1)
        else:
            for value in _enumerate(dimension.values):
                yield from self.grid(point | {dimension.name: value}, depth + 1)

    @cached_property
    def size(self) -> float:
        """The number of points; infinite if there are too many to run out of."""
        counted = sum(1 for _ in islice(self.grid(), _MOST_COUNTED))
        return counted if counted < _MOST_COUNTED else math.inf

    def _exists(self, dimension: Dimension, point: Point) -> bool:
        return all(
            point.get(name, self.family_defaults[name]) in values
            for name, values in dimension.when.items()
        )


def _enumerate(values: list[Any] | Range) -> Iterator[Any]:
    if not isinstance(values, Range):
        return iter(values)
    if values.integer:
        return iter(range(int(values.low), int(values.high) + 1))
    return iter([values.low] * _MOST_COUNTED)  # Real numbers never run out.


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
