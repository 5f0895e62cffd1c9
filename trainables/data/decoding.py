"""Checking and decoding many files. A bad file is named; nothing ever stands in for it."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from joblib import Parallel, cpu_count, delayed
from numpy.typing import NDArray

from ensembling.errors import InputError
from trainables.data import images, signals
from trainables.data.layout import Layout, NeedsMoreChannelsError

if TYPE_CHECKING:
    from trainables.data.spec import DataSpec

T = TypeVar("T")

READERS: dict[str, ModuleType] = {"image": images, "signal": signals}
"""A reader has `SUFFIXES`, `inspect(file)`, `layout(samples, spec)` and `decode(file, ...)`."""

_KIND_OF_SUFFIX = {suffix: kind for kind, reader in READERS.items() for suffix in reader.SUFFIXES}
_MOST_LISTED = 20
_INSPECTED = 200
_WORTH_PROCESSES = 3.0
"""Seconds of decoding. Less is done here, as the processes take a second to start."""
_BYTES_IN_FLIGHT = 2**27


def is_readable_type(file: Path) -> bool:
    return file.suffix.lower() in _KIND_OF_SUFFIX


def layout_of(files: Sequence[Path], spec: "DataSpec") -> Layout:
    """From a sample of the files."""
    if not is_readable_type(files[0]):
        raise InputError(
            f"{files[0]} is not a type that can be read. Use {', '.join(sorted(_KIND_OF_SUFFIX))}."
        )
    reader = READERS[_KIND_OF_SUFFIX[files[0].suffix.lower()]]
    sample = files[:: math.ceil(len(files) / _INSPECTED)]
    found = [result for result in _attempt(reader.inspect, sample) if not isinstance(result, str)]
    # Bad files are left for `decode` to list, unless there is no good one to give a layout.
    layout: Layout = reader.layout(found or list(_checked(_attempt(reader.inspect, sample))), spec)
    return layout


def decode(files: Sequence[Path], layout: Layout, lossless: bool = False) -> Iterator[NDArray[Any]]:
    """The rows in order. `lossless` raises `NeedsMoreChannelsError` rather than drop colour."""
    read = partial(READERS[layout.kind].decode, layout=layout, lossless=lossless)
    row_bytes = math.prod(layout.shape) * layout.dtype.itemsize
    return _checked(
        _in_parallel(read, files, window=max(64, min(8192, _BYTES_IN_FLIGHT // row_bytes)))
    )


def _in_parallel(
    read: Callable[[Path], T], files: Sequence[Path], window: int
) -> Iterator[T | str]:
    """A window of files at a time, which bounds the memory."""
    start = time.monotonic()
    first, rest = _attempt(read, files[:32]), files[32:]
    seconds = (time.monotonic() - start) * len(rest) / 32
    yield from first
    processes = cpu_count() if seconds > _WORTH_PROCESSES else 1
    with Parallel(processes, max_nbytes=None) as parallel:
        for offset in range(0, len(rest), window):
            some = [os.path.abspath(file) for file in rest[offset : offset + window]]
            step = math.ceil(len(some) / (4 * processes))
            batches = (some[i : i + step] for i in range(0, len(some), step))
            yield from chain.from_iterable(parallel(delayed(_attempt)(read, b) for b in batches))


def _attempt(read: Callable[[Path], T], files: Sequence[Path | str]) -> list[T | str]:
    """For each file, its contents or else a line on what is wrong with it."""
    results: list[T | str] = []
    for file in files:
        try:
            results.append(read(Path(file)))
        except NeedsMoreChannelsError:
            raise
        except Exception as error:  # Decoders raise almost anything on a damaged file.
            results.append(f"  {file}: {str(error).replace(f' {str(file)!r}', '')}")
    return results


def _checked(results: Iterable[T | str]) -> Iterator[T]:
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
