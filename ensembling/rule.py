"""A fitted blend: a blender's formula, and what turns its output into scores and classes."""

from dataclasses import dataclass, replace

import numpy as np

from ensembling.blenders import BLENDERS
from ensembling.blenders.base import Formula, Sample
from ensembling.blenders.greedy import best_alone, best_members
from ensembling.blenders.stackers import fit_weights
from ensembling.inputs import Scale, to_logits, to_probabilities
from ensembling.metrics.base import Answers, Floats, Metric
from ensembling.table import Scores, Task
from ensembling.thresholds import fit_thresholds

_FLOOR = 1e-6
"""For log loss, the least that an average of probabilities gives to any class."""
_TEMPERATURE_VALUES = 2**20
"""Enough scores to fit one number to."""


@dataclass(frozen=True)
class Rule:
    task: Task
    metric: Metric
    scale: Scale
    members: tuple[int, ...]
    """The positions of the members that the formula reads, among those that were offered."""
    formula: Formula
    slope: Floats
    shift: Floats
    """The blend's logits become `slope * logits + shift`. For log loss, 1 / slope is the
    temperature."""
    thresholds: Floats | None = None

    def predict(self, stack: Floats) -> Scores:
        """From the (members, rows, columns) of `self.members` alone."""
        return self.finish(self.formula.predict(stack))

    def answers(self, scores: Scores) -> Answers:
        return self.metric.answers(self.task, scores, self.thresholds)

    def finish(self, blended: Floats) -> Scores:
        if self.scale == "boxes":
            return blended
        if self.task.kind != "multiclass":
            blended = blended.astype(np.float64)  # In single precision, sure scores tie at 1.
        if self.scale == "logits" or self.metric.judges == "probabilities":
            logits = self.logits(blended) * self.slope.astype(blended.dtype)
            return to_probabilities(self.task, logits + self.shift.astype(blended.dtype))
        if self.scale == "probabilities" and self.metric.judges == "classes":
            return np.clip(blended, 0, 1)
        return blended

    def logits(self, blended: Floats) -> Floats:
        return blended if self.scale == "logits" else to_logits(self.task, blended, _FLOOR)


def fit_rule(method: str, sample: Sample) -> Rule:
    """Everything that learns from labels happens here, on the sample's rows and no others."""
    blender, offered = BLENDERS[method], sample
    members = list(range(sample.n_members))
    limit = sample.options.max_members or blender.max_members
    too_slow = sample.time_shares is not None and sample.time_shares.sum() > 1
    if too_slow or (limit and limit < sample.n_members):
        members = best_members(sample, limit)
    elif blender.shortlist and blender.shortlist < sample.n_members:
        members = best_alone(sample, blender.shortlist)
    sample = sample.members(members)
    formula = blender.fit(sample)
    blended = formula.predict(sample.stack)
    if formula.is_linear:
        used = np.flatnonzero(formula.weights)
        members = [members[at] for at in used]
        formula = replace(formula, weights=formula.weights[used])

    task, metric = sample.task, sample.metric
    rule = Rule(task, metric, sample.scale, tuple(members), formula, np.ones(1), np.zeros(1))
    if metric.judges == "probabilities" and sample.options.temperature:
        return _with_temperature(rule, replace(sample, stack=blended[None]))
    if sample.ignores_shifts:
        return _on_common_scale(rule, blended, offered.stack.mean(axis=0))
    if sample.fits_thresholds:
        thresholds = fit_thresholds(metric, task, sample.truth, rule.finish(blended))
        return replace(rule, thresholds=thresholds)
    return rule


def _with_temperature(rule: Rule, blended: Sample) -> Rule:
    """A temperature is the weight of the blend taken as a single member, on logits."""
    share = _TEMPERATURE_VALUES / blended.stack.size
    if share < 1:
        rng = np.random.default_rng(blended.options.seed)
        blended = blended.rows(rng.random(len(blended.truth)) < share)
    on_logits = replace(blended, stack=rule.logits(blended.stack), scale="logits")
    return replace(rule, slope=fit_weights(on_logits).weights)


def _on_common_scale(rule: Rule, blended: Floats, plain: Floats) -> Rule:
    """Gives the blend the centre and spread of the plain mean, which leaves its AUC as it is.

    Cross-fitting pools rows from several fits. Were their scales to differ, the pooled AUC would
    be lower than any of theirs.
    """
    own, wanted = (values.std(axis=0, dtype=np.float64) for values in (blended, plain))
    slope = np.divide(wanted, own, out=np.ones_like(own), where=(own > 0) & (wanted > 0))
    shift = plain.mean(axis=0, dtype=np.float64) - slope * blended.mean(axis=0, dtype=np.float64)
    return replace(rule, slope=slope, shift=shift)
