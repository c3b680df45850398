"""Showing a training's progress: a bar on a terminal, a few plain lines elsewhere."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from freqtrade.loggers import error_console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from freqai_ppo.report.text import count, percent, printable
from freqai_ppo.training.trainer import Run

logger = logging.getLogger("freqai_ppo")

LINE_EVERY = 10  # seconds, doubling

Watch = Callable[[Run], None]


@contextmanager
def progress(run: Run, label: str, *, shown: bool) -> Iterator[Watch]:
    title = f"{printable(run.window.terms.pair)} {label}".rstrip()
    if not shown:
        yield lambda _: None
    elif error_console.is_terminal:
        yield from _bar(run, title)
    else:
        yield from _lines(run, title)


def _bar(run: Run, title: str) -> Iterator[Watch]:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=None),
        TaskProgressColumn(),
        TextColumn("{task.fields[figures]}", markup=False),
    )
    with Progress(*columns, console=error_console, transient=True, expand=True) as bar:
        task = bar.add_task(title, total=run.total_steps, figures="starting")
        yield lambda run: bar.update(task, completed=sum(run.steps.values()), figures=_figures(run))


def _lines(run: Run, title: str) -> Iterator[Watch]:
    began, due = time.monotonic(), LINE_EVERY

    def line(run: Run) -> None:
        done = sum(run.steps.values()) / run.total_steps
        logger.info("%s: %.0f%% trained, %s", title, 100 * done, _figures(run))

    def watch(run: Run) -> None:
        nonlocal due
        if time.monotonic() - began > due:
            due *= 2
            line(run)

    yield watch
    line(run)


def _figures(run: Run) -> str:
    if run.latest is None or run.started is None:
        return "starting"
    speed = sum(run.steps.values()) / max(run.reported - run.started, 1e-3)
    return (
        f"{speed:,.0f} steps/s, latest validation {percent(run.latest.log_return)} "
        f"in {count(run.latest.trades, 'trade')}"
    )
