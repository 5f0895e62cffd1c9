import json
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import precision_score, recall_score

from benchmarks.blend_data import competition
from ensembling import diagnostics
from ensembling.options import BlendOptions
from ensembling.outcome import blend_members
from ensembling.outputs import BlendResult, write_outputs
from ensembling.report import render_report, tables
from ensembling.table import Member, Shift, Task

QUICK = BlendOptions(draws=64, steps=8)
AWKWARD = r"<b>$\x$ & {{猫}}"


class Page(HTMLParser):
    def __init__(self, outcome):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(render_report(outcome, BlendResult.of(outcome, Path(), None)))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, text):
        self.texts.append(text.strip())


def test_the_report_is_whole_and_self_contained_and_keeps_names_as_text():
    problem, members = competition("log_loss", n_members=6)
    task = Task("multiclass", "y", (AWKWARD, "b", "c", "d"))
    curves = {"fold_0/valid_loss": [2.0, 1.0], "fold_1/valid_loss": [2.0, 1.5]}
    members = [
        replace(one, name=f"{AWKWARD}{at}", settings={AWKWARD: str(at % 2)}, curves=curves)
        for at, one in enumerate(members)
    ]
    options = QUICK.model_copy(update={"public_scores": {"blend": 0.6}})
    outcome = blend_members(replace(problem, task=task, notes=(AWKWARD,)), members, options)
    page = Page(outcome)
    headings = [
        f"Expect log_loss {outcome.score:.4f} on unseen data",
        "Members",
        "Correlations",
        "Score against ensemble size",
        "The private leaderboard",
        "This models sampling noise, not a shift in the data.",
        "Private, given that",
        "Public against private",
        "Which settings mattered",
        "Training curves",
        "Errors by class",
    ]
    places = [page.texts.index(heading) for heading in headings]
    assert places == sorted(places)
    assert page.tags.count("svg") == 5
    assert "script" not in page.tags
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert page.texts.count(AWKWARD) == 2  # The note and the class.
    assert page.texts.count(f"{AWKWARD}0") >= 3  # Two tables and a chart.


@pytest.mark.parametrize(
    ("metric", "kind", "n_rows"),
    [("rmse", None, 60), ("kappa", None, 60), ("f1", "multilabel", 60), ("auc", None, 5)],
)
def test_every_task_has_a_report(metric, kind, n_rows):
    outcome = blend_members(*competition(metric, kind, n_rows=n_rows, n_members=2), QUICK)
    texts = Page(outcome).texts
    assert any(text.startswith("Errors by") for text in texts)
    assert not any("nan" in text.split() for text in texts)


def test_the_setting_that_drives_the_score_comes_first():
    rng = np.random.default_rng(0)
    drawn = rng.random((40, 2))
    members = [
        Member(str(at), None, settings={"idle": str(idle), "peak": str(peak), "same": "1"})
        for at, (idle, peak) in enumerate(drawn)
    ]
    scores = {str(at): -((peak - 0.5) ** 2) for at, peak in enumerate(drawn[:, 1])}
    peak, idle = tables.settings_that_mattered(members, scores)
    assert (peak.name, idle.name) == ("peak", "idle")
    assert idle.explained < 0.2 < 0.6 < peak.explained


def test_errors_by_class_equal_scikit_learns():
    outcome = blend_members(*competition("accuracy"), QUICK)
    found = sorted(tables.errors(outcome).rows)
    for column, function in ((2, recall_score), (3, precision_score)):
        expected = function(outcome.problem.train.labels, outcome.answers, average=None)
        assert [row[column] for row in found] == [f"{share:.1%}" for share in expected]


def test_the_size_curve_starts_at_the_best_member_and_ends_at_the_greedy_blend():
    problem, members = competition("rmse", n_rows=4000)
    outcome = blend_members(problem, members, QUICK)
    curve = diagnostics.size_curve(outcome)
    assert curve.held_out[0] == pytest.approx(min(outcome.member_scores.values()), rel=5e-3)
    assert curve.held_out[-1] == pytest.approx(outcome.methods["greedy"].score, rel=2e-3)


def test_members_that_share_only_the_truth_are_uncorrelated():
    problem, _ = competition("auc", n_rows=2000)
    guesses = np.random.default_rng(0).random((2, 2000, 1)) + problem.train.labels[:, None]
    members = [Member("a", guesses[0]), Member("b", guesses[1]), Member("twin", guesses[0])]
    found = diagnostics.error_correlations(
        blend_members(problem, members, QUICK), ["a", "b", "twin"]
    )
    assert found[0, 1:3] == pytest.approx([0, 1], abs=0.06)


def test_a_member_adds_what_the_blend_loses_without_it():
    problem, members = competition("mae", n_members=3)
    members[2] = replace(members[2], oof=members[2].oof[::-1])
    outcome = blend_members(problem, members, QUICK.model_copy(update={"method": "mean"}))

    def error(some):
        return np.abs(
            np.mean([one.oof[:, 0] for one in some], axis=0) - problem.train.labels
        ).mean()

    adds = diagnostics.contributions(outcome, ["m00", "m02"])
    assert adds["m00"] == pytest.approx(error(members[1:]) - error(members))
    assert adds["m02"] == pytest.approx(error(members[:2]) - error(members))


@pytest.mark.parametrize(
    ("chance", "by_group", "verdict"),
    [
        (0.6, False, "The test rows differ"),
        (0.8, False, "It finds no difference."),
        (0.8, True, "The test rows differ no more than new groups do"),
        (0.999, True, "The groups are too few or too distinct to show whether"),
    ],
)
def test_adversarial_validation_is_in_the_report_and_the_summary(
    chance, by_group, verdict, tmp_path
):
    shift = Shift(0.7, (0.65, 0.75), chance, chance < 0.7, (AWKWARD,), 60, 30, by_group)
    problem, members = competition("auc", n_rows=60, n_members=1)
    outcome = blend_members(replace(problem, shift=shift), members, QUICK)
    write_outputs(outcome, BlendResult.of(outcome, tmp_path, None))
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<b>0.700</b> (90% interval 0.650 to 0.750)" in page
    assert f"<b>{verdict}" in page
    assert AWKWARD not in page
    assert ("{{猫}}" in page) == shift.differs == bool(shift.warnings)
    assert json.loads((tmp_path / "summary.json").read_bytes())["shift"]["interval"] == [0.65, 0.75]
