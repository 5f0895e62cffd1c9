"""How many digits of a score are worth showing."""

import math


def decimals_for(interval: tuple[float, float]) -> int:
    """Enough to show the interval's width to two digits; four for scores of the usual size."""
    width = interval[1] - interval[0]
    if not width > 0:
        return 4
    needed = 1 - math.floor(math.log10(width))
    return min(12, max(needed, 4 if abs(interval[1]) < 10 else 1))
