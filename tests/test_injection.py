"""Injected signals, against adding them to the raw noise."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ensembling.table import Task
from trainables import feed
from trainables.clean_signals import CleanSignals
from trainables.data.dataset import Fold
from trainables.data.layout import Layout
from trainables.families import FAMILIES
from trainables.families.base import Context
from trainables.injection import Injections, Injector
from trainables.simulation import segment
from trainables.simulation.noise import draw_noise

BINARY = Task("binary", "label", ("no", "yes"))


def noise_injector(family="branch_cnn", pretraining=None, **signal):
    """On simulated noise. The signals that it draws are kept in `injector.drawn`."""
    noise = draw_noise(96, torch.Generator().manual_seed(0)).numpy() * np.float32(1e-21)
    layout = Layout(kind="signal", shape=segment.SHAPE, sample_rate=segment.SAMPLE_RATE)
    rows, labels = np.arange(96), (np.arange(96) % 6 == 0).astype(int)
    fold = Fold(0, "", noise, noise[:, 0, :0], layout, BINARY, rows, labels, None, {}, None, None)
    given = {"snr": 8, "snr_spread": 0} | (pretraining or {})
    settings = FAMILIES[family].settings(signal=signal, pretraining=given)
    front = FAMILIES[family].inputs(settings, Context(layout, BINARY)).front
    drawn, draw = [], CleanSignals().draw(None)
    injector = Injector(
        lambda *given: drawn.append(draw(*given)) or drawn[-1],
        settings,
        feed.Feed(front, fold),
        fold,
    )
    injector.drawn = drawn
    return injector, fold


@pytest.mark.parametrize(
    ("family", "signal"),
    [
        ("branch_cnn", {"whiten": True}),
        ("branch_cnn", {"whiten": True, "high_pass": 20, "low_pass": 400, "downsample": 2}),
        ("branch_cnn", {"high_pass": 15}),
        ("plain_cnn", {"picture": "mel"}),
    ],
)
def test_injecting_equals_adding_to_the_raw_noise_at_the_asked_ratio(family, signal):
    torch.manual_seed(0)
    injector, fold = noise_injector(family, **signal)
    rows, chosen = np.arange(10, 18), np.array([1, 2, 6])
    found, plain = injector(rows, chosen).prepared.float(), injector.feed(rows).prepared.float()
    raw = torch.from_numpy(fold.inputs[rows])
    raw[chosen] += 8 * injector.drawn[0] * segment.STRAIN_UNIT  # They were drawn at a ratio of 1.
    added = injector.feed.front(raw).float() - plain
    # The fitted spectrum, and the band, make the ratio differ by a few parts in a hundred.
    scale = ((found - plain) * added).sum((1, 2))[chosen] / added.square().sum((1, 2))[chosen]
    assert (scale - 1).abs().max() < 0.08
    if family == "branch_cnn":
        raw = torch.from_numpy(fold.inputs[rows])
        raw[chosen] += 8 * scale.view(3, 1, 1) * injector.drawn[0] * segment.STRAIN_UNIT
        torch.testing.assert_close(found, injector.feed.front(raw), atol=5e-3, rtol=0)
    assert torch.equal(found[[0, 3, 4, 5, 7]], plain[[0, 3, 4, 5, 7]])


def test_each_channel_can_have_the_ratio():
    injector, _ = noise_injector(pretraining={"per_channel": True}, whiten=True)
    rows = np.arange(4)
    added = injector(rows, rows).prepared - injector.feed(rows).prepared
    torch.testing.assert_close(added.norm(dim=2), torch.full((4, 3), 8.0), rtol=1e-3, atol=0)


def test_injections_are_fresh_and_their_noise_is_the_training_negatives():
    injector, fold = noise_injector(whiten=True, downsample=4)
    fold = replace(fold, train_rows=fold.train_rows[:48], train_labels=fold.train_labels[:48])
    examples = Injections.of(injector, fold)
    assert (len(examples), set(examples.rows)) == (48, {row for row in range(48) if row % 6})
    plain = injector.feed(examples.rows).prepared
    first, second = (examples.lesson(np.arange(48)) for _ in range(2))
    for lesson in (first, second):
        changed = (lesson.batch.prepared != plain).flatten(1).any(dim=1)
        assert torch.equal(changed, lesson.wanted[:, 0] == 1)
        assert 10 < changed.sum() < 38
    assert not torch.equal(injector.drawn[0][0], injector.drawn[1][0])
