"""Detection on pages in the Kuzushiji layout, and what correction adds.

python -m benchmarks.detection finding DATA OUT BUDGET    # labels ignored, folds by book
python -m benchmarks.detection naming DATA OUT BUDGET     # DATA has solution.csv
python -m benchmarks.detection correcting DATA OUT        # likewise

Differences have a paired 90% bootstrap interval over pages.
"""

import sys
import time
from pathlib import Path

import unshaken
from benchmarks.paired import resamplings, with_interval
from benchmarks.side_by_side import as_a_worker
from ensembling.metrics import METRICS
from ensembling.metrics.point_f1 import best_cut, f1_of, page_terms
from ensembling.options import BlendOptions
from ensembling.outcome import blend_members
from ensembling.table import Member
from platform.results import predictions
from platform.spec_files import find_spec, read_tree
from platform.workspace import Workspace
from tests.samples import search_here
from trainables.units import Unit

F1 = METRICS["point_f1"]
DETECTORS = {"weak": 2, "strong": 16}
"""The classifier's epochs."""


def compared(true, first, second):
    counts = resamplings(len(true), 2000).T
    one, other = (f1_of(page_terms(true, answers) @ counts) for answers in (first, second))
    return f"{one[0]:.3f} against {other[0]:.3f}: {with_interval(one - other)}"


def at_own_cut(problem, oof, pages):
    return F1.answers(problem.task, pages, best_cut(problem.train, oof))


def search(spec, data, out, budget, *overrides):
    started = time.monotonic()
    unshaken.search(spec, data=data, out=out, budget=budget, set=overrides)
    seconds = time.monotonic() - started
    workspace = Workspace(Path(out))
    problem, records = workspace.problem, [one for one in workspace.trials() if one.can_blend]
    members = [
        Member(r.name, *(predictions(workspace, r, part) for part in ("oof", "test")))
        for r in records
    ]
    outcome = blend_members(problem, members, BlendOptions())
    alone = {one.name: at_own_cut(problem, one.oof, one.oof) for one in members}
    best = max(
        members, key=lambda one: F1.tally(problem.task, problem.train, alone[one.name]).score()
    )
    print(f"\n{seconds:.0f} s. The blend against the best member, {best.name}, at its best cut")
    print("Out of fold:", compared(problem.train.labels, outcome.answers, alone[best.name]))
    if problem.solution:
        cuts = (
            outcome.blend.rule.thresholds,
            best_cut(problem.solution, test := outcome.predict("test")),
        )
        answers = (F1.answers(problem.task, test, cut) for cut in cuts)
        print(
            f"The fitted cut against hindsight's, {cuts}:",
            compared(problem.solution.labels, *answers),
        )
        fused = outcome.blend.rule.answers(outcome.predict("test"))
        print(
            "Test pages:",
            compared(problem.solution.labels, fused, at_own_cut(problem, best.oof, best.test)),
        )


def correcting(data, out):
    """On one fold. Each side takes the cut that is best for it out of fold."""
    as_a_worker()
    tree = read_tree(find_spec("kuzushiji")) | {"screen": 1, "budget": None}
    tree["data"] |= {"root": data, "solution": "solution.csv"}
    for detector, epochs in DETECTORS.items():
        for design in ("gru", "attention", "transformer"):
            corrector = {"design": design, "epochs": 30, "apply": "always"}
            settings = {
                "proposer": {"epochs": 2},
                "classifier": {"epochs": epochs},
                "corrector": corrector,
            }
            driver = search_here(tree | {"families": {"faster_rcnn": settings}}, out)
            problem, record = (
                driver.workspace.problem_of(1),
                next(filter(driver.search.holds, driver.records)),
            )
            plain, corrected = (
                Unit(driver.workspace.units, key) for key in record.folds[0].units[-2:]
            )
            answers = (
                at_own_cut(problem, *map(one.predictions, ("oof", "test")))
                for one in (corrected, plain)
            )
            gain = corrected.curves["correction_gain"][0]
            effect = compared(problem.solution.labels, *answers)
            print(f"{detector}, {design}: {effect}; the gate saw {gain:+.3f}", flush=True)


if __name__ == "__main__":
    what, *arguments = sys.argv[1:]
    if what == "correcting":
        correcting(*arguments)
    elif what == "finding":
        search(Path(__file__).with_name("recipes") / "finding.yaml", *arguments)
    else:
        search("kuzushiji", *arguments, "data.solution=solution.csv")
