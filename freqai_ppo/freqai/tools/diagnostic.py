"""A line of the doctor's, and the log as a source of them."""

import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass

from freqai_ppo.errors import logger

OK, NOTE, PROBLEM = "ok", "note", "PROBLEM"


@dataclass(frozen=True)
class Finding:
    level: str
    text: str


Say = Callable[[Finding], None]


class _Notes(logging.Handler):
    def __init__(self, say: Say) -> None:
        super().__init__()
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        """Ours, and freqtrade's only word on a file or a pair that it then goes without."""
        telling = record.name.startswith(("freqtrade.resolvers", "freqtrade.plugins"))
        level = logging.WARNING if telling else logging.ERROR
        if record.name == logger.name or (
            record.name.startswith("freqtrade") and level <= record.levelno < logging.CRITICAL
        ):
            cause = f" {record.exc_info[1]!r}" if record.exc_info else ""
            self._say(Finding(NOTE, _unwrapped(record.getMessage()) + cause))


def _unwrapped(text: str) -> str:
    """Lines of source stay on their own."""
    return re.sub(r"\n  (?!.+\.py:\d+: )", " ", text)


@contextmanager
def log_as_notes(say: Say) -> Iterator[None]:
    """All else that freqtrade and the strategy log, print or warn of is dropped."""
    root, theirs = logging.getLogger(), logging.getLogger("freqtrade")
    handlers, root.handlers = root.handlers, [_Notes(say)]
    theirs.setLevel(logging.WARNING)
    try:
        with redirect_stdout(None), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        root.handlers = handlers
