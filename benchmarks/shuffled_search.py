"""The optimism that cross-fitting cannot remove: a long search on labels that are pure noise.

python -m benchmarks.shuffled_search [--trials 200] [--repeats 1]

The sampler and the race see every fold's score, so they can favour settings that suit these very
rows by luck. The holdout and test rows, which they never see, show what the blend really knows.
"""

import argparse
import math
import tempfile
from pathlib import Path

import unshaken
from benchmarks.search_data import write_images

ROWS, HOLDOUT, TEST = 1250, 0.2, 1000
SPACE = {
    "width": 8,
    "epochs": 1,
    "tta": 1,
    "batch_size": 128,
    "seed": [0, 1, 2, 3],
    "leak": {"range": [0.01, 0.33], "log": True},
    "learning_rate": {"range": [0.001, 0.03], "log": True},
    "augment": {"strength": {"range": [0, 1]}},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=1)
    given = parser.parse_args()
    rows = {"estimate": ROWS * (1 - HOLDOUT), "holdout": ROWS * HOLDOUT, "test": TEST}
    errors = {name: round(math.sqrt((n + 1) / (3 * n * n)), 3) for name, n in rows.items()}
    print("standard errors at chance:", errors)
    for seed in range(given.repeats):
        with tempfile.TemporaryDirectory() as scratch:
            data = write_images(Path(scratch, "data"), ROWS, TEST, 8, informative=False, seed=seed)
            spec = {
                "data": {"solution": "solution.csv"},
                "metric": "auc",
                "folds": 3,
                "holdout": HOLDOUT,
                "families": {"plain_cnn": SPACE},
            }
            out = Path(scratch, "out")
            result = unshaken.search(spec, data=data, out=out, trials=given.trials, quiet=True)
        print(
            f"{result.trials['complete']} complete: best single {result.best_single:.3f}, "
            f"estimate {result.score:.3f}, holdout {result.holdout_score:.3f}, "
            f"test {result.solution_score:.3f}",
            flush=True,
        )
