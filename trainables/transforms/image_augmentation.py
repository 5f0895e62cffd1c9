"""Flips, turns, affine warps and colour changes for a whole batch, in one resampling."""

import copy
import math
from functools import cache
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from trainables.settings import Augment
from trainables.transforms.base import Augmentation
from trainables.transforms.image_front import ImageFront

# (quarter turns, mirrored), ordered so that the first few views differ the most.
_DIHEDRAL = ((0, 0), (2, 1), (1, 0), (3, 1), (2, 0), (0, 1), (3, 0), (1, 1))
SYMMETRIES = {
    "none": ((0, 0),),
    "mirror": ((0, 0), (0, 1)),
    "flips": ((0, 0), (0, 1), (2, 1), (2, 0)),
    "dihedral": _DIHEDRAL,
    "rotation": _DIHEDRAL,
}
_PADDING = {"edge": "border", "reflect": "reflection", "black": "zeros", "white": "zeros"}
_N_USUAL = 8
_STRETCH, _TRIM, _COLOUR, _NOISE = slice(8, 10), slice(10, 12), slice(12, 15), 15
_MOST_TRIMMED = 0.1
_NOISE_PATTERNS = 2**16
_WORTH_A_KERNEL = 64


class ImageAugmentation(Augmentation):
    def __init__(
        self, settings: Augment, front: ImageFront | None = None, size: int | None = None
    ) -> None:
        """`front` knows the training rows' colours. `size` is the result's side, if it differs."""
        super().__init__(settings.strength)
        self.settings, self.front, self.size = settings, front, size
        self.any_angle = settings.symmetry == "rotation"
        self.symmetries = torch.tensor(SYMMETRIES[settings.symmetry], dtype=torch.float32)
        own = settings.limits
        # A grid is two units wide.
        usual = [math.radians(own.rotate), own.zoom, own.aspect, own.shear, *[2 * own.shift] * 2]
        usual += [own.contrast, own.brightness]
        others = [*[own.stretch] * 2, *[own.trim] * 2, *[own.colour] * 3, own.noise]
        self.limits = torch.tensor(usual + others * any(others))
        self.n_symmetries, self.n_changes = len(self.symmetries), len(self.limits)
        self.sides: Tensor | None = None
        """(rows, 2): the original widths and heights."""

    def for_rows(self, metadata: Tensor) -> Self:
        if self.limits.device != metadata.device:
            self.limits, self.symmetries = self.limits.to(metadata), self.symmetries.to(metadata)
        if not self.settings.on_original:
            return self
        knowing = copy.copy(self)
        knowing.sides = metadata[:, -2:].exp()
        return knowing

    def apply(self, batch: Tensor, symmetry: Tensor, changes: Tensor, noisy: bool) -> Tensor:
        is_spun = noisy and self.any_angle
        spin = torch.rand(len(batch), device=batch.device) if is_spun else 0
        return self._changed(batch, symmetry, spin, changes, noisy)

    def fixed(self, batch: Tensor, draws: Tensor, noisy: bool = True) -> Tensor:
        symmetry, spin = (draws[:, 0] * self.n_symmetries).long(), draws[:, 1] * self.any_angle
        return self._changed(batch, symmetry, spin, (draws[:, 2:] * 2 - 1) * self.strength, noisy)

    def distinct_views(self, asked: int) -> int:
        is_endless = self.settings.test_views == "halton" and self.any_angle
        return asked if is_endless else super().distinct_views(asked)

    def view_numbers(self, n_views: int, turn: int = 0) -> range:
        if self.settings.test_views != "halton" or n_views == 1:
            return range(n_views)
        return range(1 + turn * n_views, 1 + (turn + 1) * n_views)

    def view(self, batch: Tensor, number: int) -> Tensor:
        if number == 0:
            return self._centred(self._plain(batch))
        if self.settings.test_views != "halton":
            return super().view(batch, number)
        # The first dimensions are the most even, so only what varies is given one.
        varies = torch.tensor([self.n_symmetries > 1, self.any_angle, *(self.limits > 0).tolist()])
        draws = torch.full((self.n_draws,), 0.5)
        draws[varies] = _halton(int(varies.sum()), number)
        return self.fixed(batch, draws.to(batch.device).expand(len(batch), -1), noisy=False)

    def _changed(
        self, batch: Tensor, symmetry: Tensor, spin: Tensor | int, changes: Tensor, noisy: bool
    ) -> Tensor:
        if self.n_symmetries == 1 and self.strength == 0:
            return self.view(batch, 0)
        amounts = changes * self.limits.to(batch)
        warped = self._warp(batch, self._matrices(symmetry, spin, amounts))
        contrast, brightness = amounts[:, 6:_N_USUAL].T[..., None, None, None]
        warped = torch.addcmul(brightness, warped, contrast.exp())
        own = self.settings.limits
        if own.colour and self.strength and self.front:
            normal = (changes[:, _COLOUR] / self.strength).clamp(-0.9999, 0.9999).erfinv() * 2**0.5
            offsets = normal[:, : batch.shape[1]] @ self.front.colours
            warped += own.colour * self.strength * offsets[:, :, None, None]
        if own.noise and self.strength and noisy:
            # A stretch of one fixed sequence, so that a copy fixed in advance keeps its noise.
            start = ((changes[:, _NOISE] / self.strength + 1) / 2 * _NOISE_PATTERNS).long()
            noise = _noise(warped[0].numel(), batch.device)[start]
            warped += own.noise * self.strength * noise.view(warped.shape)
        return self._centred(warped)

    def _matrices(self, symmetry: Tensor, spin: Tensor | int, amounts: Tensor) -> Tensor:
        """Where each output pixel looks: scale and mirror, shear, turn, then shift."""
        turn, zoom, aspect, shear, right, down = amounts[:, :6].T
        quarters, mirrored = self.symmetries.to(amounts)[symmetry].T
        angle = turn + (quarters + spin) * (math.pi / 2)
        cos, sin = angle.cos(), angle.sin()
        wide, tall = (zoom + aspect).exp() * (1 - 2 * mirrored), (zoom - aspect).exp()
        first = [cos * wide, (cos * shear - sin) * tall, right]
        second = [sin * wide, (sin * shear + cos) * tall, down]
        matrix = torch.stack(first + second, dim=1).view(-1, 2, 3)
        if self.n_changes > _N_USUAL:
            matrix[:, :, :2] *= amounts[:, None, _STRETCH].exp()
        if self.sides is not None:
            matrix[:, :, :2] *= self.sides[:, None, :] / self.sides[:, :, None]
            if self.settings.limits.trim:
                most = (_MOST_TRIMMED * self.sides / self.settings.limits.trim).clamp_max(1)
                cut = amounts[:, _TRIM] * most / self.sides
                matrix[:, :, 2] += (matrix[:, :, :2] * cut[:, None]).sum(dim=2)
                matrix[:, :, :2] *= 1 - cut.abs()[:, None]
        return matrix

    def _warp(self, batch: Tensor, matrix: Tensor) -> Tensor:
        settings, side = self.settings, self.size or batch.shape[-1]
        matrix[:, :, :2] *= settings.crop
        how = settings.interpolation, _PADDING[settings.fill], False
        if batch.is_cpu and how[:2] == ("bicubic", "border") and side >= _WORTH_A_KERNEL:
            from trainables.transforms import bicubic  # Numba is slow to load.

            return bicubic.warp(batch, matrix, side)
        grid = functional.affine_grid(matrix, [*batch.shape[:2], side, side], align_corners=False)
        if how[1] != "zeros" or self.front is None:
            return functional.grid_sample(batch, grid, *how)
        ground = self.front.finish(batch.new_tensor(255 * (settings.fill == "white")))
        return functional.grid_sample(batch - ground, grid, *how) + ground

    def _plain(self, batch: Tensor) -> Tensor:
        if self.size in (None, batch.shape[-1]):
            return batch
        return self._warp(batch, torch.eye(2, 3, device=batch.device).repeat(len(batch), 1, 1))

    def _centred(self, batch: Tensor) -> Tensor:
        """The mean image is subtracted after the warp, or it would be warped too."""
        if self.front is None or self.front.scaling != "mean_image":
            return batch
        return batch - self._plain(self.front.mean_image[None])


@cache
def _halton(dimensions: int, number: int) -> Tensor:
    """Point 0 is a corner, which no view takes."""
    from scipy.stats import qmc

    point = qmc.Halton(max(1, dimensions), scramble=False).random(number + 1)[-1, :dimensions]
    return torch.from_numpy(point).float()


@cache
def _noise(length: int, device: torch.device) -> Tensor:
    values = torch.randn(length + _NOISE_PATTERNS, generator=torch.Generator().manual_seed(0))
    return values.to(device).unfold(0, length, 1)
