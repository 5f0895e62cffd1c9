"""The network that names each proposed box, or says that it holds nothing."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables import team
from trainables.data.layout import Layout
from trainables.detection.backbone import Backbone
from trainables.detection.page_model import PageModel, channels_for
from trainables.detection.settings import Classifier, FasterRcnnSettings
from trainables.loop import DivergedError
from trainables.model import Batch
from trainables.targets import Target

NOTHING, PADDING = 0, -100
"""Among the outputs, the classes follow `NOTHING`."""


class BoxNetwork(nn.Module):
    def __init__(self, channels: int, settings: Classifier, outputs: int) -> None:
        super().__init__()
        self.backbone = Backbone(channels, settings)
        self.dropout, self.pooling, self.grid = (
            nn.Dropout(settings.dropout),
            settings.pooling,
            settings.grid,
        )
        self.head = nn.Sequential(
            nn.Linear(self.backbone.width * settings.grid**2, settings.hidden),
            nn.ReLU(inplace=True),
            nn.Dropout(settings.hidden_dropout),
            nn.Linear(settings.hidden, outputs),
        )

    def forward(self, pixels: Tensor, boxes: Tensor) -> Tensor:
        """From (rows, boxes, 4) to (rows, boxes, outputs)."""
        from torchvision import ops

        features, scale = self.dropout(self.backbone(pixels)), 1 / self.backbone.stride
        if self.pooling == "align":
            pooled = ops.roi_align(features, [*boxes], self.grid, scale, 1, aligned=True)
        else:
            pooled = ops.roi_pool(features, [*boxes], self.grid, scale)
        logits: Tensor = self.head(pooled.reshape(*boxes.shape[:2], -1))
        return logits


class BoxTarget(Target):
    """It knows only the classes of the fold's training pages."""

    classes: Tensor

    def __init__(self, settings: Classifier, classes: Tensor) -> None:
        super().__init__(1 + len(classes))
        self.n_boxes, self.smoothing = settings.boxes, settings.label_smoothing
        self.register_buffer("classes", classes)

    def loss(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        losses = functional.cross_entropy(
            outputs.flatten(0, 1),
            wanted.flatten(),
            ignore_index=PADDING,
            reduction="none",
            label_smoothing=self.smoothing,
        )
        return losses.view_as(wanted).sum(dim=1) / self.n_boxes


class ClassifierModel(PageModel):
    target: BoxTarget

    def __init__(self, settings: FasterRcnnSettings, layout: Layout, classes: Tensor) -> None:
        own, target = settings.classifier, BoxTarget(settings.classifier, classes)
        network = BoxNetwork(channels_for(own, layout), own, target.outputs)
        super().__init__(network, target, own, settings, layout)

    def stand_in(self, rows: int) -> tuple[Batch, Tensor]:
        corners = torch.rand(rows, self.target.n_boxes, 2) * (self.front.shape[-1] - 16)
        batch = Batch(torch.randn(rows, *self.front.shape), torch.cat([corners, corners + 16], 2))
        return batch, torch.randint(self.target.outputs, corners.shape[:2])

    def chances(self, raw: Tensor, boxes: Tensor) -> Tensor:
        """(boxes, outputs) on the CPU, for one page."""
        outputs = self.outputs(Batch(self.scaled(raw[None]), boxes[None].to(team.device())))[0]
        if not outputs.isfinite().all():
            raise DivergedError("the classes' scores are not finite")
        return outputs.softmax(dim=1).cpu()


def owners_of(proposals: Tensor, true: Tensor, outputs: Tensor) -> Tensor:
    """The output of the true box that holds each proposal's centre; of several, the nearest's."""
    middles = (proposals[:, None, :2] + proposals[:, None, 2:4]) / 2
    holds = ((true[:, :2] < middles) & (middles < true[:, 2:4])).all(dim=2)
    distances = (middles - (true[:, :2] + true[:, 2:4]) / 2).norm(dim=2).where(holds, torch.inf)
    nearest = functional.pad(distances, (1, 0), value=1e30).argmin(dim=1)
    return functional.pad(outputs, (1, 0), value=NOTHING)[nearest]
