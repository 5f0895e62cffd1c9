"""Products of large float32 matrices, without gradients.

Torch gives them to MKL, which leaves an AMD processor's AVX-512 unused. oneDNN is twice as fast.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    if not (inputs.is_cpu and is_wide and torch.backends.mkldnn.is_available()):
        return functional.linear(inputs, weight, bias)
    return functional.linear(inputs.to_mkldnn(), weight, bias).to_dense()


def speed_up(network: nn.Module) -> None:
    """Its dense layers, which can then no longer be trained."""
    for layer in network.modules():
        if type(layer) is nn.Linear:
            layer.forward = partial(linear, weight=layer.weight, bias=layer.bias)  # type: ignore[method-assign]
