"""Properties of the data that a first spec depends on, from a sample of the training rows."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ensembling.table import Task, Truth
from trainables.data import decoding, images
from trainables.data.dataset import Rows, evenly
from trainables.data.layout import Layout
from trainables.data.source import Source
from trainables.targets import target_for
from trainables.transforms.image_augmentation import SYMMETRIES

_IMAGES, _SIGNALS, _SIZES = 1200, 32, 200
_MOST_PIXELS = 2**26
"""Of the originals that are decoded."""
_FEWEST_TO_JUDGE = 100
_SIDE, _FILTERS = 20, 4
_CANDIDATES = ("none", "mirror", "dihedral")
_RIDGE = 0.1
_CLOSE = 0.05
"""Of what the best symmetry explains of the labels."""
_LEAST_EXPLAINED = 0.03
_COLOURED = 100
"""A spectrum's peak over its median amplitude."""


@dataclass(frozen=True)
class Measured:
    symmetries: tuple[str, ...] = _CANDIDATES
    """Those that may keep an image's label, the likeliest first."""
    sizes_vary: bool = False
    """As those of objects cut from larger pictures do, where the size says what they are."""
    is_coloured: bool = False
    """Whether a few frequencies drown all the others."""


def measure(source: Source, layout: Layout) -> Measured:
    truth = source.problem.train
    if layout.is_audio:
        return Measured()
    if layout.kind == "signal":
        signals = _decoded(source, evenly(np.arange(len(truth)), _SIGNALS), layout)
        return Measured(is_coloured=_is_coloured(signals))
    sample = evenly(np.arange(len(truth)), _SIZES)
    sizes = np.nan_to_num([images.original_size(source.items[row]) for row in sample])
    sizes_vary = len(sample) >= _FEWEST_TO_JUDGE and len(np.unique(sizes, axis=0)) > len(sizes) / 2
    count = min(_IMAGES, _MOST_PIXELS // max(1, int(sizes.prod(axis=1).mean())))
    rows = np.random.default_rng(0).permutation(len(truth))[: max(2 * _FEWEST_TO_JUDGE, count)]
    if len(rows) < _FEWEST_TO_JUDGE:
        return Measured()
    small = layout.model_copy(update={"shape": (layout.shape[0], _SIDE, _SIDE)})
    pixels = _decoded(source, rows, small)
    return Measured(symmetries_of(pixels, source.problem.task, truth.take(rows)), sizes_vary)


def symmetries_of(pixels: Tensor, task: Task, truth: Truth) -> tuple[str, ...]:
    """A quick model learns from half the rows with each symmetry, and is judged on the others.

    Averaging a kernel over a symmetry is training on every flipped and turned copy.
    """
    units = np.arange(len(truth)) if truth.groups is None else truth.groups
    is_odd = np.unique(units, return_inverse=True)[1] % 2 == 1
    halves = torch.from_numpy(is_odd), torch.from_numpy(~is_odd)
    wanted = target_for(task).encode(truth.labels)
    if not is_odd.any() or not wanted.var(dim=0).any():
        return _CANDIDATES
    kernels = _kernels(pixels)
    explained = {}
    for name in _CANDIDATES:
        kernel, error = torch.stack([kernels[view] for view in SYMMETRIES[name]]).mean(dim=0), 0.0
        for taught, judged in (halves, halves[::-1]):
            own, mean = kernel[taught][:, taught], wanted[taught].mean(dim=0)
            ridge = _RIDGE / len(SYMMETRIES[name]) * torch.eye(len(own))
            weights = torch.linalg.solve(own + ridge, wanted[taught] - mean)
            misses = kernel[judged][:, taught] @ weights + mean - wanted[judged]
            error += float(misses.square().sum())
        explained[name] = 1 - error / float((wanted - wanted.mean(dim=0)).square().sum())
    if (best := max(explained.values())) < _LEAST_EXPLAINED:
        return _CANDIDATES  # It has learnt too little to judge.
    close = (name for name in _CANDIDATES if explained[name] >= (1 - _CLOSE) * best)
    return tuple(sorted(close, key=lambda name: -explained[name]))


def _kernels(pixels: Tensor) -> dict[tuple[int, int], Tensor]:
    """Between the rows and each view of them, on the pooled responses of random filters."""

    def seen(pictures: Tensor, view: tuple[int, int]) -> Tensor:
        return (pictures.flip(3) if view[1] else pictures).rot90(view[0], (2, 3))

    views, random = SYMMETRIES["dihedral"], torch.Generator().manual_seed(0)
    filters = torch.randn(_FILTERS, pixels.shape[1], 3, 3, generator=random)
    filters -= 0.9 * filters.mean(dim=(2, 3), keepdim=True)  # Mostly edges, and a little colour.
    # With every view of each filter, turning both rows leaves their likeness as it is.
    filters = torch.cat([seen(filters, view) for view in views])
    responses = (functional.conv2d(seen(pixels - pixels.mean(), v), filters) for v in views)
    features = [functional.adaptive_avg_pool2d(r.relu_(), 3).flatten(1).sqrt() for r in responses]
    spread = 2 * features[0].var(dim=0).sum().clamp_min(1e-12)
    kernels = ((-torch.cdist(features[0], one).square() / spread).exp() for one in features)
    return dict(zip(views, kernels, strict=True))


def _is_coloured(signals: Tensor) -> bool:
    signals = signals.double() - signals.mean(dim=2, keepdim=True)
    window = torch.hann_window(signals.shape[2])
    spectrum = torch.fft.rfft(signals * window).abs().mean(dim=0)
    return bool((spectrum.amax(dim=1) / spectrum.median(dim=1).values).median() > _COLOURED)


def _decoded(source: Source, rows: Rows, layout: Layout) -> Tensor:
    items = [source.items[row] for row in rows]
    return torch.from_numpy(np.stack(list(decoding.decode(items, layout)))).float()
