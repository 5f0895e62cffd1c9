"""What `init` suggests searching, by measured properties of the data and by the hardware."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ensembling.boxes.pages import counts_of, joined
from ensembling.metrics import METRICS
from ensembling.table import Problem
from platform.measuring import Measured
from trainables.data.layout import Layout
from trainables.data.metadata import original_sizes
from trainables.data.source import Source

# In the order in which they are tried. A large one at 64 px beats a small one at 128 px.
_CPU_BACKBONES = ("convnext_pico", "convnext_tiny", "efficientnet_b0")
_GPU_BACKBONES = ("convnext_tiny", "efficientnet_b0", "resnet50")
_SELF_SUPERVISED = "vit_small_patch14_dinov2"
_MOST_ROWS_FOR_FEATURES = 60_000
"""A head holds them all in memory, at up to 30 kB a row, several times over."""
_MANY_ROWS = 10_000
_STEPS_OF_DECAY = 6
"""Weight decay times an epoch's steps, so that weights fade over as many epochs on any data."""
_STRENGTHS = {"none": 0.45, "mirror": 0.3, "dihedral": 0.2}
"""The fewer symmetries there are to vary the rows, the more warping is needed."""
_TEST_SHARE_TO_LEARN_FROM = 0.2
_USUAL_SAMPLES = 1024
_LARGEST_BOX = 80

Available = Callable[[Sequence[str]], list[str]]
"""Which of these backbones' weights can be had."""


@dataclass(frozen=True)
class Starter:
    problem: Problem
    layout: Layout
    measured: Measured
    gpu: bool
    available: Available

    def plan(self, has_folds: bool) -> list[str]:
        folds = [f"folds: {10 if len(self.problem.train) >= _MANY_ROWS else 5}"] * (not has_folds)
        n_test = 0 if self.problem.test_ids is None else len(self.problem.test_ids)
        student = "learn_from_test: true # End with pseudo-labels. Not all contests allow them."
        return [
            *folds,
            "screen: auto # Run only as many of the folds as suit the budget.",
            "blend: {method: weights} # Members that differ this much in skill suit no plain mean.",
            *[student] * (n_test >= _TEST_SHARE_TO_LEARN_FROM * len(self.problem.train)),
        ]

    def families(self) -> list[str]:
        """The lines under `families:`."""
        if self.layout.kind == "signal" and not self.layout.is_audio:
            return self._signals()
        inputs = self._image_augmentation()
        if self.layout.is_audio:
            inputs = [*self._mel(), "  augment: {strength: {range: [0.4, 1], start: 0.7}}"]
        return [*self._from_scratch(inputs), *self._pretrained(inputs)]

    def _training(self, learning_rate: float, decay: float | None = None) -> list[str]:
        rows, kind = len(self.problem.train), self.problem.task.kind
        batch_size = 64 if rows < _MANY_ROWS else 256 if self.gpu else 128
        decay = decay or min(0.3, float(f"{_STEPS_OF_DECAY * batch_size / rows:.1g}"))
        # Smoothing helps to pick the class, and harms the probabilities.
        smooths = kind == "multiclass" and METRICS[self.problem.metric].judges == "classes"
        return [
            "  optimiser: muon",
            f"  learning_rate: {learning_rate}",
            f"  batch_size: {batch_size}",
            f"  weight_decay: {decay}",
            *["  label_smoothing: 0.1"] * smooths,
        ]

    def _from_scratch(self, inputs: list[str]) -> list[str]:
        turns = self.measured.symmetries[0] == "dihedral"
        return [
            "plain_cnn: # From scratch. Its epochs, width and size grow with the budget.",
            "  width: auto",
            "  depth: [1, 2]",
            "  leak: {range: [0.01, 0.33], log: true}",
            *self._training(0.01),
            *inputs,
            *["  tta: 8"] * turns,
        ]

    def _pretrained(self, inputs: list[str]) -> list[str]:
        problem = self.problem
        rows = len(problem.train) + (0 if problem.test_ids is None else len(problem.test_ids))
        has_room = rows <= _MOST_ROWS_FOR_FEATURES
        if not (has_room or self.gpu):
            return []
        names = self.available(
            [*(_GPU_BACKBONES if self.gpu else _CPU_BACKBONES), _SELF_SUPERVISED]
        )
        frozen = [
            "frozen: # Pretrained features, computed once, with a head for each fold.",
            f"  backbone: {{choices: [{', '.join(names)}], start: {''.join(names[:1])}}}",
            "  head: kernel",
        ]
        if self.layout.is_audio:
            frozen += self._mel()
        elif (symmetry := self.measured.symmetries[0]) != "none":
            frozen += ["  tta: auto", f"  augment: {{symmetry: {symmetry}}}"]
        tuned = [name for name in names if name != _SELF_SUPERVISED] * self.gpu
        fine_tuning = [
            "timm: # Pretrained networks, fine-tuned.",
            f"  backbone: [{', '.join(tuned)}]",
            "  learning_rate: {range: [0.0001, 0.002], log: true}",
            *inputs,
        ]
        return frozen * bool(names and has_room) + fine_tuning * bool(tuned)

    def _image_augmentation(self) -> list[str]:
        likeliest, *others = self.measured.symmetries
        choices = ", ".join([likeliest, *others])
        symmetry = f"{{choices: [{choices}], start: {likeliest}}}" if others else likeliest
        return [
            "  augment:",
            f"    strength: {{range: [0.1, 0.7], start: {_STRENGTHS[likeliest]}}}",
            "    # A flip or a turn can change a label. A quick model chose. If you know, say so.",
            f"    symmetry: {symmetry}",
        ]

    def _mel(self) -> list[str]:
        level = "clip" if self.problem.train.groups is None else "band"
        return [
            "  signal:",
            "    trim: {choices: [true, false], start: true} # Stretch what is not silent.",
            "    # `band` removes the colour of the voice, the microphone and the room.",
            f"    level: {{choices: [clip, band], start: {level}}}",
        ]

    def _signals(self) -> list[str]:
        samples, whitens = self.layout.shape[1], str(self.measured.is_coloured).lower()
        steps = [step for step in (1, 2, 4, 8, 16) if step == 1 or samples >= 512 * step]
        start = max(step for step in steps if step == 1 or samples >= _USUAL_SAMPLES * step)
        shared = [
            *self._training(0.005, decay=0.3),
            "  signal:",
            f"    whiten: {{choices: [false, true], start: {whitens}}}",
            f"    downsample: {{choices: {steps}, start: {start}}}",
            "  augment: {strength: {range: [0, 1], start: 0.4}, negate: [false, true]}",
            "  tta: 2",
        ]
        return [
            "branch_cnn: # 1-D, with a branch for each channel.",
            f"  width: {'[16, 32]' if self.gpu else '[8, 12]'}",
            *shared,
            "plain_cnn: # On spectrograms.",
            f"  width: {'[32, 64]' if self.gpu else '[8, 16]'}",
            *shared,
        ]


def side_for_boxes(source: Source) -> int:
    """The largest stored size at which nine boxes in ten suit the detector's default crops."""
    pages = source.problem.train.labels
    sizes = original_sizes(source.metadata[: len(pages)]).repeat(counts_of(pages), axis=0)
    boxes = joined(pages)
    share = np.nanquantile(((boxes[:, 2:4] - boxes[:, :2]) / sizes).max(axis=1), 0.9)
    return max(128, 32 * int(_LARGEST_BOX / max(share, 1e-3) / 32))
