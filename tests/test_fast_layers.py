"""Convolutions and GeM against their plain forms, alone and in the whole of V2."""

import copy

import pytest
import torch
from timm.layers import StdConv2d
from torch import nn
from torch.nn import functional

from benchmarks import training_speed
from benchmarks.plain_v2 import PlainV2
from trainables.channels_last import channels_last
from trainables.families.fft_convolution import Convolution
from trainables.families.gem import GeM
from trainables.families.wave_cnn import WaveCnnSettings, wave_network
from trainables.transforms import chunks


def assert_alike(fast, slow):
    """Each is an output and what it was made from. Their gradients must agree too."""
    upstream = torch.randn_like(slow[0])
    found, expected = (
        [each.flatten() for each in (output, *torch.autograd.grad(output, sources, upstream))]
        for output, sources in (fast, slow)
    )
    assert fast[0].shape == slow[0].shape
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("inputs", [2, 4, 7, 12, 20])
@pytest.mark.parametrize("stride", [2, (1, 3)])
@pytest.mark.parametrize("kind", [nn.Conv2d, StdConv2d])
def test_a_narrow_strided_shortcut_has_the_gradients_of_float64(kind, stride, inputs):
    torch.manual_seed(inputs)
    layer, features = kind(inputs, 8, 1, stride, 0), torch.randn(16, inputs, 32, 31)
    exact, fast = copy.deepcopy(layer).double(), copy.deepcopy(channels_last(layer))
    exact(features.double()).square().mean().backward()
    fast(features.to(memory_format=torch.channels_last)).square().mean().backward()
    torch.testing.assert_close(fast.weight.grad, exact.weight.grad.float(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("seed", range(40))
def test_a_convolution_by_fft_equals_the_direct_one(seed, monkeypatch):
    monkeypatch.setattr(chunks, "_CPU_VALUES", 2**11)
    torch.manual_seed(seed)
    rows, inputs, outputs, stride, groups = (int(torch.randint(1, n, ())) for n in (6, 4, 4, 4, 3))
    taps = int(torch.randint(9, 70, ()))
    padding = (taps // 2) * (seed % 2)
    samples = taps - 2 * padding + int(2 ** (11 * torch.rand(())))
    sizes = inputs * groups, outputs * groups, taps, stride, padding, groups
    layer = Convolution(*sizes, bias=seed % 3 == 0).double()
    layer.is_long = True
    features = torch.randn(rows, inputs * groups, 1, samples).double().requires_grad_(seed % 5 > 0)
    sources = [each for each in (features, *layer.parameters()) if each.requires_grad]
    assert_alike((layer(features), sources), (nn.Conv2d.forward(layer, features), sources))


@pytest.mark.parametrize("compiling", [False, True])
@pytest.mark.parametrize(("window", "samples"), [(2, 64), (6, 100), (4, 3), (4, 1)])
def test_gem_equals_its_definition(window, samples, compiling, monkeypatch):
    monkeypatch.setattr(chunks, "_CPU_VALUES", 2**10)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: compiling)
    torch.manual_seed(0)
    layer, features = GeM(window).double(), torch.randn(5, 3, 1, samples).double().requires_grad_()
    raised = features.clamp_min(1e-6) ** layer.power
    slow = functional.avg_pool2d(raised, (1, min(window, samples))) ** (1 / layer.power)
    assert_alike((layer(features), [features, layer.power]), (slow, [features, layer.power]))
    with torch.no_grad():
        torch.testing.assert_close(layer(features), slow)


def test_gem_works_in_float32_under_half_precision_and_survives_a_large_power():
    layer, features = GeM(2), torch.tensor([[[[-1.0, -2, 300, 300]]]]).half().requires_grad_()
    layer.power.data.fill_(9)
    with torch.autocast("cpu", torch.float16):
        pooled = layer(features)
    pooled.sum().backward()
    assert pooled.flatten().tolist() == pytest.approx([0, 300], abs=1e-3)
    assert features.grad.flatten().tolist() == pytest.approx([0, 0, 0.5, 0.5])
    assert layer.power.grad.isfinite()


@pytest.mark.parametrize("samples", [1, 2, 3, 8])
def test_a_signal_shorter_than_the_kernel_gets_true_gradients_in_half_precision(samples):
    torch.manual_seed(0)
    layer = Convolution(32, 64, 7, stride=4, padding=3).to(memory_format=torch.channels_last)
    signals = torch.randn(64, 32, 1, samples).to(memory_format=torch.channels_last)
    plain = functional.conv2d(signals, layer.weight, layer.bias, (1, 4), (0, 3))
    with torch.autocast("cpu", torch.bfloat16):
        half = layer(signals).float()
    wanted, found = (torch.autograd.grad(y.square().sum(), layer.weight)[0] for y in (plain, half))
    assert (found - wanted).norm() < 0.02 * wanted.norm()


def test_v2_gives_the_outputs_and_gradients_of_the_plain_network():
    torch.manual_seed(0)
    settings = WaveCnnSettings(width=4, branches=(0, 0, 1), dropout=0)
    ours, plain = wave_network(settings, (3, 1024), 1).double(), PlainV2(4, dropout=0).double()
    for mine, its in zip(ours.parameters(), plain.parameters(), strict=True):
        mine.data.copy_(its.view_as(mine))
    signals = torch.randn(4, 3, 1024).double()
    assert_alike(*((net(signals), list(net.parameters())) for net in (ours, plain)))


@pytest.mark.slow
@pytest.mark.parametrize("case", training_speed.CASES)
def test_the_training_benchmark_runs(case):
    options = training_speed.parse(["--batch-size=2", "--size=32", "--rounds=1", "--steps=1"])
    *speeds, how = training_speed.compare(case, options)
    assert min(speeds) > 0
    assert how in ("float32", "bfloat16", "float16")
