"""Following a Ray cluster's nodes as they join and leave, and knowing which are yet to come."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from ensembling.errors import InputError
from platform.slots import Resources, Slots, share_out
from platform.spec import Spec

_SECONDS_A_LOOK = 1.0
_SECONDS_TO_EXPECT_GPUS = 120.0


class NodeLostError(Exception):
    """The driver's own node, without which it can start nothing."""


def launched_from() -> Mapping[str, Any]:
    """The cluster file as `ray up` leaves it on the head, with each node type's resources."""
    file = Path("~/ray_bootstrap_config.yaml").expanduser()
    return yaml.safe_load(file.read_bytes()) if file.is_file() else {}


def to_come(launch: Mapping[str, Any], alive: Sequence[Resources]) -> list[Resources]:
    """The workers that the autoscaler may yet start. Of a listed machine nothing is known."""
    if listed := launch.get("provider", {}).get("worker_ips"):
        return [{}] * (1 + len(listed) - len(alive))

    def size(node: Resources) -> tuple[float, float]:
        return node.get("GPU", 0), node.get("CPU", 0)

    started, waiting = Counter(map(size, alive)), list[Resources]()
    for name, kind in launch.get("available_node_types", {}).items():
        node = kind.get("resources", {})
        allowed = kind.get("max_workers", 0) + (name == launch.get("head_node_type"))
        running = min(allowed, started[size(node)])
        started[size(node)] -= running
        waiting += [node] * (allowed - running)
    room = launch.get("max_workers", len(waiting)) + 1 - len(alive)
    return sorted(waiting, key=size, reverse=True)[: max(0, room)]


def alive_nodes() -> list[Resources]:
    import ray

    alive = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    if ray.get_runtime_context().get_node_id() not in alive:
        raise NodeLostError("Ray has died on this machine.")
    return list(alive.values())


class Cluster:
    def __init__(
        self,
        spec: Spec,
        most_trials: float,
        launch: Mapping[str, Any],
        say: Callable[[str], None],
        look: Callable[[], list[Resources]] = alive_nodes,
    ) -> None:
        """Raises an `InputError` if no trial could ever be placed."""
        self._spec, self._most_trials, self._launch = spec, most_trials, launch
        self._say, self._look, self._looked = say, look, -math.inf
        self._slots: Slots | None = None
        patience = min(_SECONDS_TO_EXPECT_GPUS, 0.1 * (spec.budget or math.inf))
        self._patient_until = time.monotonic() + patience
        self._is_waiting = False
        self.slots()

    def slots(self) -> Slots | None:
        """As they are now, or None while no trial should start."""
        if time.monotonic() > self._looked + _SECONDS_A_LOOK:
            self._looked, slots = time.monotonic(), self._share_out()
            if slots and (self._is_waiting or str(slots) != str(self._slots)):
                self._say(f"Running {slots}")
            elif slots is None and not self._is_waiting:
                self._say("Waiting for nodes to join the cluster")
            self._slots, self._is_waiting = slots or self._slots, slots is None
        return None if self._is_waiting else self._slots

    def look_again(self, *_: object) -> None:
        """After a loss, so that no trial is sized for a node that has just gone."""
        self._looked = -math.inf

    def _share_out(self) -> Slots | None:
        alive, before = self._look(), self._slots
        coming = to_come(self._launch, alive)
        are_unknown = any(not node for node in coming)
        try:
            slots = share_out(alive, self._spec, self._most_trials, coming)
        except InputError:
            if before is None and not are_unknown:
                raise
            return None
        if before is None and are_unknown and not slots.use_gpu:
            # They may bring GPUs, and a default trial sized for the head's cores would be poor.
            return None if time.monotonic() < self._patient_until else slots
        if before and before.use_gpu and not slots.use_gpu:
            return replace(before, count=0, most=0)  # Trials sized for a GPU wait for the next.
        return slots
