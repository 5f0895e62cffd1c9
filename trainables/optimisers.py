"""The optimisers. A new one is a name in `training_settings.Optimiser` and an entry here."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from trainables.model import Model
from trainables.training_settings import Optimiser, Precision, Rules, Schedule

_BETAS, _EPSILON = (0.9, 0.999), 1e-4
_LARGEST_NORM = 10
_STEPS_AHEAD = 6
_MUON_GAIN = 4
"""Lets one learning rate suit both halves of Muon."""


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


class Muon(torch.optim.AdamW):
    """Hidden kernels move along their orthogonalised momentum (Jordan et al. 2024), the rest by
    AdamW. Torch's own takes only matrices, and always works in bfloat16, which most CPUs lack."""

    def __init__(self, params: Any, lr: float, weight_decay: float, in_half: bool = False) -> None:
        super().__init__(params, lr, weight_decay=weight_decay, fused=True)
        self._dtype = torch.bfloat16 if in_half else torch.float32
        self._step_supports_amp_scaling = False  # So that the scaler skips a step that overflowed.

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in (group for group in self.param_groups if group["is_hidden"]):
            rate = _MUON_GAIN * group["lr"]
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                if not self.state[weight]:  # AdamW expects a step in any state that it loads.
                    self.state[weight] = {"step": torch.zeros(()), "mean": torch.zeros_like(weight)}
                mean = self.state[weight]["mean"].lerp_(weight.grad, 1 - _BETAS[0])
                # The columns' order is of no account, so a kernel is taken as it lies in memory.
                kernel, slope = weight.movedim(1, -1), weight.grad.lerp_(mean, _BETAS[0])
                update = _orthogonal(slope.movedim(1, -1).flatten(1).to(self._dtype))
                kernel.mul_(1 - rate * group["weight_decay"])
                kernel.add_(update.reshape(kernel.shape), alpha=-rate)
                weight.grad = None
        super().step()


def _orthogonal(matrix: Tensor) -> Tensor:
    """Newton-Schulz steps, which bring the larger singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(3):
        gram = matrix @ matrix.T
        odd_powers = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, odd_powers, matrix, beta=3.4445)
    return matrix


_OPTIMISERS: dict[Optimiser, Callable[..., torch.optim.Optimizer]] = {
    "adamw": partial(torch.optim.AdamW, fused=True),
    "ranger_lars": RangerLars,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
    "nesterov": partial(torch.optim.SGD, momentum=0.9, nesterov=True),
    "muon": Muon,
}


def kernels_of(network: nn.Module) -> list[Tensor]:
    return [weight for weight in network.parameters() if weight.requires_grad and weight.ndim > 1]


def optimiser_for(
    model: Model,
    schedule: Schedule,
    weight_decay: float,
    rules: Rules,
    precision: Precision = "float32",
) -> torch.optim.Optimizer:
    """Only kernels decay. A group's `share` is its part of the learning rate."""
    kernels = kernels_of(model.network)
    # The last dense layer of a side head is not hidden either.
    hidden = {one for one in kernels[1:-1] if one.ndim > 2 or len(one) != model.target.outputs}
    depths = {kernel: at / max(1, len(kernels) - 1) for at, kernel in enumerate(kernels)}
    biases = {one.bias for one in model.modules() if isinstance(one, nn.Linear | nn.Conv2d)}
    groups: dict[tuple[float, float, bool], list[Tensor]] = defaultdict(list)
    depth = 0.0
    for weight in (weight for weight in model.parameters() if weight.requires_grad):
        depth = depths.get(weight, depth)  # A bias or a norm goes with the kernel before it.
        share = rules.first_layer_rate ** (1 - depth) * (rules.bias_rate if weight in biases else 1)
        groups[share, weight_decay * (weight.ndim > 1), weight in hidden].append(weight)
    own = {"eps": rules.adam_epsilon} if schedule.optimiser == "adamw" else {}
    listed = [
        {"params": weights, "share": share, "weight_decay": decay, "is_hidden": is_hidden, **own}
        for (share, decay, is_hidden), weights in groups.items()
    ]
    half = {"in_half": precision == "bfloat16"} if schedule.optimiser == "muon" else {}
    return _OPTIMISERS[schedule.optimiser](listed, schedule.learning_rate, weight_decay=0, **half)
