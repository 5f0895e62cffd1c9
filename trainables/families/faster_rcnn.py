"""Detection as a chain: a proposer, classifiers, and perhaps a corrector. They share no layer."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ensembling.blenders.mean import mean_of
from ensembling.boxes.pages import Pages
from ensembling.errors import InputError
from trainables.data.dataset import Sizes
from trainables.data.layout import BOXED
from trainables.data.metadata import original_sizes
from trainables.detection.classifier import ClassifierModel
from trainables.detection.correcting import Correct
from trainables.detection.corrector import CorrectorModel
from trainables.detection.detector import Detector
from trainables.detection.page_model import crops_a_page
from trainables.detection.proposer import ProposerModel
from trainables.detection.settings import FasterRcnnSettings, PageNetwork
from trainables.detection.stages import Classify, Detect, Propose
from trainables.families.base import Allowance, Context, Cost, Family, Predictor, Stage
from trainables.model import Model, saved_weights
from trainables.timing import available_precisions, seconds_a_row
from trainables.training_settings import Precision

_MOST_EPOCHS = 200
_PROPOSER_SHARES = 0.25, 0.7
"""Of the time, where there are classes to tell apart and where there is only one."""
_WITH_CROPPING = 1.6
"""The timed step leaves out cutting and warping the crops."""
_PREDICTING_SHARE = 0.6
"""Of training on as many pixels, which may be in half precision."""
_CORRUPTING_SECONDS = 0.002
_FEWEST_PAGES_TO_CORRECT = 4


class FasterRcnn(Family[FasterRcnnSettings]):
    name = "faster_rcnn"
    settings = FasterRcnnSettings
    input_kinds = (BOXED,)

    def check(self, settings: FasterRcnnSettings, context: Context, has_test_rows: bool) -> None:
        if settings.pseudo_label.rounds and not has_test_rows:
            raise InputError("pseudo_label.rounds needs test images, and the data has none.")
        if not settings.classifier.copies and len(context.task.classes) > 1:
            raise InputError(
                f"classifier.copies is 0, so nothing could tell the {len(context.task.classes)} "
                "classes apart. Raise it, or set data.ignore_labels."
            )
        if settings.proposer.negative_iou > settings.proposer.positive_iou:
            raise InputError("proposer.negative_iou is above proposer.positive_iou.")

    def resolve(
        self,
        settings: FasterRcnnSettings,
        context: Context,
        sizes: Sizes,
        allowance: Allowance,
        timings: Path,
    ) -> FasterRcnnSettings:
        if settings.corrector.epochs and sizes.train < _FEWEST_PAGES_TO_CORRECT:
            raise InputError(
                f"the corrector needs {_FEWEST_PAGES_TO_CORRECT} training pages in a fold."
            )
        first = (
            _PROPOSER_SHARES[len(context.task.classes) == 1] if settings.classifier.copies else 1
        )
        shares = {"proposer": first, "classifier": (1 - first) / max(1, settings.classifier.copies)}
        seconds = min(
            allowance.first_stage or math.inf,
            (allowance.all_stages or math.inf) / _lengths(settings, sizes),
        )
        seconds -= _corrector_cost(settings, context, sizes, timings).seconds
        resolved = {}
        for name, network in _networks(settings, context, timings).items():
            own = network.own
            precisions = available_precisions() if own.precision == "auto" else [own.precision]
            precision = (
                min(precisions, key=network.page_seconds) if precisions[1:] else precisions[0]
            )
            epochs = _MOST_EPOCHS if own.epochs == "auto" else own.epochs
            if own.epochs == "auto" and math.isfinite(seconds):
                pages = shares[name] * seconds / network.page_seconds(precision)
                affordable = (pages - _predicting(settings, sizes)) / sizes.train
                epochs = max(1, min(epochs, math.floor(affordable / (1 - settings.share_aside))))
            resolved[name] = own.model_copy(update={"epochs": epochs, "precision": precision})
        return settings.model_copy(update=resolved)

    def is_cut(self, asked: FasterRcnnSettings, resolved: FasterRcnnSettings) -> bool:
        used = ("proposer", "classifier")[: 1 + bool(asked.classifier.copies)]
        epochs = ((getattr(asked, name).epochs, getattr(resolved, name).epochs) for name in used)
        return any(wanted == "auto" and given != _MOST_EPOCHS for wanted, given in epochs)

    def stages(self, settings: FasterRcnnSettings, context: Context) -> Sequence[Stage]:
        stages: list[Stage] = []
        for number in range(1 + settings.pseudo_label.rounds):
            copies = range(1, 1 + settings.classifier.copies)
            trained = [
                Propose(settings, number, 0),
                *(Classify(settings, number, at) for at in copies),
            ]
            for stage in trained:
                stage.cost = (
                    _arithmetic(stage.own)
                    * stage.epochs
                    / _arithmetic(settings.proposer)
                    / Propose(settings, 0, 0).epochs
                )
            stages += [*trained, Detect(settings)]
        return [*stages, Correct(settings)] if settings.corrector.epochs else stages

    def cost(
        self, settings: FasterRcnnSettings, context: Context, sizes: Sizes, timings: Path
    ) -> Cost:
        seconds, stored, rounds = 0.0, 0, 1 + settings.pseudo_label.rounds
        for network in _networks(settings, context, timings).values():
            own, copies = network.own, getattr(network.own, "copies", 1)
            assert own.epochs != "auto"
            assert own.precision != "auto"
            pages = (
                own.epochs * sizes.train * _lengths(settings, sizes) * (1 - settings.share_aside)
            )
            pages += rounds * _predicting(settings, sizes)
            seconds += copies * pages * network.page_seconds(own.precision)
            stored += copies * rounds * len(saved_weights(network.model))
        last = _corrector_cost(settings, context, sizes, timings)
        return Cost(
            sizes.folds * (seconds + last.seconds), sizes.folds * (stored + last.stored_bytes)
        )

    def load(
        self, settings: FasterRcnnSettings, context: Context, folds: Sequence[Sequence[Path]]
    ) -> Predictor:
        n_networks, text = 1 + settings.classifier.copies, settings.corrector
        detectors = [Detector(settings, context.layout, files[:n_networks]) for files in folds]
        correctors = [CorrectorModel.load(text, files[-1]) for files in folds if text.epochs]

        def predict(raw: NDArray[Any], metadata: NDArray[Any], _: object) -> Pages:
            rows, sizes = np.arange(len(raw)), original_sizes(metadata)
            each = [np.concatenate([*one.detect(raw, metadata, rows)]) for one in detectors]
            corrected = [
                one.correct(pages, sizes) for one, pages in zip(correctors, each, strict=False)
            ]
            return mean_of(corrected or each)

        return predict


class _Timed:
    def __init__(self, own: PageNetwork, model: Model, context: Context, timings: Path) -> None:
        self.own, self.model, self._timings = own, model, timings
        self._crops = crops_a_page(own, context.layout)

    def page_seconds(self, precision: Precision) -> float:
        own = self.own
        crop = seconds_a_row(
            self.model, own.batch_size, precision, False, self._timings, own.optimiser
        )
        return _WITH_CROPPING * self._crops * crop


def _networks(settings: FasterRcnnSettings, context: Context, timings: Path) -> dict[str, _Timed]:
    """Those that are in use, by their section."""
    models: dict[str, Model] = {"proposer": ProposerModel(settings, context.layout)}
    if settings.classifier.copies:
        classes = torch.arange(len(context.task.classes))
        models["classifier"] = ClassifierModel(settings, context.layout, classes)
    return {
        name: _Timed(getattr(settings, name), one, context, timings) for name, one in models.items()
    }


def _lengths(settings: FasterRcnnSettings, sizes: Sizes) -> float:
    """The work of all rounds, beside that of the first."""
    pseudo = settings.pseudo_label
    return 1 + pseudo.rounds * pseudo.length * (1 + min(1, sizes.test / sizes.train))


def _predicting(settings: FasterRcnnSettings, sizes: Sizes) -> float:
    """A round's, in pages trained on. A classifier needs the training pages' proposals too."""
    area = sum(scale**2 for scale in settings.detect.scales)
    return _PREDICTING_SHARE * (area * sizes.predicted + settings.classifier.copies * sizes.train)


def _corrector_cost(
    settings: FasterRcnnSettings, context: Context, sizes: Sizes, timings: Path
) -> Cost:
    """Of one fold."""
    if not (own := settings.corrector).epochs:
        return Cost(0, 0)
    model = CorrectorModel(own, torch.arange(len(context.task.classes)))
    speed = seconds_a_row(model, own.batch_size, "float32", False, timings, own.optimiser)
    return Cost(own.epochs * sizes.train * (speed + _CORRUPTING_SECONDS), len(saved_weights(model)))


def _arithmetic(own: PageNetwork) -> float:
    """In proportion to an epoch's, near enough for showing progress."""
    return own.width**2 * (1 + sum(own.blocks))
