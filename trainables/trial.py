"""Running a trial fold by fold and stage by stage, on one device or as one of a team."""

import errno
import math
import time
import traceback
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile

import torch

from trainables import memory, team
from trainables.chain import Chain, Trainer
from trainables.data.dataset import ALL_ROWS, Dataset
from trainables.families import family_named
from trainables.families.base import Context
from trainables.home import Home, OtherVersionError
from trainables.loop import DivergedError
from trainables.messages import Job, Recipe, Report, Trouble
from trainables.units import WEIGHTS, Unit

_open_dataset = lru_cache(maxsize=1)(Dataset)


class Runner:
    """Does a job in steps, so that whoever drives it can stop between any two."""

    def __init__(self, home_for: Callable[[Job], Home] = Home) -> None:
        self._home_for = home_for
        self._reports: Generator[Report] | None = None

    def start(self, job: Job) -> None:
        self.stop()
        self._reports, self._report_seconds = self._run(job), job.report_seconds

    def advance(self) -> Report:
        """Works until there is news or a report is due. A failure is news, not an exception."""
        assert self._reports is not None
        due = time.monotonic() + self._report_seconds
        try:
            for report in self._reports:
                if report.resolved or report.fold_units or team.agree(time.monotonic() > due):
                    return report
        except Exception as error:
            # The others of a team would wait for ever on a process that failed alone.
            if team.size() > 1 and not isinstance(error, DivergedError):
                raise
            if _trouble(error) == "lost" and isinstance(error, torch.AcceleratorError):
                raise  # The device is of no more use to this process, so a new one must start.
            return failure(error)
        return Report(done=1.0)

    def stop(self) -> None:
        if self._reports is not None:
            self._reports.close()

    def _run(self, job: Job) -> Generator[Report]:
        with closing(self._home_for(job)) as home:
            with closing(home.arrive()) as arriving:
                while any(team.gather(next(arriving, "arrived") is None)):
                    yield Report()
            yield from _run_trial(job, home)


def failure(error: BaseException) -> Report:
    details = "".join(traceback.format_exception(error))
    cause = f"{type(error).__name__}: {error}"
    return Report(error=cause, traceback=details, trouble=_trouble(error))


def _trouble(error: BaseException) -> Trouble | None:
    if isinstance(error, DivergedError):
        return "diverged"
    if memory.has_run_out(error):
        return "memory"
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    if is_full or isinstance(error, OtherVersionError):
        return "node"
    # The weights of an earlier stage can go to the cap just after they were found.
    was_dropped = isinstance(error, FileNotFoundError) and WEIGHTS in str(error)
    return (
        "lost"
        if was_dropped or isinstance(error, ConnectionError | torch.AcceleratorError)
        else None
    )


def _run_trial(job: Job, home: Home) -> Generator[Report]:
    torch.set_num_threads(job.threads)
    torch.set_flush_denormal(True)  # Decayed weights would otherwise slow a CPU many times over.
    memory.limit(job.gpu_share, job.micro_batches)
    dataset = _open_dataset(home.data, job.data_key)
    context = Context(dataset.layout, dataset.problem.task, home.pretrained)
    allowance = job.allowance.as_of(team.agree(time.time()))

    def resolve(recipe: Recipe, wants_cost: bool = False) -> tuple[Recipe, Chain, Report]:
        family, sizes = family_named(recipe.family, recipe.code), replace(dataset.sizes, folds=1)
        asked = family.settings.model_validate(recipe.settings)
        settings = family.resolve(asked, context, sizes, allowance, home.timings)
        news = Report(resolved=settings.model_dump(mode="json"))
        news.is_cut = family.is_cut(asked, settings)
        if wants_cost:
            news.seconds = family.cost(settings, context, sizes, home.timings).seconds
        if wants_cost and family.can_lengthen(asked):
            news.sound_seconds = family.sound_seconds(asked, context, sizes, home.timings)
        chain = Chain(family.name, family.stages(settings, context))
        return recipe.model_copy(update={"settings": news.resolved}), chain, news

    _, chain, news = resolve(job, job.wants_cost)
    others = [resolve(teacher) for teacher in job.teachers]
    yield news.model_copy(update={"teachers": [recipe for recipe, *_ in others]})

    # A teacher teaches what it knows before it would need teachers itself.
    teachers = [
        Chain(one.family, [*takewhile(lambda stage: not stage.wants_teachers, one.stages)])
        for _, one, _ in others
    ]
    trainer, spent = Trainer(home, job.checkpoint_seconds), 0.0
    total = sum(stage.cost * (1 if stage.is_shared else len(job.folds)) for stage in chain.stages)
    for number in job.folds:
        is_first, units = number == job.folds[0], list[Unit]()
        costs = [stage.cost * (is_first or not stage.is_shared) for stage in chain.stages]
        left = (job.deadline or math.inf) - time.time()
        deadline = time.monotonic() + left / (len(job.folds) - job.folds.index(number))
        own, *theirs = _in_fold(job, number, chain, *teachers)
        with closing(trainer.run(own, theirs, dataset.fold(number), units, deadline)) as training:
            n_epochs, watched = 0, None
            for done in training:
                in_fold = sum(costs[: len(units)]) + done * costs[len(units)]
                if number == 0 and len(trainer.watched) > n_epochs:
                    n_epochs, watched = len(trainer.watched), (done, min(trainer.watched))
                yield Report(done=(spent + in_fold) / total, watched=None if units else watched)
        spent += sum(costs)
        yield Report(
            done=spent / total,
            fold=number,
            fold_units=[unit.key for unit in units],
            gpu_share_needed=memory.gpu_share_needed(),
        )


def _in_fold(job: Job, fold: int, *chains: Chain) -> list[Chain]:
    """The trial's chain and its teachers', with their part in this fold's pseudo-labels."""
    usual = job.teacher_weights.get(ALL_ROWS, [1.0] * len(chains))
    weights, stored = job.teacher_weights.get(fold, usual), [None, *job.teacher_units.get(fold, [])]
    stored += [None] * (len(chains) - len(stored))
    return [
        chain._replace(weight=weight, stored=key)
        for chain, weight, key in zip(chains, weights, stored, strict=True)
    ]
