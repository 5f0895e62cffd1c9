"""The driver's end of the link to nodes that cannot see its disk. It hands files out and in."""

import os
import shutil
import threading
import time
from pathlib import Path

from filelock import BaseFileLock, Timeout

from ensembling.storage import atomically
from trainables.units import Unit

CHUNK_BYTES = 2**23
LEASE_SECONDS = 20.0
"""A claim that is not renewed for this long is a dead worker's."""


class Depot:
    """Paths are the driver's own. Many threads call at once."""

    def __init__(self, units: Path) -> None:
        self._units = units
        self._claims: dict[str, tuple[str, float, BaseFileLock]] = {}
        self._turn = threading.Lock()
        threading.Thread(target=self._expire_claims, daemon=True).start()

    def sizes(self, path: Path) -> dict[Path, int] | None:
        """Of the files at or under `path`, or None if there is no such thing."""
        if not path.exists():
            return None
        files = [path] if path.is_file() else path.glob("[!.]*")
        return {file: file.stat().st_size for file in files}

    def read(self, file: Path, offset: int) -> bytes:
        with file.open("rb") as opened:
            return os.pread(opened.fileno(), CHUNK_BYTES, offset)

    def write(self, holder: str, name: Path, chunk: bytes, is_first: bool) -> None:
        """Adds to a file of what `holder` is sending."""
        file = self._parcel(holder) / name
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("wb" if is_first else "ab") as opened:
            opened.write(chunk)

    def deliver(self, holder: str, target: Path, sizes: dict[Path, int]) -> bool:
        """Puts what was sent in its place. A finished unit stays, as others may build on it."""
        parcel = self._parcel(holder)
        if self.sizes(parcel / target.name) != {parcel / name: n for name, n in sizes.items()}:
            raise ConnectionError(f"{target.name} took too long to send, and arrived in part")
        is_new = not target.is_dir()
        if is_new:
            with atomically(target) as draft:
                (parcel / target.name).rename(draft)
        shutil.rmtree(parcel)
        return is_new

    def remove(self, file: Path) -> None:
        file.unlink(missing_ok=True)

    def claim(self, holder: str, key: str) -> bool:
        """Takes or renews a lease on the lock that workers on this disk take for themselves."""
        with self._turn:
            owner, _, lock = self._claims.get(key) or (holder, 0, Unit(self._units, key).lock())
            if owner != holder:
                return False
            try:
                lock.acquire(timeout=0)
            except Timeout:
                return False
            self._claims[key] = holder, time.monotonic() + LEASE_SECONDS, lock
            return True

    def release(self, holder: str, key: str) -> None:
        with self._turn:
            if key in self._claims and self._claims[key][0] == holder:
                self._claims.pop(key)[2].release(force=True)

    def _expire_claims(self) -> None:
        while True:
            time.sleep(LEASE_SECONDS / 10)
            for key, (holder, until, _) in self._claims.copy().items():
                if until < time.monotonic():
                    self.release(holder, key)
                    shutil.rmtree(self._parcel(holder), ignore_errors=True)

    def _parcel(self, holder: str) -> Path:
        return self._units / f".draft-{holder}"
