"""The metric as a loss over many candidate blends at once, for blenders that search."""

from dataclasses import replace

import numpy as np

from ensembling.blenders.base import Sample, weighted_sum
from ensembling.boxes.fusion import Votes
from ensembling.boxes.matching import MISSED, matches
from ensembling.inputs import to_probabilities
from ensembling.metrics.base import Floats, row_weights
from ensembling.metrics.point_f1 import BestCutF1
from ensembling.parallel import in_parallel
from ensembling.table import Task, Truth
from ensembling.thresholds import fit_thresholds

_CACHED_VALUES = 2**18
_PRODUCT_VALUES = 2**26


class Objective:
    """`averages_only` promises weights that are not negative and sum to one."""

    def __init__(self, sample: Sample, *, averages_only: bool) -> None:
        sample = _by_candidate(sample) if sample.scale == "boxes" else sample
        self._metric, self._scale = sample.metric, sample.scale
        self._task, truth, self.stack = sample.task, sample.truth, sample.stack
        self._thresholds = None
        if sample.fits_thresholds:
            # Refitting them for every candidate would cost a hundred times more for little.
            plain = self._scores(self.stack.mean(axis=0))
            self._thresholds = fit_thresholds(self._metric, self._task, truth, plain)
        elif averages_only and sample.scale == "probabilities":
            self._task, truth, self.stack = self._metric.shortcut(self._task, truth, self.stack)
        self._search = self._metric.searcher(self._task, truth)
        # Softmax and AUC are several times faster when each column is contiguous in memory.
        self._by_column = self.stack.shape[2] > 1 and self._metric.judges != "classes"
        if self._by_column:
            self.stack = np.ascontiguousarray(self.stack.swapaxes(1, 2))

    def _of_blends(self, blends: Floats) -> Floats:
        """The losses of blends laid out like the stack. An undefined score is the worst."""
        blends = blends.swapaxes(1, 2) if self._by_column else blends
        answers = self._metric.answers(self._task, self._scores(blends), self._thresholds)
        losses = -self._metric.sign * self._search(answers)
        return np.where(np.isnan(losses), np.inf, losses)

    def of_weights(self, weights: Floats) -> Floats:
        """The losses of (candidates, members). One product reads the members once for many."""
        losses: list[Floats] = []
        for some in self._batches(len(weights), _PRODUCT_VALUES):
            blends = weighted_sum(weights[some], self.stack)
            batches = [blends[few] for few in self._batches(len(blends))]
            worth_threads = len(batches) > 1 and blends[0].size > _CACHED_VALUES
            losses += (in_parallel if worth_threads else map)(self._of_blends, batches)
        return np.concatenate(losses)

    def of_additions(self, total: Floats, n_picked: int) -> Floats:
        """The loss of adding each member to an average whose sum so far is `total`."""
        losses = []
        for few in self._batches(len(self.stack)):
            blends = self.stack[few] + total
            blends *= 1 / (n_picked + 1)
            losses.append(self._of_blends(blends))
        return np.concatenate(losses)

    def _batches(self, n_candidates: int, n_values: int = _CACHED_VALUES) -> list[slice]:
        size = max(1, n_values // self.stack[0].size)
        return [slice(start, start + size) for start in range(0, n_candidates, size)]

    def _scores(self, blends: Floats) -> Floats:
        if self._scale != "logits":
            return blends
        if self._metric.judges != "order":
            return to_probabilities(self._task, blends)
        if self._task.kind != "multiclass":
            return blends
        # Log-probabilities have the same order, and spread more evenly over the AUC's bins.
        blends -= blends.max(axis=-1, keepdims=True)
        powers = np.maximum(blends, -60)
        blends -= np.log(np.exp(powers, out=powers).sum(axis=-1, keepdims=True))
        return blends


def _by_candidate(pages: Sample) -> Sample:
    """All members' boxes are clustered once, after which a fused confidence is a weighted sum."""
    equal, confidences, hits = np.full(pages.n_members, 1 / pages.n_members), [], []
    for true, by_member in zip(pages.truth.labels, pages.stack.T, strict=True):
        votes = Votes.of(by_member, equal)
        is_hit = matches(true, votes.candidates) != MISSED
        unfound = (0, len(true) - is_hit.sum())
        confidences.append(np.pad(votes.confidences.astype(np.float32), ((0, 0), unfound)))
        hits.append(np.pad(is_hit, unfound, constant_values=True))
    weights = np.repeat(row_weights(pages.truth), [len(page) for page in hits])
    # One more that no member proposes, so that there are rows even where all pages are empty.
    truth = Truth(np.empty(0, object), np.hstack([*hits, False]), weights=np.append(weights, 0))
    stack = np.pad(np.hstack(confidences), ((0, 0), (0, 1)))[..., None]
    return replace(
        pages,
        task=Task("binary", "hit"),
        metric=BestCutF1(),
        truth=truth,
        stack=stack,
        scale="values",
    )
