"""The optimisers. A new one is a name in `training_settings.Optimiser` and an entry here."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from trainables.training_settings import Optimiser

_BETAS, _EPSILON = (0.9, 0.999), 1e-4
_LARGEST_NORM = 10
_STEPS_AHEAD = 6


class RangerLars(torch.optim.Optimizer):
    """RAdam (Liu et al. 2020) with a trust ratio for each tensor, in Lookahead (Zhang et al. 2019).

    The ratio is the G2Net third place's, min(|w|, 10) / |w|, which only slows large tensors.
    LARS would divide by the norm of the update instead.
    """

    def __init__(self, params: Any, lr: float, weight_decay: float) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "steps": 0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            group["steps"] += 1
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                self._move(weights, group["steps"], group["lr"], group["weight_decay"])

    def _move(self, weights: list[Any], steps: int, rate: float, decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:
                mean, square = torch.zeros_like(weight), torch.zeros_like(weight)
                self.state[weight] = {"mean": mean, "square": square, "slow": weight.clone()}
        means, squares, slow = (
            [self.state[weight][name] for weight in weights] for name in ("mean", "square", "slow")
        )
        slopes = [weight.grad for weight in weights]
        torch._foreach_lerp_(means, slopes, 1 - _BETAS[0])
        torch._foreach_mul_(squares, _BETAS[1])
        torch._foreach_addcmul_(squares, slopes, slopes, 1 - _BETAS[1])

        norms = torch.stack(torch._foreach_norm(weights))
        updates = torch._foreach_mul(means, (_LARGEST_NORM / norms).clamp_max(1).unbind())
        size = rate / (1 - _BETAS[0] ** steps)
        if rectifier := _rectifier(steps):
            spreads = torch._foreach_sqrt(squares)
            torch._foreach_add_(spreads, _EPSILON)
            torch._foreach_div_(updates, spreads)
            size *= rectifier
        torch._foreach_mul_(weights, 1 - rate * decay)
        torch._foreach_add_(weights, updates, alpha=-size)

        if steps % _STEPS_AHEAD == 0:
            torch._foreach_lerp_(slow, weights, 0.5)
            torch._foreach_copy_(weights, slow)


def _rectifier(steps: int) -> float | None:
    """None while too few gradients have been seen to trust their variance."""
    longest, faded = 2 / (1 - _BETAS[1]) - 1, _BETAS[1] ** steps
    length = longest - 2 * steps * faded / (1 - faded)
    if length < 5:
        return None
    ratio = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
    return math.sqrt(ratio * (1 - faded))


_OPTIMISERS: dict[Optimiser, Callable[..., torch.optim.Optimizer]] = {
    "adamw": partial(torch.optim.AdamW, fused=True),
    "ranger_lars": RangerLars,
}


def optimiser_for(
    network: nn.Module, name: Optimiser, learning_rate: float, weight_decay: float
) -> torch.optim.Optimizer:
    """Only kernels decay."""
    weights: list[Tensor] = [weight for weight in network.parameters() if weight.requires_grad]
    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1]},
        {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    return _OPTIMISERS[name](groups, lr=learning_rate, weight_decay=weight_decay)
