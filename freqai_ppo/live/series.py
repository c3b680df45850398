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

from freqai_ppo.data.gaps import merge_spans
from freqai_ppo.market.candles import DAY

Span = tuple[float, float]  # Unix times. The second is outside it.
PRECISION = 1 / 16  # of a page, to which the limit of an exchange's history is found


class RefusedError(Exception):
    """The exchange will not serve this page. The message is its reason."""


def joined(*parts: NDArray) -> NDArray:
    """Return the parts as one series. Where two have the same candle, the later part's stands."""
    rows = np.concatenate(parts)[::-1]
    return rows[np.unique(rows[:, 0], return_index=True)[1]]


def within(rows: NDArray, start: float, end: float) -> NDArray:
    """Return the rows from `start` on that lie before `end`."""
    return rows[(rows[:, 0] >= start) & (rows[:, 0] < end)]


@dataclass
class Fetcher:
    """Fetch one series. For a day, it does not ask again for what the exchange lacks."""

    page: Callable[[float], NDArray]  # from this time on
    limit: Callable[[], int]  # rows in a page
    step: int  # seconds of one candle
    spacing: int  # the most seconds between rows where none is missing
    _refused_before: float = -math.inf  # Unix time
    _refusal: str = ""  # the exchange's reason
    _forgets_at: float = 0  # the Unix time at which `_answered` is emptied
    _answered: list[Span] = field(default_factory=list)  # asked for, whatever came of it
    _outages: set[Span] = field(default_factory=set)  # holes that are the exchange's own

    def missing(self, rows: NDArray, start: float, end: float) -> list[Span]:
        """Return the spans that the rows lack, and that have not been asked for."""
        times = within(rows, start, end)[:, 0]
        holes = [(start, end)]
        if len(times):
            begins_late = times[0] - start >= self._usual_gap(times[:2])
            holes = [(start, times[0])] if begins_late else []
            holes += self._holes(times)
            holes.append((times[-1] + self.step, end))
        return _without(_not_empty(holes), self._remembered())

    def served(self, rows: NDArray) -> None:
        """Note that the exchange has given these rows, and has no others between them."""
        if len(rows):
            self._note_answered(rows[0, 0], rows[-1, 0])
            self._outages.update(self._holes(rows[:, 0]))

    def completed(self, rows: NDArray, start: float, end: float) -> NDArray:
        """Return the rows of this span, with all that the exchange will add."""
        parts = [within(rows, start, end)]
        todo = self.missing(rows, start, end)
        shortest = float(self.limit() * self.step)  # seconds of a page whose rows are closest
        size = shortest
        largest = math.inf  # each refusal halves it
        final_before = time.time() - DAY  # a later candle or payment may yet be published
        while todo:
            first, last = todo[-1]
            size = min(size, largest)
            # One page may fill several holes. It begins with the first that it reaches.
            earliest = last - size
            since = max(earliest, next(begin for begin, until in todo if until > earliest))
            try:
                page = self._page_from(since)
            except RefusedError as error:
                largest = (last - since) // 2
                if largest >= max(shortest * PRECISION, self.step):
                    continue
                self._refused_before = last
                self._refusal = str(error)
                self._note_answered(-math.inf, min(last, final_before))
                break
            if not len(page) and last - since > shortest:
                size = shortest  # it may not have looked as far ahead as its later pages did
                continue
            parts.append(page)
            if len(within(page, since, last)):
                done = (since, self._reach(page[:, 0], last))
            elif since > first and not any(len(within(part, start, last)) for part in parts):
                # Either its history begins here, or this is a hole of more than a page.
                with suppress(RefusedError):
                    parts.append(self._fetched(first))
                is_hole = len(within(parts[-1], first, since)) > 0
                done = (since, last) if is_hole else (first, last)
            else:
                done = (since, last)
            if len(page) > 1:
                size = self.limit() * self._usual_gap(page[:, 0])
            todo = _without(todo, [done])
            self._note_answered(done[0], min(done[1], final_before))
        return within(joined(*parts), start, end)

    def doubtful(self, rows: NDArray, start: float, end: float) -> list[Span]:
        """Return the holes in this span that are not known to be the exchange's own."""
        return [
            (first, last)
            for first, last in self._holes(rows[:, 0])
            if start < first and last <= end and (first, last) not in self._outages
        ]

    def bridged(self, rows: NDArray, start: float, end: float) -> NDArray:
        """Return the rows, after asking across each doubtful hole of this span.

        A hole is the exchange's own if it serves the row before, and none inside. One stays
        doubtful if the exchange no longer reaches back that far.
        """
        if self.doubtful(rows, start, end):
            rows = joined(rows, self.completed(rows, start, end + 1))
        holes = self.doubtful(rows, start, end)
        while holes:
            first, last = holes[0]
            try:
                page = self._page_from(first - self.step)
            except RefusedError:
                break
            if not len(page) or page[0, 0] >= first:
                break
            rows = joined(rows, within(page, start, end))
            if not len(within(page, first, last)):
                self._outages.add(holes[0])
            holes = self.doubtful(rows, start, end)
        return rows

    def forget_outages(self) -> None:
        """Forget the holes that are now stored. A thinly traded pair has many a day."""
        self._outages.clear()

    def refusal_before(self, first: float) -> str:
        """Return the exchange's reason, if its refusal is why rows begin at this Unix time."""
        return self._refusal if first <= self._refused_before + self.spacing else ""

    def _page_from(self, since: float) -> NDArray:
        """Return a page that begins as near to this time as the exchange has rows.

        Bybit sizes a page of funding by today's spacing. Where payments were closer, it leaves out
        the first ones. Bisection finds the earlier start whose page has them.
        """
        page = self._fetched(since)
        may_be_cut = self.spacing > self.step and len(page) >= self.limit()
        if not may_be_cut or page[0, 0] - since < self._usual_gap(page[:, 0]):
            return page
        too_late = since
        too_early = max(since - self.limit() * self.spacing, 0)
        asked = too_early
        with suppress(RefusedError):
            while too_late - too_early >= self.step:
                earlier = self._fetched(asked)
                if not len(within(earlier, since, math.inf)):
                    too_early = asked
                elif earlier[0, 0] <= since:
                    return earlier
                else:
                    too_late = asked
                    page = earlier
                asked = (too_early + too_late) // 2
        return page

    def _fetched(self, since: float) -> NDArray:
        """Fetch a page, and note that any holes within it are the exchange's own."""
        page = self.page(since)
        self._outages.update(self._holes(page[:, 0]))
        return page

    def _holes(self, times: NDArray) -> list[Span]:
        """Return the gaps that are too long, or longer than one beside them.

        Funding is paid every one to eight hours, so only its neighbours show a short hole.
        """
        gaps = np.diff(times)
        beside = np.pad(gaps, 1, constant_values=self.spacing)
        usual = np.minimum(beside[:-2], beside[2:]).clip(self.step, self.spacing)
        before = np.flatnonzero(gaps > usual)
        return list(zip(times[before] + self.step, times[before + 1], strict=True))

    def _usual_gap(self, times: NDArray) -> float:
        """Return the seconds between the closest two of these rows."""
        return max(np.diff(times).min(initial=self.spacing), self.step)

    def _note_answered(self, start: float, end: float) -> None:
        if start < end:
            self._answered = merge_spans([*self._remembered(), (start, end)])

    def _remembered(self) -> list[Span]:
        """Return the spans that have been asked for. Once a day, all are forgotten."""
        if time.time() >= self._forgets_at:
            self._answered = []
            self._forgets_at = time.time() + DAY
        return self._answered

    def _reach(self, times: NDArray, last: float) -> float:
        """Return how far a page has answered. It can be shorter than freqtrade expects."""
        is_complete = last - times[-1] <= self._usual_gap(times)
        return max(last if is_complete else 0, times[-1] + self.step)


def _without(spans: list[Span], taken: Iterable[Span]) -> list[Span]:
    """Return the parts of the spans that lie outside all that are taken."""
    for start, end in taken:
        parts = []
        for first, last in spans:
            parts += [(first, min(last, start)), (max(first, end), last)]
        spans = _not_empty(parts)
    return spans


def _not_empty(spans: Iterable[Span]) -> list[Span]:
    return [(first, last) for first, last in spans if first < last]
