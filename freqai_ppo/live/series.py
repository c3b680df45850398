"""Fetching what a series of candles lacks, page by page, from the newest back.

A series is an array (candles, columns) in order of its first column, the Unix time of the open.
"""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.candles import DAY

Span = tuple[float, float]  # Unix times. The second is outside it.
REFUSALS = 5  # each halves the page, which finds an exchange's limit to a sixteenth of one


class RefusedError(Exception):
    """The exchange will not serve this page. The message is its reason."""


def joined(*parts: NDArray) -> NDArray:
    """Where two have the same candle, the later part's stands."""
    rows = np.concatenate(parts)[::-1]
    return rows[np.unique(rows[:, 0], return_index=True)[1]]


def within(rows: NDArray, start: float, end: float) -> NDArray:
    return rows[(rows[:, 0] >= start) & (rows[:, 0] < end)]


@dataclass
class Fetcher:
    """For one series. It remembers for a day what the exchange lacks, and does not ask again."""

    page: Callable[[float], NDArray]  # from this time on
    limit: Callable[[], int]  # candles in a page
    step: int  # seconds of one candle
    spacing: int  # the most seconds between rows where none is missing
    _refused: tuple[float, str] = (-math.inf, "")  # before when, and the exchange's reason
    _forgets: float = 0  # when, in Unix time
    _answered: list[Span] = field(default_factory=list)

    def missing(self, rows: NDArray, start: float, end: float) -> list[Span]:
        times = within(rows, start, end)[:, 0]
        holes = [(start, end)]
        if len(times):
            after = np.flatnonzero(np.diff(times) > self.spacing)
            holes = [(start, times[0])] if times[0] - start >= self.spacing else []
            holes += zip(times[after] + self.step, times[after + 1], strict=True)
            holes.append((times[-1] + self.step, end))
        return _without([(a, b) for a, b in holes if a < b], self._remembered())

    def answered(self, start: float, end: float) -> None:
        """The exchange has given all that it has of this span."""
        if start < end:
            touching = [s for s in self._remembered() if s[0] <= end and start <= s[1]]
            edges = [start, end, *(edge for span in touching for edge in span)]
            apart = [span for span in self._answered if span not in touching]
            self._answered = [*apart, (min(edges), max(edges))]

    def completed(self, rows: NDArray, start: float, end: float) -> NDArray:
        """The rows of this span, with all that the exchange will add."""
        found, todo = [within(rows, start, end)], self.missing(rows, start, end)
        size, refusals = float(self.limit() * self.step), 0
        settled = time.time() - DAY  # a later candle or payment may yet be published
        while todo:
            first, last = todo[-1]
            since = max(last - size, next(a for a, b in todo if b > last - size))
            try:
                found.append(page := self.page(since))
            except RefusedError as error:
                size, refusals = max((last - since) // 2, self.step), refusals + 1
                if refusals < REFUSALS:
                    continue
                self._refused = last, str(error)
                self.answered(-math.inf, min(last, settled))
                break
            if len(within(page, since, last)):
                done = since, self._reach(page[:, 0], last)
            elif since > first and not any(len(within(part, start, last)) for part in found):
                # Either its history begins here, or this is a hole of more than a page.
                with suppress(RefusedError):
                    found.append(self.page(first))
                done = since if len(within(found[-1], first, since)) else first, last
            else:
                done = since, last
            todo = _without(todo, [done])
            self.answered(done[0], min(done[1], settled))
        return within(joined(*found), start, end)

    def refusal_before(self, first: float) -> str:
        """The exchange's reason, if a refusal is why rows begin here. A later listing is none."""
        until, reason = self._refused
        return reason if first <= until + self.spacing else ""

    def _remembered(self) -> list[Span]:
        if time.time() >= self._forgets:
            self._answered, self._forgets = [], time.time() + DAY
        return self._answered

    def _reach(self, times: NDArray, last: float) -> float:
        """How far a page has answered. It can be shorter than freqtrade expects."""
        usual = np.diff(times).min(initial=self.spacing)
        return max(last if last - times[-1] <= usual else 0, times[-1] + self.step)


def _without(spans: Iterable[Span], taken: Iterable[Span]) -> list[Span]:
    for start, end in taken:
        parts = (part for a, b in spans for part in ((a, min(b, start)), (max(a, end), b)))
        spans = [(a, b) for a, b in parts if a < b]
    return list(spans)
