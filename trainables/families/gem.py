"""Pooling by generalised mean. Its slopes come with the result, for no further power or log."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from trainables.transforms.chunks import row_chunks

_FLOOR = 1e-6
_LEAST_SUM = 1e-30
"""The floor's power underflows once that power has grown, and the root of 0 has no slope."""


class GeM(nn.Module):
    """Over windows of the last axis, with a learned power (Radenovic et al. 2018), in float32."""

    def __init__(self, window: int) -> None:
        super().__init__()
        self.window, self.power = window, nn.Parameter(torch.full((1,), 3.0))

    def forward(self, features: Tensor) -> Tensor:
        window = min(self.window, features.shape[-1])
        if spare := features.shape[-1] % window:
            features = features[..., :-spare]
        if torch.compiler.is_compiling():  # The compiler fuses the plain form by itself.
            raised = features.to(self.power.dtype).clamp_min(_FLOOR).pow(self.power)
            sums = raised.unflatten(-1, (-1, window)).sum(dim=-1).clamp_min(_LEAST_SUM)
            pooled: Tensor = (sums / window).pow(1 / self.power).to(features.dtype)
            return pooled
        with torch.autocast(features.device.type, enabled=False):
            fused: Tensor = _GeM.apply(features, self.power, window, torch.is_grad_enabled())
        return fused


class _GeM(torch.autograd.Function):
    """With s the sum of x^p in a window of w, the result is y = (s / w)^(1/p). Then

    dy/dx = x^(p - 1) y / s, and dy/dp = (sum(x^p log x) / s - log y) y / p.
    """

    @staticmethod
    def forward(ctx: Any, features: Tensor, power: Tensor, window: int, learns: bool) -> Tensor:
        pooled = torch.empty_like(features[..., ::window])
        by_input = torch.empty_like(features, dtype=power.dtype)
        by_window, by_power = (torch.empty_like(pooled, dtype=power.dtype) for _ in range(2))
        for rows in row_chunks(features, 2 * features[0].numel()):
            floored = features[rows].to(power.dtype).clamp_min(_FLOOR)
            logs = floored.log2()
            raised = (logs * power).exp2_()
            sums = _window_sums(raised, window).clamp_min(_LEAST_SUM)
            log_means = sums.log2().sub_(math.log2(window)).div_(power)
            pooled[rows] = means = log_means.exp2()
            if learns and any(ctx.needs_input_grad):
                torch.div(means, sums, out=by_window[rows])
                spread = _window_sums(logs.mul_(raised), window).div_(sums).sub_(log_means)
                torch.mul(spread, means, out=by_power[rows])
                torch.ops.aten.threshold_backward(
                    raised.div_(floored), floored, _FLOOR, grad_input=by_input[rows]
                )
        ctx.save_for_backward(by_input, by_window, by_power, power)
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        by_input, by_window, by_power, power = ctx.saved_tensors
        to_input, window = torch.empty_like(by_input), by_input.shape[-1] // by_window.shape[-1]
        scaled = by_window * gradient
        for place in range(window):
            torch.mul(by_input[..., place::window], scaled, out=to_input[..., place::window])
        return to_input, (by_power * gradient).sum() * math.log(2) / power, None, None


def _window_sums(values: Tensor, window: int) -> Tensor:
    """Adding slices is many times faster than a sum over so short an axis."""
    return sum((values[..., place::window] for place in range(1, window)), values[..., ::window])
