"""From pages to labelled boxes, with a trained proposer and any number of classifiers."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ensembling.blenders.mean import mean_of
from ensembling.boxes.pages import NO_BOXES, Boxes, Pages, pages_of, tidied
from ensembling.metrics.point_f1 import MOST_A_PAGE
from trainables.data.dataset import Rows
from trainables.data.layout import Layout
from trainables.data.metadata import original_sizes
from trainables.detection.classifier import NOTHING, ClassifierModel
from trainables.detection.proposer import ProposerModel
from trainables.detection.settings import FasterRcnnSettings
from trainables.model import Batch, read_weights


def load_proposer(settings: FasterRcnnSettings, layout: Layout, file: Path) -> ProposerModel:
    model = ProposerModel(settings, layout)
    model.load_state_dict(read_weights(file))
    return model


def load_classifier(settings: FasterRcnnSettings, layout: Layout, file: Path) -> ClassifierModel:
    state = read_weights(file)
    model = ClassifierModel(settings, layout, state["target.classes"])
    model.load_state_dict(state)
    return model


def raw_pages(inputs: NDArray[Any], metadata: NDArray[Any], rows: Rows) -> Batch:
    """On the CPU, since only a crop of each may be needed."""
    return Batch(torch.from_numpy(inputs[rows]), torch.from_numpy(metadata[rows]))


def suppressed(proposals: Tensor, overlap: float) -> Tensor:
    from ensembling.boxes.kernels import suppress

    is_kept = np.ones(len(proposals), bool)
    suppress(proposals.double().numpy(), overlap, is_kept)
    return proposals[torch.from_numpy(is_kept)]


class Detector:
    def __init__(self, settings: FasterRcnnSettings, layout: Layout, files: Sequence[Path]) -> None:
        """`files` has the proposer's weights, and then each classifier's."""
        self.settings, self.side = settings.detect, layout.shape[-1]
        self.proposer = load_proposer(settings, layout, files[0])
        self.classifiers = [load_classifier(settings, layout, file) for file in files[1:]]

    def detect(self, inputs: NDArray[Any], metadata: NDArray[Any], rows: Rows) -> Iterator[Pages]:
        """A few pages at a time. A team shares them."""
        return self.proposer.predict(
            lambda some: raw_pages(inputs, metadata, some), rows, self._pages
        )

    def _pages(self, batch: Batch) -> Pages:
        sizes = original_sizes(batch.metadata.numpy())
        each = []
        for scale in self.settings.scales:
            raw, side = batch.prepared, round(scale * self.side)
            raw = (
                raw
                if scale == 1
                else functional.interpolate(raw, side, mode="bilinear", antialias=True)
            )
            each.append(pages_of(map(self._page, raw, sizes, strict=True)))
        return mean_of(each)

    def _page(self, raw: Tensor, size: NDArray[Any]) -> Boxes:
        """Alone, so that no rounding depends on which pages come with it."""
        own = self.settings
        (proposals,) = self.proposer.propose(raw[None], own.least_score)
        edges, scores = suppressed(proposals, own.overlap)[: 2 * MOST_A_PAGE].split(4, dim=1)
        if not len(edges):
            return NO_BOXES
        labels, confidences = torch.zeros(len(edges)), scores[:, 0]
        is_kept = torch.ones(len(edges), dtype=torch.bool)
        if self.classifiers:
            chances = torch.stack([one.chances(raw, edges) for one in self.classifiers]).mean(dim=0)
            chances[:, NOTHING] = 0
            chance, output = chances.max(dim=1)
            classes = torch.cat([torch.zeros(1), self.classifiers[0].target.classes.cpu()])
            labels, is_kept = classes[output], (chance >= own.least_chance) & (output != NOTHING)
            confidences = (
                chance if own.confidence == "classifier" else (chance * confidences).sqrt()
            )
        found = np.column_stack(
            [edges.numpy() * np.tile(size / raw.shape[-1], 2), labels, confidences]
        )
        return tidied(found[is_kept.numpy()])
