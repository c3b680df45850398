"""How the replay exchange answers requests for history: its limits, delays and rate limit."""

import itertools
import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field

from numpy.typing import NDArray

from freqai_ppo.market.candles import DAY
from freqai_ppo.replay.limits import Limits

_USUAL_PAGE = 500  # Binance's, where a request names no limit


class RefusedRangeError(ValueError):
    """A request for dates that the exchange does not serve."""


class RateLimitError(Exception):
    """A request that the exchange turns down, as one too many."""


@dataclass
class Serving:
    """An exchange's way of serving pages. By default it answers everything at once."""

    limits: Limits = field(default_factory=Limits)
    delay: float = 0  # seconds for each page
    busy_every: int = 0  # every so many pages, one meets the rate limit

    def __post_init__(self) -> None:
        self.closing = threading.Event()  # once set, no page waits any longer
        self._page_numbers = itertools.count(1)

    def page(
        self, rows: NDArray, query: Mapping[str, str], now: float, seconds: int | None
    ) -> NDArray:
        """Return the rows that a request in Binance's form gets, or raise what it is refused with.

        `rows` is (rows up to now, columns), with Unix time first. `seconds` is a candle's length,
        or None for funding rates.
        """
        if self.busy_every and next(self._page_numbers) % self.busy_every == 0:
            raise RateLimitError("Too many requests.")
        limits = self.limits
        if seconds:
            page_size = limits.page
            oldest = now - (limits.candles or math.inf) * seconds
            reach = f"{limits.candles} candles"
        else:
            page_size = limits.funding_page
            oldest = now - (limits.funding_days or math.inf) * DAY
            reach = f"{limits.funding_days} days"

        has_start = "startTime" in query
        start = float(query["startTime"]) / 1000 if has_start else now
        if limits.refuses and start < oldest:
            raise RefusedRangeError(f"Only the last {reach} are served.")
        self.before_page(start, now)

        times = rows[:, 0]
        served = (times >= oldest) & (1000 * times <= float(query.get("endTime", "inf")))
        size = min(int(query.get("limit", _USUAL_PAGE)), page_size)
        if has_start:
            return rows[served & (times >= start)][:size]
        return rows[served][-size:]

    def before_page(self, start: float, now: float) -> None:
        """Hold up the page that begins at the Unix time `start`."""
        self.closing.wait(self.delay)
