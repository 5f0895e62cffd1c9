"""Who gives a trial its pseudo-labels, and how much each of them counts in each fold."""

from collections.abc import Sequence

import numpy as np

from platform.contributions import Contributions
from platform.records import TrialRecord
from platform.space import Space
from platform.workspace import Workspace
from trainables.data.dataset import ALL_ROWS
from trainables.units import Unit

_MOST_OF_A_SPACE = 8
"""The latest are taken, as ranking them would take every fold's labels."""
_WORTH_TRAINING = 0.1
"""The least weight for a fold that is yet to run, where each teacher has to be trained first."""
_LEAST_OWN_WEIGHT = 0.01
"""So that a fold has a teacher even if all the others diverge."""


def defaults_of(
    spaces: Sequence[Space], records: Sequence[TrialRecord]
) -> list[tuple[str, dict[str, object]]]:
    """Each space's default. No score chooses it or prunes it, so no fold's labels do."""
    teachers = []
    for space in spaces:
        ran = [r.resolved for r in records if r.is_default and r.resolved and space.holds(r)]
        failed = [r for r in records if r.is_default and r.state == "failed" and space.holds(r)]
        if not failed:
            asked = space.settings(space.default()).model_dump(mode="json")
            teachers.append((space.family.name, ran[-1] if ran else asked))
    return teachers


def appoint_teachers(
    workspace: Workspace, student: TrialRecord, whole: Sequence[TrialRecord], n_folds: int
) -> None:
    """For each fold, the blend of the `whole` trials that does best on the other folds' rows.

    No student teaches: on a fold that is yet to run, it would need its own teachers.
    """
    parent = next(record for record in whole if record.number == student.parent)
    untaught = (record for record in whole if not (record.teachers or record.teacher_units))
    others = [record for record in untaught if record is not parent and not record.is_scout]
    if n_folds == 1:  # There are no other rows to judge by.
        chosen = [record for record in others if record.is_default]
    else:
        spaces = dict.fromkeys(record.space for record in others)
        by_space = ([record for record in others if record.space == space] for space in spaces)
        offered = [record for some in by_space for record in some[-_MOST_OF_A_SPACE:]]
        blends = _blends(workspace, [parent, *offered], n_folds)
        chosen = [r for r in offered if any(r.number in blend for blend in blends.values())]
        for fold, blend in blends.items():
            own = max(_LEAST_OWN_WEIGHT, blend.get(parent.number, 0))
            student.teacher_weights[fold] = [own, *(blend.get(r.number, 0) for r in chosen)]
        usual = student.teacher_weights[ALL_ROWS]
        usual[1:] = [weight * (weight >= _WORTH_TRAINING) for weight in usual[1:]]
    student.teachers = [(record.family, record.resolved or {}) for record in chosen]
    student.teacher_units = {k: [r.folds[k].units[-1] for r in chosen] for k in range(n_folds)}


def _blends(
    workspace: Workspace, records: Sequence[TrialRecord], n_folds: int
) -> dict[int, dict[int, float]]:
    """Weights by trial, for each fold. Those for `ALL_ROWS` also serve the folds yet to run."""
    task, truth = workspace.problem.task, workspace.problem_of(n_folds).train
    truth = truth.take(np.argsort(np.asarray(truth.folds), kind="stable"))
    judges = {fold: np.asarray(truth.folds != fold) for fold in (*range(n_folds), ALL_ROWS)}
    blends = {fold: Contributions(task, truth.take(rows)) for fold, rows in judges.items()}
    for record in records:
        units = (Unit(workspace.units, fold.units[-1]) for fold in record.folds[:n_folds])
        scores = np.concatenate([unit.predictions("oof") for unit in units])
        for fold, rows in judges.items():
            blends[fold].add(record.number, scores[rows])
    return {fold: blend.weights for fold, blend in blends.items()}
