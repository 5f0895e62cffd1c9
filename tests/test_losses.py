"""RangerLars, the schedule, the losses and mixup, against their definitions."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import logsigmoid

from trainables.batches import Examples, Shown
from trainables.optimisers import RangerLars
from trainables.stepping import Phase
from trainables.targets import OneOfMany, YesOrNo
from trainables.training_settings import Schedule
from trainables.transforms.base import Augmentation


@pytest.mark.parametrize("size", [0.0, 0.1, 30.0], ids=["zeros", "small", "slowed"])
def test_ranger_lars_is_radam_with_a_trust_ratio_inside_lookahead(size):
    torch.manual_seed(0)
    ours = nn.Parameter(size * torch.randn(4, 3, dtype=torch.float64))
    fast, slow, mean, square = *[ours.detach().numpy().copy()] * 2, 0, 0
    optimiser = RangerLars([ours], lr=0.1, weight_decay=0.01)
    for t in range(1, 21):
        ours.grad = torch.randn_like(ours)
        optimiser.step()
        slope = ours.grad.numpy()
        mean, square = 0.9 * mean + 0.1 * slope, 0.999 * square + 0.001 * slope**2
        update, n = mean / (1 - 0.9**t), 1999 - 2 * t * 0.999**t / (1 - 0.999**t)
        if n >= 5:
            update *= math.sqrt((n - 4) * (n - 2) * 1999 / (1995 * 1997 * n))
            update *= math.sqrt(1 - 0.999**t) / (np.sqrt(square) + 1e-4)
        norm = np.linalg.norm(fast)
        fast = fast * (1 - 0.1 * 0.01) - 0.1 * (min(norm, 10) / norm if norm else 1) * update
        if t % 6 == 0:
            fast = slow = (fast + slow) / 2
        np.testing.assert_allclose(ours.detach(), fast, rtol=1e-9)


@pytest.mark.parametrize(("warm_up", "first", "peak_at"), [(0, 1.0, 0), (0.1, 0.1, 9)])
def test_the_rate_warms_up_for_its_share_and_falls_to_zero(warm_up, first, peak_at):
    examples = Examples(None, np.arange(200), None, None, 200)
    phase = Phase(examples, None, 1, 2, Schedule(learning_rate=1, warm_up=warm_up), 0)
    rates = [phase.rate_at(step) for step in range(100)]
    assert (rates[0], np.argmax(rates), max(rates)) == (first, peak_at, 1)
    assert rates[-1] < 1e-3


@pytest.mark.parametrize("target", [YesOrNo(1), YesOrNo(3), OneOfMany(3)])
@pytest.mark.parametrize("rows", [1, 2, 9])
def test_the_rank_loss_is_the_mean_over_pairs(target, rows):
    torch.manual_seed(rows)
    outputs, weights = torch.randn(rows, target.outputs), torch.rand(rows)
    is_one_of = isinstance(target, OneOfMany)
    labels = torch.randint(3, (rows,)) if is_one_of else torch.randint(2, outputs.shape)
    wanted, expected = target.encode(labels.numpy()), 1e-4 * outputs.square().mean()
    values = outputs.softmax(1).log() if is_one_of else outputs
    for column, members in zip(values.T, wanted.T, strict=True):
        high, low = (
            [(v, w) for v, w, m in zip(column, weights, members, strict=True) if m == side]
            or [(torch.tensor(2.0 * side - 1), 1)]
            for side in (1, 0)
        )
        pairs = [(-logsigmoid(a - b), u * v) for a, u in high for b, v in low]
        expected += sum(x * w for x, w in pairs) / sum(w for _, w in pairs) / target.outputs
    torch.testing.assert_close(target.rank_loss(outputs, wanted, weights), expected)


def test_a_positive_counts_more_the_more_it_is_missed():
    outputs, wanted = torch.tensor([[0.2], [0.9], [0.9]]).logit(), torch.tensor([[1.0], [1], [0]])
    both = torch.cat([torch.zeros(3, 1), outputs], 1), torch.cat([1 - wanted, wanted], 1)
    for target, given, factors in (
        (YesOrNo(1), (outputs, wanted), [2.6, 1.2, 1]),
        (OneOfMany(2), both, [2.6, 1.2, 2.8]),
    ):
        np.testing.assert_allclose(target.loss(*given, hard=2) / target.loss(*given), factors, 1e-5)


def test_hard_labels_leave_out_the_unsure_band():
    scores = torch.tensor([[0.1, 0.9], [0.5, 0.5], [0.2, 0.8]])
    for target in (YesOrNo(2), OneOfMany(2)):
        classes, is_sure = target.harden(scores, 0.4, 0.85)
        assert (classes[0].tolist(), is_sure.tolist()) == ([0, 1], [True, False, False])
    assert YesOrNo(1).harden(scores[:, :1], 0.4, 0.85)[1].tolist() == [True, False, True]


def test_mixup_gives_the_weighted_losses_of_both_rows():
    torch.manual_seed(0)
    wanted, weights, outputs = torch.rand(6, 1).round(), torch.rand(6), torch.randn(6, 1)
    mixed = Shown(torch.eye(6), torch.eye(6), wanted, weights).mixed(0.4)
    shares, loss = mixed.inputs, YesOrNo(1).loss
    assert torch.equal(shares, mixed.metadata)
    assert (shares > 0).sum() > 6
    torch.testing.assert_close(shares.sum(dim=1), torch.ones(6))
    each = torch.stack([loss(outputs, label.expand(6, 1)) for label in wanted], dim=1)
    expected = (shares * weights * each).sum(dim=1)
    torch.testing.assert_close(loss(outputs, mixed.wanted) * mixed.weights, expected)


class Unchanged(Augmentation):
    n_symmetries = 1

    def random(self, batch):
        return batch


class Mask(nn.Module):
    """Dropout that draws the same whether the rows come whole or in pieces."""

    def forward(self, rows):
        return torch.stack([row * torch.rand(len(row)).round() for row in rows])
