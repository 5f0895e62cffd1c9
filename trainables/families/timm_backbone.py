"""Any backbone from timm, pretrained or from scratch. timm is slow to import, so it waits."""

import logging
import shutil
from pathlib import Path
from typing import Any, ClassVar

import safetensors.torch
from pydantic import Field, field_validator
from torch import nn

from ensembling.errors import InputError, suggest
from ensembling.storage import atomically
from trainables.digests import digest
from trainables.families.base import Context
from trainables.families.image_network import ImageFamily, ImageSettings
from trainables.settings import only_when


class TimmSettings(ImageSettings):
    backbone: str = Field("resnet18", description="A timm model's name, with or without a tag.")
    pretrained: bool = Field(True, description="Start from weights instead of from scratch.")
    weights: Path | None = Field(
        None,
        description="A local `.safetensors` file to use instead of the download.",
        json_schema_extra=only_when(pretrained=True),
    )
    learning_rate: float = Field(1e-3, gt=0, description="AdamW's peak, after the warm-up.")

    @field_validator("backbone")
    @classmethod
    def _is_known(cls, name: str) -> str:
        import timm

        known = timm.list_models(include_tags=True) if "." in name else timm.list_models()
        if name not in known:
            raise ValueError(f"timm has no model {name!r}. {suggest(name, known)}")
        return name


class Timm(ImageFamily[TimmSettings]):
    name = "timm"
    settings = TimmSettings
    most_epochs = 20
    auto_sizes: ClassVar = {"cpu": (64, 64), "cuda": (128, 224)}

    def fetch(self, settings: TimmSettings, context: Context, spec_folder: Path) -> None:
        file = _weights_file(settings, context)
        if file is None or file.exists():
            return
        with atomically(file) as draft:
            if settings.weights is None:
                _download(settings.backbone, draft)
            else:
                _copy(spec_folder / settings.weights.expanduser(), draft)

    def image_network(
        self, settings: TimmSettings, context: Context, channels: int, size: int
    ) -> nn.Module:
        import timm

        options: dict[str, Any] = {}
        published = timm.models.get_pretrained_cfg(settings.backbone)
        if published is not None and published.fixed_input_size:
            options["img_size"] = size
        if file := _weights_file(settings, context):
            overlay = {"file": str(file), "custom_load": False}
            options |= {"pretrained": True, "pretrained_cfg_overlay": overlay}
        return timm.create_model(
            settings.backbone,
            in_chans=channels,
            num_classes=len(context.task.columns),
            drop_rate=settings.dropout,
            **options,
        )


def _weights_file(settings: TimmSettings, context: Context) -> Path | None:
    if not settings.pretrained or context.pretrained is None:
        return None
    return context.pretrained / f"{settings.backbone}-{digest(str(settings.weights))}.safetensors"


def _download(backbone: str, target: Path) -> None:
    import timm

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        network = timm.create_model(backbone, pretrained=True)
    except Exception as error:
        raise InputError(
            f"The pretrained weights of {backbone} cannot be fetched: {str(error).splitlines()[0]} "
            "Name a local file in `weights`, or set `pretrained: false`."
        ) from error
    weights = {name: value.contiguous().clone() for name, value in network.state_dict().items()}
    safetensors.torch.save_file(weights, target)


def _copy(source: Path, target: Path) -> None:
    try:
        with safetensors.safe_open(source, "pt"):
            shutil.copyfile(source, target)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"weights: {source} is not a safetensors file: {error}") from error
