"""Any backbone from timm, fine-tuned or trained from scratch."""

from pathlib import Path
from typing import ClassVar

from pydantic import Field
from torch import nn

from trainables.families.backbones import Backbone
from trainables.families.base import Context
from trainables.families.image_network import ImageFamily, ImageSettings
from trainables.training_settings import LearningRate


class TimmSettings(Backbone, ImageSettings):
    pretrained: bool = Field(True, description="Start from weights instead of from scratch.")
    learning_rate: LearningRate = 1e-3


class Timm(ImageFamily[TimmSettings]):
    name = "timm"
    settings = TimmSettings
    most_epochs = 20
    auto_sizes: ClassVar = {"cpu": (64, 64), "cuda": (128, 224)}
    steps = tuple({"size": size} for size in (64, 96, 128, 160, 224, 320, 448))

    def fetch(self, settings: TimmSettings, context: Context, spec_folder: Path) -> None:
        super().fetch(settings, context, spec_folder)
        settings.fetch(context.pretrained if settings.pretrained else None, spec_folder)

    def network(
        self, settings: TimmSettings, context: Context, shape: tuple[int, ...]
    ) -> nn.Module:
        return settings.create(
            context.pretrained if settings.pretrained else None,
            shape,
            num_classes=len(context.task.columns),
            drop_rate=settings.dropout,
        )
