"""The search's folder as a worker sees it. On the driver's disk there is nothing to carry."""

from collections.abc import Generator
from pathlib import Path

from filelock import Timeout

from trainables.messages import Job
from trainables.units import Unit


class OtherVersionError(Exception):
    """A node would train other networks than the driver saves the settings of."""


class Home:
    def __init__(self, job: Job) -> None:
        self.data, self.pretrained, self.units = job.data, job.pretrained, job.units
        self.timings = job.units / "timings"

    def arrive(self) -> Generator[None]:
        """Makes `data` and `pretrained` readable here, and yields often while that takes time."""
        yield from ()

    def bring(self, path: Path) -> bool:
        """Whether this file or folder of `units` exists. If so, it can now be read."""
        return path.exists()

    def send(self, path: Path) -> None:
        """Makes what was written here outlive this node."""

    def remove(self, file: Path) -> None:
        file.unlink(missing_ok=True)

    def claim(self, unit: Unit) -> bool:
        """Whether this worker alone may now train the unit. It waits a moment for that."""
        self._lock = unit.lock()
        try:
            return bool(self._lock.acquire(timeout=0.2))
        except Timeout:
            return False

    def release(self, unit: Unit) -> None:
        self._lock.release()

    def close(self) -> None:
        """The job has ended."""
