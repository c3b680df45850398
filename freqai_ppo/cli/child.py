"""Running freqtrade as a child process, which stops cleanly however its parent is stopped."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_SIGNAL_SPREAD = 1.0  # seconds within which a signal to a whole group has reached all of it


def run_module(module: str, arguments: Sequence[str], without: Sequence[str]) -> int:
    """Run a Python module as a child, `without` these variables, and return its status."""
    env = {name: value for name, value in os.environ.items() if name not in without}
    command = [sys.executable, "-Pm", module, *arguments]
    with subprocess.Popen(command, env=env) as process, _passing_on_sigterm(process):
        try:
            process.wait()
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
