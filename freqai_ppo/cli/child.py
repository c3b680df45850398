"""Running freqtrade as a child process, which stops cleanly however its parent is stopped."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

_NOW_AND_THEN = 0.5  # seconds
_SIGNAL_SPREAD = 1.0  # seconds within which a signal to a whole group has reached all of it


def run_module(
    module: str,
    arguments: Sequence[str],
    without: Sequence[str],
    log: Path | None = None,
    meanwhile: Callable[[], None] = lambda: None,
) -> int:
    """Run a Python module as a child, `without` these variables, and return its status.

    With a `log`, all that it prints goes there. `meanwhile` is called now and then as it runs.
    """
    env = {name: value for name, value in os.environ.items() if name not in without}
    command = [sys.executable, "-Pm", module, *arguments]
    if log:  # freqtrade's log would break its lines at 80 columns
        env |= {"COLUMNS": "1000", "PYTHONIOENCODING": "utf-8"}
    with (
        log.open("wb") if log else nullcontext() as output,
        subprocess.Popen(command, env=env, stdout=output, stderr=output) as process,
        _passing_on_sigterm(process),
    ):
        try:
            while process.poll() is None:
                meanwhile()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_NOW_AND_THEN)
        except KeyboardInterrupt:
            process.wait()  # it got the same Ctrl-C, and needs its exchange to stop cleanly
    return process.returncode


@contextmanager
def _passing_on_sigterm(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """Pass a SIGTERM on to the child, unless it got the same one: a second cuts a bot's stop short.

    `timeout` and service managers signal every process, and `kill` only this one. A signal does
    not say which, so an idle second child shows it: it ends only if all were signalled.
    """
    idle = [sys.executable, "-ISc", "import sys; sys.stdin.read()"]
    with subprocess.Popen(idle, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as witness:

        def pass_on(*_: object) -> None:
            signal.signal(signal.SIGTERM, lambda *_: None)
            try:
                witness.wait(_SIGNAL_SPREAD)
            except subprocess.TimeoutExpired:
                child.terminate()

        before = signal.signal(signal.SIGTERM, pass_on)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, before)
