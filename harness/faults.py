"""Faults of the replay exchange that only tests and benchmarks ask for."""

from collections.abc import Sequence
from dataclasses import dataclass

from freqai_ppo.market.candles import DAY
from freqai_ppo.replay.faults import RefusedRangeError, Serving

Spans = Sequence[Sequence[float]]  # each a first and a last Unix time


@dataclass
class Outages(Serving):
    """An exchange that refuses some dates, lacks funding for others, or is slow only far back."""

    slow_from_days: float = 0  # only pages that begin this far back are slow
    refused: Spans = ()  # a page that begins in one of these is refused
    unfunded: Spans = ()  # funding is missing in these

    def page(self, rows, query, now, seconds):
        """Serve a page, without the funding that is missing."""
        if seconds is None:
            for first, last in self.unfunded:
                rows = rows[(rows[:, 0] < first) | (rows[:, 0] >= last)]
        return super().page(rows, query, now, seconds)

    def before_page(self, start, now):
        """Refuse a page, or hold it up, by the date that it begins on."""
        if any(first <= start < last for first, last in self.refused):
            raise RefusedRangeError("This range is not served.")
        if now - start >= self.slow_from_days * DAY:
            super().before_page(start, now)
