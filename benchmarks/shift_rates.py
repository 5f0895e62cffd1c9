"""How often adversarial validation warns, on made-up data with and without a difference.

python -m benchmarks.shift_rates [REPEATS]
"""

import sys
from typing import NamedTuple

import numpy as np

from platform.shift import measure_shift
from trainables.data.layout import Layout

LAYOUTS = {
    "image": Layout(kind="image", shape=(3, 12, 12)),
    "signal": Layout(kind="signal", shape=(2, 256), sample_rate=256),
}


class Case(NamedTuple):
    train: int = 200
    test: int = 100
    kind: str = "signal"
    group: int = 1
    """Rows that share half of their pattern and most of their level."""
    copies: int = 1
    louder: float = 0
    """How far the test rows' level moves, in standard deviations."""
    odd_share: float = 0
    """Of the test rows, whose level moves by four standard deviations, up or down."""


CASES = {
    "alike": Case(),
    "alike images": Case(kind="image"),
    "10 test rows": Case(test=10),
    "5 copies of each row": Case(copies=5),
    "groups of 4": Case(group=4, kind="image"),
    "groups of 10": Case(group=10),
    "4 groups against 2": Case(group=50),
    "10 groups against 1": Case(test=20, group=20),
    "100 groups against 100": Case(3000, 3000, group=30),
    "level up by 1": Case(louder=1),
    "level up by 1, images": Case(louder=1, kind="image"),
    "level up by 0.3, large": Case(2000, 1000, louder=0.3),
    "40% odd rows": Case(odd_share=0.4),
    "level up by 3, groups of 4": Case(group=4, louder=3),
}


def draw(case, random):
    """The training and then the test rows, and the training rows' groups."""
    layout, count = LAYOUTS[case.kind], case.train + case.test
    groups = np.arange(count) // case.group

    def values(shape, shared):
        own, common = random.standard_normal((2, count, *shape), np.float32)
        return (1 - shared) ** 0.5 * own + shared**0.5 * common[groups]

    level = values((1,) * len(layout.shape), 0.8)
    odd = random.choice([-4, 4], case.test) * (random.random(case.test) < case.odd_share)
    level.flat[case.train :] += case.louder + odd
    pattern = values(layout.shape, 0.5)
    if case.kind == "image":
        rows = (128 + 10 * level + 25 * pattern).clip(0, 255)
    else:
        rows = 1e-20 * np.exp(0.3 * level) * pattern
    originals = np.arange(count) // case.copies * case.copies
    return rows[originals].astype(layout.dtype), groups[: case.train] if case.group > 1 else None


def measure(case, seed, **changes):
    inputs, groups = draw(case, np.random.default_rng([seed, 1]))
    train, test = np.split(np.arange(len(inputs)), [case.train])
    given = {"inputs": inputs, "groups": groups, "layout": LAYOUTS[case.kind]} | changes
    metadata = np.empty((len(inputs), 0), np.float32)
    return measure_shift(metadata=metadata, rows={"train": train, "test": test}, seed=seed, **given)


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if sys.argv[1:] else 200
    print(f"{'case':<28}{'warnings':>12}{'mean AUC':>10}{'interval holds it':>19}")
    for name, case in CASES.items():
        shifts = [measure(case, seed) for seed in range(repeats // (4 if case.train > 1000 else 1))]
        mean = np.mean([one.auc for one in shifts])
        covered = np.mean([one.interval[0] <= mean <= one.interval[1] for one in shifts])
        warnings = f"{sum(one.differs for one in shifts)} of {len(shifts)}"
        print(f"{name:<28}{warnings:>12}{mean:>10.3f}{covered:>19.0%}", flush=True)
