"""The members on offer to a blend, stacked once on each scale that its blenders need."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ensembling.blenders import BLENDERS
from ensembling.blenders.base import Sample
from ensembling.errors import InputError, some_of
from ensembling.inputs import Inputs, Scale
from ensembling.metrics import METRICS
from ensembling.metrics.base import Floats
from ensembling.options import BlendOptions
from ensembling.table import Member, Problem


class Pool:
    """It holds the training labels only: those of the holdout and test rows never get here."""

    def __init__(self, problem: Problem, members: Sequence[Member], options: BlendOptions) -> None:
        self.task, self.truth = problem.task, problem.train
        self.metric = METRICS[problem.metric]
        self.members, self.options = members, options
        if self.task.kind == "detection":
            _check_fusing(options)
        self._shares = _time_shares(members, options.max_predict_ms)
        self._prepared: dict[Scale, tuple[Inputs, Sample]] = {}

    def sample(self, method: str) -> Sample:
        return self._prepare(method)[1]

    def inputs(self, method: str) -> Inputs:
        return self._prepare(method)[0]

    def _prepare(self, method: str) -> tuple[Inputs, Sample]:
        scale = self._scale(method)
        if scale not in self._prepared:
            scores = [member.oof for member in self.members]
            inputs = Inputs.fit(scale, scores)
            stack = inputs.stack(self.task, scores)
            sample = Sample(
                self.task, self.metric, self.truth, stack, scale, self.options, self._shares
            )
            self._prepared[scale] = inputs, sample
        return self._prepared[scale]

    @cached_property
    def _unbounded(self) -> list[str]:
        return [one.name for one in self.members if one.oof.min() < 0 or one.oof.max() > 1]

    def _scale(self, method: str) -> Scale:
        asked, by_order = self.options.inputs, self.metric.judges == "order"
        if self.task.kind == "detection":
            return "boxes"
        if self.task.predicts_values:
            if asked != "auto":
                raise InputError(
                    f"The members of this {self.task.kind} task predict values, which cannot be"
                    f" blended as {asked}. Leave `inputs` at auto."
                )
            return "values"
        if asked == "ranks" and not by_order:
            raise InputError(
                f"Ranks keep only the order of the rows, which suits auc but not"
                f" {self.metric.name}. Use logits or probabilities."
            )
        if self._unbounded and not (by_order and asked in ("auto", "ranks")):
            raise InputError(
                f"{self._unbounded[0]} has scores outside 0 to 1, so they are not probabilities."
                " Such scores can only be blended for auc, as ranks."
            )
        if asked != "auto":
            return asked
        if by_order:
            return "ranks" if self._unbounded else "logits"
        return BLENDERS[method].prefers


def _check_fusing(options: BlendOptions) -> None:
    suitable = [name for name, blender in BLENDERS.items() if blender.averages]
    for name in (options.method, *options.candidates):
        if name not in (*suitable, "auto", "all"):
            raise InputError(f"Boxes cannot be blended by {name}. Choose from {some_of(suitable)}.")
    if options.inputs != "auto":
        raise InputError(f"Boxes cannot be blended as {options.inputs}. Leave `inputs` at auto.")


def _time_shares(members: Sequence[Member], limit: float | None) -> Floats | None:
    if limit is None:
        return None
    if untimed := [member.name for member in members if member.predict_ms is None]:
        raise InputError(
            f"max_predict_ms needs each member's time, and {some_of(untimed)} has none."
        )
    times = np.array([member.predict_ms for member in members], float)
    if times.min() > limit:
        raise InputError(f"The quickest member takes {times.min():.3g} ms a row, over {limit:g}.")
    return np.asarray(times / limit)
