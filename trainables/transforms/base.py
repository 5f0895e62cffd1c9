"""The two kinds of transform that stand between a decoded row and a network."""

from collections.abc import Hashable
from typing import Self

import torch
from torch import Tensor, nn

from trainables.data.dataset import Fold


class Front(nn.Module):
    """What happens to a row before augmentation. It is fitted once and saved with the model."""

    shape: tuple[int, ...]
    """Of one prepared row."""
    learns = True
    """Whether `fit` does anything. If not, every fold prepares its rows alike."""

    def identity(self) -> Hashable:
        """All that decides its prepared rows, besides its class and the data."""
        return self.shape

    def fit(self, fold: Fold) -> None:
        """Learns from the fold's training rows."""

    def forward(self, raw: Tensor) -> Tensor:
        """The costly, deterministic part, whose result is kept between epochs and trials."""
        raise NotImplementedError

    def finish(self, prepared: Tensor) -> Tensor:
        """The cheap part, done for each batch. It gives float32 of about unit spread."""
        return prepared


class Augmentation:
    """A set of exact symmetries, and small random changes that `strength` scales.

    Training draws both for each row. A test-time view takes the symmetries in turn and, once
    they are used up, adds half-strength changes from a fixed quasi-random sequence.
    """

    n_symmetries: int
    n_changes: int

    def __init__(self, strength: float) -> None:
        self.strength = strength

    def apply(self, batch: Tensor, symmetry: Tensor, changes: Tensor, noisy: bool) -> Tensor:
        """`symmetry` is (rows,) of indices, `changes` is (rows, n_changes) within -1 to 1."""
        raise NotImplementedError

    def random(self, batch: Tensor) -> Tensor:
        symmetry = torch.randint(self.n_symmetries, (len(batch),), device=batch.device)
        changes = torch.rand(len(batch), self.n_changes, device=batch.device) * 2 - 1
        return self.apply(batch, symmetry, changes * self.strength, noisy=True)

    @property
    def n_draws(self) -> int:
        return 2 + self.n_changes

    def fixed(self, batch: Tensor, draws: Tensor) -> Tensor:
        """As `random`, from (rows, n_draws) within 0 to 1: symmetry, angle, and the changes."""
        symmetry = (draws[:, 0] * self.n_symmetries).long()
        return self.apply(batch, symmetry, (draws[:, 2:] * 2 - 1) * self.strength, noisy=True)

    def for_rows(self, metadata: Tensor) -> Self:
        """Itself, or a copy that knows what it needs of these rows."""
        return self

    def view_numbers(self, n_views: int, turn: int = 0) -> range:
        """View 0 is the plain one. Each `turn` has other views, where there are others to have."""
        return range(n_views)

    def distinct_views(self, asked: int) -> int:
        return asked if self.strength > 0 else min(asked, self.n_symmetries)

    def view_weights(self, n_views: int) -> list[float]:
        """What each of the first views counts for in a prediction. They sum to 1."""
        return [1 / n_views] * n_views

    def view(self, batch: Tensor, number: int) -> Tensor:
        if number == 0:
            return batch
        lap, symmetry = divmod(number, self.n_symmetries)
        # The sequence's first point is a corner; its second is the centre, which changes nothing.
        sobol = torch.quasirandom.SobolEngine(self.n_changes)
        changes = (sobol.draw(lap + 2)[-1].to(batch.device) - 0.5) * self.strength
        symmetries = torch.full((len(batch),), symmetry, device=batch.device)
        return self.apply(batch, symmetries, changes.expand(len(batch), -1), noisy=False)


class Unchanged(Augmentation):
    def random(self, batch: Tensor) -> Tensor:
        return batch

    def distinct_views(self, asked: int) -> int:
        return 1
