"""Warnings of what a run's candles and funding lack."""

from collections import defaultdict, deque
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas import Series

from freqai_ppo.data.gaps import merge_spans
from freqai_ppo.data.pair import PairData
from freqai_ppo.errors import logger
from freqai_ppo.text import listed, wrapped

FUNDING_SPACING = 8 * 3600  # the most seconds between two payments, on any exchange
_LATE = 60  # seconds by which a payment may miss its hour
Spans = list[tuple[float, float]]  # in Unix time


class _Warning(NamedTuple):
    pair: str
    text: str
    answer: str = ""  # the exchange's own words


class DataWarnings:
    """Collects warnings of missing data. Each is given once, and pairs that agree share a line."""

    def __init__(self) -> None:
        self.said: list[str] = []
        self._unsaid: deque[_Warning] = deque()
        self._known: dict[tuple[str, str], Spans] = defaultdict(list)  # by pair and kind

    def history(self, pair: str, timeframe: str, first: float, refusal: str) -> None:
        """Note that the exchange gives no candles before `first`, and its refusal if it has one."""
        if self._new(pair, timeframe, [(0, first)]):
            text = (
                f"the exchange {'refuses' if refusal else 'has no'} {timeframe} candles before "
                f"{_day(first)}, so training begins after that."
            )
            self._unsaid.append(_Warning(pair, text, refusal))

    def holes(self, data: PairData) -> None:
        """Note the holes in a traded pair's own candles."""
        times = data.dates.asi8
        step = data.spec.candle_seconds
        spans = [(times[first], times[stop - 1] + step) for first, stop in data.holes]
        spans = self._new(data.spec.pair, "holes", spans)
        if spans:
            when = listed([f"from {_day(start)} to {_day(end)}" for start, end in spans], 3)
            text = f"candles are missing {when}. Training leaves those dates out."
            self._unsaid.append(_Warning(data.spec.pair, text))

    def gaps(self, data: PairData, since: datetime) -> None:
        """Note the gaps in other series that spoil a pair's features after `since`."""
        for gap in data.gaps:
            if gap.recovery <= since.timestamp():
                continue
            if self._new(gap.pair, f"{gap.timeframe} gaps", [(gap.start, gap.end)]):
                text = (
                    f"there are no {gap.timeframe} candles {gap.when}. As {gap.reach}, no agent "
                    f"trains or predicts in that time. {gap.fix}"
                )
                self._unsaid.append(_Warning(gap.pair, text))

    def funding(self, pair: str, paid: Series | None, start: datetime, end: datetime) -> None:
        """Note the times between `start` and `end` for which `paid`, by date, has no payments."""
        first = start.timestamp()
        last = end.timestamp()
        times = pd.DatetimeIndex([] if paid is None else paid.index).as_unit("s").asi8
        edges = np.array([first, *times[(times > first) & (times < last)], last])
        too_long = np.flatnonzero(np.diff(edges) > FUNDING_SPACING + _LATE)
        spans = self._new(pair, "funding", [(edges[at], edges[at + 1]) for at in too_long])

        def when(since: float, until: float) -> str:
            if since == first and until < last:
                return f"before {_day(until)}"
            return f"from {_day(since)} to {_day(until)}"

        if spans:
            dates = listed([when(since, until) for since, until in spans], 3)
            text = f"funding is missing {dates}, and counts as zero there."
            self._unsaid.append(_Warning(pair, text))

    def take(self) -> list[str]:
        """Return the lines of what has been noted since the last call."""
        pairs = defaultdict(list)  # by text
        answers = {}
        while self._unsaid:
            warning = self._unsaid.popleft()
            pairs[warning.text].append(warning.pair)
            answers[warning.text] = warning.answer
        lines = []
        for text, names in pairs.items():
            answer = f" It answers: {answers[text]}" if answers[text] else ""
            lines.append(f"{listed(names, 3)}: {text}{answer}")
        return lines

    def say(self) -> list[str]:
        """Log the lines that `take` gives, keep them in `said`, and return them."""
        lines = self.take()
        for line in lines:
            logger.warning("\n".join(wrapped(line)))
        self.said += lines
        return lines

    def _new(self, pair: str, kind: str, spans: Spans) -> Spans:
        """Remember the spans, and return those that do not touch one which is already known."""
        new = []
        for start, end in spans:
            known = self._known[pair, kind]
            if not any(since <= end and start <= until for since, until in known):
                new.append((start, end))
            self._known[pair, kind] = merge_spans([*known, (start, end)])
        return new


def _day(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d}"
