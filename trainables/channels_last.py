"""The layout in which convolutions are fastest, for all but the one that it breaks."""

import torch
from torch import Tensor, nn

_WIDEST_VECTOR = 16


def channels_last(network: nn.Module) -> nn.Module:
    """Changes it in place."""
    for weight in network.parameters():
        if weight.ndim == 4:
            weight.data = weight.data.to(memory_format=torch.channels_last)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and _overruns(layer):
            for weight in layer.parameters():
                weight.data = weight.data.clone(memory_format=torch.contiguous_format)
            layer.register_forward_pre_hook(_channels_first)
    return network


def _overruns(layer: nn.Conv2d) -> bool:
    """oneDNN writes past a buffer in the gradient of a strided 1 x 1 kernel with fewer inputs than
    fill a vector. The process then crashes, or learns from wrong gradients."""
    is_narrow = layer.in_channels < _WIDEST_VECTOR * layer.groups
    return is_narrow and layer.kernel_size == (1, 1) and layer.stride != (1, 1)


def _channels_first(layer: nn.Module, given: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return given[0].contiguous(), *given[1:]
