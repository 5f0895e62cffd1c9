"""The families that `init` suggests, by the kind and amount of data and by the hardware."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ensembling.boxes.pages import counts_of, joined
from trainables.data.layout import Layout
from trainables.data.metadata import original_sizes
from trainables.data.source import Source

# On a CPU: quick ones whose errors differ.
_CPU_BACKBONES = ("mobilenetv3_large_100", "efficientnet_b0", "resnet18")
_GPU_BACKBONES = ("convnext_tiny", "efficientnet_b0", "resnet50")
_PIXELS_A_CORE = 5e7
"""What a core takes through the three CPU backbones in about two minutes."""
_LARGEST_BOX = 80

Available = Callable[[Sequence[str]], list[str]]
"""Which of these backbones' weights can be had."""


def families(layout: Layout, rows: int, cores: int, gpu: bool, available: Available) -> list[str]:
    """The lines under `families:`. `rows` counts the test rows too."""
    if layout.kind == "signal" and not layout.is_audio:
        return _signals(layout, gpu)
    if layout.is_audio and not gpu:
        return _audio(gpu)  # Networks trained on photographs help here only once fine-tuned.
    pretrained = _pretrained(layout, rows, cores, gpu, available)
    return [*pretrained, *(_audio(gpu) if layout.is_audio else _images(gpu))]


def side_for_boxes(source: Source) -> int:
    """The largest stored size at which nine boxes in ten suit the detector's default crops."""
    pages = source.problem.train.labels
    sizes = original_sizes(source.metadata[: len(pages)]).repeat(counts_of(pages), axis=0)
    boxes = joined(pages)
    share = np.nanquantile(((boxes[:, 2:4] - boxes[:, :2]) / sizes).max(axis=1), 0.9)
    return max(128, 32 * int(_LARGEST_BOX / max(share, 1e-3) / 32))


def _pretrained(
    layout: Layout, rows: int, cores: int, gpu: bool, available: Available
) -> list[str]:
    size = 224 if gpu or layout.shape[1] >= 192 else 128
    if not gpu:
        size = min(size, 32 * int(math.sqrt(_PIXELS_A_CORE * cores / rows) / 32))
    if size < 96 or not (names := available(_GPU_BACKBONES if gpu else _CPU_BACKBONES)):
        return []  # On smaller pictures, a network from scratch uses the time better.
    backbones = f"  backbone: [{', '.join(names)}]"
    frozen = [
        "frozen: # Pretrained features, computed once, with a linear head for each fold.",
        backbones,
        f"  size: {size}",
        "  l2: [30, 300, 3000]",
    ]
    tuned = [
        "timm: # The same networks, fine-tuned.",
        backbones,
        "  learning_rate: {range: [0.0001, 0.002], log: true}",
        *_augment(layout.kind == "image"),
    ]
    return frozen + tuned * gpu


def _images(gpu: bool) -> list[str]:
    return [
        "plain_cnn: # From scratch. It trains for as many epochs as the budget allows.",
        f"  width: {'[32, 64, 96]' if gpu else '[16, 24]'}",
        *(["  depth: [1, 2]"] if gpu else []),
        "  leak: {range: [0.01, 0.33], log: true}",
        *_augment(is_image=True),
    ]


def _audio(gpu: bool) -> list[str]:
    return [
        "plain_cnn: # From scratch, on log-mel pictures.",
        f"  width: {'[32, 64]' if gpu else '[16, 24]'}",
        "  signal:",
        "    trim: [false, true] # Stretch the sounding part of a clip to the full width.",
        "    level: [clip, band] # `band` removes the colour of the microphone and the room.",
        "  augment: {strength: {range: [0.4, 1]}}",
    ]


def _signals(layout: Layout, gpu: bool) -> list[str]:
    steps = [1, 2, 4] if layout.shape[1] >= 2048 else [1]
    shared = [
        f"  signal: {{whiten: [false, true], downsample: {steps}}}",
        "  augment: {strength: {range: [0, 1]}, negate: [false, true]}",
    ]
    return [
        "branch_cnn: # 1-D, with a branch for each channel.",
        f"  width: {'[16, 32]' if gpu else '[8, 16]'}",
        *shared,
        "plain_cnn: # On spectrograms.",
        f"  width: {'[32, 64]' if gpu else '[8, 16]'}",
        *shared,
    ]


def _augment(is_image: bool) -> list[str]:
    symmetry = [
        "    # A flip or a turn can change a label, so the search finds out. If you know, say so.",
        "    symmetry: [none, mirror, dihedral]",
    ]
    return ["  augment:", "    strength: {range: [0, 0.7]}", *symmetry * is_image]
