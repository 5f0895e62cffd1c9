"""Nested settings, and the dotted names of their leaves."""

from collections.abc import Mapping
from typing import Any

Tree = dict[str, Any]


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        name = f"{prefix}{key}"
        flat |= flatten(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def nest(flat: Mapping[str, Any]) -> Tree:
    tree: Tree = {}
    for name, value in flat.items():
        tree = with_value(tree, name, value)
    return tree


def with_value(tree: object, dotted: str, value: object) -> Tree:
    """A copy of `tree` in which the dotted key has this value."""
    tree = tree if isinstance(tree, dict) else {}
    key, _, rest = dotted.partition(".")
    return {**tree, key: with_value(tree.get(key), rest, value) if rest else value}
