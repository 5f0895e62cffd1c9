"""The processes that train one model together. Alone, every call here does nothing."""

import os
from typing import Any

import torch
from torch import distributed


def size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def leads() -> bool:
    return rank() == 0


def device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def image_network_device() -> torch.device:
    """Apple's GPU lacks some of what the transforms use, so it gets only an image network."""
    is_wanted = os.environ.get("UNSHAKEN_MPS") != "0" and size() == 1
    return torch.device("mps") if is_wanted and torch.backends.mps.is_available() else device()


def agree[T](value: T) -> T:
    """The leader's value, for decisions that hang on a clock or on the disk."""
    box = [value]
    if size() > 1:
        distributed.broadcast_object_list(box, src=0)
    return box[0]


def gather[T](value: T) -> list[T]:
    """Every process's value, by rank."""
    values: list[Any] = [value] * size()
    if size() > 1:
        distributed.all_gather_object(values, value)
    return values


def share_buffers(module: torch.nn.Module) -> None:
    """Batch statistics differ by process. All must predict with the leader's, which are saved."""
    if size() > 1:
        for buffer in module.buffers():
            distributed.broadcast(buffer, src=0)
