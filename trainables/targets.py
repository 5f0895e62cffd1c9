"""What a network is trained towards for each task, and how its outputs become scores."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ensembling.table import Task

_PULL_TO_ZERO = 1e-4
"""Ranking alone would let the outputs drift and grow."""


class Target(nn.Module):
    """Labels and pseudo-labels alike are (rows, outputs) in the form of scores."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.outputs = outputs

    def encode(self, labels: NDArray[Any]) -> Tensor:
        return torch.tensor(labels, dtype=torch.float32).reshape(len(labels), self.outputs)

    def fit(self, wanted: Tensor) -> None:
        """Learns what it needs from the fold's encoded training labels."""

    def loss(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        """(rows,)"""
        raise NotImplementedError

    def centred(self, wanted: Tensor) -> Tensor:
        """What least squares aims at, to give outputs in proportion to a network's."""
        raise NotImplementedError

    def scores(self, outputs: Tensor) -> Tensor:
        """As they are, unless the task says otherwise."""
        return outputs


class Classes(Target):
    """Its scores are probabilities."""

    def loss(self, outputs: Tensor, wanted: Tensor, hard: float = 0) -> Tensor:
        """With `hard`, a positive with the score p counts 1 + hard (1 - p) times."""
        raise NotImplementedError

    def centred(self, wanted: Tensor) -> Tensor:
        return wanted - self.scores(torch.zeros_like(wanted))

    def harden(self, scores: Tensor, low: float, high: float) -> tuple[Tensor, Tensor]:
        """The classes that scores stand for, and which rows are sure of theirs."""
        raise NotImplementedError

    def smoothed(self, wanted: Tensor, share: float) -> Tensor:
        """Moved by `share` towards the scores that know nothing."""
        return wanted.lerp(self.scores(torch.zeros_like(wanted)), share)

    def ranked(self, outputs: Tensor) -> Tensor:
        """What orders the rows as each column of their scores does."""
        return outputs

    def rank_loss(self, outputs: Tensor, wanted: Tensor, weights: Tensor) -> Tensor:
        """The mean over columns, and over pairs of a positive and a negative, of -log sigmoid(gap).

        Where a column has no positive, one at +1 stands in, and likewise a negative at -1.
        """
        values = self.ranked(outputs)

        def side(members: Tensor, stand_in: float) -> tuple[Tensor, Tensor]:
            counts = members * weights[:, None]
            counts = torch.cat([counts, counts.sum(dim=0, keepdim=True) == 0])
            return functional.pad(values, (0, 0, 0, 1), value=stand_in), counts / counts.sum(dim=0)

        (high, positives), (low, negatives) = side(wanted, 1), side(1 - wanted, -1)
        pairs = functional.softplus(low - high[:, None]) * negatives * positives[:, None]
        return pairs.sum() / self.outputs + _PULL_TO_ZERO * outputs.square().mean()

    def _boost(self, outputs: Tensor, hard: float) -> Tensor:
        return 1 + hard * (1 - self.scores(outputs.detach()))


class YesOrNo(Classes):
    def loss(self, outputs: Tensor, wanted: Tensor, hard: float = 0) -> Tensor:
        boost = self._boost(outputs, hard) if hard else None
        return functional.binary_cross_entropy_with_logits(
            outputs, wanted, reduction="none", pos_weight=boost
        ).mean(dim=1)

    def scores(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def harden(self, scores: Tensor, low: float, high: float) -> tuple[Tensor, Tensor]:
        return (scores >= high).float(), ((scores <= low) | (scores >= high)).all(dim=1)


class OneOfMany(Classes):
    def encode(self, labels: NDArray[Any]) -> Tensor:
        positions = torch.tensor(labels, dtype=torch.int64)[:, None]
        return torch.zeros(len(labels), self.outputs).scatter_(1, positions, 1.0)

    def loss(self, outputs: Tensor, wanted: Tensor, hard: float = 0) -> Tensor:
        wanted = wanted * self._boost(outputs, hard) if hard else wanted
        return functional.cross_entropy(outputs, wanted, reduction="none")

    def scores(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=1)

    def harden(self, scores: Tensor, low: float, high: float) -> tuple[Tensor, Tensor]:
        top, classes = scores.max(dim=1)
        return self.encode(classes.numpy()), top >= high

    def ranked(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(dim=1)


class Value(Target):
    """Trains on standardised values, so one learning rate suits labels of any scale."""

    mean: Tensor
    spread: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__(outputs)
        self.register_buffer("mean", torch.zeros(outputs))
        self.register_buffer("spread", torch.ones(outputs))

    def fit(self, wanted: Tensor) -> None:
        spread, mean = torch.std_mean(wanted.double(), dim=0, correction=0)
        self.mean.copy_(mean)
        self.spread.copy_(torch.where(spread > 0, spread, 1))

    def loss(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        return (outputs - self.centred(wanted)).square().mean(dim=1)

    def centred(self, wanted: Tensor) -> Tensor:
        return (wanted - self.mean) / self.spread

    def scores(self, outputs: Tensor) -> Tensor:
        return outputs * self.spread + self.mean


_TARGETS: dict[str, Callable[[int], Target]] = {
    "binary": YesOrNo,
    "multilabel": YesOrNo,
    "multiclass": OneOfMany,
    "ordinal": Value,
    "regression": Value,
}


def target_for(task: Task) -> Target:
    return _TARGETS[task.kind](len(task.columns))
