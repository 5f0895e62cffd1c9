"""`unshaken ui`: MLflow's UI on a search's runs, from one process that listens on loopback."""

import atexit
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from ensembling.errors import InputError
from platform.s3.urls import errors_by_url, is_url
from platform.workspace import Workspace

_HOST = "127.0.0.1"
_USUAL_PORT = 5000


@dataclass(frozen=True)
class Ui:
    url: str
    """The trials, best first."""
    blends_url: str
    """The blends, newest first."""
    process: subprocess.Popen[bytes] | None = None
    """None where the search has a tracking server of its own."""
    _closing: ExitStack = field(default_factory=ExitStack, repr=False, compare=False)

    def stop(self) -> None:
        with self._closing:
            if self.process:
                _end(self.process)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def ui(out: str | Path, port: int | None = None) -> Ui:
    """Serves the UI until `stop()`, or until this program ends."""
    with errors_by_url(), ExitStack() as stack:
        folder = _local_copy(out, stack) if is_url(out) else Path(out).expanduser()
        served = Ui(*_open(Workspace(folder), port), stack.pop_all())
    if is_url(out):
        atexit.register(served.stop)  # The last tags are still to be sent.
    return served


def _local_copy(url: str, stack: ExitStack) -> Path:
    from platform.s3.lease import TakenError
    from platform.s3.working_copy import view, working_copy

    try:
        return stack.enter_context(working_copy(url, "ui"))
    except TakenError as error:
        print(f"{error}\nThis shows it as it stands now, and keeps no tags.", file=sys.stderr)
        return view(url)


def _open(
    workspace: Workspace, port: int | None
) -> tuple[str, str, subprocess.Popen[bytes] | None]:
    from platform import board
    from platform.tracking import open_store

    store = open_store(workspace)
    board.store_views(store, workspace, workspace.trials())
    address, process = urlsplit(store.uri), None
    if address.scheme in ("http", "https"):
        server = address._replace(netloc=address.netloc.rpartition("@")[2]).geturl()
    else:
        port = _free_port(port)
        server, process = f"http://{_HOST}:{port}", _start(workspace, store.uri, port)
    return (
        board.link(server, store, workspace, "trials"),
        board.link(server, store, workspace, "blends"),
        process,
    )


def serve_until_stopped(out: str | Path, port: int | None = None) -> None:
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), ui(out, port) as served:
            blend = f"unshaken blend {shlex.quote(str(out))} --members"
            print(
                f"Trials, best first:\n  {served.url}\n"
                f"Blends, with their reports:\n  {served.blends_url}\n\n"
                "To blend your own choice, tick runs, and then either:\n"
                f"  Add tags, Add new tag (keep: yes), Save:  {blend} keep\n"
                f"  Compare, and copy the page's address:     {blend} 'ADDRESS'",
                flush=True,
            )
            if served.process:
                print("\nCtrl-C stops the server.", flush=True)
                served.process.wait()
                raise OSError(f"The MLflow server stopped. See logs/ui.log in {out}.")
    finally:
        signal.signal(signal.SIGTERM, before)


def _free_port(asked: int | None) -> int:
    for port in (_USUAL_PORT, 0) if asked is None else (asked,):
        try:
            with socket.create_server((_HOST, port)) as listener:
                return int(listener.getsockname()[1])
        except (OSError, OverflowError) as error:
            cause = os.strerror(error.errno or 0) if isinstance(error, OSError) else "No such port"
    raise InputError(f"Cannot listen on port {asked}: {cause}. Choose another, or leave it out.")


def _log(workspace: Workspace) -> Path:
    return workspace.logs / "ui.log"


def _start(workspace: Workspace, uri: str, port: int) -> subprocess.Popen[bytes]:
    """It inherits the switches against calls home that opening the store has set."""
    from platform.mlflow_store import ARTIFACTS

    settings = {
        "_MLFLOW_SERVER_FILE_STORE": uri,
        "_MLFLOW_SERVER_ARTIFACT_ROOT": (workspace.root / ARTIFACTS).as_uri(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
    }
    workspace.logs.mkdir(exist_ok=True)
    with _log(workspace).open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "platform.ui", str(port)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | settings,
            start_new_session=True,  # Ctrl-C is for the parent, which may be a notebook.
        )
    try:
        if process.stdout is None or b"ready\n" not in process.stdout:
            raise OSError(f"The MLflow server did not start. See {_log(workspace)}.")
    except BaseException:
        _end(process)
        raise
    return process


def _end(process: subprocess.Popen[bytes]) -> None:
    with process:  # Closes its pipes and waits. SQLite survives a kill at any moment.
        process.kill()


def _serve(port: int) -> None:
    """`mlflow ui` would add a supervising process, job runners and an assistant with a shell."""
    import logging

    from mlflow.server import app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server = make_server(_HOST, port, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print("ready", flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Nothing reads the pipe from here on.
    sys.stdin.read()  # It closes however the parent ends, so no server is left behind.


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
