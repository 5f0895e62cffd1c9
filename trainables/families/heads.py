"""What a fold fits to frozen features: a linear head, or kernel ridge regression."""

from collections.abc import Generator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ensembling.table import Scores, Task
from trainables import dense, team
from trainables.data.dataset import Fold, evenly
from trainables.data.layout import Layout
from trainables.data.pairing import Pairing, Partners, pair_columns
from trainables.families.base import Past, Stage
from trainables.loop import DivergedError
from trainables.model import Standardise, saved_weights
from trainables.targets import Classes, Target, target_for
from trainables.units import Fitted

_STEPS, _ITERATIONS_A_STEP = 6, 10
_RIDGES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
_SHARPNESSES = [2 ** (step / 4) for step in range(22)]
_KNEES = (0.05, 0.2, 1.0)
_SHARE_ASIDE = 0.25
_JITTER = 1e-3
"""On the landmarks' own kernel, which copies among them would make singular."""
_METADATA_SHARE = 0.15
"""Of the squared distance between two rows."""
_ROWS_A_CHUNK = 2048


def head_inputs(
    features: Scores, metadata: NDArray[Any], pairing: Pairing | None, layout: Layout, partner: bool
) -> Scores:
    if partner:
        assert pairing is not None
        features = Partners(pairing, pair_columns(layout))(features, np.arange(len(features)))
    return np.hstack([features, metadata])


class Head(nn.Module):
    def __init__(self, width: int, task: Task) -> None:
        super().__init__()
        self.standardise, self.target = Standardise(width), target_for(task)

    @torch.no_grad()
    def scores(self, features: NDArray[Any]) -> Scores:
        chunks = torch.from_numpy(features).split(_ROWS_A_CHUNK)
        outputs = torch.cat([self(chunk.to(team.device())) for chunk in chunks])
        return self.target.scores(outputs).cpu().numpy()


class LinearHead(Head):
    def __init__(self, width: int, task: Task) -> None:
        super().__init__(width, task)
        self.linear = nn.Linear(width, self.target.outputs)
        for weight in self.linear.parameters():
            nn.init.zeros_(weight)
        self.to(team.device())

    def forward(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.linear(self.standardise(features))
        return outputs


class KernelHead(Head):
    """A weighted sum of a row's Gaussian likenesses to some training rows, the landmarks."""

    emphasis: Tensor
    """Of each column. Their squares sum to 1, so two rows lie about the root of 2 apart."""
    landmarks: Tensor
    weights: Tensor
    bias: Tensor
    link: Tensor
    """The sharpness and the knee that turn the sums into logits, where there are classes."""

    def __init__(self, width: int, task: Task, n_landmarks: int) -> None:
        super().__init__(width, task)
        self.register_buffer("emphasis", torch.ones(width))
        self.register_buffer("landmarks", torch.zeros(n_landmarks, width, dtype=torch.float16))
        self.register_buffer("weights", torch.zeros(n_landmarks, self.target.outputs))
        self.register_buffer("bias", torch.zeros(self.target.outputs))
        self.register_buffer("link", torch.ones(2))
        self.to(team.device())

    def likenesses(self, standardised: Tensor) -> Tensor:
        """(rows, landmarks)"""
        rows, landmarks = standardised * self.emphasis, self.landmarks * self.emphasis
        halves = (rows.square().sum(dim=1, keepdim=True) + landmarks.square().sum(dim=1)) / 2
        return dense.linear(rows, landmarks).sub_(halves).exp_()

    def forward(self, features: Tensor) -> Tensor:
        sums = self.likenesses(self.standardise(features)) @ self.weights + self.bias
        sharpness, knee = self.link
        return sharpness * bent(sums, knee) if isinstance(self.target, Classes) else sums


def bent(sums: Tensor, knee: Tensor | float) -> Tensor:
    """Least squares aims at probabilities, so above the knee their logarithm is taken."""
    return (sums / knee).asinh()


def saved_head(state: dict[str, Tensor], task: Task) -> Head:
    width = len(state["standardise.mean"])
    is_kernel = "landmarks" in state
    head = (
        KernelHead(width, task, len(state["landmarks"])) if is_kernel else LinearHead(width, task)
    )
    head.load_state_dict(state)
    return head


@dataclass
class FitHead(Stage):
    """Every member of a team solves the whole problem."""

    partner: bool

    def inputs(self, fold: Fold, past: Past) -> Scores:
        features = past.earlier[-1].predictions("features")
        return head_inputs(features, fold.metadata, fold.pairing, fold.layout, self.partner)

    def begin(self, head: Head, fold: Fold, features: Scores) -> tuple[Tensor, Tensor, Tensor]:
        """The standardised training rows, what is wanted of them, and their weights."""
        training = torch.from_numpy(features[fold.train_rows]).to(team.device())
        wanted = head.target.encode(fold.train_labels).to(team.device())
        head.standardise.fit(training)
        head.target.fit(wanted)
        return head.standardise(training), wanted, torch.from_numpy(fold.train_weights).to(wanted)

    def end(self, head: Head, fold: Fold, features: Scores, losses: list[float]) -> Fitted:
        predictions = {part: head.scores(features[rows]) for part, rows in fold.to_predict.items()}
        curves = {"train_loss": losses} if losses else {}
        return Fitted(predictions, saved_weights(head), curves, 0.0, needs_earlier=True)


@dataclass
class FitLinearHead(FitHead):
    """A convex problem, which L-BFGS solves in a few dozen passes."""

    l2: float

    def identity(self) -> object:
        return self.l2, self.partner

    def arithmetic(self, rows: int, width: int, outputs: int) -> float:
        return 2.5 * _STEPS * _ITERATIONS_A_STEP * rows * width * max(outputs, 16)

    def fit(self, fold: Fold, past: Past) -> Generator[float, None, Fitted]:
        features = self.inputs(fold, past)
        head = LinearHead(features.shape[1], fold.task)
        training, wanted, weights = self.begin(head, fold, features)
        optimiser = torch.optim.LBFGS(
            head.parameters(),
            max_iter=_ITERATIONS_A_STEP,
            history_size=_ITERATIONS_A_STEP,
            line_search_fn="strong_wolfe",
        )

        def loss() -> Tensor:
            optimiser.zero_grad()
            fit = (head.target.loss(head.linear(training), wanted) * weights).mean()
            total = fit + self.l2 / (2 * len(training)) * head.linear.weight.square().sum()
            total.backward()
            return total.detach()

        losses = []
        for step in range(_STEPS):
            losses.append(float(optimiser.step(loss)))
            if not np.isfinite(losses[-1]):
                raise DivergedError("the head's loss is not finite")
            yield (step + 1) / _STEPS
        return self.end(head, fold, features, losses)


@dataclass
class FitKernelHead(FitHead):
    """Least squares on the Nystrom features (Williams and Seeger 2001).

    Training rows that are set aside choose the ridge, and the link to classes' logits.
    """

    n_landmarks: int

    def identity(self) -> object:
        return "kernel", self.n_landmarks, self.partner

    def arithmetic(self, rows: int, width: int, outputs: int) -> float:
        landmarks = min(rows, self.n_landmarks)
        return (1.5 * rows + landmarks) * landmarks * (width + 1.5 * landmarks)

    @torch.no_grad()
    def fit(self, fold: Fold, past: Past) -> Generator[float, None, Fitted]:
        features = self.inputs(fold, past)
        chosen = evenly(np.arange(len(fold.train_rows)), self.n_landmarks)
        head = KernelHead(features.shape[1], fold.task, len(chosen))
        training, wanted, weights = self.begin(head, fold, features)
        head.emphasis.copy_(self._emphasis(past, features.shape[1], fold.metadata.shape[1]))
        head.landmarks.copy_(training[chosen])
        identity = torch.eye(len(chosen), device=training.device)
        root = _cholesky(head.likenesses(head.landmarks.float()) + _JITTER * identity)
        targets = head.target.centred(wanted)
        mean = weights @ targets / weights.sum()

        # The normal equations of the rest of the rows, and then of those set aside.
        is_aside = torch.from_numpy(
            np.isin(fold.train_rows, fold.split(_SHARE_ASIDE)[1].train_rows)
        )
        grams = identity.new_zeros(2, *identity.shape)
        moments = identity.new_zeros(2, *head.weights.shape)
        aside, done = [], 0
        for part, mask in enumerate((~is_aside, is_aside)):
            for rows in mask.nonzero()[:, 0].split(_ROWS_A_CHUNK):
                near = head.likenesses(training[rows])
                basis = torch.linalg.solve_triangular(root.T, near, upper=True, left=False)
                weighted = (basis * weights[rows, None]).T
                grams[part] += dense.linear(weighted, basis.T)
                moments[part] += weighted @ (targets[rows] - mean)
                aside += [basis] * part
                done += len(rows)
                yield 0.9 * done / len(training)

        def solved(gram: Tensor, moment: Tensor, ridge: float) -> Tensor:
            return torch.cholesky_solve(moment, _cholesky(gram + ridge * identity))

        basis = torch.cat(aside)
        sums = {ridge: mean + basis @ solved(grams[0], moments[0], ridge) for ridge in _RIDGES}
        ridge, *link = best_ridge_and_link(head.target, sums, wanted[is_aside], weights[is_aside])
        head.link.copy_(torch.tensor(link))
        solution = solved(grams.sum(dim=0), moments.sum(dim=0), ridge)
        head.weights.copy_(torch.linalg.solve_triangular(root.T, solution, upper=True))
        head.bias.copy_(mean)
        return self.end(head, fold, features, [])

    def _emphasis(self, past: Past, width: int, metadata_width: int) -> Tensor:
        shares = np.tile(past.earlier[-1].predictions("shares"), 1 + self.partner)
        shares = np.pad(shares / shares.sum(), (0, width - len(shares)))
        shares[width - metadata_width :] = _METADATA_SHARE / max(1, metadata_width)
        return torch.from_numpy(shares / shares.sum()).sqrt()


def best_ridge_and_link(
    target: Target, sums: dict[float, Tensor], wanted: Tensor, weights: Tensor
) -> tuple[float, float, float]:
    """The ridge, the sharpness and the knee with the least loss on these rows."""
    if not isinstance(target, Classes):
        return min(sums, key=lambda ridge: float(weights @ target.loss(sums[ridge], wanted))), 1, 1
    # So few rows cannot show that mistakes are rarer than one in all of them.
    wanted, losses = target.smoothed(wanted, 1 / (1 + len(wanted))), {}
    for ridge, knee in product(sums, _KNEES):
        logits = bent(sums[ridge], knee)
        for sharpness in _SHARPNESSES:
            losses[ridge, sharpness, knee] = float(
                weights @ target.loss(sharpness * logits, wanted)
            )
    return min(losses, key=losses.__getitem__)


def _cholesky(matrix: Tensor) -> Tensor:
    root: Tensor
    root, has_failed = torch.linalg.cholesky_ex(matrix)
    if has_failed:
        raise DivergedError("the features are not finite")
    return root
