"""Batches of random crops, with what each network should say of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from trainables import team
from trainables.batches import Examples, Lesson
from trainables.data.dataset import Rows
from trainables.detection.classifier import PADDING
from trainables.detection.page_model import Crops
from trainables.detection.settings import Steps
from trainables.model import Batch, Model
from trainables.stepping import Phase

Teach = Callable[[Crops, Sequence[Tensor]], tuple[Tensor, Tensor]]
"""From crops and their pages' boxes, to the boxes that the network is given and what is wanted."""


@dataclass(frozen=True, kw_only=True)
class Cropped(Examples):
    """A page has a place for each of its crops in an epoch, at which `wanted` numbers the page."""

    crop: Callable[[Tensor], Crops]
    boxes: Sequence[Tensor]
    """Of each page, in stored pixels."""
    teach: Teach

    def lesson(self, places: Rows) -> Lesson:
        crops, at = self.crop(self.fetch(self.rows[places]).prepared), torch.from_numpy(places)
        taught = self.teach(crops, [self.boxes[page] for page in self.wanted[at].tolist()])
        given, wanted, weights = (each.to(team.device()) for each in (*taught, self.weights[at]))
        return Lesson(Batch(crops.pixels, given), wanted, weights)


def phase_of(examples: Examples, model: Model, own: Steps, epochs: int) -> Phase:
    loss = model.target.loss
    return Phase(examples, loss, epochs, own.batch_size, own, own.weight_decay, rules=own.rules)


def find_these(crops: Crops, pages: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The true boxes that reach into each crop."""
    wanted = []
    for row, boxes in enumerate(pages):
        edges, _ = crops.boxes_in(row, boxes)
        reaches = ((edges[:, 2:] > 0) & (edges[:, :2] < crops.pixels.shape[-1])).all(dim=1)
        wanted.append(edges[reaches])
    return torch.empty(len(pages), 0), _padded(wanted, 0)


def name_these(crops: Crops, pages: Sequence[Tensor], most: int) -> tuple[Tensor, Tensor]:
    """A sample of the proposals in each crop. Their fifth column is the right output."""
    given, wanted = [], []
    for row, boxes in enumerate(pages):
        edges, is_inside = crops.boxes_in(row, boxes)
        inside = is_inside.nonzero()[:, 0]
        taken = inside[torch.randperm(len(inside))[:most]]
        given.append(edges[taken])
        wanted.append(boxes[taken, 4].long())
    return _padded(given, 0), _padded(wanted, PADDING)


def _padded(rows: list[Tensor], padding: float) -> Tensor:
    """To a length of at least one."""
    one = rows[0].new_zeros(1, *rows[0].shape[1:])
    return pad_sequence([one, *rows], batch_first=True, padding_value=padding)[1:]


def stored_boxes(boxes: np.ndarray, size: np.ndarray, side: int) -> Tensor:
    """(boxes, 5): the edges in stored pixels, and the label."""
    return torch.from_numpy(boxes[:, :5] * [*np.tile(side / size, 2), 1]).float()
