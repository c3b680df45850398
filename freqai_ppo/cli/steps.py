"""A rehearsal's steps: each is a process that writes to a log, under a progress bar."""

import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import progress as bars
from rich.console import Console

from freqai_ppo.cli.child import run_module
from freqai_ppo.errors import INTERRUPTED, UserError

_STOPPED = (INTERRUPTED, -signal.SIGINT, -signal.SIGTERM)  # exit statuses
_LOG_RECORD = re.compile(r"(?m)^(?=\d{4}-\d\d-\d\d \d\d:)")
_LAST_LINES = 15  # of a log that holds no error


def run_step(
    title: str,
    module: str,
    arguments: list[str],
    without: list[str],
    log: Path,
    share_done: Callable[[], float] | None = None,
) -> None:
    """Run a module `without` these variables, into this log. Raise its error if it fails."""
    with _progress(title, share_done) as show:
        status = run_module(module, arguments, without, log, show)
    if status in _STOPPED:
        raise KeyboardInterrupt
    if status:
        raise UserError(f"The rehearsal failed, with status {status}. {failure_in(log)}")


@contextmanager
def _progress(title: str, share_done: Callable[[], float] | None) -> Iterator[Callable[[], None]]:
    """Yield a function that shows the progress: a bar on a terminal, and else a line each tenth."""
    console = Console(stderr=True)
    parts = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=None),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
    )
    tenths_shown = 0
    if not console.is_terminal:
        print(f"{title}.", file=sys.stderr, flush=True)
    with bars.Progress(
        *parts,
        console=console,
        transient=True,
        expand=True,
        disable=not console.is_terminal,
        refresh_per_second=2,
    ) as bar:
        task = bar.add_task(title, total=1 if share_done else None)

        def show() -> None:
            nonlocal tenths_shown
            share = share_done() if share_done else 0
            bar.update(task, completed=share)
            if not console.is_terminal and int(10 * share) > tenths_shown:
                tenths_shown = int(10 * share)
                print(f"  {share:.0%}", file=sys.stderr, flush=True)

        yield show


def errors_in(log: Path) -> list[str]:
    """Return the errors that a log holds, each with its further lines."""
    records = _LOG_RECORD.split(log.read_text("utf-8", "replace"))
    return [record.partition(" - ERROR - ")[2] for record in records if " - ERROR - " in record]


def failure_in(log: Path) -> str:
    """Return a log's path with its last errors, or else with its last lines."""
    errors = errors_in(log)[-2:]
    lines = log.read_text("utf-8", "replace").splitlines(keepends=True)[-_LAST_LINES:]
    return f"From {log}:\n{''.join(dict.fromkeys(errors) or lines).rstrip()}"
