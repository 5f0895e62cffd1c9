"""Running trials under Ray Train's `TorchTrainer`, one process for each device.

A trainer takes many seconds to start, so its workers stay for trial after trial. They are told to
stop instead of being killed, which is what makes Ray Train give their resources back.
"""

import re
import tempfile
import threading
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray.train
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Empty, Queue
from torch import distributed

from trainables import team
from trainables.depot_actor import home_for, on_this_node
from trainables.messages import Job, Report
from trainables.trial import Runner, failure

_ADVANCE, _LEAVE = "advance", "leave"
_IDLE_SECONDS = 30


class TeamRunner:
    """Works like `Runner`, by passing each call on to the `Runner` of every worker."""

    def __init__(self, workers: int, resources: dict[str, float], one_machine: bool) -> None:
        self.scaling = ray.train.ScalingConfig(
            num_workers=workers,
            use_gpu=bool(resources["GPU"]),
            resources_per_worker={name: amount for name, amount in resources.items() if amount},
        )
        self.one_machine = one_machine
        self.trainer: threading.Thread | None = None
        self.failure = lost(RuntimeError("the Ray Train workers left"))

    def start(self, job: Job) -> None:
        if self.trainer is None or not self.trainer.is_alive():
            self.orders, self.reports = (Queue(actor_options=on_this_node()) for _ in range(2))
            self.trainer = threading.Thread(target=self._fit, daemon=True)
            self.trainer.start()
        self.orders.put(job)

    def advance(self) -> Report:
        assert self.trainer is not None
        self.orders.put(_ADVANCE)
        while self.trainer.is_alive():
            with suppress(Empty):
                report: Report = self.reports.get(timeout=1)
                return report
        return self.failure

    def stop(self) -> None:
        if self.trainer is not None and self.trainer.is_alive():
            self.orders.put(_LEAVE)
            self.trainer.join()

    def _fit(self) -> None:
        try:
            # Results go to the workspace, so Ray Train's own folder holds nothing to keep.
            with tempfile.TemporaryDirectory() as scratch:
                meeting = Path(scratch, "meeting").as_uri() if self.one_machine else None
                TorchTrainer(
                    _work,
                    train_loop_config={
                        "orders": self.orders,
                        "reports": self.reports,
                        "meeting": meeting,
                    },
                    torch_config=_MeetInAFile() if meeting else None,
                    scaling_config=self.scaling,
                    run_config=ray.train.RunConfig(name=uuid.uuid4().hex, storage_path=scratch),
                ).fit()
        except Exception as error:
            # When one worker fails, the others do too, for want of it.
            errors = list(getattr(error, "worker_failures", {}).values())
            own = [each for each in errors if not _is_for_want_of_a_worker(each)]
            self.failure = failure(own[0]) if own else lost((errors or [error])[0])


def lost(error: BaseException) -> Report:
    """The news of a worker that died. Ray kills one itself when its node is short of memory."""
    report = failure(error)
    is_short = "low on memory" in str(error)
    last_line = (str(error).strip().splitlines() or [""])[-1]
    cause = f": {last_line}" if re.match(r"[\w.]+(Error|Exception): ", last_line) else "."
    report.error = "Its node ran out of memory." if is_short else f"Its worker died{cause}"
    report.trouble = report.trouble or ("memory" if is_short else "lost")
    return report


def _is_for_want_of_a_worker(error: BaseException) -> bool:
    is_rays = type(error).__module__.startswith("ray.")
    return is_rays or isinstance(error, distributed.DistError) or "gloo" in str(error).lower()


class _MeetInAFile(TorchConfig):
    """Torch's usual meeting point listens on every address. On one machine a file will do."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _LeavesMeetingToWorkers


class _LeavesMeetingToWorkers(Backend):
    share_cuda_visible_devices = True


def _next(orders: Queue) -> object:
    """Tune may keep an idle actor for good, while another team waits for these devices."""
    try:
        return orders.get(timeout=_IDLE_SECONDS)
    except Empty:
        return _LEAVE


def _work(config: dict[str, Any]) -> None:
    if config["meeting"]:
        context = ray.train.get_context()
        distributed.init_process_group(
            "nccl" if team.device().type == "cuda" else "gloo",
            config["meeting"],
            world_size=context.get_world_size(),
            rank=context.get_world_rank(),
        )
    runner = Runner(home_for)
    while (order := team.agree(_next(config["orders"]) if team.leads() else None)) != _LEAVE:
        if isinstance(order, Job):
            runner.start(order)
            continue
        report = runner.advance()
        if team.leads():
            report.node = ray.util.get_node_ip_address()
            config["reports"].put(report)
    runner.stop()
