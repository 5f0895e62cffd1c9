"""Timing rivals in turn in one process, so that a busy spell falls on all of them."""

import os
import statistics
import sys
import time

import torch

from trainables import team


def as_a_worker():
    """Starts this program again with the allocator that workers have. Rivals get it too."""
    keeping = dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(2**30))
    if not keeping.keys() <= os.environ.keys():
        os.execve(sys.executable, sys.orig_argv, os.environ | keeping)
    torch.set_flush_denormal(True)
    gpu = team.device().type == "cuda"
    where = torch.cuda.get_device_name() if gpu else f"{torch.get_num_threads()} CPU threads"
    print(f"torch {torch.__version__} on {where}")


def median_seconds(rivals, rounds, calls):
    """For one call of each. A first round, in which kernels are chosen, does not count."""
    seconds = {name: [] for name in rivals}
    for _ in range(1 + rounds):
        for name, work in rivals.items():
            start = _when_idle()
            for _ in range(calls):
                work()
            seconds[name].append((_when_idle() - start) / calls)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def _when_idle():
    if team.device().type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()
