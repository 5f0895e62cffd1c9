"""Copies of a prefix that are only read, such as data or a model. Only what changed is fetched."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from ensembling.errors import InputError
from ensembling.storage import atomically
from platform.s3.bucket import Prefix, Stored, each_at_once
from platform.s3.lease import LEASE
from platform.s3.urls import stands_for

_SECONDS_A_LINE = 10


def mirror(
    prefix: Prefix,
    objects: Mapping[str, Stored],
    covers: Callable[[str], bool] = lambda name: True,
    role: str = "mirrors",
) -> Path:
    """A folder whose files are the `objects`, among the names that it `covers`."""
    folder = prefix.in_cache(role)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        lacking = {name: stored for name, stored in objects.items() if covers(name)}
        for name, status in list(files_in(folder, covers)):
            stored = lacking.get(name)
            if stored and (stored.size, stored.mtime_ns) == (status.st_size, status.st_mtime_ns):
                del lacking[name]
            elif not stored:
                remove(folder, name)
        for _ in fetch(prefix, lacking, folder):
            pass
    return stands_for(folder, prefix.url)


def fetched(url: str, with_neighbours: bool = False) -> Path:
    """The copy of a prefix, or of one object. A table needs the files that are beside it."""
    prefix = Prefix(url)
    if prefix.is_an_object():
        above, name = prefix.split()
        if with_neighbours:
            return mirror(above, _data_in(above)) / name
        return mirror(above, above.objects(name), lambda other: other == name) / name
    return mirror(prefix, _data_in(prefix))


def fetch(prefix: Prefix, objects: Mapping[str, Stored], folder: Path) -> Iterator[str]:
    """Yields the name of each that has arrived. One that was deleted meanwhile is passed over."""
    needed, free = sum(one.size for one in objects.values()), shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"A copy of {prefix.url} needs {needed / 1e9:.1f} GB more, and {folder.parent} has "
            f"{free / 1e9:.1f} GB free. Set UNSHAKEN_CACHE to a folder on a larger disk."
        )

    def download(name: str) -> str | None:
        stored = objects[name]
        with suppress(FileNotFoundError):
            with atomically(folder / name) as draft:
                with draft.open("wb") as file:
                    prefix.download(name, stored.size, file)
                os.utime(draft, ns=(stored.mtime_ns, stored.mtime_ns))
            return name
        return None

    said = time.monotonic()
    for n_done, name in enumerate(each_at_once(download, list(objects)), 1):
        if time.monotonic() > said + _SECONDS_A_LINE:
            said = time.monotonic()
            print(f"Fetched {n_done:,} of {len(objects):,} files of {prefix.url}", file=sys.stderr)
        if name:
            yield name


def files_in(
    folder: Path,
    takes: Callable[[str], bool],
    enters: Callable[[str], bool] = lambda name: True,
    start: str = "",
) -> Iterator[tuple[str, os.stat_result]]:
    """By name. A live search renames and deletes files, so any may vanish."""
    with suppress(FileNotFoundError), os.scandir(folder / start) as entries:
        for entry in entries:
            name = start + entry.name
            if entry.is_dir(follow_symlinks=False):
                if enters(name):
                    yield from files_in(folder, takes, enters, f"{name}/")
            elif takes(name):
                with suppress(FileNotFoundError):
                    yield name, entry.stat()


def remove(folder: Path, name: str) -> None:
    """With the folders that it leaves empty, which would pass for classes or finished units."""
    (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        for parent in Path(name).parents[:-1]:
            (folder / parent).rmdir()


def _data_in(prefix: Prefix) -> dict[str, Stored]:
    """A search's output is never its data, though it may be kept under it."""
    objects = prefix.objects()
    searches = tuple(name.removesuffix(LEASE) for name in objects if name.endswith(f"/{LEASE}"))
    if not objects:
        raise InputError(f"There is nothing at {prefix.url}.")
    return {name: stored for name, stored in objects.items() if not name.startswith(searches)}
