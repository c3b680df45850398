"""The lines that `doctor` prints, and the log as a source of them."""

import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass

from freqai_ppo.errors import logger

OK = "ok"
NOTE = "note"  # worth knowing, but the backtest runs
PROBLEM = "PROBLEM"  # the backtest stops

# A warning of these is freqtrade's only word on a file or a pair that it then goes without.
_LOADERS = ("freqtrade.resolvers", "freqtrade.plugins")
# The break in a wrapped sentence. A quoted line of source keeps its own line.
_WRAPPING = re.compile(r"\n  (?!.+\.py:\d+: )")


@dataclass(frozen=True)
class Diagnostic:
    """The outcome of one check."""

    level: str  # OK, NOTE or PROBLEM
    text: str


Say = Callable[[Diagnostic], None]


@contextmanager
def log_as_notes(say: Say) -> Iterator[None]:
    """Turn the log's lines that a user needs into notes, and drop all other output.

    That includes whatever the strategy prints or warns of.
    """
    root = logging.getLogger()
    usual_handlers = root.handlers
    root.handlers = [_NoteHandler(say)]
    logging.getLogger("freqtrade").setLevel(logging.WARNING)
    try:
        with redirect_stdout(None), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        root.handlers = usual_handlers


class _NoteHandler(logging.Handler):
    def __init__(self, say: Say) -> None:
        super().__init__()
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        """Pass a record on as a note, if it is worth one."""
        if not _is_worth_a_note(record):
            return
        text = _WRAPPING.sub(" ", record.getMessage())
        if record.exc_info:
            text += f" {record.exc_info[1]!r}"
        self._say(Diagnostic(NOTE, text))


def _is_worth_a_note(record: logging.LogRecord) -> bool:
    """Say whether a record is ours, or an error of freqtrade's, or a warning of its loaders."""
    if record.name == logger.name:
        return True
    lowest = logging.WARNING if record.name.startswith(_LOADERS) else logging.ERROR
    # freqtrade follows a critical line with an exception, which becomes the problem.
    return record.name.startswith("freqtrade") and lowest <= record.levelno < logging.CRITICAL
