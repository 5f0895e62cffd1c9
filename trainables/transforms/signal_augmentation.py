"""Sign flips, channel swaps, shifts, masks and noise for a whole batch of signals."""

from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from ensembling.errors import InputError
from trainables.settings import Augment
from trainables.transforms.base import Augmentation

# At strength 1: the largest shift and mask as parts of the length, and the noise's spread.
_SHIFT, _MASK, _NOISE = 0.06, 0.06, 0.2


class SignalAugmentation(Augmentation):
    n_changes = 3

    def __init__(self, settings: Augment, channels: int) -> None:
        super().__init__(settings.strength)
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
        shift, mask, noise = changes.T

        # One gather from all the shifted windows of the padded batch also swaps the channels.
        reach = int(_SHIFT * samples)
        windows = functional.pad(batch, (reach, reach)).unfold(2, samples, 1)
        starts = (reach + shift * reach).round().long()
        every_row = torch.arange(rows, device=device)
        moved = windows[every_row[:, None], self.orders[symmetry], starts[:, None]]
        moved *= self.signs[symmetry].view(-1, 1, 1)
        if not noisy or self.strength == 0:
            return moved

        centres = torch.rand(rows, 1, device=device) * samples
        distances = (torch.arange(samples, device=device) - centres).abs()
        unmasked = distances >= mask.abs()[:, None] * (_MASK * samples / 2)
        moved.addcmul_(torch.randn_like(moved), noise.view(-1, 1, 1), value=_NOISE)
        return moved.mul_(unmasked[:, None])
