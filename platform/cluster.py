"""Starting a private Ray that calls nobody, or joining a running one, and sharing out its nodes."""

import logging
import os
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from ensembling.errors import InputError
from platform.spec import Spec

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


@dataclass(frozen=True)
class Slots:
    """How many trials run at once, and what each of their workers gets."""

    count: int
    threads: int
    use_gpu: bool
    one_machine: bool
    workers: int

    def __str__(self) -> str:
        device = "GPU" if self.use_gpu else "CPU thread"
        each = self.workers * (1 if self.use_gpu else self.threads)
        return f"{self.count} at a time, each on {each} {device}{'s' * (each > 1)}"


@contextmanager
def ray_session(address: str | None, log: Path) -> Iterator[None]:
    """Ray, until the block ends. One that the caller has started already is used as it is."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, _QUIET))
        if address is None:
            # Despite its name, this keeps Ray on loopback on Linux too.
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        import ray

        stack.enter_context(_logging_to(log))
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            if address is None:
                _start_private(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            else:
                _join(address)
        yield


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


@contextmanager
def _logging_to(file: Path) -> Iterator[None]:
    import ray.tune  # noqa: F401  It gives its loggers their handlers on import.

    file.parent.mkdir(exist_ok=True)
    handler = logging.FileHandler(file, encoding="utf-8")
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


def share_out(nodes: list[Mapping[str, float]], spec: Spec, most_trials: float) -> Slots:
    """`nodes` has each node's resources. With any GPU, a worker is a GPU; otherwise some cores."""
    use_gpu = any(node.get("GPU") for node in nodes)
    device, one_machine = "GPU" if use_gpu else "CPU", len(nodes) == 1
    nodes = [node for node in nodes if node.get(device, 0) >= 1 and node.get("CPU", 0) >= 1]

    def trials_at_once(threads: int) -> int:
        workers = sum(min(node[device], node["CPU"] // threads) for node in nodes)
        return int(min(most_trials, workers // spec.workers))

    count = trials_at_once(spec.threads or 1)
    if count == 0:
        cores, gpus = (int(sum(node.get(name, 0) for node in nodes)) for name in ("CPU", "GPU"))
        raise InputError(
            f"A trial needs {spec.workers} workers, each with {spec.threads or 1} CPU threads"
            f"{' and a GPU' if use_gpu else ''}, but there are {cores} cores and {gpus} GPUs. "
            "Lower `workers` or `threads`."
        )
    threads = spec.threads or 1
    while spec.threads is None and trials_at_once(threads + 1) == count:
        threads += 1
    return Slots(count, threads, use_gpu, one_machine=one_machine, workers=spec.workers)


def usable_nodes(marker: Path) -> list[Mapping[str, float]]:
    """The resources of each node, once it is known that all of them see the workspace."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    nodes = [node for node in ray.nodes() if node["Alive"]]
    here = ray.get_runtime_context().get_node_id()
    exists: Any = ray.remote(num_cpus=0)(lambda path: os.path.exists(path))
    for node in nodes:
        there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        if node["NodeID"] != here and not ray.get(
            exists.options(scheduling_strategy=there).remote(str(marker))
        ):
            raise InputError(
                f"The node {node['NodeManagerAddress']} cannot see {marker.parent}. Choose an "
                "--out on a disk that every node mounts at the same path."
            )
    return [node["Resources"] for node in nodes]
