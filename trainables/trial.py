"""Running a trial fold by fold and stage by stage, on one device or as one of a team."""

import time
import traceback
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import lru_cache

import torch
from filelock import Timeout

from trainables import team
from trainables.data.dataset import Dataset, Fold
from trainables.digests import code_version, digest
from trainables.families import family_named
from trainables.families.base import Allowance, Context, Stage
from trainables.loop import DivergedError
from trainables.messages import Job, Report
from trainables.units import Unit

_SECONDS_A_REPORT = 1.0

_open_dataset = lru_cache(maxsize=1)(Dataset)


class Runner:
    """Does a job in steps, so that whoever drives it can stop between any two."""

    def __init__(self) -> None:
        self._reports: Generator[Report, None, None] | None = None

    def start(self, job: Job) -> None:
        self.stop()
        self._reports = run_trial(job)

    def advance(self) -> Report:
        """Works until there is news or a second has passed. A failure is news, not an exception."""
        assert self._reports is not None
        due = time.monotonic() + _SECONDS_A_REPORT
        try:
            for report in self._reports:
                if report.resolved or report.fold_units or team.agree(time.monotonic() > due):
                    return report
        except Exception as error:
            # The others of a team would wait for ever on a process that failed alone.
            if team.size() > 1 and not isinstance(error, DivergedError):
                raise
            return failure(error)
        return Report(done=1.0)

    def stop(self) -> None:
        if self._reports is not None:
            self._reports.close()


def failure(error: BaseException) -> Report:
    details = "".join(traceback.format_exception(error))
    return Report(error=f"{type(error).__name__}: {error}", traceback=details)


def run_trial(job: Job) -> Generator[Report, None, None]:
    torch.set_num_threads(job.threads)
    torch.set_flush_denormal(True)  # Decayed weights would otherwise slow a CPU many times over.
    dataset = _open_dataset(job.data, job.data_key)
    family = family_named(job.family, job.code)
    context = Context(dataset.layout, dataset.problem.task, job.pretrained)
    asked = family.settings.model_validate(job.settings)
    settings, unhurried = (
        family.resolve(asked, context, dataset.sizes, allowance, job.units / "timings")
        for allowance in (job.allowance, Allowance())
    )
    yield Report(resolved=settings.model_dump(mode="json"), is_cut=settings != unhurried)

    stages = family.stages(settings, context)
    spent, total = (
        0.0,
        sum(stage.cost * (1 if stage.is_shared else len(job.folds)) for stage in stages),
    )
    for number in job.folds:
        fold, units = dataset.fold(number), list[Unit]()
        for stage in stages:
            parents = [unit.key for unit in units]
            key = digest(
                dataset.key,
                None if stage.is_shared else number,
                family.name,
                stage.identity(),
                parents,
                team.size(),
                code_version(),
            )
            unit = Unit(job.units, key)
            with closing(_train_once(unit, stage, fold, units)) as training:
                for done in training:
                    yield Report(done=(spent + done * stage.cost) / total)
            units.append(unit)
            spent += 0 if stage.is_shared and number != job.folds[0] else stage.cost
        yield Report(done=spent / total, fold=number, fold_units=[unit.key for unit in units])


def _train_once(
    unit: Unit, stage: Stage, fold: Fold, earlier: Sequence[Unit]
) -> Generator[float, None, None]:
    lock = unit.lock()

    def holds_lock() -> bool:
        try:
            return not team.leads() or bool(lock.acquire(timeout=0.2))
        except Timeout:
            return False

    try:
        while not team.agree(holds_lock()):
            yield 0.0  # Another trial is training this very unit.
        if not team.agree(unit.exists()):
            start = time.monotonic()
            fitted = yield from stage.fit(fold, earlier)
            if team.leads():
                unit.save(fitted, time.monotonic() - start)
            team.agree("saved")
    finally:
        lock.release(force=True)
