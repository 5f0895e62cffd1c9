"""What a network is trained towards for each task, and how its outputs become scores."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ensembling.table import Task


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

    def scores(self, outputs: Tensor) -> Tensor:
        """As they are, unless the task says otherwise."""
        return outputs


class YesOrNo(Target):
    def loss(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(outputs, wanted, reduction="none").mean(
            dim=1
        )

    def scores(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()


class OneOfMany(Target):
    def encode(self, labels: NDArray[Any]) -> Tensor:
        positions = torch.tensor(labels, dtype=torch.int64)[:, None]
        return torch.zeros(len(labels), self.outputs).scatter_(1, positions, 1.0)

    def loss(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, wanted, reduction="none")

    def scores(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=1)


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
        return (outputs - (wanted - self.mean) / self.spread).square().mean(dim=1)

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
