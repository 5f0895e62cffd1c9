"""The reported score: no label reaches its own prediction, and noise scores as noise."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.blend_data import competition
from benchmarks.blend_truth import noise_members
from ensembling.cross_fit import blend_folds
from ensembling.errors import InputError
from ensembling.metrics import METRICS
from ensembling.options import BlendOptions
from ensembling.outcome import blend_members

QUICK = BlendOptions(draws=64, steps=8)


@pytest.mark.parametrize("metric", ["auc", "log_loss", "kappa", "rmse"])
def test_a_folds_labels_never_reach_its_own_predictions(metric):
    problem, members = competition(metric, n_members=5)
    members[1:3] = [replace(member, oof=member.oof[::-1]) for member in members[1:3]]
    truth, options = problem.train, QUICK.model_copy(update={"max_members": 3})
    hidden, labels = truth.folds == 2, truth.labels.copy()
    labels[hidden] = np.roll(labels[hidden], 1)
    before = blend_members(problem, members, options)
    after = blend_members(replace(problem, train=replace(truth, labels=labels)), members, options)
    np.testing.assert_array_equal(before.oof[hidden], after.oof[hidden])
    np.testing.assert_array_equal(before.answers[hidden], after.answers[hidden])
    assert not np.array_equal(before.answers[~hidden], after.answers[~hidden])


def test_held_out_labels_only_score_the_finished_blend():
    problem, members = competition("kappa", n_test=200)
    members = [replace(member, holdout=member.test) for member in members]
    wrong = replace(problem.solution, labels=problem.solution.labels[::-1])
    honest = blend_members(replace(problem, holdout=problem.solution), members, QUICK)
    misled = blend_members(replace(problem, holdout=wrong, solution=wrong), members, QUICK)
    assert honest.submission().equals(misled.submission())
    assert honest.leaderboard.standings == misled.leaderboard.standings
    assert honest.unseen_score("holdout") == honest.unseen_score("test") > 0.5
    assert misled.unseen_score("holdout") == misled.unseen_score("test") < 0.2


def test_two_hundred_noise_members_report_chance_though_they_fit_the_rows():
    outcome = blend_members(*noise_members(seed=0), BlendOptions(draws=64))
    standard_error = np.sqrt(1 / (3 * 1000))
    assert abs(outcome.score - 0.5) < 2.5 * standard_error
    assert outcome.methods["greedy"].in_sample > 0.5 + 5 * standard_error


def test_auto_keeps_the_mean_unless_another_wins_beyond_noise():
    problem, members = competition("auc", n_rows=1000)
    assert blend_members(problem, members, QUICK).method == "mean"
    members[1:] = [replace(member, oof=member.oof[::-1]) for member in members[1:]]
    outcome = blend_members(problem, members, QUICK)
    assert outcome.method != "mean"
    assert outcome.score > outcome.methods["mean"].score + 0.05


def test_extra_candidates_join_the_comparison():
    options = QUICK.model_copy(update={"candidates": ("cma_es",), "evaluations": 50})
    methods = blend_members(*competition("auc"), options).methods
    assert list(methods) == ["mean", "greedy", "weights", "cma_es"]
    assert methods["cma_es"].blend.rule.scale == "logits"


def test_members_calibrated_differently_do_not_spoil_the_pooled_auc():
    problem, (first, second, *_) = competition("auc", n_rows=2000)
    odds = second.oof.astype(float) / (1 - second.oof) * np.exp(-12)
    members = [first, replace(second, oof=odds / (1 + odds))]
    methods = blend_members(problem, members, QUICK).methods
    assert methods["greedy"].score == pytest.approx(methods["greedy"].in_sample, abs=0.002)
    unshifted = blend_members(problem, [first, second], QUICK).methods["weights"]
    assert methods["weights"].score == pytest.approx(unshifted.score, abs=1e-4)


def test_probabilities_of_the_wrong_class_are_pointed_out():
    problem, members = competition("log_loss", "binary")
    members = [replace(member, oof=1 - member.oof) for member in members]
    assert "the probability of 'yes'" in blend_members(problem, members, QUICK).notes[0]


def test_one_member_keeps_its_own_auc():
    problem, members = competition("auc", n_members=1, n_test=30)
    outcome = blend_members(problem, members, QUICK)
    assert outcome.score == pytest.approx(
        METRICS["auc"].score(problem.task, problem.train, members[0].oof)
    )
    np.testing.assert_allclose(outcome.predict("test"), members[0].test, atol=1e-6)


@pytest.mark.parametrize(
    "folds", [None, np.arange(400) % 5, np.arange(400) // 200, np.arange(400) // 40]
)
def test_the_blends_folds_keep_groups_whole(folds):
    truth = replace(competition(group_size=8)[0].train, folds=folds)
    found = blend_folds(truth, seed=0)
    assert list(np.bincount(found)) == [80] * 5
    assert all(len(set(found[truth.groups == group])) == 1 for group in range(50))


def test_folds_that_split_groups_are_reported():
    problem, members = competition(group_size=8)
    leaky = replace(problem, train=replace(problem.train, folds=np.arange(400) % 5))
    assert blend_members(problem, members, QUICK).notes == []
    assert "every score here is too good" in blend_members(leaky, members, QUICK).notes[0]


@pytest.mark.parametrize("n_groups", [1, 2, 9, 10])
def test_few_groups_make_the_interval_rough(n_groups):
    outcome = blend_members(*competition(n_rows=360, group_size=360 // n_groups), QUICK)
    assert any("interval is rough" in note for note in outcome.notes) == (n_groups < 10)


@pytest.mark.parametrize("metric", ["auc", "log_loss", "f1"])
def test_a_class_rarer_than_the_folds_blends(metric):
    problem, members = competition(metric, "multiclass")
    kept = problem.train.labels != 3
    kept[np.flatnonzero(~kept)[0]] = True
    members = [replace(member, oof=member.oof[kept] * [1, 1, 1, 0]) for member in members]
    outcome = blend_members(replace(problem, train=problem.train.take(kept)), members, QUICK)
    low, high = outcome.leaderboard.standings[0].interval
    assert low < outcome.score < high < 1.5


def test_an_undefined_metric_is_refused():
    problem, members = competition("auc")
    one_class = replace(problem.train, labels=np.zeros(400, int))
    with pytest.raises(InputError, match="too few rows or classes"):
        blend_members(replace(problem, train=one_class), members, QUICK)
