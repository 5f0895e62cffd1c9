"""timm's networks and their weights. timm is slow to import, so it waits until it is needed."""

import logging
import shutil
from functools import cache
from pathlib import Path
from typing import Any

import safetensors.torch
from pydantic import Field, field_validator
from torch import nn

from ensembling.errors import InputError, suggest
from ensembling.storage import atomically
from trainables.digests import digest
from trainables.settings import Settings


class Backbone(Settings):
    backbone: str = Field("resnet18", description="A timm model's name, with or without a tag.")
    weights: Path | None = Field(
        None, description="A local `.safetensors` file to use instead of the download."
    )

    @field_validator("backbone")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in (known := _names(with_tags="." in name)):
            raise ValueError(f"timm has no model {name!r}. {suggest(name, known)}")
        return name

    @property
    def has_patches(self) -> bool:
        """Whether it is built for one size, as a transformer is. Small pictures have few."""
        import timm

        published = timm.models.get_pretrained_cfg(self.backbone)
        return published is not None and published.fixed_input_size

    def fetch(self, pretrained: Path | None, spec_folder: Path) -> None:
        if pretrained is None or self._file(pretrained).exists():
            return
        with atomically(self._file(pretrained)) as draft:
            if self.weights is None:
                _download(self.backbone, draft)
            else:
                _copy(spec_folder / self.weights.expanduser(), draft)

    def create(self, pretrained: Path | None, shape: tuple[int, ...], **options: Any) -> nn.Module:
        """With the fetched weights, unless `pretrained` is None."""
        import timm

        if self.has_patches:
            options["img_size"] = shape[1]
        if pretrained is not None:
            overlay = {"file": str(self._file(pretrained)), "custom_load": False}
            options |= {"pretrained": True, "pretrained_cfg_overlay": overlay}
        return timm.create_model(self.backbone, in_chans=shape[0], **options)

    def _file(self, pretrained: Path) -> Path:
        return pretrained / f"{self.backbone}-{digest(str(self.weights))}.safetensors"


@cache
def _names(with_tags: bool) -> frozenset[str]:
    import timm

    return frozenset(timm.list_models(include_tags=with_tags))


def _download(backbone: str, target: Path) -> None:
    import timm

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        network = timm.create_model(backbone, pretrained=True)
    except Exception as error:
        raise InputError(
            f"The pretrained weights of {backbone} cannot be fetched: {str(error).splitlines()[0]} "
            "Name a local file in `weights`, or choose a family that needs none."
        ) from error
    weights = {name: value.contiguous().clone() for name, value in network.state_dict().items()}
    safetensors.torch.save_file(weights, target)


def _copy(source: Path, target: Path) -> None:
    try:
        with safetensors.safe_open(source, "pt"):
            shutil.copyfile(source, target)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"weights: {source} is not a safetensors file: {error}") from error


def can_fetch(backbone: str) -> bool:
    """Whether the weights are in the hub's cache, or else can be downloaded into it."""
    import huggingface_hub
    import timm

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    published = timm.models.get_pretrained_cfg(backbone)
    wanted = (str(published and published.hf_hub_id), "model.safetensors")
    try:
        return bool(
            huggingface_hub.try_to_load_from_cache(*wanted)
            or huggingface_hub.hf_hub_download(*wanted)
        )
    except Exception:  # Each layer below the hub's client has errors of its own.
        return False
