"""Trouble that must reach the user, who does not read the log: one message, until it has passed."""

from collections.abc import Callable, Hashable

from freqai_ppo.errors import logger
from freqai_ppo.text import wrapped

LONGEST = 1000  # characters. Telegram drops a message of over 4,096, escapes included.


class Alerts:
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._raised: set[Hashable] = set()

    def set(self, key: Hashable, text: str | None) -> None:
        """Without a text, the trouble is over."""
        if not text:
            self._raised.discard(key)
        elif key not in self._raised:
            self._raised.add(key)
            logger.warning("\n".join(wrapped(text)))
            self._tell(text[:LONGEST])
