"""The one training loop. It knows nothing of Ray, families or tasks."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from trainables import memory, team
from trainables.checkpoint import State
from trainables.data.dataset import Rows
from trainables.digests import seed_from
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

    def epoch(self, batch_size: int, rng: np.random.Generator, first: int = 0) -> Iterator[Lesson]:
        """This process's share of each batch from `first` on. A last, smaller one is left out."""
        drawn = self.n_labelled + rng.permutation(len(self.rows) - self.n_labelled)[: self.n_drawn]
        order = rng.permutation(np.concatenate([np.arange(self.n_labelled), drawn]))
        steps, share = self.steps(batch_size), max(2, min(batch_size, len(self)) // team.size())
        for batch in np.resize(order, (steps, team.size(), share))[first:, team.rank()]:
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

    def rate_at(self, step: int) -> float:
        """A linear warm-up, then half a cosine down to zero."""
        warm = max(1, round(_WARM_UP * self.steps))
        if step < warm:
            return self.learning_rate * (step + 1) / warm
        return (
            self.learning_rate * (1 + math.cos(math.pi * (step - warm) / (self.steps - warm))) / 2
        )


@dataclass(frozen=True)
class Beat:
    done: float
    """From 0 to 1, over all the phases."""
    epoch_loss: float | None = None
    """Set at the end of an epoch."""


class Stepper:
    """One optimiser step after another, for one phase."""

    def __init__(self, model: Model, network: nn.Module, phase: Phase, precision: Precision):
        """`network` is the model, or what compiles it or keeps it in step with a team."""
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
        # Batch norm needs two rows. The gradients add up to those of the whole batch.
        n_pieces, total = max(1, min(memory.limits.micro_batches, len(inputs) // 2)), 0.0
        whole = (inputs, lesson.batch.metadata, lesson.wanted, lesson.weights)
        for some, metadata, wanted, weights in zip(
            *(each.tensor_split(n_pieces) for each in whole), strict=True
        ):
            with torch.autocast(self.device, self.dtype, enabled=self.dtype != torch.float32):
                outputs = self.network(some, metadata)
            loss = (self.loss(outputs.float(), wanted) * weights).sum() / len(inputs)
            self.scaler.scale(loss).backward()
            total = loss.detach() + total
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        return torch.as_tensor(total)

    def state_dict(self) -> State:
        return {"optimiser": self.optimiser.state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self.optimiser.load_state_dict(state["optimiser"])
        self.scaler.load_state_dict(state["scaler"])


def compiled(network: nn.Module) -> nn.Module:
    torch.compiler.reset()  # Or a warm worker would reach the limit on variants of one function.
    return cast(nn.Module, torch.compile(network))


class Training:
    """Trains `model` in place. It yields often, at the same steps in every process of a team.

    All chance is seeded from the count of steps, so going on from the state at any yield gives
    the same weights as never stopping.
    """

    def __init__(
        self, model: Model, phases: Sequence[Phase], precision: Precision, compile: bool, seed: int
    ) -> None:
        self.model, self.phases, self.precision = model, phases, precision
        self.compile, self.seed = compile, seed
        self.done, self.total = 0, sum(phase.steps for phase in phases)
        self._losses = torch.zeros((), device=team.device())
        """The sum over this epoch's steps."""
        self._stepper: Stepper | None = None
        self._saved_stepper: State | None = None

    def state_dict(self) -> State:
        return {
            "model": self.model.state_dict(),
            "stepper": self._stepper.state_dict() if self._stepper else self._saved_stepper,
            "done": self.done,
            "losses": self._losses,
        }

    def load_state_dict(self, state: State) -> None:
        self.model.load_state_dict(state["model"])
        self.done, self._saved_stepper = state["done"], state["stepper"]
        self._losses.copy_(state["losses"])

    def __iter__(self) -> Iterator[Beat]:
        network: nn.Module = self.model
        if team.size() > 1:
            network = nn.parallel.DistributedDataParallel(network, broadcast_buffers=False)
        network, first = compiled(network) if self.compile else network, 0
        for phase in self.phases:
            if self.done < first + phase.steps:
                self._stepper = Stepper(self.model, network, phase, self.precision)
                if self.done > first and self._saved_stepper:
                    self._stepper.load_state_dict(self._saved_stepper)
                while self.done < first + phase.steps:
                    yield from self._rest_of_epoch(self._stepper, phase, first)
            first += phase.steps
        self._stepper = self._saved_stepper = None

    def _rest_of_epoch(self, step: Stepper, phase: Phase, first: int) -> Iterator[Beat]:
        n_steps = phase.examples.steps(phase.batch_size)
        epoch, taken = divmod(self.done - first, n_steps)
        # The order is shared by the team, which splits each batch.
        order = np.random.default_rng([self.seed, first, epoch])
        lessons = phase.examples.epoch(phase.batch_size, order, taken)
        self.model.train()
        for position in range(taken, n_steps):
            if position % _STEPS_A_BEAT == 0:
                if position > taken:
                    yield Beat(self.done / self.total)
                torch.manual_seed(seed_from(self.seed, team.rank(), self.done))
            self._losses += step(next(lessons), phase.rate_at(self.done - first))
            self.done += 1
        loss = float(np.mean(team.gather(self._losses.item()))) / n_steps
        if not math.isfinite(loss):
            raise DivergedError(f"the loss was {loss} in epoch {epoch + 1}")
        self._losses.zero_()
        team.share_buffers(self.model)
        yield Beat(self.done / self.total, loss)
