"""The search's folder as seen from a node with a disk of its own.

The prepared data is copied once for all the node's workers. Units and checkpoints pass through a
folder that lasts as long as the job, so losing the node loses nothing that was saved.
"""

import shutil
import threading
import time
import uuid
from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from ensembling.storage import atomically
from trainables import depot
from trainables.cache import cache_folder
from trainables.digests import code_version
from trainables.home import Home, OtherVersionError
from trainables.messages import Job
from trainables.units import Unit

_CHUNKS_AT_ONCE = 4


class Away(Home):
    def __init__(self, job: Job, link: depot.Depot) -> None:
        if job.version != code_version():
            raise OtherVersionError("its unshaken differs from the driver's; install the same")
        self._job, self._link, self._name = job, link, uuid.uuid4().hex
        self._cache = cache_folder() / "nodes"
        self._shared = self._cache / job.data_key
        self.data, self.pretrained = self._shared / "data", self._shared / "pretrained"
        self.timings = self._shared / "timings"
        self.units = self._shared / "jobs" / self._name
        self._until_closed, self._until_released = ExitStack(), ExitStack()

    def arrive(self) -> Generator[None]:
        lock = FileLock(self._cache / ".lock", thread_local=False)
        while True:
            with suppress(Timeout):
                held = lock.acquire(timeout=0.2)
                break
            yield None  # Another worker of this node is copying.
        with held:
            self._sweep()
            self._until_closed.enter_context(FileLock(self.units / ".lock", thread_local=False))
            self._until_closed.callback(shutil.rmtree, self.units, ignore_errors=True)
            if not self.data.exists():
                yield from self._copy(self._job.data, self.data)
            for file in self._link.sizes(self._job.pretrained) or ():
                if not (self.pretrained / file.name).exists():
                    yield from self._copy(file, self.pretrained / file.name)

    def bring(self, path: Path) -> bool:
        if not path.exists():
            deque(self._copy(self._at_home(path), path), maxlen=0)
        return path.exists()

    def send(self, path: Path) -> None:
        files = [path] if path.is_file() else path.iterdir()
        sizes = {file.relative_to(path.parent): file.stat().st_size for file in files}
        for name, size in sizes.items():
            with (path.parent / name).open("rb") as opened:
                for offset in range(0, size or 1, depot.CHUNK_BYTES):
                    self._link.write(self._name, name, opened.read(depot.CHUNK_BYTES), not offset)
        if not self._link.deliver(self._name, self._at_home(path), sizes):
            shutil.rmtree(path)  # Our lease lapsed, and another worker finished first.
            self.bring(path)

    def remove(self, file: Path) -> None:
        self._link.remove(self._at_home(file))
        super().remove(file)

    def claim(self, unit: Unit) -> bool:
        if not self._link.claim(self._name, unit.key):
            time.sleep(0.2)
            return False
        released = threading.Event()

        def renew() -> None:
            while not released.wait(depot.LEASE_SECONDS / 5):
                with suppress(ConnectionError):
                    self._link.claim(self._name, unit.key)

        threading.Thread(target=renew, daemon=True).start()
        self._until_released.callback(self._link.release, self._name, unit.key)
        self._until_released.callback(released.set)
        return True

    def release(self, unit: Unit) -> None:
        self._until_released.close()

    def close(self) -> None:
        self._until_closed.close()

    def _at_home(self, path: Path) -> Path:
        return self._job.units / path.relative_to(self.units)

    def _copy(self, source: Path, target: Path) -> Generator[None]:
        if (sizes := self._link.sizes(source)) is None:
            return
        with atomically(target) as draft, ThreadPoolExecutor(_CHUNKS_AT_ONCE) as threads:
            for file, size in sizes.items():
                copy = draft / file.relative_to(source)
                copy.parent.mkdir(exist_ok=True)
                offsets = range(0, size, depot.CHUNK_BYTES)
                with copy.open("wb") as opened:
                    for at in range(0, len(offsets), _CHUNKS_AT_ONCE):
                        some = offsets[at : at + _CHUNKS_AT_ONCE]
                        opened.writelines(threads.map(partial(self._link.read, file), some))
                        yield None

    def _sweep(self) -> None:
        """Removes what killed workers left, and the data of searches that no longer run here."""
        for folder in self._cache.glob("*/jobs/*"):
            with suppress(Timeout), FileLock(folder / ".lock", timeout=0):
                shutil.rmtree(folder, ignore_errors=True)
        others = [f for f in self._cache.glob("[!.]*") if f != self._shared]
        idle = [folder for folder in others if not any(folder.glob("jobs/*"))]
        for folder in [*self._shared.glob(".draft-*"), *(() if self.data.exists() else idle)]:
            shutil.rmtree(folder, ignore_errors=True)
