"""Sharing nodes out among trials: how many run at once, and what each one gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ensembling.errors import InputError
from platform.spec import Spec

Resources = Mapping[str, float]
"""Of one node, by Ray's names."""

_FIRST_REQUEST = 8


@dataclass(frozen=True)
class Slots:
    count: int = 1
    """The trials that the nodes of this moment can run, each with whole devices."""
    most: int = 1
    """The same once an autoscaler has started every node that it may."""
    threads: int = 1
    use_gpu: bool = False
    workers: int = 1
    per_gpu: int = 1
    """The most trials that may share a GPU."""
    one_machine: bool = True
    in_teams: bool = False
    """Whether trials run under Ray Train, whose workers Tune knows nothing of."""

    @property
    def wanted(self) -> int:
        """Trials that wait for a place are what an autoscaler grows by. They were proposed
        without the latest scores, so the cluster is doubled rather than asked for at once."""
        return max(1, min(self.most, self.count + max(self.count, _FIRST_REQUEST)))

    @property
    def open(self) -> int:
        """How many trials to have started. A team that waited would never get another's devices."""
        return max(1, self.count) if self.in_teams else self.wanted

    def __str__(self) -> str:
        device = "GPU" if self.use_gpu else "CPU thread"
        each = self.workers * (1 if self.use_gpu else self.threads)
        growth = f" (up to {self.most} as nodes start)" if self.most > self.count else ""
        packing = f", or up to {self.per_gpu} small ones a GPU" if self.per_gpu > 1 else ""
        return f"{self.count} at a time{growth}, each on {each} {device}{'s' * (each > 1)}{packing}"


def share_out(
    nodes: Sequence[Resources], spec: Spec, most_trials: float, to_come: Sequence[Resources] = ()
) -> Slots:
    """With any GPU, here or to come, a worker is a GPU. Otherwise it is some cores."""
    every = [*nodes, *to_come]
    use_gpu = any(node.get("GPU") for node in every)
    device = "GPU" if use_gpu else "CPU"

    def places(among: Sequence[Resources], threads: int) -> int:
        return int(sum(min(node.get(device, 0), node.get("CPU", 0) // threads) for node in among))

    def trials_at_once(among: Sequence[Resources], threads: int) -> int:
        return int(min(most_trials, places(among, threads) // spec.workers))

    threads = spec.threads or 1
    if (most := trials_at_once(every, threads)) == 0:
        cores, gpus = (int(sum(node.get(name, 0) for node in every)) for name in ("CPU", "GPU"))
        raise InputError(
            f"A trial needs {spec.workers} workers, each with {threads} CPU threads"
            f"{' and a GPU' if use_gpu else ''} on one node. But there are {cores} cores and "
            f"{gpus} GPUs on {len(every)} nodes{' at the most' if to_come else ''}, which is room "
            f"for {places(every, threads)}. Lower `workers` or `threads`."
        )
    while spec.threads is None and trials_at_once(every, threads + 1) == most:
        threads += 1
    in_teams = spec.workers > 1 or spec.trainer
    may_pack = use_gpu and not in_teams and most_trials > most
    return Slots(
        count=trials_at_once(nodes, threads),
        most=most,
        threads=threads,
        use_gpu=use_gpu,
        workers=spec.workers,
        per_gpu=min(spec.per_gpu, threads) if may_pack else 1,
        one_machine=len(every) == 1,
        in_teams=in_teams,
    )
