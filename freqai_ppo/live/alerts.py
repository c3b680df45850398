"""Trouble that must reach the user, who does not read the log: one message, until it has passed."""

from collections.abc import Callable, Hashable

from freqai_ppo.errors import logger
from freqai_ppo.text import wrapped

LONGEST = 1000  # characters. Telegram drops a message of over 4,096, escapes included.


class Alerts:
    """Tell the user of each trouble once, and again only if it has passed and come back."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._ongoing: set[Hashable] = set()

    def report(self, trouble: Hashable, text: str) -> None:
        """Log a warning and send it, unless this trouble is already known."""
        if trouble not in self._ongoing:
            self._ongoing.add(trouble)
            logger.warning("\n".join(wrapped(text)))
            self._tell(text[:LONGEST])

    def clear(self, trouble: Hashable) -> None:
        """Note that a trouble is over, if there was one."""
        self._ongoing.discard(trouble)
