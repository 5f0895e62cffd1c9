"""The one training loop. It knows nothing of Ray, families or tasks."""

import copy
import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from trainables import team
from trainables.batches import Shown
from trainables.checkpoint import Checkpoint, State
from trainables.digests import seed_from
from trainables.model import Model
from trainables.stepping import Phase, Stepper, compiled
from trainables.training_settings import Precision

_STEPS_A_BEAT = 16


class DivergedError(ArithmeticError):
    """The loss or the predictions are no longer finite."""


@dataclass(frozen=True)
class Beat:
    done: float
    """From 0 to 1, over all the phases."""
    epoch_loss: float | None = None
    """Set at the end of an epoch."""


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
        self.rate_share = 1.0
        """For the caller to lower on a plateau."""
        is_averaged = any(phase.rules.weight_average for phase in phases)
        self.result = copy.deepcopy(model) if is_averaged else model
        """What is to be judged and kept: the model, or the moving average of its weights."""
        self._stepper: Stepper | None = None
        self._saved_stepper: State | None = None

    def state_dict(self) -> State:
        return {
            "model": self.model.state_dict(),
            "average": None if self.result is self.model else self.result.state_dict(),
            "stepper": self._stepper.state_dict() if self._stepper else self._saved_stepper,
            "done": self.done,
            "losses": self._losses,
        }

    def load_state_dict(self, state: State) -> None:
        self.model.load_state_dict(state["model"])
        if self.result is not self.model:
            self.result.load_state_dict(state["average"])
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

    def skip_to(self, share: float) -> None:
        """Between two epochs of the last phase, leaves out those up to that share of all steps."""
        n_steps = (last := self.phases[-1]).examples.steps(last.batch_size)
        n_late = math.floor((min(1, share) * self.total - self.done) / n_steps + 0.5)
        self.done += n_steps * max(0, min(n_late, (self.total - self.done) // n_steps - 1))

    def resuming(self, checkpoint: Checkpoint) -> Generator[float, None, list[float]]:
        """For a stage with no state but this. It yields how far it is, and returns the losses."""
        losses: list[float] = []
        if saved := checkpoint.resume(lambda: self.state_dict() | {"curve": losses}):
            self.load_state_dict(saved)
            losses = saved["curve"]
        for beat in self:
            losses += [] if beat.epoch_loss is None else [beat.epoch_loss]
            yield beat.done
        return losses

    def _rest_of_epoch(self, step: Stepper, phase: Phase, first: int) -> Iterator[Beat]:
        n_steps = phase.examples.steps(phase.batch_size)
        epoch, taken = divmod(self.done - first, n_steps)
        # The order is shared by the team, which splits each batch.
        order = np.random.default_rng([self.seed, first, epoch])
        lessons = phase.examples.epoch(phase.batch_size, order, taken, epoch)
        self.model.train()
        for position in range(taken, n_steps):
            if position % _STEPS_A_BEAT == 0:
                if position > taken:
                    yield Beat(self.done / self.total)
                torch.manual_seed(seed_from(self.seed, team.rank(), self.done))
            self._losses += step(next(lessons), self.rate_share * phase.rate_at(self.done - first))
            self.done += 1
            if self.result is not self.model:
                self._average(phase.rules.weight_average)
        loss = float(np.mean(team.gather(self._losses.item()))) / n_steps
        if not math.isfinite(loss):
            raise DivergedError(f"the loss was {loss} in epoch {epoch + 1}")
        self._losses.zero_()
        team.share_buffers(self.model)
        if self.result is not self.model:
            team.share_buffers(self.result)
        yield Beat(self.done / self.total, loss)

    @torch.no_grad()
    def _average(self, decay: float) -> None:
        """It starts with a short memory, so that the random first weights are soon forgotten."""
        means, latest = (
            [one for one in (*model.parameters(), *model.buffers()) if one.is_floating_point()]
            for model in (self.result, self.model)
        )
        torch._foreach_lerp_(means, latest, 1 - min(decay, self.done / (self.done + 9)))


def estimate_norms(model: Model, phase: Phase, seed: int, first: int) -> Iterator[int]:
    """With the weights fixed, averages batch norm's statistics over training batches.

    It yields how many it has seen, and can go on from any such count.
    """
    norms = [one for one in model.modules() if isinstance(one, nn.modules.batchnorm._BatchNorm)]
    n_steps, total = phase.examples.steps(phase.batch_size), phase.rules.norm_batches
    model.eval()
    for seen in range(first, total if norms else 0):
        epoch, taken = divmod(seen, n_steps)
        if seen == first or taken == 0:
            order = np.random.default_rng([seed, epoch])
            lessons = phase.examples.epoch(phase.batch_size, order, taken, phase.epochs)
        torch.manual_seed(seed_from(seed, "norms", team.rank(), seen))
        lesson = next(lessons)
        rows = Shown(lesson.inputs(model), lesson.batch.metadata, lesson.wanted, lesson.weights)
        pieces = rows.pieces()
        for at, piece in enumerate(pieces, 1):
            for norm in norms:
                norm.train().momentum = 1 / (seen * len(pieces) + at)
            with torch.no_grad():
                model(piece.inputs, piece.metadata)
        if seen + 1 == total:
            team.share_buffers(model)
        yield seen + 1
