"""The published networks have their published sizes, and their layers do what they say."""

import numpy as np
import pytest
import torch
from torch import nn

from ensembling.errors import InputError
from ensembling.table import Task
from tests.samples import oof_of, prepared, quick, search_here, spec
from trainables.data.layout import Layout
from trainables.families import FAMILIES
from trainables.families.base import Context
from trainables.families.classic_designs import Inception
from trainables.families.growing import carry_over
from trainables.families.layers import Maxout, Pooled, RmsPool, UntiedBias, count_layers
from trainables.model import Batch

FAMILY = FAMILIES["classic_cnn"]


def context(channels, n_classes):
    task = Task("multiclass", "label", tuple(map(str, range(n_classes))))
    return Context(Layout(kind="image", shape=(channels, 32, 32)), task)


def published(design, shape, outputs, kinds):
    """The network, and the shapes that its layers of these kinds give."""
    settings = FAMILY.settings(design=design, width=1, head_width=1, initialisation="torch")
    with torch.device("meta"):
        network, shapes = FAMILY.network(settings, context(shape[0], outputs), shape), []
        for layer in (one for one in network.modules() if isinstance(one, kinds)):
            layer.register_forward_hook(lambda _, __, out: shapes.append(tuple(out.shape[1:3])))
        network.eval()(torch.empty(2, *shape))
    return network, shapes


RETINA_KINDS = (nn.Conv2d, nn.MaxPool2d, RmsPool, Pooled, nn.Linear, Maxout)
RETINA_WIDTHS = [32] * 3 + [64] * 4 + [128] * 4 + [256] * 4 + [512] * 3
RETINA_SIDES = {
    "net_a": [224, 224, 111, 56, 56, 56, 27, 27, 27, 27, 13, 13, 13, 13, 6, 6, 6, 2],
    "net_b": [224, 225, 112, 56, 57, 56, 27, 28, 27, 28, 13, 14, 13, 14, 6, 5, 2],
}


@pytest.mark.parametrize("design", RETINA_SIDES)
def test_nets_a_and_b(design):
    network, shapes = published(design, (3, 448, 448), 1, RETINA_KINDS)
    dense = [(2048,), (1024,), (512,), (1024,), (512,), (1,)]
    assert shapes == [*zip(RETINA_WIDTHS, RETINA_SIDES[design], strict=False), *dense]
    kinds = [type(layer) for layer in network]
    assert kinds.count(UntiedBias) == kinds.count(nn.Conv2d)
    assert nn.BatchNorm2d not in kinds
    assert {one.negative_slope for one in network if isinstance(one, nn.LeakyReLU)} == {0.01}
    assert network[1].bias.numel() == 32 * 224 * 224


@pytest.mark.parametrize(
    ("design", "size", "pooled"),
    [
        ("net_a", 112, (128, 2)),
        ("net_b", 112, (128, 3)),
        ("net_a", 224, (256, 2)),
        ("net_b", 224, (256, 3)),
    ],
)
def test_the_smaller_stages(design, size, pooled):
    assert published(design, (3, size, size), 1, RmsPool)[1] == [pooled]


def test_cxxnet():
    _, shapes = published("cxxnet", (1, 96, 96), 121, (nn.Conv2d, nn.MaxPool2d, Pooled, nn.Linear))
    maps = [(256, side) for side in (47, 47, 23, 21, 21, 19, 19, 9)]
    assert shapes == [*maps, (20736,), (512,), (512,), (121,)]


def test_googlenet():
    network, shapes = published("googlenet", (1, 96, 96), 121, Inception)
    widths = (256, 480, 512, 512, 512, 528, 832, 832, 1024)
    assert shapes == list(zip(widths, (11, 11, 5, 5, 5, 5, 5, 2, 2), strict=True))
    dense = [tuple(one.weight.shape) for one in network.modules() if isinstance(one, nn.Linear)]
    assert dense == [*[(1024, 128), (121, 1024)] * 2, (121, 1024)]
    assert [one.p for one in network.modules() if isinstance(one, nn.Dropout)] == [0.7, 0.7, 0.4]
    assert network.trunks[0][0].kernel_size == (4, 4)


def test_the_wide_network():
    network, shapes = published("wide", (3, 32, 32), 13, (nn.MaxPool2d, Pooled, nn.Linear))
    assert shapes == [(256, 16), (512, 8), (1024, 4), (16384,), (256,), (13,)]
    assert count_layers(network) == 23
    assert sum(weight.numel() for weight in network.parameters()) == 22_500_621


def small(design, size=32, **changes):
    settings = {"design": design, "width": 0.03, "head_width": 0.03, "size": size} | changes
    return FAMILY.model(FAMILY.settings(**settings), context(3, 3))


def test_three_heads_have_their_weights_in_the_loss_and_count_equally_in_the_scores():
    model = small("googlenet", tta=1)
    batch, wanted = Batch(torch.randn(4, 3, 32, 32), torch.empty(4, 0)), torch.eye(4, 3)
    outputs = model.outputs(batch)
    first, second, last = (model.target.loss(head, wanted) for head in outputs.unbind(1))
    losses = model.over_heads(model.target.loss, outputs, wanted)
    torch.testing.assert_close(losses, 0.05 * (first + second) + last)
    np.testing.assert_allclose(model.scores(batch), outputs.softmax(2).mean(1), rtol=1e-5)


def test_initialisations():
    kernel = small("cxxnet", width=0.25).network[3].weight
    assert kernel.abs().max().item() == pytest.approx((3 / kernel[0].numel()) ** 0.5, rel=0.01)
    convolution, bias, *_ = small("net_a").network
    rows = convolution.weight.flatten(1)
    torch.testing.assert_close(rows @ rows.T, torch.eye(len(rows)))
    assert (bias.bias == 0.05).all()


def test_rms_pooling_and_maxout():
    values = torch.tensor([[[[3.0, -4], [0, 0]], [[0, 0], [0, 0]]]], requires_grad=True)
    pooled = RmsPool(2)(values.half())
    pooled.sum().backward()
    torch.testing.assert_close(pooled.flatten(), torch.tensor([2.5, 0]))
    assert values.grad.isfinite().all()
    assert Maxout()(torch.tensor([[1, 5, 4, 2]])).tolist() == [[5, 4]]


def test_growing_copies_the_first_blocks_resizes_their_biases_and_leaves_the_rest():
    smaller, larger = small("net_b", 112), small("net_b", 224)
    for weight in smaller.parameters():
        nn.init.constant_(weight, 7)
    smaller.network[1].bias.data.view(56, 56, -1)[:28, :, 0] = 1
    carry_over(larger, smaller.state_dict())
    top_and_bottom = larger.network[1].bias.view(112, 112, -1)[[0, -1], 5, :2]
    assert top_and_bottom.tolist() == [[1, 7], [7, 7]]
    for kind, expected in ((nn.Conv2d, 8), (UntiedBias, 8), (nn.Linear, 0)):
        layers = [one for one in larger.network if isinstance(one, kind)]
        copied = [bool(next(one.parameters()).max() > 6) for one in layers]
        assert copied == [True] * expected + [False] * (len(layers) - expected)


def test_points_over_a_limit_are_never_trained(images, tmp_path):
    space = quick("plain_cnn", epochs=1, width=[4, 8, 64], depth=[1, 9], max_layers=30)
    tree = spec(images, {"plain_cnn": space | {"max_parameters": 20_000}}, screen=1)
    records = search_here(tree, tmp_path / "out").records
    assert sorted((r.choices["width"], r.choices["depth"]) for r in records) == [(4, 1), (8, 1)]
    with pytest.raises(InputError, match="23 layers, and max_layers is 22"):
        prepared(spec(images, {"classic_cnn": {"max_layers": 22}}), tmp_path / "refused")


def test_too_small_an_input_is_refused(images, tmp_path):
    with pytest.raises(InputError, match="`size` is too small"):
        prepared(spec(images, {"classic_cnn": {"design": "cxxnet", "size": 16}}), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("design", ["net_a", "net_b", "cxxnet", "googlenet"])
def test_each_design_learns(design, images, tmp_path):
    settings = quick("classic_cnn", design=design, size=48, width=0.06, head_width=0.1, epochs=30)
    tree = spec(images, {"classic_cnn": settings | {"learning_rate": 3e-3}})
    driver = search_here(tree, tmp_path)
    assert (oof_of(driver).argmax(axis=1) == driver.workspace.problem.train.labels).mean() > 0.8
