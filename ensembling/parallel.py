"""Running independent jobs on threads. NumPy and the compiled kernels release the GIL."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped, unused-ignore]

_MOST_THREADS = 6
"""Each job holds its own copy of some rows, so more threads would mostly cost memory."""


def in_parallel[T, R](job: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`[job(item) for item in items]`. The results do not depend on the number of cores."""
    n_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    n_threads = min(n_cores or 1, _MOST_THREADS)
    with _blas().limit(limits=1), ThreadPoolExecutor(n_threads) as threads:
        return list(threads.map(job, items))


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
