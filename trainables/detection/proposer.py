"""The region proposal network: a score and four offsets for each anchor."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.data.layout import Layout
from trainables.detection.anchors import Anchors
from trainables.detection.backbone import Backbone
from trainables.detection.page_model import PageModel, channels_for
from trainables.detection.settings import FasterRcnnSettings, Proposer
from trainables.loop import DivergedError
from trainables.model import Batch
from trainables.targets import Target

MOST_PROPOSALS = 40_000
"""Of one page, before suppression."""
_FIRST_LOGIT = 3.0
"""Most anchors are background, and a network that starts out saying so learns sooner."""


class ProposalNetwork(nn.Module):
    def __init__(self, channels: int, settings: Proposer) -> None:
        super().__init__()
        self.backbone = Backbone(channels, settings)

        def head(outputs: int) -> nn.Sequential:
            """On features that have their channels last, a dense layer is a 1 x 1 convolution."""
            return nn.Sequential(
                nn.Dropout(settings.dropout),
                nn.Linear(self.backbone.width, settings.hidden),
                nn.ReLU(inplace=True),
                nn.Linear(settings.hidden, outputs * settings.anchors),
            )

        self.scores, self.offsets = head(2), head(4)
        biases = self.scores.get_parameter("3.bias")
        biases.data = torch.tensor([_FIRST_LOGIT, 0]).repeat(settings.anchors)

    def forward(self, pixels: Tensor, _: Tensor) -> Tensor:
        """(rows, cells, cells, anchors, 6): two logits, and then the offsets."""
        features = self.backbone(pixels).permute(0, 2, 3, 1)
        parts = (
            self.scores(features).unflatten(3, (-1, 2)),
            self.offsets(features).unflatten(3, (-1, 4)),
        )
        return torch.cat(parts, dim=-1)


class AnchorTarget(Target):
    """What is wanted is (rows, boxes, 4), padded with zeros."""

    sizes: Tensor

    def __init__(self, settings: Proposer, stride: int) -> None:
        super().__init__(2 * settings.anchors)
        self.settings, self.stride = settings, stride
        self.register_buffer("sizes", torch.full((settings.anchors, 2), 16.0))

    def anchors(self, outputs: Tensor) -> Anchors:
        return Anchors(self.sizes, self.stride, outputs.shape[1])

    def loss(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        own, anchors = self.settings, self.anchors(outputs)
        claims = (anchors.claim(boxes, own.positive_iou, own.negative_iou) for boxes in wanted)
        boxes, is_positive, counts = map(torch.stack, zip(*claims, strict=True))
        logits, offsets = outputs.flatten(1, 3).split([2, 4], dim=-1)
        weights = torch.where(is_positive, own.positive_weight, counts.float())
        entropy = functional.binary_cross_entropy_with_logits(
            logits[..., 1] - logits[..., 0], is_positive.float(), weights, reduction="none"
        )
        misses = functional.smooth_l1_loss(offsets, anchors.offsets_to(boxes), reduction="none")
        placing = (misses.sum(dim=-1) * is_positive).mean(dim=1)
        return entropy.sum(dim=1) / weights.sum(dim=1).clamp_min(1) + own.offset_weight * placing


class ProposerModel(PageModel):
    target: AnchorTarget

    def __init__(self, settings: FasterRcnnSettings, layout: Layout) -> None:
        own = settings.proposer
        network = ProposalNetwork(channels_for(own, layout), own)
        super().__init__(network, AnchorTarget(own, network.backbone.stride), own, settings, layout)

    def stand_in(self, rows: int) -> tuple[Batch, Tensor]:
        corners = torch.rand(rows, self.front.shape[-1] ** 2 // 1024, 2) * self.front.shape[-1]
        return super().stand_in(rows)[0], torch.cat([corners, corners + 16], dim=2)

    def propose(self, raw: Tensor, least_score: float) -> list[Tensor]:
        """Each page's (proposals, 5) on the CPU: edges in stored pixels, and a falling score."""
        outputs = self.outputs(Batch(self.scaled(raw), raw.new_empty(len(raw), 0)))
        if not outputs.isfinite().all():
            raise DivergedError("the proposals are not finite")
        logits, offsets = outputs.flatten(1, 3).split([2, 4], dim=-1)
        edges = self.target.anchors(outputs).moved_by(offsets).clamp(0, raw.shape[-1])
        scores = logits.softmax(dim=-1)[..., 1] * (edges[..., 2:] > edges[..., :2]).all(dim=-1)
        pages = (
            one[one[:, 4] > least_score].cpu() for one in torch.cat([edges, scores[..., None]], 2)
        )
        return [
            one[one[:, 4].argsort(descending=True, stable=True)[:MOST_PROPOSALS]] for one in pages
        ]
