"""Where injected signals come from: the simulator, the user's function, or the user's array.

The driver leaves the user's in the folder of pretrained weights, which reaches every worker.
"""

import hashlib
import shutil
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor

from ensembling.errors import InputError
from ensembling.storage import atomically, write_text
from ensembling.user_code import Code, describe, is_reference
from trainables.data.layout import Layout
from trainables.digests import digest
from trainables.simulation import segment
from trainables.simulation.signals import draw_signals
from trainables.training_settings import BLACK_HOLES

Draw = Callable[[int, torch.Generator], Tensor]
"""So many signals, (count, channels, samples) on the generator's device, on any scale."""


class CleanSignals(BaseModel):
    """With neither field, the simulator's. As JSON it changes whenever the signals may have."""

    code: Code | None = None
    array: str | None = None
    """A file among the pretrained weights."""

    @classmethod
    def fetched(cls, name: str, pretrained: Path | None) -> CleanSignals:
        if name == BLACK_HOLES:
            return cls()
        assert pretrained is not None
        return cls.model_validate_json(_note(name, pretrained).read_bytes())

    def draw(self, pretrained: Path | None) -> Draw:
        if self.code is not None:
            return _from_function(self.code)
        if self.array is not None:
            assert pretrained is not None
            return _from_array(np.load(pretrained / self.array, mmap_mode="r"))
        return lambda count, rng: draw_signals(torch.ones(count, device=rng.device), rng)


def check_black_holes(layout: Layout) -> None:
    if layout.shape != segment.SHAPE or layout.sample_rate not in (None, segment.SAMPLE_RATE):
        raise InputError(
            f"pretraining.signals is {BLACK_HOLES}, which are {segment.SHAPE} at "
            f"{segment.SAMPLE_RATE} Hz, and the data is {layout.shape} at "
            f"{layout.sample_rate or 'unknown'} Hz. Name a .npy file or a file.py:function."
        )


def fetch(name: str, layout: Layout, pretrained: Path | None, spec_folder: Path) -> None:
    """Checks the user's signals, and keeps them unless `pretrained` is None."""
    if name == BLACK_HOLES:
        return
    try:
        if is_reference(name) and not name.endswith(".npy"):
            source = CleanSignals(code=Code.read(name, spec_folder))
            _try_out(source.draw(None), layout)
        else:
            source = _keep_array(spec_folder / Path(name).expanduser(), layout, pretrained)
    except InputError as error:
        raise InputError(f"pretraining.signals is {name}: {error}") from None
    if pretrained is not None:
        note = _note(name, pretrained)
        if not note.exists() or CleanSignals.fetched(name, pretrained) != source:
            write_text(note, source.model_dump_json())


def _note(name: str, pretrained: Path) -> Path:
    return pretrained / f"signals-{digest(name)}.json"


def _keep_array(file: Path, layout: Layout, pretrained: Path | None) -> CleanSignals:
    try:
        status, array = file.stat(), np.lib.format.open_memmap(file, "r")
    except (OSError, ValueError) as error:
        raise InputError(
            f"it should be {BLACK_HOLES}, a file.py:function or a .npy file: {error}"
        ) from error
    if array.ndim < 2 or len(array) == 0 or array.dtype.kind not in "fiu":
        raise InputError(f"it holds {array.dtype} of shape {array.shape}, not rows of signals.")
    _try_out(_from_array(array), layout)
    name = f"signals-{_checked_digest(file.resolve(), status.st_size, status.st_mtime_ns)}.npy"
    if pretrained is not None and not (pretrained / name).exists():
        with atomically(pretrained / name) as draft:
            shutil.copyfile(file, draft)
    return CleanSignals(array=name)


@lru_cache
def _checked_digest(file: Path, *_stamp: int) -> str:
    """Of the contents, so that a copy of the file retrains nothing."""
    contents = hashlib.sha256()
    for number, row in enumerate(np.lib.format.open_memmap(file, "r")):
        if not np.isfinite(row).all():
            raise InputError(f"its row {number} has values that are not finite.")
        contents.update(row.tobytes())
    return contents.hexdigest()[:24]


def _try_out(draw: Draw, layout: Layout) -> None:
    try:
        signals = draw(2, torch.Generator())
    except Exception as error:
        raise InputError(f"called with (count, generator), it raises {describe(error)}") from error
    if (found := tuple(signals.shape)) != (wanted := (2, *layout.shape)):
        raise InputError(f"2 of its signals have the shape {found}, but should have {wanted}.")
    if not signals.isfinite().all():
        raise InputError("it has values that are not finite.")
    if not signals.any():
        raise InputError("its signals are all zero, or too faint for float32.")


def _from_function(code: Code) -> Draw:
    return lambda count, generator: _as_signals(code.load()(count, generator), generator)


def _from_array(array: NDArray[Any]) -> Draw:
    def draw(count: int, generator: torch.Generator) -> Tensor:
        rows = torch.randint(len(array), (count,), generator=generator, device=generator.device)
        return _as_signals(array[rows.cpu().numpy()].astype(np.float32), generator)

    return draw


def _as_signals(values: Any, generator: torch.Generator) -> Tensor:
    """A single channel needs no axis."""
    signals = torch.as_tensor(values, dtype=torch.float32, device=generator.device)
    return signals[:, None] if signals.ndim == 2 else signals
