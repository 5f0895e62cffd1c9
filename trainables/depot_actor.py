"""The `Depot` as a Ray actor on the driver's node, and a worker's way to it."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from trainables.away import Away
from trainables.depot import Depot
from trainables.home import Home
from trainables.messages import Job

_THREADS = 32


def on_this_node() -> dict[str, Any]:
    """Options for an actor that takes no core, and must not be lost with a worker's node."""
    here = ray.get_runtime_context().get_node_id()
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(here, soft=False)}


@contextmanager
def serving(units: Path) -> Iterator[str]:
    """Yields the depot's name. A file of that name tells a worker that it has this very disk."""
    name = f".draft-depot-{uuid.uuid4().hex}"
    remote: Any = ray.remote(Depot)
    actor = remote.options(name=name, max_concurrency=_THREADS, max_restarts=-1, **on_this_node())
    handle = actor.remote(units)
    units.mkdir(exist_ok=True)
    (units / name).touch()
    try:
        yield name
    finally:
        ray.kill(handle)
        (units / name).unlink(missing_ok=True)


def home_for(job: Job) -> Home:
    if job.depot is None or (job.units / job.depot).exists():
        return Home(job)
    return Away(job, cast(Depot, _Calls(ray.get_actor(job.depot))))


class _Calls:
    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: object) -> Any:
            try:
                return ray.get(getattr(self._actor, method).remote(*arguments))
            except ray.exceptions.RayTaskError as error:
                raise error.cause from error
            except ray.exceptions.RayError as error:
                raise ConnectionError(f"the driver's node does not answer: {error}") from error

        return call
