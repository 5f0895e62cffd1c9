"""Blending from start to finish, in memory: members in, a scored blend out."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ensembling.blenders import BLENDERS
from ensembling.boxes.pages import are_pages
from ensembling.cross_fit import CrossFit, splits_groups
from ensembling.errors import InputError, look_up, some_of
from ensembling.leaderboard import FEW_GROUPS, Leaderboard, simulate
from ensembling.metrics import METRICS
from ensembling.metrics.base import Answers, constant_scores
from ensembling.options import BlendOptions
from ensembling.parallel import in_parallel
from ensembling.pool import Pool
from ensembling.saved_blend import Blend
from ensembling.submission import Layout
from ensembling.table import Member, Problem, Scores, Task, Truth

BLEND = "blend"
_USUAL_CANDIDATES = ("mean", "greedy", "weights")
_MOST_ON_BOARD = 50


@dataclass(frozen=True)
class MethodScore:
    """How one blender did."""

    blend: Blend
    score: float
    """Cross-fitted."""
    in_sample: float


@dataclass(frozen=True)
class Outcome:
    problem: Problem
    members: Sequence[Member]
    pool: Pool
    method: str
    """The blender that was asked for or chosen."""
    methods: dict[str, MethodScore]
    member_scores: dict[str, float]
    """Best first."""
    oof: Scores
    """Cross-fitted, the choice of method included."""
    answers: Answers
    leaderboard: Leaderboard
    """Its first standing is the blend's."""

    @property
    def blend(self) -> Blend:
        return self.methods[self.method].blend

    @property
    def score(self) -> float:
        return self.leaderboard.standings[0].score

    def predict(self, part: str, candidate: str = BLEND) -> Scores | None:
        """A blend's or a member's scores for the `oof`, `test` or `holdout` rows, if it has any."""
        by_name: dict[str, Scores | None] = {m.name: getattr(m, part) for m in self.members}
        if candidate in by_name:
            return by_name[candidate]
        blend = self.blend if candidate == BLEND else self.methods[candidate].blend
        scores = [one for name in blend.members if (one := by_name[name]) is not None]
        return blend.predict(scores) if len(scores) == len(blend.members) else None

    def submission(self, candidate: str = BLEND) -> pd.DataFrame | None:
        ids, scores = self.problem.test_ids, self.predict("test", candidate)
        if ids is None or scores is None:
            return None
        if candidate in self.member_scores:
            return self.blend.layout.frame(ids, scores)
        blend = self.blend if candidate == BLEND else self.methods[candidate].blend
        return blend.submission(ids, scores)

    def unseen_score(self, part: str) -> float | None:
        """The finished blend's score on the `holdout` or `test` rows, if their labels are known."""
        problem = self.problem
        truth = problem.holdout if part == "holdout" else problem.solution
        if truth is None or (scores := self.predict(part)) is None:
            return None
        if part == "test" and problem.test_ids is not None:
            scores = scores[pd.Index(problem.test_ids).get_indexer(pd.Index(truth.ids))]
        return _score(self.blend, truth, scores)

    @property
    def notes(self) -> list[str]:
        return [*self.problem.notes, *_warnings(self)]


def blend_members(problem: Problem, members: Sequence[Member], options: BlendOptions) -> Outcome:
    task, truth, metric = problem.task, problem.train, METRICS[problem.metric]
    layout = Layout.of(problem)
    # The leaderboard names blends by their method, so a member may not go by such a name.
    members = [
        replace(one, name=f"{one.name} (member)") if one.name in (BLEND, *BLENDERS) else one
        for one in members
    ]
    candidates, others = _methods(options, len(members), task)
    known = dict.fromkeys([BLEND, *candidates, *others, *(member.name for member in members)])
    for name in options.public_scores:
        look_up(known, name, "member or blend, for a public score, named")
    scores = in_parallel(lambda member: metric.score(task, truth, member.oof), members)
    if len(truth) < 2 or np.isnan(scores).all():
        raise InputError(f"There are too few rows or classes to compute {metric.name}.")
    order = np.argsort(-metric.sign * np.array(scores), kind="stable")

    pool = Pool(problem, members, options)
    fits = CrossFit(pool, candidates, others)
    method, chosen = fits.choose(), fits.of_choice()
    tallies = {BLEND: metric.tally(task, truth, chosen.answers)}
    methods = {}
    for name in fits.methods:
        rule, answers = fits.rule(name), fits.of_method(name).answers
        tally = metric.tally(task, truth, answers)
        used = [members[at] for at in rule.members]
        inputs = pool.inputs(name).take(rule.members)
        blend = Blend([one.name for one in used], inputs, rule, layout, problem.id_column)
        in_sample = _score(
            blend, truth, rule.predict(pool.sample(name).members(rule.members).stack)
        )
        methods[name] = MethodScore(blend, tally.score(), in_sample)
        # Where the folds chose differently, the chosen method also competes on its rivals' terms.
        if name != method or not _are_equal(answers, chosen.answers):
            tallies[name] = tally
    for place, at in enumerate(order):
        if place < _MOST_ON_BOARD or members[at].name in options.public_scores:
            answers = metric.answers(task, members[at].oof)
            tallies[members[at].name] = metric.tally(task, truth, answers)

    seen = {BLEND if name == method else name: one for name, one in options.public_scores.items()}
    n_test = options.test_size or len(truth if problem.test_ids is None else problem.test_ids)
    options = options.model_copy(update={"public_scores": seen})
    board = simulate(metric, truth, tallies, n_test, options, alike=(BLEND, method))
    ranked = {members[at].name: scores[at] for at in order}
    return Outcome(
        problem, members, pool, method, methods, ranked, chosen.scores, chosen.answers, board
    )


def _methods(options: BlendOptions, n_members: int, task: Task) -> tuple[list[str], list[str]]:
    """The candidates for the blend, and the methods that are only scored beside them."""
    if options.method not in ("auto", "all"):
        return [options.method], []
    able = [name for name, one in BLENDERS.items() if one.averages or task.kind != "detection"]
    wanted = dict.fromkeys([*_USUAL_CANDIDATES, *options.candidates] if n_members > 1 else ["mean"])
    return [name for name in wanted if name in able], able * (options.method == "all")


def _are_equal(first: Answers, second: Answers) -> bool:
    return (
        all(map(np.array_equal, first, second, strict=True))
        if are_pages(first)
        else np.array_equal(first, second)
    )


def _score(blend: Blend, truth: Truth, scores: Scores) -> float:
    return blend.rule.metric.tally(blend.task, truth, blend.rule.answers(scores)).score()


def _is_reversed(truth: Truth, member: Member) -> bool:
    """Beyond what chance would give."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return bool(np.corrcoef(truth.labels, member.oof[:, 0])[0, 1] < -4 / np.sqrt(len(truth)))


def _beats_a_constant(outcome: Outcome) -> bool:
    task, truth, metric = outcome.pool.task, outcome.pool.truth, outcome.pool.metric
    with suppress(InputError):  # A user's metric may refuse it.
        constant = metric.score(task, truth, constant_scores(task, truth))
        if metric.sign * outcome.score <= metric.sign * constant:
            return False
    return True


def _warnings(outcome: Outcome) -> Iterator[str]:
    truth, board = outcome.problem.train, outcome.leaderboard
    n_groups = len(truth) if truth.groups is None else len(np.unique(truth.groups))
    if n_groups < FEW_GROUPS:
        unit = "row" if truth.groups is None else "group"
        yield f"The interval is rough: it rests on only {n_groups} {unit}{'s' * (n_groups > 1)}."
    if outcome.problem.task.kind == "detection" and outcome.score == 0:
        yield "No box was found. A detector may need more epochs; a file, other coordinates."
    if splits_groups(truth):
        yield (
            "Some groups lie in several of the members' folds. If the test set has other groups,"
            " every score here is too good."
        )
    if outcome.problem.task.kind == "binary" and all(
        _is_reversed(truth, m) for m in outcome.members
    ):
        negative, positive = outcome.problem.task.classes
        yield (
            f"Every member scores {negative!r} higher than {positive!r}. Predictions should be"
            f" the probability of {positive!r}."
        )
    elif outcome.problem.task.kind != "detection" and not _beats_a_constant(outcome):
        yield "The blend is no better than a constant. Its members may need more training."
    if outcome.problem.holdout is not None:
        used = (one for one in outcome.members if one.name in outcome.blend.members)
        if without := [one.name for one in used if one.holdout is None]:
            yield f"There is no holdout score, as {some_of(without)} did not predict those rows."
    if outcome.blend.rule.scale == "ranks" and outcome.pool.options.inputs == "auto":
        yield "Some members' scores are not probabilities, so the members were blended as ranks."
    for standing in board.standings:
        if standing.public_is_odd:
            yield (
                f"The public score of {standing.name}, {standing.public_score:g}, is further from"
                " its estimate than sampling explains. The test data may differ from the training"
                " data, which the simulation does not model."
            )
