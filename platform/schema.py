"""A JSON Schema of the spec, for editors. It is made from the models that check a spec."""

import json
from typing import Any

from pydantic import BaseModel

from ensembling.blenders import BLENDERS
from ensembling.metrics import BUILT_IN
from platform.spec import Spec
from trainables.families import FAMILIES

Schema = dict[str, Any]

OWN_CODE = {"type": "string", "pattern": r"^.+:[A-Za-z_][\w.]*$", "title": "`file.py:function`"}
_TIME = {
    "type": "string",
    "pattern": r"^\s*(\d+(\.\d+)?\s*[dhmsDHMS][A-Za-z]*\s*)+$",
    "title": "length of time",
}
_NOTES = ("description", "default", "when", "with", "input")
"""What describes a setting, as opposed to limiting its values."""
_WHEN = {"type": "object", "description": "Only where these other settings have these values."}


def schema_text() -> str:
    return json.dumps(spec_schema(), indent=1)


def spec_schema() -> Schema:
    """Under `$defs` is the search space of each family."""
    spec = _of(Spec)
    keys, blend = spec["properties"], spec["properties"]["blend"]["properties"]
    # What the models check in code, and so leave out of their own schemas.
    keys["metric"] = _replacing(keys["metric"], "string", {"enum": list(BUILT_IN)}, OWN_CODE)
    keys["budget"] = _replacing(keys["budget"], "number", _TIME)
    blend["method"] = _replacing(blend["method"], "string", {"enum": ["auto", "all", *BLENDERS]})
    blend["candidates"]["items"] = {"enum": list(BLENDERS)}
    keys["families"] |= {
        "minProperties": 1,
        "propertyNames": {"pattern": r"^[\w-]+$"},
        "properties": {name: _entry(name) for name in FAMILIES},
        "additionalProperties": _entry(None),
    }
    extends = {
        "type": "string",
        "description": "A spec's file, or a shipped space, whose keys this one changes.",
    }
    named = {"properties": dict.fromkeys(FAMILIES, True)}
    self_contained = {
        "required": spec.pop("required"),
        "properties": {"families": named | {"additionalProperties": {"required": ["family"]}}},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "An unshaken spec",
        **spec,
        "properties": {"extends": extends, **keys},
        "if": {"required": ["extends"]},
        "else": self_contained,
        "$defs": {name: _space(family.settings) for name, family in FAMILIES.items()},
    }


def alternatives(schema: Schema) -> list[Schema]:
    """Each kind of value that a setting takes."""
    return list(schema.get("anyOf") or [{k: v for k, v in schema.items() if k not in _NOTES}])


def _of(model: type[BaseModel]) -> Schema:
    """With each section in place, and without pydantic's titles, which repeat the keys."""
    whole = model.model_json_schema()
    sections = whole.pop("$defs", {})

    def inlined(node: Any) -> Any:
        if isinstance(node, list):
            return [inlined(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            own = {key: value for key, value in node.items() if key != "$ref"}
            node = sections[node["$ref"].rpartition("/")[2]] | own
        return {k: inlined(v) for k, v in node.items() if k != "title" or isinstance(v, dict)}

    return dict(inlined(whole))


def _notes(schema: Schema) -> Schema:
    return {key: schema[key] for key in _NOTES if key in schema}


def _replacing(schema: Schema, kind: str, *narrower: Schema) -> Schema:
    others = [one for one in alternatives(schema) if one.get("type") != kind]
    return _notes(schema) | {"anyOf": [*narrower, *others]}


def _entry(name: str | None) -> Schema:
    """One key under `families`. Its `family` decides its settings, or else its name does."""

    def naming(family: str) -> Schema:
        return {"required": ["family"], "properties": {"family": {"const": family}}}

    conditions = [(family, naming(family)) for family in FAMILIES]
    conditions += [(name, {"not": {"required": ["family"]}})] if name else []
    family = {
        "description": "A family, or your own function that builds a network.",
        "anyOf": [{"enum": list(FAMILIES)}, OWN_CODE],
    }
    return {
        "description": "A search space. `false` drops one that `extends` brought in.",
        "type": ["object", "boolean", "null"],
        "properties": {"family": family},
        "allOf": [
            {"if": {"type": "object", **condition}, "then": {"$ref": f"#/$defs/{chosen}"}}
            for chosen, condition in conditions
        ],
    }


def _space(settings: type[BaseModel]) -> Schema:
    space = _searchable(_of(settings))
    space["properties"]["family"] = True
    return space


def _searchable(schema: Schema) -> Schema:
    """A setting's first alternative is its plain value; the others are ways to search it."""
    kinds = alternatives(schema)
    if section := next((one for one in kinds if "properties" in one), None):
        keys = {key: _searchable(inner) for key, inner in section["properties"].items()}
        return _notes(schema) | section | {"properties": keys}
    value = kinds[0] if len(kinds) == 1 else {"anyOf": kinds}
    choices = {"type": "array", "items": value, "minItems": 1}
    forms = [value, choices, _long_form("choices", choices, start=value)]
    if numbers := [one for one in kinds if one.get("type") in ("integer", "number")]:
        ends = {"type": "array", "items": {"anyOf": numbers}, "minItems": 2, "maxItems": 2}
        forms.append(_long_form("range", ends, log={"type": "boolean"}, start=value))
    return _notes(schema) | {"anyOf": forms}


def _long_form(key: str, values: Schema, **others: Schema) -> Schema:
    return {
        "type": "object",
        "required": [key],
        "properties": {key: values, **others, "when": _WHEN},
        "additionalProperties": False,
    }
