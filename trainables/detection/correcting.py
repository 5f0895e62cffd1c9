"""The stage that trains the corrector, and decides whether to use it.

The detector never saw the pages set aside. Every other one of them measures its errors, and the
rest, whose text the corrector does not learn either, judge the correction.
"""

import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ensembling.boxes.pages import LABEL, Boxes, Pages, joined, pages_of, tidied
from ensembling.metrics.point_f1 import PointF1, f1_of, page_terms
from trainables import team
from trainables.batches import Examples, Lesson
from trainables.data.dataset import Fold, Rows
from trainables.data.metadata import original_sizes
from trainables.detection.corrector import CorrectorModel, cut_at
from trainables.detection.error_model import NONE, ErrorModel
from trainables.detection.language_models import NOTHING, PAD
from trainables.detection.lessons import phase_of
from trainables.detection.settings import FasterRcnnSettings
from trainables.detection.stages import ASIDE, PAGES_A_YIELD
from trainables.digests import seed_from
from trainables.families.base import Past, Stage
from trainables.loop import Training
from trainables.model import Batch, saved_weights
from trainables.units import Fitted

INCLUSIONS = (0, 0.25, 0.5, 0.75, 0.9)
_THRESHOLDS = list(product(INCLUSIONS, (*INCLUSIONS, 1)))
_FIRST_SHIFT_WEIGHT, _FALL_AN_EPOCH, _LAST_SHIFT_WEIGHT = 3, 0.5, 1e-4


@dataclass(frozen=True, kw_only=True)
class Texts(Examples):
    """A random window of each page, corrupted anew at every reading."""

    model: CorrectorModel
    errors: ErrorModel
    pages: Pages
    sizes: NDArray[Any]
    shift_weight: float = 0

    def epoch(
        self, batch_size: int, rng: np.random.Generator, first: int = 0, number: int = 0
    ) -> Iterator[Lesson]:
        weight = max(_LAST_SHIFT_WEIGHT, _FIRST_SHIFT_WEIGHT - _FALL_AN_EPOCH * number)
        return Examples.epoch(replace(self, shift_weight=weight), batch_size, rng, first, number)

    def lesson(self, places: Rows) -> Lesson:
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        windows = (self._window(self.pages[at], self.sizes[at], rng) for at in places)
        texts, wanted = (
            pad_sequence([*some], True, PAD).to(team.device())
            for some in zip(*windows, strict=True)
        )
        weights = self.weights[torch.from_numpy(places)].to(team.device())
        return Lesson(Batch(texts, wanted[..., 0].long()), wanted, weights)

    def _window(
        self, boxes: Boxes, size: NDArray[Any], rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        model, page = self.model, self.errors.corrupt(boxes, size, rng)
        start = rng.integers(max(0, len(page.labels) - model.settings.window) + 1)
        at = slice(start, start + model.settings.window)
        present = (
            model.tokens(page.true_labels),
            page.shifts,
            self.shift_weight * (page.true_labels != NONE),
        )
        missed = model.tokens(page.missed_labels), page.missed_offsets, page.missed_labels != NONE
        steps = np.stack([np.column_stack(present), np.column_stack(missed)], axis=1)[at]
        end = np.tile([NOTHING, 0, 0, 0], (1, 2, 1))
        wanted = torch.from_numpy(np.concatenate([end, steps, end])).float()
        return model.text(page.labels[at], page.confidences[at], page.places[at]), wanted


@dataclass
class Correct(Stage):
    settings: FasterRcnnSettings
    cost = 0.2

    def identity(self) -> object:
        return "correct", self.settings.corrector.model_dump(mode="json")

    def fit(self, fold: Fold, past: Past) -> Generator[float, None, Fitted]:
        own, detected = self.settings.corrector, past.earlier[-1]
        most, aside = fold.split(own.share)
        true, found, sizes = (
            aside.train_labels,
            detected.predictions(ASIDE),
            original_sizes(fold.metadata),
        )
        errors = ErrorModel(
            true[::2], found[::2], sizes[aside.train_rows[::2]], len(fold.task.classes)
        )
        rows = np.concatenate([most.train_rows, aside.train_rows[::2]])
        pages = np.concatenate([most.train_labels, true[::2]])

        torch.manual_seed(seed := seed_from(self.settings.seed, fold.number, "correct"))
        model = CorrectorModel(own, torch.from_numpy(joined(pages)[:, LABEL]).long().unique())
        ones = torch.ones(len(rows))
        texts = Texts(
            _unused,
            rows,
            ones,
            ones,
            len(rows),
            model=model,
            errors=errors,
            pages=pages,
            sizes=sizes[rows],
        )
        phase = phase_of(texts, model, own, own.epochs)
        losses = yield from Training(model, [phase], "float32", False, seed).resuming(
            past.checkpoint
        )

        def terms(pages: Sequence[Boxes]) -> NDArray[Any]:
            return (
                page_terms(true, PointF1().answers(fold.task, pages_of(pages)))
                * aside.train_weights
            )

        opinions = list(map(model.opinion, found, sizes[aside.train_rows], strict=True))
        corrected = np.array([terms([one.page(*pair) for one in opinions]) for pair in _THRESHOLDS])
        plain = np.array(
            [terms([tidied(cut_at(page, cut)) for page in found]) for cut in INCLUSIONS]
        )
        gain = cross_fitted_f1(corrected) - cross_fitted_f1(plain)
        if gain > 0 or own.apply == "always":
            best = _THRESHOLDS[f1_of(corrected.sum(axis=2).T).argmax()]
            model.target.thresholds.copy_(torch.tensor(best, dtype=torch.float64))

        start, predictions = time.perf_counter(), {}
        for part, some in fold.to_predict.items():
            predictions[part] = pages = detected.predictions(part).copy()
            for first in range(0, len(some), PAGES_A_YIELD):
                at = slice(first, first + PAGES_A_YIELD)
                pages[at] = model.correct(pages[at], sizes[some[at]])
                if first:
                    yield 1.0
        speed = (time.perf_counter() - start) / max(1, sum(map(len, predictions.values())))
        curves = {"corrector_loss": losses, "correction_gain": [gain]}
        return Fitted(predictions, saved_weights(model), curves, speed, needs_earlier=True)


def cross_fitted_f1(terms: NDArray[Any]) -> float:
    """From (options, 2, pages). Each judging page takes the option that is best on all others."""
    others = terms.sum(axis=2, keepdims=True) - terms
    chosen = f1_of(others.swapaxes(0, 1)).argmax(axis=0)
    return float(f1_of(terms[chosen, :, np.arange(len(chosen))][1::2].sum(axis=0)))


def _unused(_: Rows) -> Batch:
    raise NotImplementedError("Texts are made from the labels, and no image is fetched.")
