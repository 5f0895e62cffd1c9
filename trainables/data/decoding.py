"""Checking and decoding many files. A bad file is named; nothing ever stands in for it."""

import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from types import ModuleType
from typing import TYPE_CHECKING, Any

from joblib import Parallel, cpu_count, delayed
from numpy.typing import NDArray

from ensembling.errors import InputError
from trainables.data import images, signals
from trainables.data.arrays import ArrayRow, Item
from trainables.data.layout import Layout, TooNarrowError

if TYPE_CHECKING:
    from trainables.data.spec import DataSpec


READERS: dict[str, ModuleType] = {"image": images, "signal": signals}
"""A reader has `SUFFIXES`, `inspect(item)`, `layout(samples, spec)` and `decode(item, ...)`."""

KIND_OF_SUFFIX = {suffix: kind for kind, reader in READERS.items() for suffix in reader.SUFFIXES}
_MOST_LISTED = 20
_INSPECTED = 200
_WORTH_PROCESSES = 3.0
"""Seconds of decoding. Less is done here, as the processes take a second to start."""
_BYTES_IN_FLIGHT = 2**27
_IDLE_SECONDS = 10
"""After which the processes end, also where the one that started them was killed."""

# joblib takes the mapped pages of a large array for a leak, and replaces the process. No harm done.
warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")


def kind_of(item: Item) -> str:
    if isinstance(item, ArrayRow):
        row = item.load()
        is_picture = row.ndim == 2 and (row.dtype == "uint8" or len(set(row.shape)) == 1)
        return "image" if row.ndim > 2 or is_picture else "signal"
    if item.suffix.lower() not in KIND_OF_SUFFIX:
        known = ", ".join(sorted(KIND_OF_SUFFIX))
        raise InputError(f"{item} is not a type that can be read. Use {known}.")
    return KIND_OF_SUFFIX[item.suffix.lower()]


def sample_of(items: Sequence[Item]) -> Sequence[Item]:
    return items[:: math.ceil(len(items) / _INSPECTED)]


def layout_of(items: Sequence[Item], spec: DataSpec) -> Layout:
    """From a sample of the items."""
    reader, sample = READERS[spec.kind or kind_of(items[0])], sample_of(items)
    found = [result for result in _attempt(reader.inspect, sample) if not isinstance(result, str)]
    # Bad files are left for `decode` to list, unless there is no good one to give a layout.
    layout: Layout = reader.layout(found or list(_checked(_attempt(reader.inspect, sample))), spec)
    return layout


def decode(items: Sequence[Item], layout: Layout, lossless: bool = False) -> Iterator[NDArray[Any]]:
    """The rows in order. `lossless` raises `TooNarrowError` rather than lose anything.

    Paths must be absolute, since other processes may read them.
    """
    read = partial(READERS[layout.kind].decode, layout=layout, lossless=lossless)
    row_bytes = math.prod(layout.shape) * layout.dtype.itemsize
    return _checked(
        _in_parallel(read, items, window=max(64, min(8192, _BYTES_IN_FLIGHT // row_bytes)))
    )


def _in_parallel[T](
    read: Callable[[Item], T], items: Sequence[Item], window: int
) -> Iterator[T | str]:
    """A window of files at a time, which bounds the memory."""
    start = time.monotonic()
    first, rest = _attempt(read, items[:32]), items[32:]
    seconds = (time.monotonic() - start) * len(rest) / 32
    yield from first
    processes = cpu_count() if seconds > _WORTH_PROCESSES else 1
    with Parallel(processes, max_nbytes=None, idle_worker_timeout=_IDLE_SECONDS) as parallel:
        for offset in range(0, len(rest), window):
            some = rest[offset : offset + window]
            step = math.ceil(len(some) / (4 * processes))
            batches = (some[i : i + step] for i in range(0, len(some), step))
            yield from chain.from_iterable(parallel(delayed(_attempt)(read, b) for b in batches))


def _attempt[T](read: Callable[[Item], T], items: Sequence[Item]) -> list[T | str]:
    """For each file, its contents or else a line on what is wrong with it."""
    results: list[T | str] = []
    for item in items:
        try:
            results.append(read(item))
        except TooNarrowError:
            raise
        except Exception as error:  # Decoders raise almost anything on a damaged file.
            results.append(f"  {item}: {str(error).replace(f' {str(item)!r}', '')}")
    return results


def _checked[T](results: Iterable[T | str]) -> Iterator[T]:
    """Goes on past a bad file, to list the others with it, but yields nothing after it."""
    faults: list[str] = []
    for result in results:
        if isinstance(result, str):
            faults.append(result)
        elif not faults:
            yield result
        if len(faults) == _MOST_LISTED:
            faults.append("  The files after these were not checked.")
            break
    if faults:
        raise InputError("These files cannot be read:\n" + "\n".join(faults))
