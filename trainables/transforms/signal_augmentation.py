"""Sign flips, channel swaps, shifts, masks and noise for a whole batch of signals."""

from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ensembling.errors import InputError
from trainables.settings import Augment
from trainables.transforms.base import Augmentation

_CHANCE_OF_ONE = 0.8


class SignalAugmentation(Augmentation):
    """Each row gets a symmetry, a shift, a mask and noise, all drawn independently."""

    n_changes = 3

    def __init__(self, settings: Augment, channels: int) -> None:
        super().__init__(settings.strength)
        self.settings = settings
        orders = [list(range(channels))]
        if settings.swap is not None:
            if max(settings.swap) >= channels:
                raise InputError(
                    f"augment.swap is {list(settings.swap)}, but the channels of these signals "
                    f"are numbered 0 to {channels - 1}."
                )
            first, second = settings.swap
            orders.append([{first: second, second: first}.get(c, c) for c in range(channels)])
        symmetries = list(product(orders, (1.0, -1.0) if settings.negate else (1.0,)))
        self.orders = torch.tensor([order for order, _ in symmetries])
        self.signs = torch.tensor([sign for _, sign in symmetries])
        self.n_symmetries = len(symmetries)

    def apply(self, batch: Tensor, symmetry: Tensor, changes: Tensor, noisy: bool) -> Tensor:
        device, (rows, _, samples) = batch.device, batch.shape
        if self.orders.device != device:
            self.orders, self.signs = self.orders.to(device), self.signs.to(device)
        if noisy and (dropout := self.settings.bin_dropout):
            spectra = torch.fft.rfft(batch)
            kept = functional.dropout(torch.ones(spectra.shape, device=device), dropout)
            batch = torch.fft.irfft(spectra * kept, samples)

        # One gather from all the shifted windows of the padded batch also swaps the channels.
        reach = int(self.settings.shift * samples)
        windows = functional.pad(batch, (reach, reach)).unfold(2, samples, 1)
        starts = (reach + changes[:, 0] * reach).round().long()
        every_row = torch.arange(rows, device=device)
        moved = windows[every_row[:, None], self.orders[symmetry], starts[:, None]]
        moved *= self.signs[symmetry].view(-1, 1, 1)
        if not noisy or self.strength == 0:
            return moved
        centres = torch.rand(rows, 1, device=device)
        return self._spoil(moved, changes, centres, torch.randn_like(moved))

    def _spoil(self, batch: Tensor, changes: Tensor, centres: Tensor, gaussian: Tensor) -> Tensor:
        """Adds noise and zeroes a span, in place. `centres` are parts of the length."""
        samples, (_, mask, noise) = batch.shape[2], changes.T
        distances = (torch.arange(samples, device=batch.device) - centres * samples).abs()
        unmasked = distances >= mask.abs()[:, None] * (self.settings.mask * samples / 2)
        batch.addcmul_(gaussian, noise.view(-1, 1, 1), value=self.settings.noise)
        return batch.mul_(unmasked[:, None])


class _Kind(NamedTuple):
    weight: float
    symmetry: int = 0
    changes: tuple[int, int, int] = (0, 0, 0)
    """Which of shift, mask and noise it makes."""


class OneOfSignalAugmentation(SignalAugmentation):
    """Four rows in five get exactly one kind of change, drawn by the G2Net third place's weights.

    With `views: by_frequency`, the test-time views are the plain row and then each kind in turn.
    """

    def __init__(self, settings: Augment, channels: int) -> None:
        super().__init__(settings, channels)
        offered = {
            _Kind(1.0, symmetry=1): settings.negate,
            _Kind(0.8, symmetry=1 + settings.negate): settings.swap is not None,
            _Kind(1.0, changes=(0, 0, 1)): settings.strength * settings.noise > 0,
            _Kind(0.8, changes=(0, 1, 0)): settings.strength * settings.mask > 0,
            _Kind(0.4, changes=(1, 0, 0)): settings.strength * settings.shift > 0,
        }
        kinds = [kind for kind, is_on in offered.items() if is_on]
        plain = sum(kind.weight for kind in kinds) * (1 / _CHANCE_OF_ONE - 1)
        self.kinds = [_Kind(plain or 1), *kinds]
        self.table = torch.tensor([[weight, turn, *made] for weight, turn, made in self.kinds])
        self.by_frequency = settings.views == "by_frequency"

    def random(self, batch: Tensor) -> Tensor:
        self.table = self.table.to(batch.device)
        drawn = self.table[torch.multinomial(self.table[:, 0], len(batch), replacement=True)]
        amounts = (torch.rand(len(batch), 1, device=batch.device) * 2 - 1) * self.strength
        return self.apply(batch, drawn[:, 1].long(), drawn[:, 2:] * amounts, noisy=True)

    def distinct_views(self, asked: int) -> int:
        return (
            len(self._kinds_of_views(asked)) if self.by_frequency else super().distinct_views(asked)
        )

    def view_weights(self, n_views: int) -> list[float]:
        if not self.by_frequency:
            return super().view_weights(n_views)
        kinds = self._kinds_of_views(n_views)
        total = sum(kind.weight for kind in dict.fromkeys(kinds))
        return [kind.weight / kinds.count(kind) / total for kind in kinds]

    def view(self, batch: Tensor, number: int) -> Tensor:
        if not self.by_frequency or number == 0:
            return super().view(batch, number)
        # Drawn on the CPU and alike for all rows, so that a row's score depends on it alone.
        kind, fixed = (
            self._kinds_of_views(number + 1)[number],
            torch.Generator().manual_seed(number),
        )
        amount, centre = torch.rand(2, generator=fixed).to(batch.device)
        gaussian = torch.randn(batch.shape[1:], generator=fixed).to(batch.device)
        changes = batch.new_tensor([kind.changes]) * (2 * amount - 1) * self.strength
        symmetry = torch.full((len(batch),), kind.symmetry, device=batch.device)
        moved = self.apply(batch, symmetry, changes.expand(len(batch), -1), noisy=False)
        return self._spoil(moved, changes, centre, gaussian)

    def _kinds_of_views(self, most: int) -> list[_Kind]:
        """Only the kinds that have an amount come round again."""
        return (self.kinds + most * [kind for kind in self.kinds if any(kind.changes)])[:most]
