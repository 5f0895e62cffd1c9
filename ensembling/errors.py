"""The error for mistakes that the user can mend, and the wording that its messages share."""

import difflib
from collections.abc import Iterable, Mapping, Sequence


class InputError(ValueError):
    """A mistake in a spec, a file or an option. Commands print it without a traceback."""


def some_of(items: Sequence[object], limit: int = 5) -> str:
    """The first few items, and how many are left out."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def suggest(name: object, valid: Iterable[str]) -> str:
    """A sentence with the nearest valid name, or with the valid names when none is near."""
    by_folded = {option.casefold(): option for option in valid}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"Choose from {some_of(list(by_folded.values()), 20)}."


def look_up[T](registry: Mapping[str, T], name: str, what: str) -> T:
    """`registry[name]`, or an error that says which `what` is unknown and names the nearest."""
    if name not in registry:
        raise InputError(f"There is no {what} {name!r}. {suggest(name, registry)}")
    return registry[name]
