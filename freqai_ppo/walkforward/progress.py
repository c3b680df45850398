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
from freqai_ppo.training.trainer import TrainingState

FULL_TABLES = 8  # a backtest of more windows logs a line for each
LINE_EVERY = 10  # seconds until a window's first line, and twice as many until each next
_TICK = 0.2  # seconds


@dataclass
class Progress:
    """Count a walk-forward's windows, and show how the one that it waits for is doing."""

    console: Console | None = None  # without one, nothing is shown
    windows: int = 1
    done: int = 0
    trained: int = 0  # of those that are done. The others took no time.
    too_early: UserError | None = None  # why the last window that lacked history was left out
    began: float = field(default_factory=time.monotonic)

    @property
    def brief(self) -> bool:
        """Whether there are so many windows that each gets a line, and not a table."""
        return self.windows > FULL_TABLES

    def skip(self, panel: Panel, split: Split, reason: str, error: UserError | None = None) -> None:
        """Log why a window gets no agent, and count it as done."""
        logger.info("%s: %s.", _title(panel.name, split), reason)
        self.done += 1
        self.too_early = error or self.too_early

    def wait(
        self, future: Future[tuple[Agent, bool]], window: Window, state: TrainingState
    ) -> tuple[Agent, bool]:
        """Show a window's training until it ends. Return its agent, and whether it was reused."""
        if self.console:
            show = self._show_bar if self.console.is_terminal else self._show_lines
            show(future, _title(window.name, window.split), state)
        agent, reused = future.result()
        self.done += 1
        if not reused:
            self.trained += 1
        return agent, reused

    def _show_bar(self, future: Future, title: str, state: TrainingState) -> None:
        columns = (
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(bar_width=None),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.fields[figures]}", markup=False),
        )
        with bars.Progress(*columns, console=self.console, transient=True, expand=True) as bar:
            total = max(self.windows, self.done + 1)
            task = bar.add_task(title, total=total, completed=self.done, figures=self._time_left(0))
            while not future.done():
                wait([future], _TICK)
                completed = self.done + _share_trained(state)
                bar.update(task, completed=completed, figures=self._figures(state))

    def _show_lines(self, future: Future, title: str, state: TrainingState) -> None:
        def log_line() -> None:
            share = _share_trained(state)
            logger.info("%s: %.0f%% trained, %s", title, 100 * share, self._figures(state))

        pause = LINE_EVERY
        while wait([future], pause).not_done:
            log_line()
            pause *= 2
        if state.members and (not self.brief or self.trained % 10 == 1):
            log_line()

    def _figures(self, state: TrainingState) -> str:
        """Return the speed, the latest validation result and the time that is left."""
        statuses = list(state.statuses.values())
        if not statuses:
            return "starting"
        latest = max(statuses, key=lambda status: status.reported)
        seconds = max(latest.reported - min(status.started for status in statuses), 1e-3)
        steps = sum(status.steps for status in statuses)
        result = f"{percent(latest.score.log_return)} in {count(latest.score.trades, 'trade')}"
        figures = [
            f"{steps / seconds:,.0f} steps/s",
            f"latest validation {result}",
            self._time_left(_share_trained(state)),
        ]
        return ", ".join(filter(None, figures))

    def _time_left(self, share_of_next: float) -> str:
        """Return an estimate from the windows so far, or "" while there is too little to go by."""
        trained = self.trained + share_of_next
        if trained < 0.2:
            return ""
        seconds_each = (time.monotonic() - self.began) / trained
        windows_left = max(self.windows - self.done - share_of_next, 0)
        return f"{duration(seconds_each * windows_left)} left"


def _title(name: str, split: Split) -> str:
    return f"{printable(name)} {split.label}".rstrip()


def _share_trained(state: TrainingState) -> float:
    steps = sum(status.steps for status in state.statuses.values())
    return min(steps / (state.total_steps or 1), 1)
