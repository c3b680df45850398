"""Where a series that features are made from has no candles, though the traded pair has.

FreqAI carries a series' last value forward for ever, and freqtrade fills holes with flat candles.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.data.columns import ROLE
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.text import moment, printable

HOLE_CANDLES, HOLE_SECONDS = 12, 6 * 3600  # a still price for as long as both is no market


@dataclass(frozen=True)
class Gap:
    pair: str
    timeframe: str
    start: float  # Unix time of the first traded candle that it touches, or minus infinity
    end: float  # of the first that it does not, or infinity

    def feeds(self, column: str) -> bool:
        return column.endswith(f"_{self.pair.replace(':', '')}_{self.timeframe}")

    def covers(self, times: NDArray) -> NDArray:
        return (self.start <= times) & (times < self.end)

    @property
    def when(self) -> str:
        start, end = (
            moment(datetime.fromtimestamp(edge, UTC)) if math.isfinite(edge) else None
            for edge in (self.start, self.end)
        )
        if start and end:
            return f"from {start} to {end}"
        return f"from {start} on" if start else f"before {end}"

    @property
    def lack(self) -> str:
        return f"{printable(self.pair)} has no {self.timeframe} candles {self.when}"

    @property
    def fix(self) -> str:
        how = ", with --prepend" * math.isinf(self.start)
        return f"Download them{how}. If there are none, take it out of feature_parameters."


def long_runs(still: NDArray, seconds: int) -> list[tuple[int, int]]:
    """As slices."""
    runs = np.flatnonzero(np.diff(still, prepend=False, append=False)).reshape(-1, 2)
    return runs[runs[:, 1] - runs[:, 0] >= max(HOLE_CANDLES, HOLE_SECONDS / seconds)].tolist()


def gaps_of(own: DataFrame, step: int, series: DataFrame, pair: str, timeframe: str) -> list[Gap]:
    """`own` has the traded pair's candles, of `step` seconds."""
    if timeframe.endswith("M"):  # months have no one length
        return []
    length, times, opens = seconds_of(timeframe), _times(own), _times(series)
    # Each serves the traded candles that close with it or after it, until the next one closes.
    serves = np.append(opens, opens[-1] + length) + length - step
    spans = [(-math.inf, serves[0])] if opens[0] > times[0] + length else []
    spans += [(serves[first], serves[stop]) for first, stop in long_runs(_filled(series), length)]
    spans.append((serves[-1], math.inf))
    gaps = (Gap(pair, timeframe, float(start), float(end)) for start, end in spans)
    return [gap for gap in gaps if _rows(gap, own, times).any()]


def feeding(gaps: Sequence[Gap], pair: str, names: Sequence[str]) -> tuple[Gap, ...]:
    """Those that touch a feature which this pair's agent gets."""
    own = [name.replace(ROLE, pair.replace(":", "")) for name in names] if gaps else []
    return tuple(gap for gap in gaps if any(map(gap.feeds, own)))


def without_stale(frame: DataFrame, gaps: Sequence[Gap]) -> DataFrame:
    """With NaN for the features that FreqAI made up."""
    for gap in (gap for gap in gaps if math.isfinite(gap.start)):
        names = [name for name in frame.columns if "%" in name and gap.feeds(name)]
        stale = pd.Series(_rows(gap, frame, _times(frame)), frame.index)
        frame = frame.assign(**{name: frame[name].mask(stale) for name in names})
    return frame


def _rows(gap: Gap, own: DataFrame, times: NDArray) -> NDArray:
    """An outage of the whole exchange is no gap: a trade is carried over it, as in a bot."""
    rows = gap.covers(times)
    return rows & ~_filled(own) if rows.any() and math.isfinite(gap.end) else rows


def _filled(candles: DataFrame) -> NDArray:
    high, low, volume = (candles[name].to_numpy() for name in ("high", "low", "volume"))
    return (high == low) & (volume == 0)


def _times(candles: DataFrame) -> NDArray:
    return pd.DatetimeIndex(candles["date"]).as_unit("s").asi8
