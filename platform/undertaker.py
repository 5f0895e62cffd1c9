"""Ends what a private Ray leaves behind when its driver is killed.

Most of Ray dies with the driver, but its agents go on for a minute, trying to report that.
"""

import select
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def standing_by() -> Iterator[Callable[[], None]]:
    """Enter it before Ray starts, and call what it yields once Ray has."""
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True) as it:

        def has_started() -> None:
            assert it.stdin is not None
            it.stdin.write(b"\n")

        yield has_started


def _watch() -> None:
    driver, agents, has_started = psutil.Process().parent(), set(), False
    while not has_started:
        has_started = bool(select.select([sys.stdin], [], [], 0.2)[0])
        with suppress(psutil.Error):
            for raylet in (child for child in driver.children() if child.name() == "raylet"):
                agents.update(raylet.children())
    sys.stdin.read()  # Until the driver closes the pipe, as it does by dying.
    for agent in agents:
        with suppress(psutil.Error):
            agent.kill()


if __name__ == "__main__":
    _watch()
