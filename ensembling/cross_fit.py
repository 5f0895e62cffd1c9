"""Scoring blenders, and the choice between them, on rows that they were not fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembling.boxes.pages import are_pages, counts_of
from ensembling.metrics.base import Answers
from ensembling.parallel import in_parallel
from ensembling.pool import Pool
from ensembling.resampling import Resampler
from ensembling.rule import Rule, fit_rule
from ensembling.table import Scores, Truth

N_FOLDS = 5
WINNING_SHARE = 0.9
"""A later candidate replaces an earlier one if it is better in this share of paired draws."""
_N_DRAWS = 192


@dataclass(frozen=True)
class CrossFitted:
    """Predictions for labelled rows, each made by a rule that never saw that row's fold."""

    scores: Scores
    answers: Answers


def splits_groups(truth: Truth) -> bool:
    if truth.folds is None or truth.groups is None:
        return False
    fold_of_group = np.empty(truth.groups.max() + 1, np.int64)
    fold_of_group[truth.groups] = truth.folds
    return bool((fold_of_group[truth.groups] != truth.folds).any())


def blend_folds(truth: Truth, seed: int) -> NDArray[np.int64]:
    """At most five folds that keep groups whole: the members' own, merged, where those will do."""
    if truth.folds is not None and not splits_groups(truth):
        present, folds = np.unique(truth.folds, return_inverse=True)
        if len(present) >= 3:
            return folds % N_FOLDS
    # Dealing out in order of size or label keeps the folds alike.
    if truth.groups is not None and np.ptp(truth.groups):
        _, units, keys = np.unique(truth.groups, return_inverse=True, return_counts=True)
    else:
        labels = counts_of(truth.labels) if are_pages(truth.labels) else truth.labels
        units, keys = np.arange(len(truth)), labels.reshape(len(truth), -1)[:, 0]
    order = np.lexsort((np.random.default_rng(seed).random(len(keys)), keys))
    return np.asarray(np.argsort(order)[units] % N_FOLDS)


class CrossFit:
    """Fits each method to all the rows, and to the rows outside each fold.

    To score the choice among `candidates` as well, each fold's choice is made without that fold,
    which takes fits outside each pair of folds. The fit without folds i and j serves both.
    """

    def __init__(self, pool: Pool, candidates: Sequence[str], others: Sequence[str] = ()) -> None:
        self._pool, self._candidates = pool, candidates
        self.methods = list(dict.fromkeys([*candidates, *others]))
        self.folds = blend_folds(pool.truth, pool.options.seed)
        self._numbers = list(range(self.folds.max() + 1))
        self._can_choose = len(candidates) > 1 and len(self._numbers) > 2

        self._samples = {method: pool.sample(method) for method in self.methods}
        omitted: list[tuple[int, ...]] = [(), *combinations(self._numbers, 1)]
        omitted += combinations(self._numbers, 2) if self._can_choose else ()
        self._rules = dict(zip(omitted, in_parallel(self._fit, omitted), strict=True))

    def rule(self, method: str) -> Rule:
        """The method fitted to all the rows."""
        return self._rules[()][method]

    def of_method(self, method: str) -> CrossFitted:
        return self._predict({fold: self._rules[fold,][method] for fold in self._numbers})

    def of_choice(self) -> CrossFitted:
        choices = in_parallel(self.choose, self._numbers)
        return self._predict({fold: self._rules[fold,][one] for fold, one in enumerate(choices)})

    def choose(self, without: int | None = None) -> str:
        """The simplest candidate that no later one beats beyond noise, on all folds but one."""
        if not self._can_choose:
            return self._candidates[0]
        pool, hidden = self._pool, set() if without is None else {without}
        truth = pool.truth.take(self.folds != without)
        fits = {f: self._rules[*sorted({f, *hidden})] for f in self._numbers if f != without}
        tallies = [
            pool.metric.tally(
                pool.task, truth, self._predict({f: fits[f][method] for f in fits}).answers
            )
            for method in self._candidates
        ]
        resampler = Resampler(truth, pool.options.seed)
        draws = resampler.scores(tallies, [resampler.n_units], _N_DRAWS, predictive=False)[0]
        best = 0
        for challenger in range(1, len(draws)):
            lead = pool.metric.sign * (draws[challenger] - draws[best])
            if (lead > 0).sum() >= WINNING_SHARE * max(1, np.isfinite(lead).sum()):
                best = challenger
        return self._candidates[best]

    def _fit(self, omitted: tuple[int, ...]) -> dict[str, Rule]:
        kept, rules, rows = ~np.isin(self.folds, omitted), {}, None
        for method in self._candidates if len(omitted) > 1 else self.methods:
            sample = self._samples[method]
            if rows is None or rows.scale != sample.scale:
                rows = sample.rows(kept) if omitted else sample
            rules[method] = fit_rule(method, rows)
        return rules

    def _predict(self, rules: dict[int, Rule]) -> CrossFitted:
        """For the rows of these folds, in their order."""
        stacks = {sample.scale: sample.stack for sample in self._samples.values()}
        rows = [np.flatnonzero(self.folds == fold) for fold in rules]
        scores, answers = [], []
        for rule, some in zip(rules.values(), rows, strict=True):
            scores.append(rule.predict(stacks[rule.scale][np.ix_(np.array(rule.members), some)]))
            answers.append(rule.answers(scores[-1]))
        order = np.argsort(np.concatenate(rows), kind="stable")

        def joined(parts: list[Any]) -> Any:
            return np.concatenate(parts)[order]

        whole = joined(scores)
        return CrossFitted(whole, whole if answers[0] is scores[0] else joined(answers))
