"""Sharing time between spaces, by what their trials have lately added to the blend."""

from collections.abc import Sequence

_MEMORY = 0.5
"""What a trial counts for, beside the one after it."""
_MOST_GAIN = 0.1
"""A space's first trials gain much, which says little of the next."""
_HOPE = 0.002
"""The gain that any space is trusted to have left. It keeps a slow starter from starving."""


def promise(ended: Sequence[tuple[float, float]], committed: float = 0) -> float:
    """The gain a second to expect of a space.

    `ended` has each trial's gain and seconds, oldest first. `committed` is the time of those that
    are running.
    """
    gain = seconds = 0.0
    for its_gain, its_seconds in ended:
        gain = _MEMORY * gain + min(its_gain, _MOST_GAIN)
        seconds = _MEMORY * seconds + its_seconds
    in_all = sum(its_seconds for _, its_seconds in ended)
    return gain / max(seconds + committed, 1e-9) + _HOPE / max(in_all + committed, 1e-9)
