"""The batches of an epoch: which rows they have, their augmentation, and their mixing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainables import memory, team
from trainables.data.dataset import Rows
from trainables.model import Batch, Model


class Lesson(NamedTuple):
    batch: Batch
    wanted: Tensor
    weights: Tensor
    draws: Tensor | None = None
    """What decides each row's augmentation, where that was fixed in advance."""
    is_plain: Tensor | None = None
    """The rows that get none."""

    def inputs(self, model: Model) -> Tensor:
        rows = model.front.finish(self.batch.prepared)
        augmentation = model.augmentation.for_rows(self.batch.metadata)
        changed = (
            augmentation.random(rows)
            if self.draws is None
            else augmentation.fixed(rows, self.draws)
        )
        if self.is_plain is None:
            return changed
        return augmentation.view(rows, 0).where(_by_row(self.is_plain, changed), changed)


def _by_row(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.ndim - 1))


@dataclass(frozen=True)
class Examples:
    """Every epoch has all of the first `n_labelled` rows, and `n_drawn` of the others."""

    fetch: Callable[[Rows], Batch]
    rows: Rows
    wanted: Tensor
    weights: Tensor
    n_labelled: int
    n_drawn: int = 0

    def __len__(self) -> int:
        return self.n_labelled + self.n_drawn

    def labelled(self, rng: np.random.Generator, epoch: int) -> Rows:
        """The places of an epoch's `n_labelled` rows."""
        return np.arange(self.n_labelled)

    def order(self, batch_size: int, rng: np.random.Generator, epoch: int) -> Rows:
        drawn = self.n_labelled + rng.permutation(len(self.rows) - self.n_labelled)[: self.n_drawn]
        return rng.permutation(np.concatenate([self.labelled(rng, epoch), drawn]))

    def epoch(
        self, batch_size: int, rng: np.random.Generator, first: int = 0, number: int = 0
    ) -> Iterator[Lesson]:
        """This process's share of each batch from `first` on. A last, smaller one is left out."""
        order = self.order(batch_size, rng, number)
        steps, share = self.steps(batch_size), max(2, min(batch_size, len(self)) // team.size())
        for batch in np.resize(order, (steps, team.size(), share))[first:, team.rank()]:
            yield self.lesson(batch)

    def lesson(self, places: Rows) -> Lesson:
        at = torch.from_numpy(places).to(self.wanted.device, non_blocking=True)
        return Lesson(self.fetch(self.rows[places]), self.wanted[at], self.weights[at])

    def steps(self, batch_size: int) -> int:
        return max(1, len(self) // batch_size)


class Shown(NamedTuple):
    """A lesson after its augmentation."""

    inputs: Tensor
    metadata: Tensor
    wanted: Tensor
    weights: Tensor

    def pieces(self) -> list[Shown]:
        """The micro-batches. Batch norm needs two rows in each."""
        n_pieces = max(1, min(memory.limits.micro_batches, len(self.inputs) // 2))
        parts = (each.tensor_split(n_pieces) for each in self)
        return [Shown(*piece) for piece in zip(*parts, strict=True)]

    def mixed(self, alpha: float) -> Shown:
        """Mixup (Zhang et al. 2018). The rows are in random order, so each takes its neighbour."""
        shares = self._shares(alpha)
        return self._labelled(_mix(self.inputs, shares), shares)

    def patched(self, alpha: float) -> Shown:
        """CutMix (Yun et al. 2019): a box of a picture, or a span of a waveform."""
        sides = self.inputs.shape[2:]
        reach = self._shares(alpha)[:, None] ** (1 / len(sides)) / 2
        inside = torch.ones_like(self.weights, dtype=torch.bool)[:, None]
        for side in sides:
            places = (torch.arange(side, device=reach.device) + 0.5) / side
            near = (places - torch.rand_like(reach)).abs() < reach
            inside = inside[..., None] & near.view(-1, *[1] * (inside.ndim - 1), side)
        inputs = self.inputs.roll(1, 0).where(inside, self.inputs)
        return self._labelled(inputs, inside.flatten(1).float().mean(dim=1))

    def _shares(self, alpha: float) -> Tensor:
        evenness = torch.full_like(self.weights, alpha)
        return torch.distributions.Beta(evenness, evenness, validate_args=False).sample()

    def _labelled(self, inputs: Tensor, shares: Tensor) -> Shown:
        weights = _mix(self.weights, shares)  # Each label keeps its own row's weight.
        wanted = _mix(self.wanted * self.weights[:, None], shares)
        wanted = wanted / weights[:, None].clamp_min(1e-30)
        return Shown(inputs, _mix(self.metadata, shares), wanted, weights)


def _mix(values: Tensor, shares: Tensor) -> Tensor:
    return values.lerp(values.roll(1, 0), _by_row(shares, values))
