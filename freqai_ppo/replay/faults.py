"""How the replay exchange misbehaves when it is asked for history."""

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from numpy.typing import NDArray

from freqai_ppo.market.candles import DAY
from freqai_ppo.replay.limits import Limits

Spans = Sequence[Sequence[float]]  # of Unix times


class RefusedRangeError(ValueError):
    pass


class RateLimitError(Exception):
    pass


@dataclass
class Conduct:
    """By default it answers everything at once."""

    limits: Limits = field(default_factory=Limits)
    delay: float = 0  # seconds for each page
    slow_from_days: float = 0  # only pages that begin this far back are slow
    busy_every: int = 0  # every so many pages, one meets the rate limit
    refused: Spans = ()  # a page that begins in one is refused
    unfunded: Spans = ()  # funding is missing in these

    def __post_init__(self) -> None:
        self.closing, self._pages = threading.Event(), count(1)

    def page(
        self, rows: NDArray, query: Mapping[str, str], now: float, seconds: int | None
    ) -> NDArray:
        """What is served of all rows up to now. Funding has no `seconds`."""
        limits, asked = self.limits, "startTime" in query
        start = float(query["startTime"]) / 1000 if asked else now
        if self.busy_every and next(self._pages) % self.busy_every == 0:
            raise RateLimitError("Too many requests.")
        reach = (limits.candles or math.inf) * seconds if seconds else None
        reach = reach or (limits.funding_days or math.inf) * DAY
        if limits.refuses and now - start > reach:
            what = f"{limits.candles} candles" if seconds else f"{limits.funding_days} days"
            raise RefusedRangeError(f"Only the last {what} are served.")
        if any(first <= start < last for first, last in self.refused):
            raise RefusedRangeError("This range is not served.")
        if now - start >= self.slow_from_days * DAY:
            self.closing.wait(self.delay)
        times = rows[:, 0]
        served = (times >= now - reach) & (1000 * times <= float(query.get("endTime", "inf")))
        for first, last in () if seconds else self.unfunded:
            served &= (times < first) | (times >= last)
        size = min(int(query.get("limit", 500)), limits.page if seconds else limits.funding_page)
        return rows[served & (times >= start)][:size] if asked else rows[served][-size:]
