"""Finding or training each stage of a fold, once, whoever else wants the same one."""

import math
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import NamedTuple

from trainables import feed, memory, team
from trainables.checkpoint import Checkpoint
from trainables.data.dataset import Fold
from trainables.digests import code_version, digest
from trainables.families.base import Past, Stage
from trainables.home import Home
from trainables.loop import DivergedError
from trainables.units import Unit

_MOST_TIME_SAVING = 0.05
_WORTH_SAVING_SECONDS = 5.0


class Chain(NamedTuple):
    family: str
    stages: Sequence[Stage]
    weight: float = 1.0
    """Of its scores in a student's pseudo-labels."""
    stored: str | None = None
    """A teacher's last unit, if it is known. Its predictions will do, even without weights."""


@dataclass(frozen=True)
class Trainer:
    home: Home
    checkpoint_seconds: float
    watched: list[float] = field(default_factory=list)
    """The validation curve of the stage in progress."""

    def run(
        self,
        chain: Chain,
        teachers: Sequence[Chain],
        fold: Fold,
        units: list[Unit],
        deadline: float = math.inf,
    ) -> Generator[float]:
        """Adds each stage's unit to `units`, and yields how far the next one is.

        `deadline` is the fold's, by `time.monotonic()`.
        """
        for at, stage in enumerate(chain.stages):
            taught_by = {unit.key: chain.weight for unit in units[-1:]}
            for teacher in (one for one in teachers if one.weight and stage.wants_teachers):
                # One that diverges has nothing to teach, which is no fault of the student's.
                with suppress(DivergedError):
                    last = yield from self._last_unit(teacher, fold)
                    if all(last.key != unit.key for unit in units):
                        taught_by[last.key] = teacher.weight
            key = digest(
                fold.data_key,
                None if stage.is_shared else fold.number,
                chain.family,
                stage.identity(),
                [unit.key for unit in units],
                taught_by if stage.wants_teachers else None,
                team.size(),
                code_version(),
            )
            share = stage.cost / sum(later.cost for later in chain.stages[at:])
            seconds = share * (deadline - time.monotonic())
            weighted = [(Unit(self.home.units, one), weight) for one, weight in taught_by.items()]
            given = partial(Past, units, weighted, watched=self.watched, seconds=seconds)
            unit = yield from self._find_or_train(key, stage, fold, given)
            units.append(unit)

    def _last_unit(self, teacher: Chain, fold: Fold) -> Generator[float, None, Unit]:
        if teacher.stored:
            self.home.bring((unit := Unit(self.home.units, teacher.stored)).folder)
            return unit
        units: list[Unit] = []
        with closing(self.run(teacher, (), fold, units)) as training:
            yield from (0.0 for _ in training)
        return units[-1]

    def _find_or_train(
        self, key: str, stage: Stage, fold: Fold, past: Callable[[Checkpoint], Past]
    ) -> Generator[float, None, Unit]:
        home, unit = self.home, Unit(self.home.units, key)
        while not team.agree(team.leads() and home.claim(unit)):
            yield 0.0  # Another trial is training this very unit.
        try:
            if not team.agree(team.leads() and home.bring(unit.folder)):
                yield from self._train(unit, stage, fold, past)
        finally:
            if team.leads():
                home.release(unit)
        home.bring(unit.folder)
        if team.agree(unit.weights.exists()):
            return unit
        # Training again need not give the stored predictions, so the result is a new unit.
        return (yield from self._find_or_train(digest(key, "again"), stage, fold, past))

    def _train(
        self, unit: Unit, stage: Stage, fold: Fold, past: Callable[[Checkpoint], Past]
    ) -> Generator[float]:
        home, checkpoint = self.home, Checkpoint(unit.checkpoint)
        home.bring(checkpoint.file)
        saved, interval = time.monotonic(), self.checkpoint_seconds

        def save() -> None:
            if team.leads() and checkpoint.save():
                home.send(checkpoint.file)

        self.watched.clear()
        with closing(stage.fit(fold, past(checkpoint))) as fitting:
            try:
                for n_yields in count():
                    done = next(fitting)
                    memory.measure(feed.kept_bytes(), counts=n_yields > 0)
                    if (now := time.monotonic()) > saved + interval:
                        save()
                        saved = time.monotonic()
                        interval = max(self.checkpoint_seconds, (saved - now) / _MOST_TIME_SAVING)
                    yield done
            except StopIteration as end:
                if team.leads():
                    unit.save(end.value, checkpoint.seconds)
                    home.send(unit.folder)
            except GeneratorExit:
                if time.monotonic() > saved + _WORTH_SAVING_SECONDS:
                    with suppress(OSError):  # A full disk may be why the search is stopping.
                        save()
                raise
            except DivergedError:
                home.remove(checkpoint.file)
                raise
        team.agree("saved")
        home.remove(checkpoint.file)
