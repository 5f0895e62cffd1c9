"""A network with everything round it that turns decoded rows into scores."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from ensembling.table import Scores
from trainables import team
from trainables.data.dataset import Rows
from trainables.targets import Target
from trainables.transforms.base import Augmentation, Front


class Model(nn.Module):
    def __init__(
        self, front: Front, augmentation: Augmentation, network: nn.Module, target: Target, tta: int
    ) -> None:
        super().__init__()
        self.front = front
        self.augmentation = augmentation
        self.network = network.to(memory_format=torch.channels_last)
        self.target = target
        self.views = augmentation.distinct_views(tta)

    def chunks(self, rows: Rows) -> list[Rows]:
        """Batches for inference: on a CPU, small enough that activations stay in its cache."""
        values = 2**22 if team.device().type == "cuda" else 2**17
        step = max(8, values // int(np.prod(self.front.shape)))
        return [rows[start : start + step] for start in range(0, len(rows), step)]

    @torch.no_grad()
    def outputs(self, prepared: Tensor, view: int = 0) -> Tensor:
        """Always in float32, so that a saved model gives the same on any hardware."""
        self.eval()
        outputs: Tensor = self.network(self.augmentation.view(self.front.finish(prepared), view))
        return outputs

    def scores(self, prepared: Tensor) -> Scores:
        """The mean over the test-time views."""
        views = [self.target.scores(self.outputs(prepared, view)) for view in range(self.views)]
        return torch.stack(views).mean(dim=0).cpu().numpy()

    def predict(self, fetch: Callable[[Rows], Tensor], rows: Rows) -> Iterator[Scores]:
        """The rows' scores in order, a few batches at a time. A team shares the work."""
        chunks, stride = self.chunks(rows), 16 * team.size()
        for start in range(0, len(chunks), stride):
            batches = chunks[start : start + stride]
            own = [self.scores(fetch(chunk)) for chunk in batches[team.rank() :: team.size()]]
            by_rank = team.gather(own)
            for position in range(len(batches)):
                turn, rank = divmod(position, team.size())
                yield by_rank[rank][turn]

    def weights(self) -> dict[str, Tensor]:
        return {name: value.cpu().contiguous().clone() for name, value in self.state_dict().items()}
