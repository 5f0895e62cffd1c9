"""The layout in which convolutions are fastest, and a way round the one that it breaks."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

_WIDEST_VECTOR = 16


def channels_last(network: nn.Module) -> nn.Module:
    """Changes it in place."""
    for weight in network.parameters():
        if weight.ndim == 4:
            weight.data = weight.data.to(memory_format=torch.channels_last)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and _overruns(layer):
            stride_first = partial(_stride_first, layer.stride, layer.groups)
            layer._conv_forward = stride_first  # type: ignore[method-assign]
    return network


def _overruns(layer: nn.Conv2d) -> bool:
    """oneDNN writes past a buffer in the gradient of a strided 1 x 1 kernel with fewer inputs than
    fill a vector. The process then crashes, or learns from wrong gradients."""
    is_pointwise = layer.kernel_size == (1, 1) and layer.padding in ((0, 0), "valid")
    is_narrow = layer.in_channels < _WIDEST_VECTOR * layer.groups
    return is_pointwise and is_narrow and layer.stride != (1, 1)


def _stride_first(
    stride: tuple[int, ...], groups: int, features: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    taken = features[..., :: stride[0], :: stride[1]]
    return functional.conv2d(taken, weight, bias, groups=groups)
