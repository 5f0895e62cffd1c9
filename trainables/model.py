"""A network with everything round it that turns decoded rows into scores."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ensembling.table import Scores
from trainables import memory, team
from trainables.channels_last import channels_last
from trainables.data.dataset import Rows
from trainables.targets import Target
from trainables.transforms.base import Augmentation, Front

KEPT = "kept."
"""In a file of weights, the prefix of further checkpoints."""
FEWEST_FAST_ROWS = 16
"""For fewer on one thread, torch takes a 1 x 1 convolution that is five times slower."""


class Batch(NamedTuple):
    prepared: Tensor
    metadata: Tensor
    """(rows, width), of width 0 where the spec names no `features`."""


class Standardise(nn.Module):
    """For columns of numbers. A missing one becomes the mean."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit(self, training: Tensor) -> None:
        mean = training.nanmean(dim=0).nan_to_num()
        spread = (training - mean).square().nanmean(dim=0).sqrt()
        self.mean.copy_(mean)
        self.spread.copy_(torch.where(spread > 1e-6 * mean.abs(), spread, 1))

    def forward(self, values: Tensor) -> Tensor:
        # A column that was nearly constant in training must not swamp the rest later.
        return ((values - self.mean) / self.spread).nan_to_num().clamp(-10, 10)


class Model(nn.Module):
    def __init__(
        self,
        front: Front,
        augmentation: Augmentation,
        network: nn.Module,
        target: Target,
        tta: int,
        metadata_width: int = 0,
    ) -> None:
        super().__init__()
        self.front = front
        self.augmentation = augmentation
        self.network = channels_last(network)
        self.target = target
        self.views = augmentation.distinct_views(tta)
        self.standardise = Standardise(metadata_width)
        self.side = _side_network(metadata_width, target.outputs) if metadata_width else None
        heads = (getattr(layer, "head_weights", ()) for layer in network.modules())
        self.head_weights: tuple[float, ...] = next(filter(None, heads), ())
        """Of their losses, for a network that gives (rows, heads, outputs)."""
        self.network_device: torch.device | None = None
        """Where it is not that of the rows."""

    def placed(self, input_kind: str) -> Self:
        self.to(team.device())
        if input_kind == "image" and (own := team.image_network_device()) != team.device():
            self.network.to(own)
            self.network_device = own
        return self

    def forward(self, inputs: Tensor, metadata: Tensor) -> Tensor:
        """Metadata adds its own evidence to the network's, so that any network can have it."""
        outputs: Tensor = self.network(inputs.to(self.network_device)).to(inputs.device)
        if outputs.ndim == 1:
            outputs = outputs[:, None]
        if self.side is None:
            return outputs
        evidence: Tensor = self.side(self.standardise(metadata))
        return outputs + (evidence[:, None] if self.head_weights else evidence)

    def stand_in(self, rows: int) -> tuple[Batch, Tensor]:
        """A batch and what is wanted of it, which cost as much to train on as real ones."""
        metadata = torch.zeros(rows, len(self.standardise.mean))
        batch = Batch(torch.randn(rows, *self.front.shape), metadata)
        return batch, torch.rand(rows, self.target.outputs)

    def over_heads(self, loss: Callable[..., Tensor], outputs: Tensor, *rest: Tensor) -> Tensor:
        if not self.head_weights:
            return loss(outputs, *rest)
        heads = zip(self.head_weights, outputs.unbind(1), strict=True)
        return torch.stack([weight * loss(head, *rest) for weight, head in heads]).sum(dim=0)

    def to_scores(self, outputs: Tensor) -> Tensor:
        """Heads count equally, and their scores are averaged, not their logits."""
        if not self.head_weights:
            return self.target.scores(outputs)
        return torch.stack([self.target.scores(head) for head in outputs.unbind(1)]).mean(dim=0)

    def chunks(self, rows: Rows) -> list[Rows]:
        """Batches for inference: on a CPU, small enough that activations stay in its cache."""
        values = 2**22 if team.device().type == "cuda" else 2**17
        whole = max(FEWEST_FAST_ROWS, values // int(np.prod(self.front.shape)))
        step = max(1, whole // memory.limits.micro_batches)
        return [rows[start : start + step] for start in range(0, len(rows), step)]

    @torch.no_grad()
    def outputs(self, batch: Batch, view: int = 0) -> Tensor:
        """Always in float32, so that a saved model gives the same on any hardware."""
        self.eval()
        augmentation = self.augmentation.for_rows(batch.metadata)
        inputs = augmentation.view(self.front.finish(batch.prepared), view)
        # A GPU would otherwise round each convolution's inputs to 10 bits.
        exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
        with exact if inputs.is_cuda else nullcontext():
            return self.forward(inputs, batch.metadata)

    def scores(self, batch: Batch) -> Scores:
        """The weighted mean over the test-time views."""
        numbers = self.augmentation.view_numbers(self.views)
        views = [
            weight * self.to_scores(self.outputs(batch, view))
            for view, weight in zip(
                numbers, self.augmentation.view_weights(self.views), strict=True
            )
        ]
        return torch.stack(views).sum(dim=0).cpu().numpy()

    def predict(
        self,
        fetch: Callable[[Rows], Batch],
        rows: Rows,
        work: Callable[[Batch], Scores] | None = None,
    ) -> Iterator[Scores]:
        """The rows' scores, or what `work` gives, a few batches at a time. A team shares them."""
        work = work or self.scores
        chunks, stride = self.chunks(rows), 16 * team.size()
        for start in range(0, len(chunks), stride):
            batches = chunks[start : start + stride]
            own = [work(fetch(chunk)) for chunk in batches[team.rank() :: team.size()]]
            by_rank = team.gather(own)
            for position in range(len(batches)):
                turn, rank = divmod(position, team.size())
                yield by_rank[rank][turn]

    def predict_raw(
        self,
        raw: NDArray[Any],
        metadata: NDArray[np.float32],
        work: Callable[[Batch], Scores] | None = None,
    ) -> Scores:
        fetch = partial(through_front, self.front, raw, metadata)
        return np.concatenate(list(self.predict(fetch, np.arange(len(raw)), work)))


def through_front(front: Front, raw: NDArray[Any], metadata: NDArray[Any], rows: Rows) -> Batch:
    decoded, columns = (torch.from_numpy(each[rows]).to(team.device()) for each in (raw, metadata))
    return Batch(front(decoded), columns)


def read_weights(file: Path, checkpoint: str | None = None) -> dict[str, Tensor]:
    saved = safetensors.torch.load_file(file)
    prefix = f"{KEPT}{checkpoint}." if checkpoint else ""
    names = (name for name in saved if not name.startswith(KEPT))
    return {name: saved[prefix + name] for name in names}


def saved_weights(module: nn.Module, **checkpoints: dict[str, Tensor]) -> bytes:
    state = list(module.state_dict().items())
    for checkpoint, weights in checkpoints.items():
        state += [(f"{KEPT}{checkpoint}.{name}", value) for name, value in weights.items()]
    return safetensors.torch.save({name: value.cpu().contiguous().clone() for name, value in state})


def _side_network(width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 64), nn.SiLU(), nn.Linear(64, outputs))
