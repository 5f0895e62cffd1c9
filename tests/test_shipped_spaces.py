"""Every choice in every shipped space passes its checks, and takes a training step."""

import numpy as np
import pytest
import torch

from ensembling.table import Task
from platform.space_parsing import check_input_kind
from platform.spec import load_search
from platform.spec_files import SHIPPED
from tests.samples import LABELLING
from trainables.batches import Lesson
from trainables.data.layout import Layout, PairColumns
from trainables.families.base import Context
from trainables.model import through_front
from trainables.simulation import segment
from trainables.stepping import Phase, Stepper

CLASSES = Task("multiclass", "label", ("a", "b", "c"))
CONTEXTS = {
    "audio": Context(
        Layout(kind="signal", shape=(1, 8000), sample_rate=8000, is_audio=True), CLASSES
    ),
    "g2net": Context(
        Layout(kind="signal", shape=segment.SHAPE, sample_rate=segment.SAMPLE_RATE),
        Task("binary", "target", ("0", "1")),
    ),
    "images": Context(Layout(kind="image", shape=(3, 48, 48)), CLASSES),
    "plankton": Context(Layout(kind="image", shape=(1, 64, 64), original_size=True), CLASSES),
    "retinopathy": Context(
        Layout(kind="image", shape=(3, 64, 64), pairs=PairColumns(group="a", side="b", sides=())),
        Task("ordinal", "level", tuple("01234")),
    ),
    "ships": Context(Layout(kind="image", shape=(3, 32, 32)), CLASSES),
}
SPACES = [
    pytest.param(
        space,
        CONTEXTS[file.stem],
        id=f"{file.parent.name}-{file.stem}-{space.name}",
        marks=pytest.mark.slow if file.parent.name == "full" else (),
    )
    for file in sorted(SHIPPED.rglob("*.yaml"))
    for space in load_search(file, [], {}).spaces
    if space.family.name in LABELLING
]


@pytest.mark.parametrize(("space", "context"), SPACES)
def test_each_choice_takes_a_step_that_moves_the_weights(space, context):
    """Without pretrained weights, and on two rows."""
    family, layout = space.family, context.layout
    check_input_kind(space, layout.kind)
    raw = np.random.default_rng(0).uniform(0, 255, (2, *layout.shape)).astype(layout.dtype)
    for settings in dict.fromkeys(space.landmarks()):
        family.check(settings, context, has_test_rows=True)
        if family.name == "frozen":  # It has no step to take.
            continue
        model = family.model(settings, context).train()
        before = [weight.clone() for weight in model.network.parameters()]
        batch = through_front(
            model.front, raw, np.ones((2, layout.metadata_width), np.float32), np.arange(2)
        )
        phase = Phase(None, model.target.loss, 1, 2, settings, 0, settings.mixup)
        lesson = Lesson(batch, model.target.encode(np.arange(2)), torch.ones(2))
        assert Stepper(model, model, phase, "float32")(lesson, settings.learning_rate).isfinite()
        after = list(model.network.parameters())
        assert all(weight.isfinite().all() for weight in after)
        assert not all(map(torch.equal, before, after, strict=True))
