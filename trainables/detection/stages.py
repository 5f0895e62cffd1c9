"""One round of a detector: train the proposer, train each classifier, and detect.

Each later round goes on from the one before, with the test pages as that one boxed them.
"""

import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from ensembling.boxes.pages import CONFIDENCE, LABEL, pages_of
from trainables import team
from trainables.data.dataset import Fold, Rows
from trainables.data.metadata import original_sizes
from trainables.detection import lessons
from trainables.detection.anchors import fit_sizes
from trainables.detection.classifier import ClassifierModel, owners_of
from trainables.detection.detector import Detector, load_classifier, load_proposer, raw_pages
from trainables.detection.page_model import PageModel, crops_a_page
from trainables.detection.proposer import ProposerModel
from trainables.detection.settings import FasterRcnnSettings, PageNetwork
from trainables.digests import seed_from
from trainables.families.base import Past, Stage
from trainables.loop import Training
from trainables.model import Batch, saved_weights
from trainables.units import Fitted, Unit

ASIDE = "aside"
"""The part of a `Detect` stage's predictions that is for the corrector."""
PAGES_A_YIELD = 32
_MOST_KEPT = 3000
"""Of a training page's proposals."""


class _Boxed(NamedTuple):
    rows: Rows
    boxes: list[Tensor]
    """(boxes, 5) for each page: the edges in stored pixels, and the label."""
    weights: np.ndarray


@dataclass
class _Train(Stage):
    settings: FasterRcnnSettings
    round: int
    place: int
    """In the round: 0 for the proposer, and from 1 for the classifiers."""

    @property
    def own(self) -> PageNetwork:
        return self.settings.classifier if self.place else self.settings.proposer

    @property
    def epochs(self) -> int:
        assert self.own.epochs != "auto"
        return max(
            1, round(self.own.epochs * (self.settings.pseudo_label.length if self.round else 1))
        )

    def identity(self) -> object:
        settings, shared = self.settings, {"pixels", "seed", "augment"}
        return (
            (self.round, self.place, settings.share_aside),
            self.own.model_dump(mode="json", exclude={"copies"}),
            settings.model_dump(mode="json", include=shared),
            self.round and settings.pseudo_label.model_dump(exclude={"rounds"}),
        )

    def start(self, fold: Fold) -> int:
        seed = seed_from(self.settings.seed, fold.number, self.round, self.place)
        torch.manual_seed(seed)
        return seed

    def same_in_last_round(self, past: Past) -> Unit:
        return past.earlier[-2 - self.settings.classifier.copies]

    def pages(self, fold: Fold, past: Past) -> _Boxed:
        fold = fold.split(share)[0] if (share := self.settings.share_aside) else fold
        rows, pages, weights = fold.train_rows, [*fold.train_labels], fold.train_weights
        if self.round:
            guesses, sure = (
                past.earlier[-1 - self.place].predictions("test"),
                self.settings.pseudo_label.sure,
            )
            pages += [boxes[boxes[:, CONFIDENCE] >= sure] for boxes in guesses]
            rows = np.concatenate([rows, fold.to_predict["test"]])
            weights = np.concatenate([weights, np.ones(len(guesses))])
        sizes, side = original_sizes(fold.metadata[rows]), fold.layout.shape[-1]
        stored = [lessons.stored_boxes(*page, side) for page in zip(pages, sizes, strict=True)]
        return _Boxed(rows, stored, weights)

    def train(
        self,
        model: PageModel,
        fold: Fold,
        past: Past,
        pages: _Boxed,
        teach: lessons.Teach,
        seed: int,
    ) -> Generator[float, None, Fitted]:
        own, n_labelled = (
            self.own,
            len(pages.rows) - bool(self.round) * len(fold.to_predict.get("test", ())),
        )
        assert own.precision != "auto"
        n_crops = crops_a_page(own, fold.layout)
        numbers = np.arange(len(pages.rows)).repeat(n_crops)
        examples = lessons.Cropped(
            partial(raw_pages, fold.inputs, fold.metadata),
            pages.rows[numbers],
            torch.from_numpy(numbers),
            torch.from_numpy(pages.weights[numbers]).float(),
            n_labelled * n_crops,
            min(n_labelled, len(pages.rows) - n_labelled) * n_crops,
            crop=partial(model.crops, augment=self.settings.augment),
            boxes=pages.boxes,
            teach=teach,
        )
        phase = lessons.phase_of(examples, model, own, self.epochs)
        losses = yield from Training(model, [phase], own.precision, False, seed).resuming(
            past.checkpoint
        )
        curves = {"classifier_loss" if self.place else "proposer_loss": losses}
        return Fitted({}, saved_weights(model), curves, 0.0, needs_earlier=self.place > 0)


class Propose(_Train):
    def fit(self, fold: Fold, past: Past) -> Generator[float, None, Fitted]:
        seed, pages = self.start(fold), self.pages(fold, past)
        if self.round:
            model = load_proposer(self.settings, fold.layout, self.same_in_last_round(past).weights)
        else:
            model, edges = ProposerModel(self.settings, fold.layout), torch.cat(pages.boxes).numpy()
            model.target.sizes.copy_(
                fit_sizes(edges[:, 2:4] - edges[:, :2], self.settings.proposer.anchors)
            )
        return (yield from self.train(model, fold, past, pages, lessons.find_these, seed))


class Classify(_Train):
    def fit(self, fold: Fold, past: Past) -> Generator[float, None, Fitted]:
        settings, own, pages = self.settings, self.settings.classifier, self.pages(fold, past)
        proposer = load_proposer(settings, fold.layout, past.earlier[-self.place].weights)
        seed = self.start(fold)
        if self.round:
            model = load_classifier(settings, fold.layout, self.same_in_last_round(past).weights)
        else:
            model = ClassifierModel(
                settings, fold.layout, torch.cat(pages.boxes)[:, LABEL].long().unique()
            )

        def propose(batch: Batch) -> np.ndarray:
            return pages_of(
                one.numpy() for one in proposer.propose(batch.prepared, own.least_score)
            )

        named: list[Tensor] = []
        for some in proposer.predict(
            partial(raw_pages, fold.inputs, fold.metadata), pages.rows, propose
        ):
            for proposals, true in zip(some, pages.boxes[len(named) :], strict=False):
                edges = torch.from_numpy(proposals[:: 1 + len(proposals) // _MOST_KEPT, :4])
                edges = torch.cat([edges, true[:, :4]]) if own.true_boxes else edges
                outputs = 1 + torch.searchsorted(model.target.classes.cpu(), true[:, LABEL].long())
                named.append(torch.column_stack([edges, owners_of(edges, true, outputs)]))
            if len(named) % PAGES_A_YIELD == 0:
                yield 0.0
        teach = partial(lessons.name_these, most=own.boxes)
        return (yield from self.train(model, fold, past, pages._replace(boxes=named), teach, seed))


@dataclass
class Detect(Stage):
    settings: FasterRcnnSettings
    cost = 0.05

    def identity(self) -> object:
        return "detect", self.settings.detect.model_dump()

    def fit(self, fold: Fold, past: Past) -> Generator[float, None, Fitted]:
        networks: Sequence[Unit] = past.earlier[-1 - self.settings.classifier.copies :]
        detector = Detector(self.settings, fold.layout, [unit.weights for unit in networks])
        parts = dict(fold.to_predict)
        if share := self.settings.share_aside:
            parts[ASIDE] = fold.split(share)[1].train_rows
        rows, found = np.concatenate([np.empty(0, np.int64), *parts.values()]), list[Tensor]()
        if saved := past.checkpoint.resume(lambda: {"found": found}):
            found = saved["found"]
        start, before = time.perf_counter(), len(found)
        for pages in detector.detect(fold.inputs, fold.metadata, rows[before:]):
            found += map(torch.from_numpy, pages)
            if len(found) < len(rows):  # So that a resumed stage has pages left to time.
                yield len(found) / len(rows)
        speed = (time.perf_counter() - start) * team.size() / max(1, len(rows) - before)
        each = np.split(
            pages_of(one.numpy() for one in found),
            np.cumsum([*map(len, parts.values())], dtype=int),
        )
        return Fitted(
            dict(zip(parts, each, strict=False)), safetensors.torch.save({}), {}, speed, True
        )
