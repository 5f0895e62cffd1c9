"""Which teachers a student gets, and the labels that they give it."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from platform.jobs import job_for
from platform.teaching import appoint_teachers
from tests.samples import quick, search_here, spec
from trainables.data.dataset import ALL_ROWS, Dataset
from trainables.families.rounds import Round
from trainables.trial import Runner


@pytest.fixture(scope="module")
def school(images, tmp_path_factory):
    """Three trials with all three folds."""
    families = {"plain_cnn": quick("plain_cnn", epochs=6, seed=[0, 1, 2])}
    return search_here(spec(images, families, race=False), tmp_path_factory.mktemp("school"))


def student_of(school, workspace=None, n_folds=3, **pseudo_label):
    parent = school.records[-1]
    student = parent.again(9).model_copy(update={"parent": parent.number}, deep=True)
    student.resolved["pseudo_label"] |= {"rounds": 1, "teacher": "ensemble"} | pseudo_label
    appoint_teachers(workspace or school.workspace, student, school.records, n_folds)
    return student


def run_fold(school, student, fold):
    (runner := Runner()).start(job_for(school.workspace, student, [fold]))
    while not (report := runner.advance()).fold_units:
        assert report.error is None, report.traceback
    return report.fold_units


def by_seed(student, fold):
    seeds = [student.resolved["seed"], *(settings["seed"] for _, settings in student.teachers)]
    return {seed: w for seed, w in zip(seeds, student.teacher_weights[fold], strict=True) if w}


def test_a_folds_labels_are_not_among_those_that_weigh_its_teachers(school):
    workspace, problem = school.workspace, school.workspace.problem
    train = problem.train
    changed = replace(train, labels=np.where(train.folds == 1, train.labels[::-1], train.labels))
    problem = replace(problem, train=changed)
    other = SimpleNamespace(problem=problem, problem_of=lambda _: problem, units=workspace.units)
    before, after = student_of(school), student_of(school, other)
    assert by_seed(before, 1) == by_seed(after, 1)
    assert by_seed(before, 0) != by_seed(after, 0)


def test_with_one_fold_only_the_defaults_that_were_no_scouts_teach(school, monkeypatch):
    student = student_of(school, n_folds=1)
    assert student.teachers == [("plain_cnn", school.records[0].resolved)]
    assert not student.teacher_weights
    monkeypatch.setattr(school.records[0], "is_scout", True)
    assert not student_of(school, n_folds=1).teachers


def test_a_student_that_only_its_parent_taught_teaches_nobody(school, monkeypatch):
    for record in school.records[:2]:
        monkeypatch.setattr(record, "teacher_units", {0: [], 1: [], 2: []})
    assert not student_of(school).teachers


def test_a_teacher_that_can_no_longer_be_found_by_its_settings_is_not_trained_again(school):
    student, units = student_of(school, n_folds=1), school.workspace.units
    student.teachers = [(family, settings | {"seed": 99}) for family, settings in student.teachers]
    before = {file.parent.name for file in units.glob("*/unit.json")}
    keys = run_fold(school, student, 0)
    assert {file.parent.name for file in units.glob("*/unit.json")} - before == {keys[-1]}


@pytest.mark.parametrize(("fold", "oof"), [(0, True), (0, False), (2, True), (ALL_ROWS, True)])
def test_pseudo_labels_are_the_weighted_mean_of_the_folds_teachers(school, monkeypatch, fold, oof):
    student, workspace, seen = student_of(school, oof=oof), school.workspace, []
    student.teachers = [(record.family, record.resolved) for record in school.records[:2]]
    student.teacher_units = {0: [record.folds[0].units[-1] for record in school.records[:2]]}
    student.teacher_weights = {0: [0.2, 0, 0.6], ALL_ROWS: [0.5, 0.5, 0]}
    phase = Round.phase

    def spy(stage, model, feed, fold, past):
        seen.append((phase(stage, model, feed, fold, past), past.teachers))
        return seen[-1][0]

    monkeypatch.setattr(Round, "phase", spy)
    keys = run_fold(school, student, fold)
    examples, ((own, _), (other, _)) = seen[-1][0].examples, seen[-1][1]
    if fold != ALL_ROWS:  # Nothing that was stored is trained again.
        assert len(seen) == 1
        assert other.key == school.records[fold == 0].folds[fold].units[-1]
    parts = ["test", "oof"] if oof and fold != ALL_ROWS else ["test"]
    to_predict = Dataset(workspace.data, "").fold(fold).to_predict
    share, first = 0.25 if fold == 0 else 0.5, examples.n_labelled
    wanted = [share * own.predictions(p) + (1 - share) * other.predictions(p) for p in parts]
    assert own.key == keys[0]
    assert np.array_equal(examples.rows[first:], np.concatenate([to_predict[p] for p in parts]))
    assert np.allclose(examples.wanted[first:].cpu(), np.concatenate(wanted), atol=1e-6)
