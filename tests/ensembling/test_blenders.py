"""What holds for every blender in the registry, and what each one is for."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.metrics import log_loss

from benchmarks.blend_data import competition
from ensembling.blenders import BLENDERS
from ensembling.blenders.mimic import public_like_subsets
from ensembling.errors import InputError
from ensembling.inputs import Inputs
from ensembling.metrics import METRICS
from ensembling.options import BlendOptions, parse_options
from ensembling.pool import Pool
from ensembling.rule import fit_rule
from ensembling.saved_blend import Blend, load_blend
from ensembling.submission import Layout
from ensembling.table import Member

CASES = [
    ("auc", "binary"),
    ("auc", "multiclass"),
    ("log_loss", "multiclass"),
    ("log_loss", "multilabel"),
    ("accuracy", "multiclass"),
    ("kappa", "ordinal"),
    ("f1", "binary"),
    ("mae", "regression"),
]


def fitted(method, problem, members, **options):
    pool = Pool(problem, members, BlendOptions(**{"evaluations": 120, "steps": 8, **options}))
    rule = fit_rule(method, pool.sample(method))
    names = [members[at].name for at in rule.members]
    return Blend(names, pool.inputs(method).take(rule.members), rule, Layout.of(problem), "id")


def predicted(blend, members, part="test"):
    by_name = {member.name: getattr(member, part) for member in members}
    return blend.predict([by_name[name] for name in blend.members])


def merit(blend, members, truth, part="test"):
    answers, metric = blend.rule.answers(predicted(blend, members, part)), blend.rule.metric
    return metric.sign * metric.tally(blend.task, truth, answers).score()


@pytest.mark.parametrize(("metric", "kind"), CASES)
@pytest.mark.parametrize("method", BLENDERS)
def test_learns_saves_and_predicts_row_by_row(method, metric, kind, tmp_path):
    problem, members = competition(metric, kind, n_rows=400, n_test=1500, n_members=3)
    good = members[0]
    members[1:] = [replace(m, oof=m.oof[::-1], test=m.test[::-1]) for m in members[1:]]
    blend = fitted(method, problem, members)

    # Two of the three members are noise: any fit must recover part of what they cost the mean.
    plain = merit(fitted("mean", problem, members), members, problem.solution)
    alone = merit(fitted("mean", problem, [good]), members, problem.solution)
    assert alone > plain
    if method != "mean":
        assert merit(blend, members, problem.solution) > plain + (alone - plain) / 4

    blend.save(tmp_path)
    loaded, scores = load_blend(tmp_path), predicted(blend, members)
    np.testing.assert_array_equal(predicted(loaded, members), scores)
    assert loaded.submission(problem.test_ids, scores).equals(
        blend.submission(problem.test_ids, scores)
    )
    one_row = [replace(member, test=member.test[7:8]) for member in members]
    np.testing.assert_allclose(predicted(loaded, one_row), scores[7:8], atol=1e-5)


@pytest.mark.parametrize("method", BLENDERS)
def test_keeps_to_the_cap_and_to_its_seed(method):
    problem, members = competition("log_loss", "binary", n_members=6, n_test=50)
    blend, again = (fitted(method, problem, members, max_members=2) for _ in range(2))
    assert 1 <= len(blend.members) <= 2
    np.testing.assert_array_equal(predicted(blend, members), predicted(again, members))


@pytest.mark.parametrize("method", BLENDERS)
def test_survives_one_member_twins_constants_and_exact_zeros(method):
    problem, (good, *_) = competition("log_loss", n_test=50)
    votes = Member("votes", *(np.eye(4)[one.argmax(axis=1)] for one in (good.oof, good.test)))
    flat = Member("flat", np.full_like(good.oof, 0.25), np.full_like(good.test, 0.25))
    for members in ([good], [votes], [good, replace(good, name="twin"), votes, flat]):
        blend = fitted(method, problem, members)
        np.testing.assert_allclose(predicted(blend, members).sum(axis=1), 1, atol=1e-5)
        assert -merit(blend, members, problem.train, "oof") < np.log(4)


@pytest.mark.parametrize("method", ["greedy", "weights", "scipy", "cma_es", "linear"])
def test_follows_sample_weights(method):
    problem, members = competition("rmse", n_members=2)
    first_half = np.arange(400) < 200
    for member, rows in zip(members, (first_half, ~first_half), strict=True):
        member.oof[rows, 0] = problem.train.labels[rows] + 0.1 * np.cos(np.arange(200))
    for name, rows in (("m00", first_half), ("m01", ~first_half)):
        weighted = replace(problem, train=replace(problem.train, weights=rows + 1e-3))
        blend = fitted(method, weighted, members)
        assert blend.rule.formula.weights[blend.members.index(name)] > 0.8


def test_greedy_picks_what_the_obvious_loop_picks():
    problem, members = competition("log_loss", n_members=7)
    picks, losses = [], []
    for _ in range(8):
        tried = [np.mean([m.oof for m in (*picks, one)], axis=0) for one in members]
        found = [log_loss(problem.train.labels, one) for one in tried]
        picks.append(members[np.argmin(found)])
        losses.append(min(found))
    names = [member.name for member in picks[: np.argmin(losses) + 1]]
    blend = fitted("greedy", problem, members)
    weights = dict(zip(blend.members, blend.rule.formula.weights, strict=True))
    assert weights == {name: names.count(name) / len(names) for name in names}


def test_weights_reach_the_optimum_that_a_general_solver_finds():
    problem, members = competition("log_loss", n_members=5)
    members[4] = replace(members[4], oof=members[4].oof[::-1] ** 0.5 / members[0].oof ** 0.1 / 50)
    logs, labels = np.log([member.oof for member in members]).astype(float), problem.train.labels

    def penalised(weights):
        powers = np.exp(np.tensordot(weights, logs, 1))
        fit = log_loss(labels, powers / powers.sum(axis=1, keepdims=True), normalize=False)
        return (
            fit + 5 * np.square(weights - weights.mean()).sum() / 2 + 2 * (weights.sum() - 1) ** 2
        )

    best = minimize(penalised, np.full(5, 0.2), bounds=[(0, None)] * 5)
    rule = fitted("weights", problem, members).rule
    found = np.zeros(5)
    found[list(rule.members)] = rule.formula.weights
    assert penalised(found) == pytest.approx(best.fun, abs=0.02)


@pytest.mark.parametrize("method", ["cma_es", "linear"])
def test_unbounded_weights_subtract_shared_noise(method):
    problem, (good, other, *_) = competition("rmse", n_rows=2000)
    noise = other.oof[::-1] - 10
    members = [replace(good, oof=good.oof + noise), replace(other, oof=good.oof + 2 * noise)]
    assert fitted(method, problem, members, evaluations=400).rule.formula.weights[1] < -0.5


@pytest.mark.parametrize("method", ["polynomial", "neural"])
def test_nonlinear_blenders_find_an_interaction(method):
    problem, _ = competition("rmse", n_rows=3000)
    a, b = np.random.default_rng(0).normal(size=(2, 3000, 1))
    problem = replace(problem, train=replace(problem.train, labels=((a + b + a * b) / 2).ravel()))
    members = [Member("a", a), Member("b", b)]
    errors = [
        -merit(fitted(one, problem, members, evaluations=600), members, problem.train, "oof")
        for one in (method, "linear")
    ]
    assert errors[0] < errors[1] / 2


def test_the_mimic_removes_whole_groups_that_score_like_the_public_board():
    problem, members = competition("auc", n_rows=1000, group_size=4)
    options = BlendOptions(public_share=0.16, public_scores={"blend": 0.84})
    sample = Pool(problem, members, options).sample("mimic")
    for subset in public_like_subsets(sample):
        assert subset.sum() == 160
        assert not set(problem.train.groups[subset]) & set(problem.train.groups[~subset])
        plain = sample.stack.mean(axis=0)[subset]
        score = METRICS["auc"].score(problem.task, problem.train.take(subset), plain)
        assert score == pytest.approx(0.84, abs=0.005)


def test_of_many_members_the_costly_methods_see_only_the_best(monkeypatch):
    monkeypatch.setitem(BLENDERS, "linear", replace(BLENDERS["linear"], shortlist=3))
    problem, members = competition("auc", n_members=8)
    scores = [METRICS["auc"].score(problem.task, problem.train, one.oof) for one in members]
    rule = fit_rule("linear", Pool(problem, members, BlendOptions()).sample("linear"))
    assert set(rule.members) == set(np.argsort(scores)[-3:])


def test_the_temperature_undoes_overconfidence():
    problem, (member, *_) = competition("log_loss", n_rows=3000)
    sharp = replace(member, oof=member.oof**2 / (member.oof**2).sum(axis=1, keepdims=True))
    usual, cooled = (fitted("mean", problem, [one]).rule.slope[0] for one in (member, sharp))
    assert cooled == pytest.approx(usual / 2, rel=0.05)
    assert fitted("mean", problem, [sharp], temperature=False).rule.slope[0] == 1


@pytest.mark.parametrize(
    ("metric", "kind"), [("kappa", "ordinal"), ("f1", "binary"), ("f1", "multilabel")]
)
def test_fitted_thresholds_mend_a_bias_that_fixed_ones_keep(metric, kind):
    problem, (member, *_) = competition(metric, kind, n_rows=1000, n_test=3000)
    biased = [replace(member, oof=member.oof * 0.55, test=member.test * 0.55)]
    fixed = fitted("mean", problem, biased, thresholds="fixed")
    assert fixed.rule.thresholds is None
    unbiased = METRICS[metric].score(problem.task, problem.solution, member.test)
    assert merit(fixed, biased, problem.solution) < unbiased - 0.1
    assert merit(fitted("mean", problem, biased), biased, problem.solution) > unbiased - 0.02


def test_multiclass_f1_learns_to_favour_rare_classes():
    problem, (member, *_) = competition("f1", n_rows=4000)
    kept = (problem.train.labels == 0) | (np.arange(4000) % 12 == 0)
    problem = replace(problem, train=problem.train.take(kept))
    posterior = member.oof[kept] * [40, 1, 1, 1]
    members = [Member("m", posterior / posterior.sum(axis=1, keepdims=True))]
    divisors = fitted("mean", problem, members).rule.thresholds
    assert divisors[0] > divisors[1:].max()


def test_ranks_ignore_each_members_scale():
    problem, members = competition("auc", n_test=300)
    stretched = [replace(m, oof=50 * m.oof**3 - 7, test=50 * m.test**3 - 7) for m in members]
    blend = fitted("mean", problem, stretched)
    assert blend.rule.scale == "ranks"
    expected = predicted(fitted("mean", problem, members, inputs="ranks"), members)
    np.testing.assert_allclose(predicted(blend, stretched), expected, atol=2e-3)


def test_an_exact_zero_counts_as_unlikely_not_impossible():
    task, votes = competition("auc")[0].task, np.array([[0.0], [0.1], [0.9], [1.0]])
    logits = Inputs.fit("logits", [votes]).stack(task, [votes]).ravel()
    assert (np.diff(logits) > 0).all()
    assert np.abs(logits).max() < 7


@pytest.mark.parametrize(
    ("metric", "inputs", "message"),
    [("log_loss", "ranks", "suits auc but not log_loss"), ("rmse", "logits", "predict values")],
)
def test_inputs_that_make_no_sense_are_refused(metric, inputs, message):
    with pytest.raises(InputError, match=message):
        fitted("mean", *competition(metric), inputs=inputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gredy"}, "Did you mean 'greedy'"),
        ({"candidates": ["cmaes"]}, "Did you mean 'cma_es'"),
        ({"max_member": 3}, "Did you mean 'max_members'"),
        ({"public_share": 30}, "'public_share' is 30"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        parse_options(options)
