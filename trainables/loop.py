"""The one training loop. It knows nothing of Ray, families or tasks."""

import copy
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from trainables import memory, team
from trainables.checkpoint import Checkpoint, State
from trainables.data.dataset import Rows
from trainables.digests import seed_from
from trainables.model import Batch, Model
from trainables.optimisers import kernels_of, optimiser_for
from trainables.training_settings import Precision, Rules, Schedule

_STEPS_A_BEAT = 16
_NO_RULES = Rules()

RowLoss = Callable[[Tensor, Tensor], Tensor]
"""From outputs and what is wanted, to (rows,)."""


@dataclass(frozen=True)
class Whole:
    """A loss that compares rows: from outputs, what is wanted and weights, to one number."""

    loss: Callable[[Tensor, Tensor, Tensor], Tensor]


class DivergedError(ArithmeticError):
    """The loss or the predictions are no longer finite."""


class Lesson(NamedTuple):
    batch: Batch
    wanted: Tensor
    weights: Tensor
    draws: Tensor | None = None
    """What decides each row's augmentation, where that was fixed in advance."""
    is_plain: Tensor | None = None
    """The rows that get none."""

    def inputs(self, model: Model) -> Tensor:
        rows = model.front.finish(self.batch.prepared)
        augmentation = model.augmentation.for_rows(self.batch.metadata)
        changed = (
            augmentation.random(rows)
            if self.draws is None
            else augmentation.fixed(rows, self.draws)
        )
        if self.is_plain is None:
            return changed
        return augmentation.view(rows, 0).where(_by_row(self.is_plain, changed), changed)


def _by_row(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.ndim - 1))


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

    def labelled(self, rng: np.random.Generator, epoch: int) -> Rows:
        """The places of an epoch's `n_labelled` rows."""
        return np.arange(self.n_labelled)

    def order(self, batch_size: int, rng: np.random.Generator, epoch: int) -> Rows:
        drawn = self.n_labelled + rng.permutation(len(self.rows) - self.n_labelled)[: self.n_drawn]
        return rng.permutation(np.concatenate([self.labelled(rng, epoch), drawn]))

    def epoch(
        self, batch_size: int, rng: np.random.Generator, first: int = 0, number: int = 0
    ) -> Iterator[Lesson]:
        """This process's share of each batch from `first` on. A last, smaller one is left out."""
        order = self.order(batch_size, rng, number)
        steps, share = self.steps(batch_size), max(2, min(batch_size, len(self)) // team.size())
        for batch in np.resize(order, (steps, team.size(), share))[first:, team.rank()]:
            yield self.lesson(batch)

    def lesson(self, places: Rows) -> Lesson:
        at = torch.from_numpy(places).to(self.wanted.device, non_blocking=True)
        return Lesson(self.fetch(self.rows[places]), self.wanted[at], self.weights[at])

    def steps(self, batch_size: int) -> int:
        return max(1, len(self) // batch_size)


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


@dataclass(frozen=True)
class Beat:
    done: float
    """From 0 to 1, over all the phases."""
    epoch_loss: float | None = None
    """Set at the end of an epoch."""


class _Shown(NamedTuple):
    """A lesson after its augmentation."""

    inputs: Tensor
    metadata: Tensor
    wanted: Tensor
    weights: Tensor

    def pieces(self) -> list["_Shown"]:
        """The micro-batches. Batch norm needs two rows in each."""
        n_pieces = max(1, min(memory.limits.micro_batches, len(self.inputs) // 2))
        parts = (each.tensor_split(n_pieces) for each in self)
        return [_Shown(*piece) for piece in zip(*parts, strict=True)]

    def mixed(self, alpha: float) -> "_Shown":
        """Mixup (Zhang et al. 2018). The rows are in random order, so each takes its neighbour."""
        shares = self._shares(alpha)
        return self._labelled(_mix(self.inputs, shares), shares)

    def patched(self, alpha: float) -> "_Shown":
        """CutMix (Yun et al. 2019): a box of a picture, or a span of a waveform."""
        sides = self.inputs.shape[2:]
        reach = self._shares(alpha)[:, None] ** (1 / len(sides)) / 2
        inside = torch.ones_like(self.weights, dtype=torch.bool)[:, None]
        for side in sides:
            places = (torch.arange(side, device=reach.device) + 0.5) / side
            near = (places - torch.rand_like(reach)).abs() < reach
            inside = inside[..., None] & near.view(-1, *[1] * (inside.ndim - 1), side)
        inputs = self.inputs.roll(1, 0).where(inside, self.inputs)
        return self._labelled(inputs, inside.flatten(1).float().mean(dim=1))

    def _shares(self, alpha: float) -> Tensor:
        evenness = torch.full_like(self.weights, alpha)
        return torch.distributions.Beta(evenness, evenness, validate_args=False).sample()

    def _labelled(self, inputs: Tensor, shares: Tensor) -> "_Shown":
        weights = _mix(self.weights, shares)  # Each label keeps its own row's weight.
        wanted = _mix(self.wanted * self.weights[:, None], shares)
        wanted = wanted / weights[:, None].clamp_min(1e-30)
        return _Shown(inputs, _mix(self.metadata, shares), wanted, weights)


def _mix(values: Tensor, shares: Tensor) -> Tensor:
    return values.lerp(values.roll(1, 0), _by_row(shares, values))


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
        rows = _Shown(inputs, lesson.batch.metadata, lesson.wanted, lesson.weights)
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

    def _outputs(self, piece: _Shown) -> Tensor:
        with torch.autocast(self.device, self.dtype, enabled=self.dtype != torch.float32):
            outputs: Tensor = self.network(piece.inputs, piece.metadata)
        return outputs.float()

    def _backward(self, by_row: RowLoss, piece: _Shown, n_rows: int) -> Tensor:
        losses = self.model.over_heads(by_row, self._outputs(piece), piece.wanted)
        loss = (losses * piece.weights).sum() / n_rows
        self.scaler.scale(loss).backward()
        return loss.detach()

    def _backward_whole(self, whole: Whole, pieces: list[_Shown], rows: _Shown) -> Tensor:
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
        rows = _Shown(lesson.inputs(model), lesson.batch.metadata, lesson.wanted, lesson.weights)
        pieces = rows.pieces()
        for at, piece in enumerate(pieces, 1):
            for norm in norms:
                norm.train().momentum = 1 / (seen * len(pieces) + at)
            with torch.no_grad():
                model(piece.inputs, piece.metadata)
        if seen + 1 == total:
            team.share_buffers(model)
        yield seen + 1
