"""A phase of training, and one optimiser step of it."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from trainables import team
from trainables.batches import Examples, Lesson, Shown
from trainables.checkpoint import State
from trainables.model import Model
from trainables.optimisers import kernels_of, optimiser_for
from trainables.training_settings import Precision, Rules, Schedule

_NO_RULES = Rules()
RowLoss = Callable[[Tensor, Tensor], Tensor]
"""From outputs and what is wanted, to (rows,)."""


@dataclass(frozen=True)
class Whole:
    """A loss that compares rows: from outputs, what is wanted and weights, to one number."""

    loss: Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Phase:
    """A stretch of training with one kind of data, one loss and a schedule of its own."""

    examples: Examples
    loss: RowLoss | Whole
    epochs: int
    batch_size: int
    schedule: Schedule
    weight_decay: float
    mixup: float = 0
    rules: Rules = _NO_RULES

    @property
    def steps(self) -> int:
        return self.epochs * self.examples.steps(self.batch_size)

    def rate_at(self, step: int) -> float:
        """A linear warm-up, then the decay. Drops on a plateau are not known here."""
        peak, share = self.schedule.learning_rate, self.schedule.warm_up
        warm = max(1, round(share * self.steps)) if share else 0
        if step < warm:
            return peak * (step + 1) / warm
        if (decay := self.rules.rate_decay).kind == "cosine":
            return peak * (1 + math.cos(math.pi * (step - warm) / (self.steps - warm))) / 2
        epoch = step // self.examples.steps(self.batch_size)
        drops = sum(epoch >= at for at in decay.at_epochs)
        drops += step // decay.every_steps if decay.every_steps else 0
        return peak * decay.factor ** (drops if decay.kind == "steps" else 0)


def _with_the_teams(own: Tensor) -> Tensor:
    """Every process's rows, of which only this one's keep their gradient."""
    if team.size() == 1:
        return own
    everyone = [theirs.to(own.device) for theirs in team.gather(own.detach().cpu())]
    everyone[team.rank()] = own
    return torch.cat(everyone)


class Stepper:
    """One optimiser step after another, for one phase."""

    def __init__(self, model: Model, network: nn.Module, phase: Phase, precision: Precision):
        """`network` is the model, or what compiles it or keeps it in step with a team."""
        self.model, self.network, self.phase = model, network, phase
        self.optimiser = optimiser_for(
            model, phase.schedule, phase.weight_decay, phase.rules, precision
        )
        self.device = team.device().type
        self.dtype: torch.dtype = getattr(torch, precision)
        self.scaler = torch.GradScaler(self.device, enabled=precision == "float16")

    def __call__(self, lesson: Lesson, learning_rate: float) -> Tensor:
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate * group["share"]
        inputs = lesson.inputs(self.model)
        rows = Shown(inputs, lesson.batch.metadata, lesson.wanted, lesson.weights)
        mixup, cutmix = self.phase.mixup, self.phase.rules.cutmix
        if cutmix and (not mixup or torch.rand(()) < 0.5):
            rows = rows.patched(cutmix)
        elif mixup:
            rows = rows.mixed(mixup)
        pieces = rows.pieces()  # Their gradients add up to those of the whole batch.
        # Every step has the same shapes, so it pays to let cuDNN time its algorithms.
        timed = torch.backends.cudnn.flags(enabled=True, benchmark=True)
        with timed if inputs.is_cuda else nullcontext():
            if isinstance(loss := self.phase.loss, Whole):
                total = self._backward_whole(loss, pieces, rows)
            else:
                total = torch.stack(
                    [self._backward(loss, one, len(inputs)) for one in pieces]
                ).sum()
        self._adjust_gradients(self.phase.rules)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        return total

    @torch.no_grad()
    def _adjust_gradients(self, rules: Rules) -> None:
        """The penalties' own gradients are added directly, which is cheaper than finding them."""
        if not (rules.l1_penalty or rules.l2_penalty or rules.clip_norm):
            return
        self.scaler.unscale_(self.optimiser)
        for at, kernel in enumerate(kernels_of(self.model.network)):
            if kernel.grad is not None:
                kernel.grad.add_(kernel, alpha=2 * rules.l2_penalty)
                if at == 0:
                    kernel.grad.add_(kernel.sign(), alpha=rules.l1_penalty)
        if rules.clip_norm:
            for slope in (one.grad for one in self.model.parameters() if one.grad is not None):
                slope.mul_((rules.clip_norm / slope.norm()).clamp_max(1))

    def _outputs(self, piece: Shown) -> Tensor:
        with torch.autocast(self.device, self.dtype, enabled=self.dtype != torch.float32):
            outputs: Tensor = self.network(piece.inputs, piece.metadata)
        return outputs.float()

    def _backward(self, by_row: RowLoss, piece: Shown, n_rows: int) -> Tensor:
        losses = self.model.over_heads(by_row, self._outputs(piece), piece.wanted)
        loss = (losses * piece.weights).sum() / n_rows
        self.scaler.scale(loss).backward()
        return loss.detach()

    def _backward_whole(self, whole: Whole, pieces: list[Shown], rows: Shown) -> Tensor:
        """Each piece is differentiated in turn, among the outputs of the rest of the team's batch.

        Those of the other pieces come from a rehearsal with the same random draws.
        """
        rehearsed = []
        if len(pieces) > 1:
            devices = [rows.inputs.device] if rows.inputs.is_cuda else []
            with torch.random.fork_rng(devices), torch.no_grad():
                rehearsed = [self._outputs(piece) for piece in pieces]
        for at, piece in enumerate(pieces):
            outputs = torch.cat([*rehearsed[:at], self._outputs(piece), *rehearsed[at + 1 :]])
            everyones = map(_with_the_teams, (outputs, rows.wanted, rows.weights))
            loss = self.model.over_heads(whole.loss, *everyones)
            self.scaler.scale(loss * team.size()).backward()  # A team averages its gradients.
        return loss.detach()

    def state_dict(self) -> State:
        return {"optimiser": self.optimiser.state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self.optimiser.load_state_dict(state["optimiser"])
        self.scaler.load_state_dict(state["scaler"])


def compiled(network: nn.Module) -> nn.Module:
    torch.compiler.reset()  # Or a warm worker would reach the limit on variants of one function.
    return cast(nn.Module, torch.compile(network))
