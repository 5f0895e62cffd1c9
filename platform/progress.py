"""What the terminal shows of a search: a line for each trial that ends, and a live summary."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from platform.driver import Driver
from platform.records import TrialRecord
from platform.status import choices_of, clock, tally
from platform.workspace import count_states
from trainables.messages import Report

_SECONDS_A_FRAME = 0.5
_SECONDS_A_PLAIN_LINE = 60
_MOST_RUNNING_SHOWN = 12


class Progress:
    def __init__(self, quiet: bool) -> None:
        self.console = Console(
            markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=quiet
        )
        self._live: Live | None = None
        self._shown = time.monotonic()
        self._said: set[str] = set()

    def say(self, line: str) -> None:
        self.console.print(line)

    def _say_once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            self.say(line)

    @contextmanager
    def live(self) -> Iterator[None]:
        if not self.console.is_terminal:
            yield
            return
        starting = Text("Starting Ray")
        with Live(starting, console=self.console, auto_refresh=False, transient=True) as self._live:
            self._live.refresh()
            yield

    def tick(self, driver: Driver) -> None:
        if driver.interrupted:
            self._say_once("Stopping, which takes a few seconds. Every finished fold is kept.")
        if driver.budget.left < 0 and not driver.can_blend():
            self._say_once(
                "The budget is spent. Going on until one trial has finished; Ctrl-C stops."
            )
        if time.monotonic() < self._shown + (
            _SECONDS_A_FRAME if self._live else _SECONDS_A_PLAIN_LINE
        ):
            return
        self._shown = time.monotonic()
        if self._live:
            self._live.update(_frame(driver), refresh=True)
        else:
            self.say(f"{_time_used(driver)}  {_tally(driver)}")

    def trial_changed(self, driver: Driver, record: TrialRecord) -> None:
        if record.state == "unfinished" or record.number in driver.running:
            return
        if record.error:
            outcome = record.error.splitlines()[0]
        elif record.refit:
            outcome = "and refitted on all rows"
        elif record.state == "pruned":
            when = f"after fold {len(record.folds)}" if record.folds else "in its first fold"
            outcome = f"{when if record.wall_seconds else 'as too slow'}  {choices_of(record)}"
        else:
            outcome = f"{driver.metric.name} {_number(record.score)}  {choices_of(record)}"
        state = "scouted" if record.is_scout and record.state == "screened" else record.state
        self.say(f"{clock(driver.budget.spent)}  {record.name}  {state}  {outcome}".rstrip())

    def trial_retried(self, driver: Driver, record: TrialRecord, report: Report) -> None:
        cause = str(report.error).splitlines()[0]
        if report.trouble == "memory":
            split = f"{record.micro_batches} micro-batches" if record.micro_batches > 1 else None
            cause = f"It ran out of memory, and now has {split or 'a whole GPU'}."
        self.say(f"{clock(driver.budget.spent)}  {record.name}  goes on  {cause}")


def tally_of(records: list[TrialRecord]) -> str:
    return tally(count_states(records))


def _frame(driver: Driver) -> RenderableType:
    rows = Table.grid(padding=(0, 2))
    for _ in range(3):
        rows.add_column(no_wrap=True)
    for running in list(driver.running.values())[:_MOST_RUNNING_SHOWN]:
        record = running.record
        fold = f"fold {len(record.folds) + 1} of {running.job.folds[-1] + 1}"
        fold = "starting" if not record.resolved else "scouting" if record.is_scout else fold
        fold = "all rows" if running.is_refit else fold
        rows.add_row(Text(record.name), ProgressBar(1, running.done, width=24), Text(fold))
    ended = sum(record.state != "unfinished" for record in driver.records)
    used = max(
        driver.budget.spent / driver.budget.seconds,
        ended / max(driver.search.most_trials, len(driver.records)),
    )
    rows.add_row(Text("budget", "bold"), ProgressBar(1, used, width=24), Text(_time_used(driver)))
    return Group(Text(), rows, Text(_tally(driver)))


def _time_used(driver: Driver) -> str:
    budget = driver.budget
    return clock(budget.spent) + (
        "" if math.isinf(budget.seconds) else f" of {clock(budget.seconds)}"
    )


def _tally(driver: Driver) -> str:
    idle = [record for record in driver.records if record.number not in driver.running]
    counts = ", ".join(filter(None, [f"{len(driver.running)} running", tally_of(idle)]))
    best = next(iter(driver.ranked()), None)
    return counts + (
        f"; best {driver.metric.name} {_number(best.score)} ({best.name})" if best else ""
    )


def _number(score: float | None) -> str:
    return "undefined" if score is None else f"{score:.4f}"
