"""The published 1-D networks: their sizes, their options, and other shapes of signal."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import unshaken
from ensembling.errors import InputError
from tests.samples import quick, search_here, spec
from trainables.families.gem import GeM
from trainables.families.layers import DenseHead, StochasticDepth
from trainables.families.wave_cnn import WaveCnnSettings, wave_network
from trainables.families.wave_layers import Block, Cbam, SplitAttention

SMALL = {"width": 3, "first_kernel": 16, "kernel": 8, "head_width": 8}
EXTRAS = {"cbam": True, "split_attention": True, "survival": 0.5, "mc_dropout": 4}


def published(design="v2", **changes):
    settings = WaveCnnSettings(design=design, branches=(0, 0, 1), **changes)
    return wave_network(settings, (3, 4096), 1)


def all_of(kind, network):
    return [module for module in network.modules() if isinstance(module, kind)]


def output_sizes(network, modules):
    """The (channels, length) that each of the modules gives."""
    sizes = {}
    for module in modules:
        module.register_forward_hook(lambda m, _, out: sizes.update({m: out.shape[1::2]}))
    with torch.no_grad():
        network.eval()(torch.zeros(1, 3, 4096))
    return [tuple(sizes[module]) for module in modules]


@pytest.mark.parametrize(("width", "count"), [(16, 1_548_369), (32, 5_845_905)])
def test_v2_has_the_published_number_of_parameters(width, count):
    assert sum(weight.numel() for weight in published(width=width).parameters()) == count


def test_v2_has_the_published_sizes():
    network = published()
    early, (apart, joint), third, fourth, pool, head = network
    stages = [*early.branches[0], apart.branches[0], joint, third, fourth, pool, *head.hidden]
    assert output_sizes(network, [*stages, head]) == [
        *[(16, 2048), (16, 512), (16, 128), (48, 128), (64, 32), (128, 8)],
        *[(256,), (256,), (256,), (1,)],
    ]
    taps = [{each.kernel_size[1] for each in all_of(nn.Conv2d, stage)} for stage in stages[:6]]
    assert taps == [{127}, {31}, {31}, {31}, {15}, {7}]


def test_v1_has_the_published_sizes():
    network = published("v1")
    stages = [*network[0].branches[0], *network[1:4]]
    assert output_sizes(network, stages) == [(16, 2048), (16, 512), (48, 128), (64, 32), (128, 8)]
    taps = [{each.kernel_size[1] for each in all_of(nn.Conv2d, stage)} for stage in stages]
    assert taps == [{63}, {31}, {31, 1}, {15, 1}, {7, 1}]


def test_v0_has_the_published_sizes():
    network = published("v0")
    sizes = output_sizes(network, [*all_of(GeM, network), *network[-1].hidden])
    assert sizes == [(16, 500), (32, 75), (64, 11), (64,), (64,)]
    taps = [each.kernel_size[1] for each in all_of(nn.Conv2d, network)]
    assert taps == [64, 32, 32, 16, 16, 16]


def test_the_options_reach_the_published_blocks():
    network = published(cbam=True, survival=0.5, split_attention=True)
    survivals = [each.survival for each in all_of(StochasticDepth, network)]
    assert survivals == pytest.approx([1 - 0.05 * number for number in range(1, 11)])
    assert len(all_of(Cbam, network)) == 10
    assert not all_of((Cbam, StochasticDepth), network[0])
    assert len(all_of(SplitAttention, network)) == 2 * len(all_of(Block, network)) == 28
    assert all_of(nn.Conv2d, all_of(SplitAttention, network)[-1])[0].kernel_size == (1, 3)


@pytest.mark.parametrize("design", ["v0", "v1", "v2"])
@pytest.mark.parametrize(
    ("shape", "changes"), [((1, 9), {}), ((2, 777), EXTRAS), ((4, 130), {"branches": (5, 1, 5, 2)})]
)
def test_any_signal_gives_every_weight_a_gradient_and_each_row_its_own_score(
    design, shape, changes
):
    torch.manual_seed(0)
    network = wave_network(WaveCnnSettings(design=design, **SMALL, **changes), shape, 5)
    signals = torch.randn(4, *shape)
    network(signals).square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())
    with torch.no_grad():
        scores = network.eval()(signals)
        assert scores.shape == (4, 5)
        assert network[:-1](signals).ndim == 2
        torch.testing.assert_close(network(signals[2:3]), scores[2:3])


def test_channels_of_one_branch_share_its_weights_in_both_stages():
    network = wave_network(WaveCnnSettings(branches=(0, 1, 0), **SMALL), (3, 256), 1).eval()
    signals = torch.randn(2, 1, 256).expand(-1, 3, -1)
    first, third, second = network[1][0](network[0](signals)).chunk(3, dim=1)
    torch.testing.assert_close(first, third)
    assert not torch.allclose(first, second)
    with pytest.raises(InputError, match="branches has 3 numbers, but the signals have 2"):
        wave_network(WaveCnnSettings(branches=(0, 1, 0)), (2, 256), 1)


def test_stochastic_depth_drops_whole_batches_and_predicts_with_the_mean():
    torch.manual_seed(0)
    layer, ones = StochasticDepth(0.7), torch.ones(5, 2)
    draws = torch.stack([layer(ones).mean() for _ in range(500)])
    assert set(draws.tolist()) == {0, 1}
    assert draws.mean() == pytest.approx(0.7, abs=0.06)
    assert torch.equal(layer.eval()(ones), 0.7 * ones)
    layer.enabled = False
    assert all(torch.equal(layer.train(mode)(ones), ones) for mode in [True] * 20 + [False])


def test_monte_carlo_dropout_is_the_mean_with_only_dropout_in_training_mode():
    torch.manual_seed(0)
    head, features = DenseHead(6, 32, 2, 0.5, nn.SiLU, draws=1024).eval(), 5 * torch.randn(8, 6)
    first, second = head.hidden
    plain = nn.Sequential(
        first, nn.Dropout(), nn.SiLU(), second, nn.Dropout(), nn.SiLU(), head.last
    )
    with torch.no_grad():
        mean = plain(features.repeat(4000, 1)).view(4000, 8, 2).mean(dim=0)
        without = plain.eval()(features)
        assert (head(features) - mean).abs().mean() < (without - mean).abs().mean() / 2
        assert torch.equal(head(features), head(features))


@pytest.mark.parametrize("design", ["v0", "v2"])
def test_half_precision_gives_nearly_the_same_outputs_and_every_gradient(design):
    torch.manual_seed(0)
    settings = WaveCnnSettings(design=design, activation="leaky_relu", **SMALL, **EXTRAS)
    network, signals = wave_network(settings, (2, 64), 3).eval(), torch.randn(2, 2, 64)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = network(signals)
    outputs.sum().backward()
    torch.testing.assert_close(outputs.float(), network(signals), atol=0.02, rtol=0)
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_a_saved_model_with_every_option_gives_the_submission_for_a_single_row(signals, tmp_path):
    augment = {"negate": True, "swap": [0, 1], "bin_dropout": 0.05, "views": "by_frequency"}
    settings = quick(
        "wave_cnn",
        **EXTRAS,
        design="v1",
        epochs=1,
        tta=6,
        augment=augment | {"draw": "one"},
        signal={"whiten": True, "low_pass": 30, "resample": 70},
    )
    tree = spec(signals, {"wave_cnn": settings}, folds=2, data={"sample_rate": 100})
    search_here(tree, tmp_path)
    unshaken.blend(tmp_path)
    last = pd.read_csv(tmp_path / "submission.csv").tail(1)
    scores = unshaken.load(tmp_path / "model").scores([signals / last.file.item()])
    np.testing.assert_allclose(scores, last[["ant", "bee", "cat"]], atol=1e-5)
