"""Collecting members one at a time, from files or runs, while checking that they agree."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ensembling.alignment import align, check_same_folds, find_id_column, text_columns
from ensembling.errors import InputError, some_of
from ensembling.joining import Rows, unique_ids
from ensembling.prediction_files import PARTS, Part, Predictions, ids_of, open_predictions
from ensembling.table import Member, Problem, Scores

Source = tuple[Path | Predictions, str]
"""Predictions or their file, and what to call them in messages."""


class Gathering:
    """Where the problem lacks folds or test ids, the first member that has them supplies them."""

    def __init__(
        self,
        problem: Problem,
        origin: str,
        *,
        check_folds: bool = True,
        test_origin: str | None = None,
    ) -> None:
        self._problem, self._check_folds, self._folds_origin = problem, check_folds, origin
        self._members: list[Member] = []
        self._by_position: list[str] = []
        self._test_order_is_given, self._test_orders_differ = problem.test_ids is not None, False
        self._test_without_ids: str | None = None
        origins = {"oof": origin, "test": test_origin or f"the test rows of {origin}"}
        self._rows = {
            part: Rows(ids, origins.get(part, f"the holdout of {origin}"))
            for part in PARTS
            if (ids := ids_of(problem, part)) is not None
        }

    def add(self, name: str, sources: Mapping[Part, Source], **details: Any) -> Member:
        scores: dict[str, Any] = {
            part: self._read(part, *source, is_run="run_id" in details)
            for part, source in sources.items()
            if part != "holdout" or part in self._rows
        }
        self._members.append(Member(name, **scores, **details))
        return self._members[-1]

    def finish(self, *notes: str) -> tuple[Problem, list[Member]]:
        without = [member.name for member in self._members if member.test is None]
        if without and "test" in self._rows:
            raise InputError(
                f"There are no test predictions for {some_of(without)}, so the blend could not"
                " make a submission. Add them, or leave those members out."
            )
        if self._by_position:
            notes += (
                f"There are no ids in {some_of(self._by_position, 3)}, so the rows were taken in"
                " order. Arrays' columns were taken as the classes in sorted order.",
            )
        return replace(self._problem, notes=(*self._problem.notes, *notes)), self._members

    def _read(self, part: Part, given: Path | Predictions, source: str, is_run: bool) -> Scores:
        if isinstance(given, Path):
            given = open_predictions(given, text_columns(self._problem))
        if part not in self._rows:
            self._take_test_ids(given, source)
        truth = self._problem.train
        # A run's files are ours, so a perfect score there is not a column of labels.
        labelled = truth if part == "oof" and not is_run else None
        aligned = align(given, source, self._problem, self._rows[part], labelled)
        if aligned.by_position:
            self._by_position.append(source)
        if part == "test" and not self._test_order_is_given:
            self._test_orders_differ |= aligned.reordered
            self._test_without_ids = source if aligned.by_position else self._test_without_ids
            if self._test_without_ids and self._test_orders_differ:
                raise InputError(
                    f"{self._test_without_ids} has no ids, and the other test files list theirs in"
                    " different orders. Add the ids, or give its order with --sample-submission."
                )
        if part == "oof" and aligned.folds is not None:
            if truth.folds is None:
                self._problem = replace(self._problem, train=replace(truth, folds=aligned.folds))
                self._folds_origin = source
            elif self._check_folds:
                check_same_folds(truth.folds, aligned.folds, truth.ids, self._folds_origin, source)
        return aligned.scores

    def _take_test_ids(self, given: Predictions, source: str) -> None:
        ids = np.arange(len(given)).astype(str).astype(object)
        if isinstance(given, pd.DataFrame) and (column := find_id_column(given, self._problem)):
            ids = unique_ids(given, column, source)
        self._problem = replace(self._problem, test_ids=ids)
        self._rows["test"] = Rows(ids, source)
