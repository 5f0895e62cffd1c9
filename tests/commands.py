"""Running a search as a user types it, and watching its processes and sockets."""

import ipaddress
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from platform.workspace import Workspace

TESTS = Path(__file__).parent
PATIENCE = 600
FAIR_SHARE = {"RAY_worker_niceness": "0"}
"""By default Ray's workers give way to all else, so the tests beside them would starve them."""
STARTED = []


class Command:
    """`python -m platform.search` in a folder and a home of its own, with its sockets watched."""

    def __init__(self, folder, tree, *options, **variables):
        self.folder, self.workspace = folder, Workspace(folder / "runs" / "spec")
        (folder / "spec.yaml").write_text(yaml.safe_dump(tree))
        (folder / "home").mkdir(exist_ok=True)
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "MLFLOW_"))}
        environment |= FAIR_SHARE | {
            "HOME": str(folder / "home"),
            "PYTHONPATH": os.pathsep.join([str(TESTS / "watch"), str(TESTS.parent)]),
            "WATCH_LOG": str(folder / "watch.log"),
        }
        with (folder / "output.txt").open("w") as output:
            self.process = psutil.Popen(
                [sys.executable, "-m", "platform.search", "spec.yaml", *options],
                cwd=folder,
                env=environment | variables,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        STARTED.append(self.process)
        self.family, self.listening = set(), set()

    @property
    def output(self):
        return (self.folder / "output.txt").read_text()

    def wait(self, until=lambda: False):
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and not until():
            assert time.monotonic() < deadline, f"The search hangs:\n{self.output}"
            self.descendants("")
            # The kernel is slow to list sockets, so it is asked once for all processes.
            ours = {process.pid for process in [self.process, *self.family]}
            sockets = (one for one in psutil.net_connections("tcp") if one.pid in ours)
            self.listening |= {one.laddr.ip for one in sockets if one.status == "LISTEN"}
            time.sleep(0.3)
        return self.process.returncode

    def descendants(self, words):
        """Those whose command line has the words."""
        found = []
        with suppress(psutil.Error):
            children = self.process.children(recursive=True)
            self.family |= set(children)
            for child in children:
                with suppress(psutil.Error):
                    found += [child] * (words in " ".join(child.cmdline()))
        return found

    def check_nothing_is_left(self):
        def alive():
            for process in self.family:
                with suppress(psutil.Error):
                    if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                        yield process.cmdline()

        deadline = time.monotonic() + 30
        while list(alive()) and time.monotonic() < deadline:
            time.sleep(0.2)
        assert not list(alive())

    def check_it_kept_to_itself(self):
        watched = (self.folder / "watch.log").read_text()
        assert "dashboard.py" in watched  # The process that would ask the clouds was watched.
        assert "refused" not in watched
        assert self.listening
        for address in map(ipaddress.ip_address, self.listening):
            assert (getattr(address, "ipv4_mapped", None) or address).is_loopback
        assert not (self.folder / "home" / ".ray").exists()
        self.check_nothing_is_left()
        for noise in ("Traceback", "WARNING", "INFO", "pid=", "Worker ID", "\x1b["):
            assert noise not in self.output


def end_leftovers():
    while STARTED:
        with suppress(psutil.Error):
            process = STARTED.pop()
            for each in [*process.children(recursive=True), process]:
                each.kill()
