"""Turning pydantic's report on a spec into one sentence about the first mistake."""

import difflib
import typing
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from ensembling.errors import InputError, suggest


def validated[M: BaseModel](model: type[M], values: object, prefix: str = "") -> M:
    """`values` as a `model`. `prefix` is where they stand in the spec, with a closing dot."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise InputError(_explain(model, error, prefix)) from None


def section_of(annotation: object) -> type[BaseModel] | None:
    """The model of a field that holds further settings."""
    models = (t for t in _types_in(annotation) if isinstance(t, type) and issubclass(t, BaseModel))
    return next(models, None)


def unknown_key(model: type[BaseModel], name: object, prefix: str) -> str:
    within = {
        key: f"{section}.{key}"
        for section, field in reversed(model.model_fields.items())  # So that the first wins.
        if (inner := section_of(field.annotation))
        for key in inner.model_fields
    }
    if name in within and not difflib.get_close_matches(str(name), model.model_fields, cutoff=0.8):
        return f"{prefix}{name} is not a setting. Did you mean {within[str(name)]!r}?"
    return f"{prefix}{name} is not a setting. {suggest(name, model.model_fields)}"


def _explain(model: type[BaseModel], error: ValidationError, prefix: str) -> str:
    first = error.errors()[0]
    owner, annotation, names = model, None, list[str]()
    for name in map(str, first["loc"]):
        if names and (section := section_of(annotation)) is None:
            break  # The rest is a position in a list, or a member of a union.
        owner = section if names and section else owner
        if name not in owner.model_fields:
            return unknown_key(owner, name, prefix + "".join(f"{n}." for n in names))
        annotation = owner.model_fields[name].annotation
        names.append(name)

    key = (prefix + ".".join(names)).rstrip(".") or "The spec"
    if first["type"] == "value_error":
        return f"{key}: {first['ctx']['error']}"
    if first["type"] == "missing" and len(first["loc"]) == len(names):
        return f"{key} is missing."
    found = f"{key} is {str(first['input'])[:80]!r}"
    if first["type"] in ("model_type", "dict_type"):
        return f"{found}, but it should be a mapping of names to values."
    if first["type"] == "literal_error" and typing.get_origin(annotation) is Literal:
        return f"{found}. {suggest(first['input'], typing.get_args(annotation))}"
    same_key = (e for e in error.errors() if e["loc"][: len(names)] == tuple(names))
    rules = dict.fromkeys(
        e["msg"].removeprefix("Input should be ").split(", unable")[0]
        for e in same_key
        if e["msg"].startswith("Input should be ")
    )
    return (
        f"{found}, but it should be {' or '.join(rules)}." if rules else f"{found}. {first['msg']}."
    )


def _types_in(annotation: object) -> Iterator[Any]:
    yield annotation
    for argument in typing.get_args(annotation):
        yield from _types_in(argument)
