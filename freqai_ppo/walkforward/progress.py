"""Showing a walk-forward's progress: a bar on a terminal, a few plain lines elsewhere."""

import time
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

from rich import progress as bars
from rich.console import Console

from freqai_ppo.agent.agent import Agent
from freqai_ppo.data.window import Panel, Split, Window
from freqai_ppo.errors import UserError, logger
from freqai_ppo.text import count, duration, percent, printable
from freqai_ppo.training.trainer import Run

FULL_TABLES = 8  # a backtest of more windows logs a line for each
LINE_EVERY = 10  # seconds, doubling
_TICK = 0.2  # seconds


@dataclass
class Progress:
    console: Console | None = None  # without one, nothing is shown
    windows: int = 1
    done: int = 0
    trained: int = 0  # of those. The others took no time.
    too_early: UserError | None = None  # why the last window that lacked history was left out
    began: float = field(default_factory=time.monotonic)

    @property
    def brief(self) -> bool:
        return self.windows > FULL_TABLES

    def skip(self, panel: Panel, split: Split, reason: str, error: UserError | None = None) -> None:
        logger.info("%s: %s.", _title(panel.name, split), reason)
        self.done, self.too_early = self.done + 1, error or self.too_early

    def wait(
        self, future: Future[tuple[Agent, bool]], window: Window, run: Run
    ) -> tuple[Agent, bool]:
        if self.console:
            show = self._bar if self.console.is_terminal else self._lines
            show(future, _title(window.name, window.split), run)
        agent, reused = future.result()
        self.done, self.trained = self.done + 1, self.trained + (not reused)
        return agent, reused

    def _bar(self, future: Future, title: str, run: Run) -> None:
        columns = (
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(bar_width=None),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.fields[figures]}", markup=False),
        )
        with bars.Progress(*columns, console=self.console, transient=True, expand=True) as bar:
            total = max(self.windows, self.done + 1)
            task = bar.add_task(title, total=total, completed=self.done, figures=self._left(0))
            while not future.done():
                wait([future], _TICK)
                bar.update(task, completed=self.done + _share(run), figures=self._figures(run))

    def _lines(self, future: Future, title: str, run: Run) -> None:
        def line() -> None:
            logger.info("%s: %.0f%% trained, %s", title, 100 * _share(run), self._figures(run))

        pause = LINE_EVERY
        while wait([future], pause).not_done:
            line()
            pause *= 2
        if run.members and (not self.brief or self.trained % 10 == 1):
            line()

    def _figures(self, run: Run) -> str:
        if not (statuses := list(run.statuses.values())):
            return "starting"
        latest = max(statuses, key=lambda status: status.reported)
        seconds = max(latest.reported - min(status.started for status in statuses), 1e-3)
        return (
            f"{sum(status.steps for status in statuses) / seconds:,.0f} steps/s, latest validation "
            f"{percent(latest.score.log_return)} in {count(latest.score.trades, 'trade')}, "
            f"{self._left(_share(run))}"
        ).removesuffix(", ")

    def _left(self, share_of_next: float) -> str:
        if self.trained + share_of_next < 0.2:
            return ""
        each = (time.monotonic() - self.began) / (self.trained + share_of_next)
        return f"{duration(each * max(self.windows - self.done - share_of_next, 0))} left"


def _title(name: str, split: Split) -> str:
    return f"{printable(name)} {split.label}".rstrip()


def _share(run: Run) -> float:
    return min(sum(status.steps for status in run.statuses.values()) / (run.total_steps or 1), 1)
