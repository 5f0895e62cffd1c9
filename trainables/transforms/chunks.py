"""Work of many passes over a batch is faster on a CPU when a few rows at a time stay in cache."""

from torch import Tensor

_CPU_VALUES = 2**19


def row_chunks(batch: Tensor, values_a_row: int) -> list[slice]:
    step = len(batch) if batch.is_cuda else max(1, _CPU_VALUES // values_a_row)
    return [slice(start, start + step) for start in range(0, len(batch), step)]
