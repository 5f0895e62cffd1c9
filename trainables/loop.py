"""The one training loop. It knows nothing of Ray, families or tasks."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trainables import team
from trainables.data.dataset import Rows
from trainables.model import Batch, Model
from trainables.training_settings import Precision

_WARM_UP = 0.1
_STEPS_A_BEAT = 16


class DivergedError(ArithmeticError):
    """The loss or the predictions are no longer finite."""


class Lesson(NamedTuple):
    batch: Batch
    wanted: Tensor
    weights: Tensor


@dataclass(frozen=True)
class Examples:
    """Every epoch has all of the first `n_labelled` rows, and `n_drawn` of the others."""

    fetch: Callable[[Rows], Batch]
    rows: Rows
    wanted: Tensor
    weights: Tensor
    n_labelled: int
    n_drawn: int = 0

    def __len__(self) -> int:
        return self.n_labelled + self.n_drawn

    def epoch(self, batch_size: int, rng: np.random.Generator) -> Iterator[Lesson]:
        """This process's share of each batch. A last, smaller batch is left out."""
        drawn = self.n_labelled + rng.permutation(len(self.rows) - self.n_labelled)[: self.n_drawn]
        order = rng.permutation(np.concatenate([np.arange(self.n_labelled), drawn]))
        steps, share = self.steps(batch_size), max(2, min(batch_size, len(self)) // team.size())
        for batch in np.resize(order, (steps, team.size(), share))[:, team.rank()]:
            at = torch.from_numpy(batch).to(self.wanted.device, non_blocking=True)
            yield Lesson(self.fetch(self.rows[batch]), self.wanted[at], self.weights[at])

    def steps(self, batch_size: int) -> int:
        return max(1, len(self) // batch_size)


@dataclass(frozen=True)
class Phase:
    """A stretch of training with one kind of data, one loss and a schedule of its own."""

    examples: Examples
    loss: Callable[[Tensor, Tensor], Tensor]
    """From outputs and what is wanted, to (rows,)."""
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float

    @property
    def steps(self) -> int:
        return self.epochs * self.examples.steps(self.batch_size)


@dataclass(frozen=True)
class Beat:
    done: float
    """From 0 to 1, over all the phases."""
    epoch_loss: float | None = None
    """Set at the end of an epoch."""


class Stepper:
    """One optimiser step after another, for one phase."""

    def __init__(self, model: Model, network: nn.Module, phase: Phase, precision: Precision):
        """`network` is the model, or what keeps it in step with a team."""
        self.model, self.network, self.loss = model, network, phase.loss
        kernels = [weight for weight in network.parameters() if weight.ndim > 1]
        others = [weight for weight in network.parameters() if weight.ndim <= 1]
        groups: list[dict[str, Any]] = [
            {"params": kernels},
            {"params": others, "weight_decay": 0.0},
        ]
        self.optimiser = torch.optim.AdamW(
            groups, phase.learning_rate, weight_decay=phase.weight_decay, fused=True
        )
        self.device = team.device().type
        self.dtype: torch.dtype = getattr(torch, precision)
        self.scaler = torch.GradScaler(self.device, enabled=precision == "float16")

    def __call__(self, lesson: Lesson, learning_rate: float) -> Tensor:
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate
        inputs = self.model.augmentation.random(self.model.front.finish(lesson.batch.prepared))
        with torch.autocast(self.device, self.dtype, enabled=self.dtype != torch.float32):
            outputs = self.network(inputs, lesson.batch.metadata)
        loss = (self.loss(outputs.float(), lesson.wanted) * lesson.weights).mean()
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        return loss.detach()


def train(model: Model, phases: Sequence[Phase], precision: Precision, seed: int) -> Iterator[Beat]:
    """Trains `model` in place. It yields often, at the same steps in every process of a team."""
    network: nn.Module = model
    if team.size() > 1:
        network = nn.parallel.DistributedDataParallel(network, broadcast_buffers=False)
    batches = np.random.default_rng(seed)  # Shared by the team, which splits each batch.
    torch.manual_seed(seed + 1 + team.rank())
    done, total = 0, sum(phase.steps for phase in phases)
    for phase in phases:
        step, rates = Stepper(model, network, phase, precision), _learning_rates(phase)
        for epoch in range(phase.epochs):
            model.train()
            losses = []
            for lesson in phase.examples.epoch(phase.batch_size, batches):
                losses.append(step(lesson, next(rates)))
                done += 1
                if done % _STEPS_A_BEAT == 0:
                    yield Beat(done / total)
            loss = float(np.mean(team.gather(torch.stack(losses).mean().item())))
            if not math.isfinite(loss):
                raise DivergedError(f"the loss was {loss} in epoch {epoch + 1}")
            team.share_buffers(model)
            yield Beat(done / total, loss)


def _learning_rates(phase: Phase) -> Iterator[float]:
    """A linear warm-up, then half a cosine down to zero."""
    warm = max(1, round(_WARM_UP * phase.steps))
    for step in range(1, warm + 1):
        yield phase.learning_rate * step / warm
    for step in range(phase.steps - warm):
        yield phase.learning_rate * (1 + math.cos(math.pi * step / (phase.steps - warm))) / 2
