"""How much memory the job in this process may use, and how much it turns out to need."""

from dataclasses import dataclass

import torch

from trainables import team

CPU_ROOM = 2**30
"""What a worker without a GPU may keep of prepared rows."""

_CONTEXT_BYTES = 2**29
"""CUDA's own, for each process. Torch does not count it."""
_FRAGMENTATION = 1.25


@dataclass
class Limits:
    gpu_share: float = 1.0
    micro_batches: int = 1
    """The pieces in which a batch goes through the network. Above 1, memory has run out before."""


limits = Limits()
_needs: list[float] = []


def limit(gpu_share: float, micro_batches: int) -> None:
    """A trial that outgrows its share of a GPU then runs out itself, and spares its neighbours."""
    limits.gpu_share, limits.micro_batches = gpu_share, micro_batches
    _needs.clear()
    if team.device().type == "cuda":
        torch.cuda.empty_cache()
        fraction = 1.0 if gpu_share == 1 else gpu_share - _CONTEXT_BYTES / _gpu_bytes()
        torch.cuda.set_per_process_memory_fraction(fraction)


def room_for_rows() -> int:
    """Half of a GPU's share is for data, and half for training."""
    if limits.micro_batches > 1:
        return 0
    return int(limits.gpu_share * _gpu_bytes() / 2) if team.device().type == "cuda" else CPU_ROOM


def measure(kept: list[int], counts: bool) -> None:
    """Notes the peak since the last call. `kept` has the bytes of each set of rows on the device.

    A stage's first steps do not count: cuDNN tries kernels there that take whatever is free.
    """
    if team.device().type == "cuda":
        training = _FRAGMENTATION * (torch.cuda.max_memory_allocated() - sum(kept)) + _CONTEXT_BYTES
        if counts:
            _needs[:] = [max([training, *kept, *_needs])]
        torch.cuda.reset_peak_memory_stats()


def gpu_share_needed() -> float | None:
    """By this job so far."""
    return 2 * _needs[0] / _gpu_bytes() if _needs else None


def has_run_out(error: BaseException) -> bool:
    # Only CUDA's allocator has an exception of its own. cuDNN, cuFFT and the CPU's have words.
    words = ("out of memory", "can't allocate memory", "_alloc_failed", "bad_alloc")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(word in str(error).lower() for word in words)
    )


def _gpu_bytes() -> int:
    return int(torch.cuda.get_device_properties(team.device()).total_memory)
