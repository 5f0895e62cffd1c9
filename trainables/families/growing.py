"""Starting a network from the weights of an earlier phase's, which may have been smaller."""

import torch
from torch import Tensor

from trainables.families.layers import UntiedBias
from trainables.model import Model


@torch.no_grad()
def carry_over(model: Model, saved: dict[str, Tensor]) -> None:
    """Copies layer after layer, up to the first that is new or has another shape.

    Later ones that happen to fit were trained on other inputs, so they start afresh.
    """
    for prefix, part in (("side", model.side), ("network", model.network)):
        for path, layer in part.named_modules(prefix=prefix) if part is not None else ():
            weights = dict(layer.named_parameters(path, recurse=False))
            if isinstance(layer, UntiedBias) and f"{path}.bias" in saved:
                layer.take(saved[f"{path}.bias"])
                continue
            own = weights | dict(layer.named_buffers(path, recurse=False))
            fitting = [
                name for name in own if name in saved and saved[name].shape == own[name].shape
            ]
            if not weights.keys() <= set(fitting):
                break
            for name in fitting:
                own[name].copy_(saved[name])
