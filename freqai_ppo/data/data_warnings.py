"""What a run's candles and funding lack. Each is said once, and pairs that agree share a line."""

from collections import defaultdict, deque
from datetime import UTC, datetime

import numpy as np
import pandas as pd
from pandas import Series

from freqai_ppo.data.pair import PairData
from freqai_ppo.errors import logger
from freqai_ppo.text import listed, wrapped

FUNDING_SPACING = 8 * 3600  # the most seconds between two payments, on any exchange
Spans = list[tuple[float, float]]


class Lacks:
    def __init__(self) -> None:
        self.said: list[str] = []
        self._unsaid: deque[tuple[str, str, str]] = deque()  # pair, text, the exchange's words
        self._known: dict[tuple[str, str], Spans] = defaultdict(list)  # by pair and kind

    def history(self, pair: str, timeframe: str, first: float, refusal: str) -> None:
        if self._new(pair, timeframe, [(0, first)]):
            text = (
                f"the exchange {'refuses' if refusal else 'has no'} {timeframe} candles before "
                f"{_day(first)}, so training begins after that."
            )
            self._unsaid.append((pair, text, refusal))

    def holes(self, data: PairData) -> None:
        times, step = data.dates.asi8, data.spec.candle_seconds
        spans = [(times[first], times[stop - 1] + step) for first, stop in data.holes]
        if spans := self._new(data.spec.pair, "holes", spans):
            when = listed([f"from {_day(start)} to {_day(end)}" for start, end in spans], 3)
            text = f"candles are missing {when}. Training leaves those dates out."
            self._unsaid.append((data.spec.pair, text, ""))

    def gaps(self, data: PairData, since: datetime) -> None:
        for gap in (gap for gap in data.gaps if gap.recovery > since.timestamp()):
            if self._new(gap.pair, f"{gap.timeframe} gaps", [(gap.start, gap.end)]):
                text = (
                    f"there are no {gap.timeframe} candles {gap.when}. As {gap.reach}, no agent "
                    f"trains or predicts in that time. {gap.fix}"
                )
                self._unsaid.append((gap.pair, text, ""))

    def funding(self, pair: str, paid: Series | None, start: datetime, end: datetime) -> None:
        first, last = start.timestamp(), end.timestamp()
        times = pd.DatetimeIndex([] if paid is None else paid.index).as_unit("s").asi8
        edges = np.array([first, *times[(times > first) & (times < last)], last])
        gaps = np.flatnonzero(np.diff(edges) > FUNDING_SPACING + 60)
        if spans := self._new(pair, "funding", [(edges[n], edges[n + 1]) for n in gaps]):
            names = [
                f"before {_day(b)}" if a == first and b < last else f"from {_day(a)} to {_day(b)}"
                for a, b in spans
            ]
            text = f"funding is missing {listed(names, 3)}, and counts as zero there."
            self._unsaid.append((pair, text, ""))

    def take(self) -> list[str]:
        """What is new."""
        pairs, reasons = defaultdict(list), {}
        while self._unsaid:
            pair, text, reasons[text] = self._unsaid.popleft()
            pairs[text].append(pair)
        return [
            f"{listed(own, 3)}: {text}" + f" It answers: {reasons[text]}" * bool(reasons[text])
            for text, own in pairs.items()
        ]

    def say(self) -> list[str]:
        for line in (lines := self.take()):
            logger.warning("\n".join(wrapped(line)))
        self.said += lines
        return lines

    def _new(self, pair: str, kind: str, spans: Spans) -> Spans:
        """A lack that goes on from a known one is no news."""
        known, new = self._known[pair, kind], []
        for start, end in spans:
            touching = [span for span in known if span[0] <= end and start <= span[1]]
            edges = [start, end, *(edge for span in touching for edge in span)]
            known[:] = [*(span for span in known if span not in touching), (min(edges), max(edges))]
            new += [] if touching else [(start, end)]
        return new


def _day(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d}"
