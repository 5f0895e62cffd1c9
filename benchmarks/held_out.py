"""A recipe's spec on a task, scored on rows that it never saw, as a whole and space by space.

python -m benchmarks.held_out DATA SOLUTION.csv METRIC BUDGET OUT SPEC

SOLUTION.csv has `file` and `label` for the rows of DATA/test.csv.
"""

import sys
import time
from pathlib import Path

import unshaken
from benchmarks.scoring import score
from platform.workspace import Workspace


def each_space_alone(out):
    """And the recipe's own networks together. Each blend replaces the last in `out`."""
    records = [record for record in Workspace(out).trials() if record.can_blend]
    choices = {
        space: [r for r in records if r.space == space] for space in {r.space for r in records}
    }
    choices["all of classic_cnn"] = [r for r in records if r.family == "classic_cnn"]
    for name, chosen in sorted(choices.items()):
        if chosen:
            unshaken.blend(out, members=[record.name for record in chosen])
            yield name


if __name__ == "__main__":
    data, solution, metric, budget, out, spec = sys.argv[1:]
    started, submission = time.monotonic(), Path(out, "submission.csv")
    unshaken.search(spec, data=data, budget=budget, out=out)
    seconds = time.monotonic() - started
    print(f"\n{metric} {score(metric, solution, submission):.4f} held out, in {seconds:.0f} s")
    for name in each_space_alone(Path(out)):
        print(f"{name}: {score(metric, solution, submission):.4f} held out")
