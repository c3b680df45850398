"""Showing a training's progress: a bar on a terminal, a few plain lines elsewhere."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from freqtrade.loggers import error_console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from freqai_ppo.text import count, duration, percent, printable
from freqai_ppo.training.trainer import Run

logger = logging.getLogger("freqai_ppo")

LINE_EVERY = 10  # seconds, doubling

Watch = Callable[[Run], None]


@dataclass
class Pace:
    """How far a whole backtest has come."""

    windows: int = 1
    done: int = 0
    trained: int = 0  # of those. The others took no time.
    began: float = field(default_factory=time.monotonic)

    def time_left(self, share_of_next: float = 0.0) -> str:
        if self.trained + share_of_next < 0.2:
            return ""
        each = (time.monotonic() - self.began) / (self.trained + share_of_next)
        return f"{duration(each * max(self.windows - self.done - share_of_next, 0))} left"


@contextmanager
def progress(run: Run, label: str, pace: Pace, *, shown: bool, brief: bool) -> Iterator[Watch]:
    title = f"{printable(run.window.spec.pair)} {label}".rstrip()
    if not shown:
        yield lambda _: None
    elif error_console.is_terminal:
        yield from _bar(title, pace)
    else:
        yield from _lines(run, title, pace, brief)


def _bar(title: str, pace: Pace) -> Iterator[Watch]:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=None),
        TaskProgressColumn(),
        TextColumn("{task.fields[figures]}", markup=False),
    )
    with Progress(*columns, console=error_console, transient=True, expand=True) as bar:
        windows = max(pace.windows, pace.done + 1)
        task = bar.add_task(title, total=windows, completed=pace.done, figures=pace.time_left())
        yield lambda run: bar.update(
            task, completed=pace.done + _share(run), figures=_figures(run, pace)
        )


def _lines(run: Run, title: str, pace: Pace, brief: bool) -> Iterator[Watch]:
    began, due = time.monotonic(), LINE_EVERY

    def line(run: Run) -> None:
        logger.info("%s: %.0f%% trained, %s", title, 100 * _share(run), _figures(run, pace))

    def watch(run: Run) -> None:
        nonlocal due
        if time.monotonic() - began > due:
            due *= 2
            line(run)

    yield watch
    if not brief or pace.trained % 10 == 1:
        line(run)


def _share(run: Run) -> float:
    return min(sum(run.steps.values()) / run.total_steps, 1)


def _figures(run: Run, pace: Pace) -> str:
    if run.latest is None or run.started is None:
        return "starting"
    speed = sum(run.steps.values()) / max(run.reported - run.started, 1e-3)
    return (
        f"{speed:,.0f} steps/s, latest validation {percent(run.latest.log_return)} "
        f"in {count(run.latest.trades, 'trade')}, {pace.time_left(_share(run))}"
    ).removesuffix(", ")
