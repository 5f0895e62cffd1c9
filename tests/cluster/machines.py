"""Stand-in machines: each has its own processes, /tmp and home, and they share only a loopback."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).resolve().parents[2]
USER, HOME = "tester", "/tmp/home"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_UNSHARE = ("unshare", "--pid", "--mount", "--uts", "--ipc", "--fork", "--kill-child")
# The first process lives until its input closes, so no machine outlasts the tests.
_STAY = "echo ready; read -r || true"
_BOOT = """
set -e
cd "$1"; hostname "$2"; shift 2
for kept in "$@"; do mkdir -p ".${kept#/tmp}"; mount --rbind "$kept" ".${kept#/tmp}"; done
mount --bind passwd /etc/passwd
mount --bind hosts /etc/hosts
mount -t tmpfs none /dev/shm
mount -t tmpfs none /run && mkdir /run/sshd
mount --no-canonicalize --rbind . /tmp
if [ -e "$PWD" ]; then mount -t tmpfs none "${PWD%/*}"; fi
"""


def require(*programs):
    for program in ("unshare", "nsenter", "ip", *programs):
        if not shutil.which(program, path=SYSTEM_PATH):
            pytest.skip(f"{program} is not installed")
    if subprocess.run([*_UNSHARE, "--net", "--mount-proc", "true"], check=False).returncode:
        pytest.skip("making namespaces takes root")


def wait_for(find, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.2)
    return found


def _hold(command):
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={"PATH": SYSTEM_PATH}
    )
    assert process.stdout.readline() == b"ready\n"
    return process


class Machine:
    def __init__(self, disk, network):
        """It sees the new folder `disk` as /tmp, and not the folders beside that."""
        self.disk, self.home = disk, disk / Path(HOME).name
        self.home.mkdir(parents=True)
        self.variables = {"PATH": f"{Path(sys.executable).parent}:{SYSTEM_PATH}", "HOME": HOME}
        login = f"{USER}:*:{os.getuid()}:{os.getgid()}::{HOME}:/bin/bash\n"
        (disk / "passwd").write_text(login + Path("/etc/passwd").read_text())
        (disk / "hosts").write_text(f"127.0.0.1 localhost {disk.name}\n")
        needed = sorted({ROOT, Path(sys.prefix), Path(sys.base_prefix)})
        kept = [path for path in needed if path.is_relative_to("/tmp")]
        enter = ("nsenter", f"--net=/proc/{network.pid}/ns/net", *_UNSHARE, "--mount-proc")
        self._holder = _hold([*enter, "bash", "-c", _BOOT + _STAY, "boot", disk, disk.name, *kept])
        (self._first,) = psutil.Process(self._holder.pid).children()

    def start(self, *command, log, cwd=HOME):
        enter = ("nsenter", f"--target={self._first.pid}", "--net", "--pid", "--mount", "--uts")
        script = f"cd {shlex.quote(str(cwd))} && exec {shlex.join(map(str, command))}"
        with (self.disk / log).open("w") as output:
            return subprocess.Popen(
                [*enter, "--ipc", "bash", "-c", script],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=self.variables,
                start_new_session=True,
            )

    def run(self, *command, cwd=HOME):
        """Its output, if it succeeds."""
        status = self.start(*command, log="last.log", cwd=cwd).wait(timeout=600)
        output = (self.disk / "last.log").read_text()
        assert status == 0, output[-5000:]
        return output

    def processes(self):
        return self.run("ps", "-e", "-ww", "-o", "args=")

    def switch_off(self):
        """The kernel kills every process of the machine at once."""
        self._holder.stdin.close()
        self._holder.wait()


@contextmanager
def machines(folder, *names):
    with ExitStack() as stack:
        network = _hold(["unshare", "--net", "bash", "-ec", f"ip link set lo up; {_STAY}"])
        stack.enter_context(network)
        made = []
        for name in names:
            made.append(Machine(folder / name, network))
            stack.callback(made[-1].switch_off)
        yield made
