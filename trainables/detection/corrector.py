"""A language model with what turns pages into its texts, and its answers into corrected pages."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ensembling.boxes.pages import CONFIDENCE, LABEL, Boxes, Pages, centres, pages_of, tidied
from ensembling.boxes.reading_order import on_a_whole_page, reading_order
from trainables import team
from trainables.detection.error_model import NONE
from trainables.detection.language_models import (
    DESIGNS,
    END,
    N_RESERVED,
    NOTHING,
    PAD,
    START,
    LanguageModel,
)
from trainables.detection.settings import Corrector
from trainables.model import Batch, Model, read_weights
from trainables.targets import Target
from trainables.transforms.base import Front, Unchanged

_TRUSTED = 0.9
_MISSED_OFFSET_WEIGHT = 5
_USUAL_CUT = 0.5


class TextTarget(Target):
    """What is wanted is (rows, steps, 2, 4): a token, an offset, and the offset's weight."""

    classes: Tensor
    thresholds: Tensor
    """For including a box, and for adding one. They are NaN where correction is off."""

    def __init__(self, classes: Tensor) -> None:
        super().__init__(N_RESERVED + len(classes) + 2)
        self.register_buffer("classes", classes)
        self.register_buffer("thresholds", torch.full((2,), torch.nan, dtype=torch.float64))

    def loss(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        tokens, offsets, weights = wanted[..., 0].long(), wanted[..., 1:3], wanted[..., 3]
        naming = functional.cross_entropy(
            outputs[..., :-2].movedim(3, 1), tokens, ignore_index=PAD, reduction="none"
        )
        present, missed = (outputs[..., -2:] - offsets).unbind(2)
        smooth = functional.smooth_l1_loss(missed, torch.zeros_like(missed), reduction="none")
        placing = torch.stack([present.square(), _MISSED_OFFSET_WEIGHT * smooth], dim=2).mean(dim=3)
        n_steps = (tokens[..., 0] != PAD).sum(dim=1).clamp_min(1)
        return (naming + weights * placing).sum(dim=(1, 2)) / n_steps


@dataclass(frozen=True)
class Opinion:
    """A page as the language model would have it, before any threshold."""

    relabelled: Boxes
    additions: Boxes

    def page(self, inclusion: float, addition: float) -> Boxes:
        """Confidences are stretched so that each threshold lands on the usual cut."""
        added = self.additions[self.additions[:, CONFIDENCE] > addition]
        return tidied(np.vstack([cut_at(self.relabelled, inclusion), cut_at(added, addition)]))


def cut_at(boxes: Boxes, threshold: float) -> Boxes:
    knots = [-1e-9, threshold, 1 + 1e-9], [0, _USUAL_CUT, 1]
    return np.column_stack([boxes[:, :CONFIDENCE], np.interp(boxes[:, CONFIDENCE], *knots)])


class CorrectorModel(Model):
    network: LanguageModel
    target: TextTarget

    def __init__(self, settings: Corrector, classes: Tensor) -> None:
        front = Front()
        front.shape = (settings.window + 2, 4)
        network = DESIGNS[settings.design](settings, N_RESERVED + len(classes))
        super().__init__(front, Unchanged(0), network, TextTarget(classes), tta=1)
        self.settings, self._classes = settings, classes.numpy()
        self.to(team.device())

    @classmethod
    def load(cls, settings: Corrector, file: Path) -> CorrectorModel:
        state = read_weights(file)
        model = cls(settings, state["target.classes"])
        model.load_state_dict(state)
        return model

    def forward(self, inputs: Tensor, metadata: Tensor) -> Tensor:
        outputs: Tensor = self.network(inputs, metadata)
        return outputs

    def stand_in(self, rows: int) -> tuple[Batch, Tensor]:
        wanted = torch.ones(rows, self.front.shape[0], 2, 4)
        return Batch(torch.ones(rows, *self.front.shape), wanted[..., 0].long()), wanted

    def tokens(self, labels: NDArray[Any]) -> NDArray[np.int64]:
        return np.where(
            labels == NONE, NOTHING, N_RESERVED + np.searchsorted(self._classes, labels)
        )

    def text(self, labels: NDArray[Any], confidences: NDArray[Any], places: NDArray[Any]) -> Tensor:
        steps = np.column_stack([self.tokens(labels), confidences, places])
        return torch.from_numpy(np.vstack([[START, 1, 1, 0], steps, [END, 1, 0, 1]])).float()

    @torch.no_grad()
    def opinion(self, boxes: Boxes, size: NDArray[Any]) -> Opinion:
        if not len(boxes):
            return Opinion(boxes, boxes)
        boxes = boxes[reading_order(boxes, size)]
        labels, confidences, places = boxes[:, LABEL], boxes[:, CONFIDENCE], centres(boxes) / size
        self.eval()
        read = []
        for at in np.array_split(np.arange(len(boxes)), -(-len(boxes) // self.settings.window)):
            text = self.text(labels[at], confidences[at], places[at]).to(team.device())
            read.append(self.network.read(text[None])[0, 1:-1, :, NOTHING:-2].softmax(dim=2))
        chances, outputs = (one.cpu().numpy().T for one in torch.cat(read).max(dim=2))
        guesses = np.append(NONE, self._classes)[outputs]

        stands = (confidences > _TRUSTED) | (confidences > chances[0])
        relabelled = np.column_stack(
            [
                boxes[:, :LABEL],
                np.where(stands, labels, guesses[0]),
                np.maximum(confidences, chances[0]),
            ]
        )
        midway = np.column_stack(
            [(boxes[1:] + boxes[:-1])[:, :LABEL] / 2, guesses[1, :-1], chances[1, :-1]]
        )
        gaps = np.abs(np.diff(on_a_whole_page(boxes, size), axis=0))
        is_near = (gaps < self.settings.reach).all(axis=1)
        return Opinion(*(some[some[:, LABEL] != NONE] for some in (relabelled, midway[is_near])))

    def correct(self, pages: Pages, sizes: NDArray[Any]) -> Pages:
        if self.target.thresholds.isnan().any():
            return pages
        thresholds = self.target.thresholds.tolist()
        return pages_of(
            one.page(*thresholds) for one in map(self.opinion, pages, sizes, strict=True)
        )
