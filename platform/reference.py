"""`python -m platform.reference` writes docs/settings.md from the spec's schema."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from platform.schema import Schema, alternatives, spec_schema

PAGE = Path(__file__).resolve().parent.parent / "docs" / "settings.md"

_WORDS = {"string": "text", "boolean": "`true`, `false`", "null": "`null`", "object": "mapping"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_LONG_FORMS = (["range"], ["choices"])
_OPENING = """\
# Settings

Every key of a spec. `python -m platform.reference` writes this page from the spec's schema.

For completion and checking in an editor with the YAML language server, run
`unshaken schema > unshaken.schema.json`, and start the spec with:

```yaml
# yaml-language-server: $schema=unshaken.schema.json
```
"""
_FAMILIES = """\
## Families

Each key under `families` is a search space. The key is a family's name, or a name of your own
beside a `family:` key. `false` drops a space that `extends` brought in. A dotted key in the tables
is nested in YAML: `augment.strength` is `augment: {strength: ...}`.

| Any setting of a family can be | Example |
| --- | --- |
| A value | `width: 16` |
| A list to choose from | `width: [16, 32]` |
| A range of numbers | `learning_rate: {range: [0.001, 0.01], log: true}` |
| Either, on a condition | `leak: {choices: [0.1, 0.3], when: {activation: leaky_relu}}` |
"""


class _Row(NamedTuple):
    key: str
    type: str
    default: str
    meaning: str


def page() -> str:
    schema = spec_schema()
    keys = schema["properties"]
    sections = {key: inner for key, inner in keys.items() if key != "families" and _section(inner)}
    top = [_row(key, inner, inner) for key, inner in keys.items()]
    required = schema["else"]["required"]
    parts = [
        _OPENING,
        "## Top level\n",
        _table(row._replace(default="required") if row.key in required else row for row in top),
    ]
    for key, inner in sections.items():
        parts += [f"## `{key}`\n", _table(_rows(inner, f"{key}.", searchable=False))]
    return "\n".join([*parts, _FAMILIES, *_family_tables(schema["$defs"])])


def _family_tables(spaces: dict[str, Schema]) -> Iterator[str]:
    """A table for each set of families that share settings, widest first."""
    defaults: dict[_Row, dict[str, str]] = defaultdict(dict)
    for family, space in spaces.items():
        for row in _rows(space, "", searchable=True):
            defaults[row._replace(default="")][family] = row.default
    tables: dict[tuple[str, ...], list[_Row]] = defaultdict(list)
    for row, by_family in defaults.items():
        usual = Counter(by_family.values()).most_common(1)[0][0]
        others = [f"{value} for {name}" for name, value in by_family.items() if value != usual]
        tables[tuple(by_family)].append(row._replace(default="; ".join([usual, *others])))
    for families in sorted(tables, key=lambda names: (-len(names), names)):
        names = ", ".join(f"`{name}`" for name in families)
        yield f"### {'Every family' if len(families) == len(spaces) else names}\n"
        yield _table(tables[families])


def _section(schema: Schema) -> Schema | None:
    """The alternative that holds settings. The long forms of a setting require a key."""
    holding = (one for one in alternatives(schema) if "properties" in one)
    return next((one for one in holding if one.get("required") not in _LONG_FORMS), None)


def _rows(schema: Schema, prefix: str, searchable: bool) -> Iterator[_Row]:
    inherited = {key: schema[key] for key in ("input", "when", "with") if key in schema}
    for key, inner in (_section(schema) or {})["properties"].items():
        if inner is True:
            continue
        inner = inherited | inner
        if _section(inner):
            if not searchable:
                yield _row(prefix + key, inner, inner)
            yield from _rows(inner, f"{prefix}{key}.", searchable)
        else:
            yield _row(prefix + key, inner, inner["anyOf"][0] if searchable else inner)


def _row(key: str, setting: Schema, value: Schema) -> _Row:
    meaning = [setting.get("description", "")]
    if "input" in setting:
        meaning.append(f"For {setting['input']}s only.")
    for other, wanted in setting.get("when", {}).items():
        meaning.append(f"Only with `{other}: {_yaml(wanted)}`.")
    if not key.endswith(count := setting.get("with", key)):
        meaning.append(f"Only with `{count}` above 0.")
    default = setting.get("default")
    shown = "" if default is None or isinstance(default, dict) else f"`{_yaml(default)}`"
    return _Row(key, _type(value), shown, " ".join(" ".join(meaning).split()))


def _type(schema: Schema) -> str:
    """`null` goes unsaid: it is the default of every setting that takes it."""
    kinds = [one for one in alternatives(schema) if one.get("type") != "null"]
    if len(kinds) != 1 or "anyOf" in kinds[0]:
        return " or ".join(map(_type, kinds))
    kind = kinds[0]
    if values := kind.get("enum") or ([kind["const"]] if "const" in kind else None):
        return ", ".join(f"`{_yaml(value)}`" for value in values)
    if "prefixItems" in kind:
        return f"[{', '.join(map(_type, kind['prefixItems']))}]"
    if "items" in kind:
        return f"list of {_type(kind['items'])}"
    name = kind.get("title") or kind.get("format") or kind.get("type", "any")
    bounds = ", ".join(f"{sign} {kind[key]:,}" for key, sign in _BOUNDS.items() if key in kind)
    return f"{_WORDS.get(name, name)} {bounds}".strip()


def _yaml(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def _table(rows: Iterable[_Row]) -> str:
    lines = [("Key", "Type", "Default", "Meaning"), ("---",) * 4]
    lines += [(f"`{row.key}`", *row[1:]) for row in rows]
    return "".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    print(f"Wrote {PAGE}")
