"""Flips, turns, affine warps and colour changes for a whole batch, in one resampling."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from trainables.settings import Augment
from trainables.transforms.base import Augmentation

# (quarter turns, mirrored), ordered so that the first few views differ the most.
_DIHEDRAL = ((0, 0), (2, 1), (1, 0), (3, 1), (2, 0), (0, 1), (3, 0), (1, 1))
_SYMMETRIES = {
    "none": ((0, 0),),
    "mirror": ((0, 0), (0, 1)),
    "flips": ((0, 0), (0, 1), (2, 1), (2, 0)),
    "dihedral": _DIHEDRAL,
    "rotation": _DIHEDRAL,
}

# The largest change at strength 1: turn (radians), log zoom, log aspect, shear, two shifts
# (in half sides), log contrast, and brightness (in standard deviations).
_LIMITS = (math.radians(30), 0.35, 0.2, 0.25, 0.25, 0.25, 0.4, 0.4)


class ImageAugmentation(Augmentation):
    n_changes = len(_LIMITS)

    def __init__(self, settings: Augment) -> None:
        super().__init__(settings.strength)
        self.any_angle = settings.symmetry == "rotation"
        self.symmetries = torch.tensor(_SYMMETRIES[settings.symmetry], dtype=torch.float32)
        self.limits = torch.tensor(_LIMITS)
        self.n_symmetries = len(self.symmetries)

    def apply(self, batch: Tensor, symmetry: Tensor, changes: Tensor, noisy: bool) -> Tensor:
        if self.n_symmetries == 1 and self.strength == 0:
            return batch
        if self.limits.device != batch.device:
            self.limits, self.symmetries = self.limits.to(batch), self.symmetries.to(batch)
        turn, zoom, aspect, shear, right, down, contrast, brightness = (changes * self.limits).T
        quarters, mirrored = self.symmetries[symmetry].T
        if noisy and self.any_angle:
            quarters = quarters + torch.rand_like(quarters)
        angle = turn + quarters * (math.pi / 2)
        cos, sin = angle.cos(), angle.sin()
        wide, tall = (zoom + aspect).exp() * (1 - 2 * mirrored), (zoom - aspect).exp()
        # Where each output pixel looks: scale and mirror, shear, turn, then shift.
        matrix = torch.stack(
            [
                cos * wide,
                (cos * shear - sin) * tall,
                right,
                sin * wide,
                (sin * shear + cos) * tall,
                down,
            ],
            dim=1,
        ).view(-1, 2, 3)
        grid = functional.affine_grid(matrix, list(batch.shape), align_corners=False)
        # Bilinear sampling would blur every training image and no test image.
        warped = functional.grid_sample(batch, grid, "bicubic", "border", align_corners=False)
        return torch.addcmul(brightness.view(-1, 1, 1, 1), warped, contrast.exp().view(-1, 1, 1, 1))
