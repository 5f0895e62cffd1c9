"""Starting a private Ray that calls nobody, or joining a running one."""

import logging
import os
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from ensembling.errors import InputError
from platform import undertaker

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_DISABLE_FUNCTION_SIZE_WARNING": "1",
}
_WORKERS = {
    "HF_HUB_OFFLINE": "1",  # The driver has fetched all pretrained weights.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    # Otherwise glibc hands each step's activations back to the kernel, and faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
}
_TOKEN = secrets.token_hex(32)  # Ray reads its token once in a process.


@contextmanager
def ray_session(address: str | None, log: Path) -> Iterator[bool]:
    """Ray, until the block ends, and whether it is private. One that runs already is used."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, _QUIET))
        if address is None:
            # Despite its name, this keeps Ray on loopback on Linux too.
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        import ray

        stack.enter_context(_logging_to(log))
        is_private = address is None and not ray.is_initialized()
        if is_private:
            has_started = stack.enter_context(undertaker.standing_by())
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            if is_private:
                _start_private(Path(stack.enter_context(tempfile.TemporaryDirectory())))
                has_started()
            else:
                _join(str(address))
            stack.enter_context(_logging_to(log))  # Starting has cleared the handlers.
        yield is_private


def _start_private(home: Path) -> None:
    """Ray's head asks the clouds' metadata addresses where it runs, even with usage stats off,
    unless its home folder has a file that names a provider. So it gets a home that has one."""
    from ray._private import ray_constants

    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    workers = {
        "HOME": str(Path.home()),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }
    os.environ.setdefault("RAY_AUTH_TOKEN", _TOKEN)
    ray_constants.ENABLE_RAY_CLUSTER = False  # For a program that imported Ray before we did.
    real_home = os.environ.get("HOME", workers["HOME"])
    os.environ |= {"PYTHONUSERBASE": site.getuserbase(), "HOME": str(home)}
    try:
        # Only small messages pass through the object store.
        _init("local", workers, include_dashboard=False, object_store_memory=100 * 2**20)
    finally:
        os.environ["HOME"] = real_home


def check_address(address: str | None) -> None:
    """Ray takes minutes to give up on an address where nothing listens."""
    if address in (None, "auto"):
        return
    try:
        where = urlsplit(str(address) if "//" in str(address) else f"//{address}")
        socket.create_connection((where.hostname, where.port or 6379), timeout=10).close()
    except (OSError, ValueError) as error:
        raise InputError(f"No Ray cluster answers at {address}: {error}.") from error


def _join(address: str) -> None:
    try:
        _init(address, {})
    except Exception as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"Cannot join the Ray cluster at {address}: {cause}") from error


def _init(address: str, variables: Mapping[str, str], **options: Any) -> None:
    import ray

    runtime = {"env_vars": {**_WORKERS, **variables}}
    ray.init(address, runtime_env=runtime, log_to_driver=False, configure_logging=False, **options)


class _LogFile(logging.FileHandler):
    """A full disk is reported once, by the search, and not by every line of this log."""

    def handleError(self, record: logging.LogRecord) -> None:
        pass

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def _logging_to(file: Path) -> Iterator[None]:
    import ray.tune  # noqa: F401  It gives its loggers their handlers on import.

    file.parent.mkdir(exist_ok=True)
    handler = _LogFile(file, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s %(message)s"))
    with ExitStack() as stack:
        stack.callback(handler.close)
        # Ray prints a dead worker's long notice past all its loggers.
        stack.enter_context(mock.patch("ray._private.worker.print_to_stdstream", _log_notice))
        for name in ("ray", "ray.tune", "ray.train"):
            logger = logging.getLogger(name)
            stack.enter_context(mock.patch.multiple(logger, handlers=[handler], propagate=False))
        yield


def _log_notice(notice: Mapping[str, Any], *_: object, **__: object) -> None:
    logging.getLogger("ray").warning("\n".join(notice["lines"]))
