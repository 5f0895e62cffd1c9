"""Timing a few training steps, because what is fast differs by network and by machine."""

import copy
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import platform
from ensembling.storage import write_text
from trainables import memory, team
from trainables.batches import Examples, Lesson
from trainables.digests import digest
from trainables.model import Model
from trainables.stepping import Phase, Stepper, compiled
from trainables.training_settings import Optimiser, Precision, Schedule

FORWARD_SHARE = 0.33
"""What predicting a row costs, beside training on it."""

_MOST_STEPS = 12
_ENOUGH_SECONDS = 0.5


def available_precisions() -> list[Precision]:
    """Half precision is a candidate only where the hardware has it."""
    if team.device().type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return ["float32", "bfloat16" if native else "float16"]
    features = torch.cpu.get_capabilities()
    native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return ["float32", "bfloat16"] if native else ["float32"]


def remembered(timings: Path, key: object, measure: Callable[[], float]) -> float:
    """Kept in `timings`, so that on one disk networks of one shape resolve to the same settings."""
    gpu = team.device().type == "cuda"
    hardware = (
        torch.cuda.get_device_name() if gpu else (platform.machine(), torch.get_num_threads())
    )
    file = timings / digest(key, hardware, team.size(), vars(memory.limits))
    if team.leads() and not file.exists():
        write_text(file, repr(measure()))
    return team.agree(float(file.read_text()) if team.leads() else 0.0)


def seconds_a_row(
    model: Model,
    batch_size: int,
    precision: Precision,
    compile: bool,
    timings: Path,
    optimiser: Optimiser = "adamw",
) -> float:
    # A layer's whole numbers are its strides, hops and sizes.
    layers = [
        (type(each).__name__, str([v for v in vars(each).values() if type(v) in (int, tuple)]))
        for each in model.modules()
    ]
    sizes = [tuple(each.shape) for each in (*model.network.parameters(), *model.network.buffers())]
    key = layers, sizes, model.front.shape, batch_size, optimiser, precision, compile

    def measure() -> float:
        share = max(2, batch_size // team.size())
        return _time_a_step(copy.deepcopy(model), share, precision, compile, optimiser) / batch_size

    return remembered(timings, key, measure)


def _time_a_step(
    model: Model, rows: int, precision: Precision, compile: bool, optimiser: Optimiser
) -> float:
    with team.device():
        batch, wanted = model.stand_in(rows)
        lesson = Lesson(batch, wanted, torch.ones(rows))
    examples = Examples(lambda _: batch, np.arange(rows), lesson.wanted, lesson.weights, rows)
    phase = Phase(
        examples, model.target.loss, 1, rows, Schedule(optimiser=optimiser), weight_decay=0
    )
    step = Stepper(model.train(), compiled(model) if compile else model, phase, precision)
    try:
        return median_seconds(lambda: step(lesson, learning_rate=1e-6).item())
    except Exception as error:
        if compile and not memory.has_run_out(error):
            return math.inf  # No compiler on this machine, or a layer that it cannot take.
        raise


def median_seconds(work: Callable[[], object]) -> float:
    """`work` must wait for its result, or a GPU's time would not count."""
    times: list[float] = []
    # The first step chooses kernels and allocates memory, so it does not count.
    while len(times) < 3 or (len(times) < _MOST_STEPS and sum(times[1:]) < _ENOUGH_SECONDS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])
