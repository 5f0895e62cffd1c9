"""Filling the report's template."""

import math
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined

from ensembling import diagnostics
from ensembling.cross_fit import WINNING_SHARE
from ensembling.figures import decimals_for
from ensembling.labels import to_levels
from ensembling.outcome import Outcome
from ensembling.report import charts, tables
from ensembling.report.drawn_pages import drawn_pages

if TYPE_CHECKING:
    from ensembling.outputs import BlendResult

_MOST_LISTED = 60
_MOST_CORRELATED = 16
_MOST_RIDGES = 12
_MOST_SETTINGS = 6


def render_report(outcome: Outcome, result: BlendResult) -> str:
    metric, board, rule = outcome.pool.metric, outcome.leaderboard, outcome.blend.rule
    by_name = {member.name: member for member in outcome.members}
    names = list(dict.fromkeys([*result.members, *outcome.member_scores]))[:_MOST_LISTED]
    correlations = diagnostics.error_correlations(outcome, names)
    ranked = sorted(
        range(len(board.standings)), key=lambda at: -metric.sign * board.standings[at].score
    )
    settings = tables.settings_that_mattered(outcome.members, outcome.member_scores)
    thresholds = None if rule.task.kind == "multiclass" else rule.thresholds

    with charts.chart_style():
        ridges = [at for place, at in enumerate(ranked) if place < _MOST_RIDGES or at == 0]
        drawn = {
            "private": charts.private_boards(board, ridges, metric.name),
            "public": charts.public_against_private(board, metric.name),
            "size": charts.score_against_size(diagnostics.size_curve(outcome), metric.name),
            "settings": [
                charts.setting_against_score(one, metric.name) for one in settings[:_MOST_SETTINGS]
            ],
            "curves": charts.training_curves([by_name[name] for name in names]),
        }

    decimals = decimals_for(result.interval)

    def figure(value: float | None, sign: str = "", extra: int = 0) -> str:
        if value is None or math.isnan(value):
            return ""
        return f"{value:{sign}.{decimals + extra}f}"

    environment = Environment(
        loader=PackageLoader("ensembling.report", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["figure"] = figure
    return environment.get_template("report.html.jinja").render(
        outcome=outcome,
        result=result,
        metric=metric,
        options=outcome.pool.options,
        truth=outcome.problem.train,
        board=board,
        rule=rule,
        thresholds=[] if thresholds is None else to_levels(rule.task, thresholds).tolist(),
        standings=[board.standings[at] for at in ranked],
        members=[by_name[name] for name in names],
        adds=diagnostics.contributions(outcome, [name for name in names if name in result.members]),
        with_blend=correlations[-1],
        between=correlations[:-1, :-1][:_MOST_CORRELATED, :_MOST_CORRELATED],
        errors=tables.errors(outcome),
        charts=drawn,
        pages=drawn_pages(outcome),
        winning_share=WINNING_SHARE,
        fewest_for_settings=tables.FEWEST_FOR_SETTINGS,
    )
