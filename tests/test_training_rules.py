"""Schedules, penalties, mixing, averaging and sampling, each against its plain definition."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from ensembling.errors import InputError
from tests.samples import prepared, spec
from trainables import loop, team
from trainables.batches import Examples, Shown
from trainables.best_epoch import Keeper
from trainables.loop import Training, estimate_norms
from trainables.model import Batch, Model
from trainables.optimisers import _orthogonal
from trainables.sampling import Replaced, Sampled
from trainables.settings import Augment
from trainables.stepping import Phase, Stepper
from trainables.targets import OneOfMany, YesOrNo
from trainables.training_settings import RateDecay, Rules, Sampling, Schedule
from trainables.transforms.base import Front
from trainables.transforms.image_augmentation import ImageAugmentation

LABELS = np.repeat([0, 1, 2], [40, 15, 5])
PIXELS = torch.randn(60, 1, 4, 4, generator=torch.Generator().manual_seed(0))


def fetch(rows):
    return Batch(PIXELS[rows], torch.empty(len(rows), 0))


EXAMPLES = Examples(fetch, np.arange(60), OneOfMany(3).encode(LABELS), torch.ones(60), 60)


def new_model(strength=0):
    torch.manual_seed(0)
    layers = nn.Linear(16, 8), nn.BatchNorm1d(8), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3)
    augmentation = ImageAugmentation(Augment(strength=strength))
    return Model(Front(), augmentation, nn.Sequential(nn.Flatten(), *layers), OneOfMany(3), 1)


def phase_of(model, epochs=1, optimiser="sgd", **rules):
    schedule = Schedule(optimiser=optimiser, learning_rate=0.1, warm_up=0)
    return Phase(EXAMPLES, model.target.loss, epochs, 20, schedule, 0, 0, Rules(**rules))


def first_moves(**rules):
    """With SGD at a rate of 1, these are the gradients."""
    model = new_model()
    before = copy.deepcopy(model).parameters()
    Stepper(model, model, phase_of(model, **rules), "float32")(EXAMPLES.lesson(np.arange(60)), 1)
    return [old - new for old, new in zip(before, model.parameters(), strict=True)]


def test_penalties_and_then_clipping_of_each_tensor():
    model = new_model()
    kernels = [weight for weight in model.parameters() if weight.ndim > 1]
    loss = model.target.loss(model.network(PIXELS), EXAMPLES.wanted).mean()
    loss = loss + 0.1 * sum(one.square().sum() for one in kernels) + 0.02 * kernels[0].abs().sum()
    loss.backward()
    norms = [nn.utils.clip_grad_norm_(weight, 0.3) for weight in model.parameters()]
    assert min(norms) < 0.3 < max(norms)
    moves = first_moves(l2_penalty=0.1, l1_penalty=0.02, clip_norm=0.3)
    torch.testing.assert_close(moves, [weight.grad for weight in model.parameters()])


def test_rates_by_layer_and_for_biases():
    shares = [0.25, 0.5, 0.25, 0.25, 0.5, 1, 1, 2]
    expected = [share * move for share, move in zip(shares, first_moves(), strict=True)]
    torch.testing.assert_close(first_moves(first_layer_rate=0.25, bias_rate=2), expected)


def test_muon_keeps_the_singular_vectors_and_evens_the_values():
    matrix = torch.randn(30, 6, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 7)
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    inner = left.T @ _orthogonal(matrix) @ right.T
    torch.testing.assert_close(inner, inner.diag().diag(), atol=1e-4, rtol=0)
    assert values[0] > 5 * values[-1]
    assert 0.6 < inner.diag().min() < inner.diag().max() < 1.25


@pytest.mark.parametrize(
    ("decay", "drops"),
    [
        ({"kind": "steps", "at_epochs": (1, 2)}, [0, 0, 0, 1, 1, 1, 2, 2]),
        ({"kind": "steps", "every_steps": 2}, [0, 0, 1, 1, 2, 2, 3, 3]),
        ({"kind": "plateau"}, [0] * 8),
    ],
)
def test_the_rate_drops_at_its_times(decay, drops):
    phase = phase_of(new_model(), 3, rate_decay=decay | {"factor": 0.5})
    assert [phase.rate_at(step) for step in range(8)] == [0.1 * 0.5**n for n in drops]


def test_the_plateau_rule_and_early_stopping_count_as_keras_does():
    keeper = Keeper(patience=5, decay=RateDecay(kind="plateau", factor=0.5, patience=2))
    seen = []
    for merit in (1, 1, 0, 2, np.nan, 2, 1, 1, 1, 1):
        keeper.merits.append(merit)
        seen.append((keeper.rate_share, keeper.has_given_up))
    shares = [1, 1, 0.5, 0.5, 0.5, 0.5, 0.25, 0.25, 0.125, 0.125]
    assert seen == list(zip(shares, [False] * 9 + [True], strict=True))


def test_the_weight_average_is_that_of_the_steps(monkeypatch):
    monkeypatch.setattr(loop, "_STEPS_A_BEAT", 1)
    model = new_model()
    training = Training(model, [phase_of(model, 5, weight_average=0.5)], "float32", False, 0)
    expected = model.network[1].weight.detach().clone()
    for step, _ in enumerate(training, 1):
        expected.lerp_(model.network[1].weight, 1 - min(0.5, step / (step + 9)))
    torch.testing.assert_close(training.result.network[1].weight, expected)
    assert not torch.allclose(expected, model.network[1].weight)


def test_batch_norm_is_estimated_again_with_the_weights_fixed():
    model = new_model()
    model.network[2].running_mean.fill_(100)
    before = copy.deepcopy(list(model.parameters()))
    assert list(estimate_norms(model, phase_of(model, norm_batches=6), 0, 0)) == [1, 2, 3, 4, 5, 6]
    torch.testing.assert_close(model.network[2].running_mean, model.network[:2](PIXELS).mean(0))
    assert all(map(torch.equal, before, model.parameters(), strict=True))


@pytest.mark.parametrize("shape", [(2, 12, 12), (2, 50)])
def test_cutmix_mixes_labels_by_the_area_pasted(shape):
    torch.manual_seed(0)
    values = torch.arange(16.0)
    inputs = values.view(-1, *[1] * len(shape)).expand(-1, *shape)
    mixed = Shown(inputs, torch.empty(16, 0), values[:, None], torch.ones(16)).patched(1)
    torch.testing.assert_close(mixed.inputs.flatten(1).mean(dim=1), mixed.wanted[:, 0])
    assert all(
        set(row.flatten().tolist()) <= {at, (at - 1) % 16} for at, row in enumerate(mixed.inputs)
    )
    assert (mixed.wanted[:, 0] != values).sum() > 10


def test_label_smoothing_is_torchs():
    target, outputs = OneOfMany(3), torch.randn(60, 3)
    ours = target.loss(outputs, target.smoothed(EXAMPLES.wanted, 0.1)).mean()
    theirs = nn.functional.cross_entropy(outputs, torch.tensor(LABELS), label_smoothing=0.1)
    torch.testing.assert_close(ours, theirs)
    assert YesOrNo(1).smoothed(torch.ones(1, 1), 0.5).item() == 0.75


def sampled(**settings):
    return Sampled.of(EXAMPLES, LABELS, Sampling(**settings), 10, 0)


@pytest.mark.parametrize(
    ("settings", "counts"),
    [
        ({"balance": "median"}, [40, 15, 15]),
        ({"balance": "median", "scale": 1.4, "trim": True}, [21, 21, 21]),
        ({"balance": "max", "scale": 1.1}, [44, 44, 44]),
    ],
)
def test_balancing_fills_each_class_to_its_target(settings, counts):
    examples = sampled(**settings)
    assert np.bincount(LABELS[examples.rows]).tolist() == counts
    assert examples.wanted.sum(dim=0).tolist() == counts
    assert settings.get("trim") or set(examples.rows) == set(range(60))


def test_an_offline_set_repeats_its_copies_and_may_leave_the_originals_plain():
    model, places = new_model(strength=1), np.arange(120)
    examples = sampled(balance="max", offline=1, originals="plain")
    first, again = (examples.lesson(places).inputs(model) for _ in range(2))
    assert torch.equal(first, again)
    is_plain = (first == PIXELS[examples.rows]).flatten(1).all(dim=1).numpy()
    assert sorted(examples.rows[is_plain]) == list(range(60))
    for copies, distinct in ((3, 3), (0, 50)):
        shown = sampled(offline=copies).lesson(np.zeros(50, int)).inputs(model)
        assert len(shown.round(decimals=3).unique(dim=0)) == distinct


@pytest.mark.parametrize("epoch", [0, 30, 1000])
def test_resampling_decays_from_equal_classes_to_the_final_weights(epoch):
    examples, rng = sampled(resample=0.975, final_weights=(1, 2, 2)), np.random.default_rng(0)
    drawn = np.concatenate([examples.order(20, rng, epoch) for _ in range(300)])
    counts, share = np.bincount(LABELS), 0.975**epoch
    expected = counts * (share * 60 / counts + (1 - share) * np.array([1, 2, 2]))
    np.testing.assert_allclose(
        np.bincount(LABELS[drawn]) / 18000, expected / expected.sum(), atol=0.01
    )


def test_a_share_of_batches_is_replaced_by_balanced_ones():
    examples = Replaced(**vars(EXAMPLES), labels=LABELS, balanced=0.2, uniform=0.3)
    rng = np.random.default_rng(0)
    drawn = np.concatenate([examples.order(20, rng, 0) for _ in range(500)])
    assert np.mean(LABELS[drawn] == 2) == pytest.approx(0.2 / 3 + 0.8 / 12, abs=0.01)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"rate_decay": {"kind": "plateau"}}, "needs something to watch"),
        ({"sampling": {"final_weights": [1, 2]}}, "has 2 weights, and there are 3 classes"),
        ({"pairs": {"epochs": 1}}, "needs `group` and `side`"),
        ({"augment": {"on_original": True}}, "needs `original_size: true`"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, words, images, tmp_path):
    with pytest.raises(InputError, match=words):
        prepared(spec(images, {"plain_cnn": settings}), tmp_path)


def test_apples_gpu_is_picked_unless_it_is_switched_off(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert team.image_network_device().type == "mps"
    monkeypatch.setenv("UNSHAKEN_MPS", "0")
    assert team.image_network_device() == team.device()
