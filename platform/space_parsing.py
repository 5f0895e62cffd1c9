"""Reading one entry under `families` into a `Space`, and refusing what could not work."""

import graphlib
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from ensembling.errors import InputError
from ensembling.user_code import Code, is_reference
from platform.mistakes import section_of, unknown_key, validated
from platform.space import Dimension, Range, Space
from platform.trees import flatten, nest
from trainables.families import FAMILIES, family_named
from trainables.families.base import Family
from trainables.settings import Settings


class _Written(Settings):
    """A dimension in its long form."""

    range: Any = None
    log: bool = False
    choices: list[Any] | None = None
    start: Any = None
    when: dict[str, Any] = {}  # noqa: RUF012


def parse_space(name: str, tree: object, folder: Path = Path()) -> Space:
    """`folder` is where a family of the user's own is looked for."""
    prefix = f"families.{name}."
    if not isinstance(tree := {} if tree is None or tree is True else tree, dict):
        raise InputError(f"families.{name} is {tree!r}, but it should be a mapping of settings.")
    tree = dict(tree)
    family_name = str(tree.pop("family", name))
    code = Code.read(family_name, folder) if is_reference(family_name) else None
    family = family_named(family_name, code)
    name = code.function if code and name == family_name else name
    if not re.fullmatch(r"[\w-]+", name):
        raise InputError(f"families.{name}: a name may have only letters, digits, _ and -.")
    parser = _Parser(family, prefix)
    dimensions = {d.name: d for d in parser.dimensions(family.settings, tree, "")}
    dimensions = {key: parser.with_marks(d, dimensions) for key, d in dimensions.items()}
    order = graphlib.TopologicalSorter({d.name: d.when for d in dimensions.values()})
    try:
        ordered = [dimensions[key] for key in order.static_order() if key in dimensions]
    except graphlib.CycleError as error:
        circle = " and ".join(dict.fromkeys(error.args[1]))
        raise InputError(f"families.{name}: the `when` of {circle} goes in a circle.") from None
    return Space(name, family, ordered)


def check_input_kind(space: Space, kind: str) -> None:
    """Refuses a family, or a setting, that is for another kind of data."""
    if kind not in space.family.input_kinds:
        fitting = [name for name, family in FAMILIES.items() if kind in family.input_kinds]
        taken = "s and ".join(space.family.input_kinds)
        raise InputError(
            f"it does not take {kind}s, only {taken}s. Choose from {', '.join(fitting)}."
        )
    marks = dict(_marks(space.family.settings))
    for dimension in space.dimensions:
        if (wanted := marks[dimension.name].get("input", kind)) != kind:
            raise InputError(f"{dimension.name} is for {wanted}s, and the data is {kind}s.")


def unused_settings(settings: BaseModel, kind: str) -> list[str]:
    """Those that are for another kind of data, or whose `when` does not hold."""
    values = flatten(settings.model_dump(mode="json"))
    return [
        name
        for name, mark in _marks(type(settings))
        if mark.get("input", kind) != kind
        or any(values[other] not in wanted for other, wanted in _conditions(mark).items())
        or (mark.get("with", name) != name and not values[mark["with"]])
    ]


def _marks(model: type[BaseModel]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each setting's `only_when` and `only_for`, with those of its section."""
    for key, field in model.model_fields.items():
        if section := section_of(field.annotation):
            yield from ((f"{key}.{name}", _extra(field) | mark) for name, mark in _marks(section))
        else:
            yield key, _extra(field)


class _Parser:
    def __init__(self, family: Family[Any], prefix: str) -> None:
        self.family, self.prefix = family, prefix

    def dimensions(self, model: type[BaseModel], tree: object, path: str) -> Iterator[Dimension]:
        if not isinstance(tree, dict):
            example = next(iter(model.model_fields))
            raise InputError(
                f"{self.prefix}{path[:-1]} is {tree!r}, but it holds settings, "
                f"as in {{{example}: ...}}."
            )
        for key, written in tree.items():
            if key not in model.model_fields:
                raise InputError(unknown_key(model, key, self.prefix + path))
            field = model.model_fields[key]
            if section := section_of(field.annotation):
                yield from self.dimensions(section, written, f"{path}{key}.")
                continue
            name = f"{path}{key}"
            long = written if isinstance(written, dict) else {"choices": self.listed(name, written)}
            form = validated(_Written, long, f"{self.prefix}{name}.")
            conditions = flatten(form.when)
            when = {
                other: self.choices(other, self.listed(other, v)) for other, v in conditions.items()
            }
            start = (self.value(name, form.start),) if "start" in form.model_fields_set else ()
            dimension = Dimension(name, self.values(name, form), when, start)
            if start and not dimension.holds(*start):
                raise InputError(
                    f"{self.prefix}{name}.start is {form.start!r}, outside its values."
                )
            yield dimension

    def with_marks(self, dimension: Dimension, written: dict[str, Dimension]) -> Dimension:
        """With the conditions that its family gives it. One that nothing could meet is a slip."""
        mark = dict(_marks(self.family.settings))[dimension.name]
        conditions = _conditions(mark)
        if (count := mark.get("with", dimension.name)) != dimension.name:
            values = written[count].values if count in written else []
            if isinstance(values, Range):
                values = list(range(int(values.low), int(values.high) + 1))
            conditions[count] = [value for value in values if value]
        defaults = flatten(self.family.settings().model_dump(mode="json"))
        for other, wanted in conditions.items():
            if other not in written and defaults[other] not in wanted:
                needed = " or ".join(map(str, wanted)) or "above 0"
                raise InputError(
                    f"{self.prefix}{dimension.name} has no effect unless {other} is {needed}, "
                    f"and by default that is {defaults[other]}. Set it too."
                )
        return replace(dimension, when=conditions | dimension.when)

    def values(self, name: str, form: _Written) -> list[Any] | Range:
        key = self.prefix + name
        if (form.range is None) == (form.choices is None):
            raise InputError(f"{key} needs either `range: [low, high]` or `choices: [...]`.")
        if form.choices is not None:
            return self.choices(name, form.choices)
        ends = [self.value(name, end) for end in form.range] if isinstance(form.range, list) else []
        if len(ends) != 2 or not all(type(end) in (int, float) for end in ends):
            raise InputError(
                f"{key}.range is {form.range!r}, but it should be [low, high] numbers."
            )
        low, high = ends
        if low > high:
            raise InputError(f"{key}.range is {ends}. Write the low end first.")
        if form.log and low <= 0:
            raise InputError(f"{key}.range starts at {low}, but `log` needs it to be above 0.")
        return [low] if low == high else Range(low, high, form.log, isinstance(low, int))

    def listed(self, name: str, written: object) -> list[Any]:
        """A list is a choice, unless the setting takes that very list as one value."""
        if not isinstance(written, list):
            return [written]
        try:
            return [self.value(name, written)]
        except InputError:
            default = flatten(self.family.settings().model_dump(mode="json")).get(name)
            if isinstance(default, list) and not any(isinstance(one, list) for one in written):
                raise  # It can only have been meant as one value.
            return written

    def choices(self, name: str, written: list[Any]) -> list[Any]:
        if not written:
            raise InputError(f"{self.prefix}{name} is an empty list. Give it at least one value.")
        values = [self.value(name, each) for each in written]
        return [value for i, value in enumerate(values) if value not in values[:i]]

    def value(self, name: str, written: object) -> Any:
        """As the family reads it: YAML leaves 1e-3 as text, and 0 may stand for 0.0."""
        settings = validated(self.family.settings, nest({name: written}), self.prefix)
        value = flatten(settings.model_dump(mode="json"))[name]
        if written is True and type(value) in (int, float):
            raise InputError(f"{self.prefix}{name} is a number, not a switch. Say how much.")
        return value


def _conditions(mark: dict[str, Any]) -> dict[str, list[Any]]:
    when = mark.get("when", {}).items()
    return {other: wanted if isinstance(wanted, list) else [wanted] for other, wanted in when}


def _extra(field: FieldInfo) -> dict[str, Any]:
    return field.json_schema_extra if isinstance(field.json_schema_extra, dict) else {}
