"""Where a series that features are made from has no candles, though the traded pair has.

FreqAI carries a series' last value forward for ever, and freqtrade fills holes with flat candles.
Indicators go on looking back at those long after the hole.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.data.columns import ROLE
from freqai_ppo.data.schedule import times_of
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.text import moment, printable

# A price that stands still for as long as both of these is no market.
HOLE_CANDLES = 12
HOLE_SECONDS = 6 * 3600
# While the traded pair has candles, the exchange is not down, and a shorter hole counts.
LONE_HOLE_CANDLES = 2


@dataclass(frozen=True)
class Gap:
    """The traded candles whose features are made from candles that another series lacks."""

    pair: str
    timeframe: str
    start: float  # Unix time of the first traded candle that it touches, or minus infinity
    end: float  # of the first that it does not, or infinity
    warm_up: float = 0  # seconds after `end` for which indicators still look back into it
    is_informative: bool = False  # the strategy reads the series itself, maybe for any feature

    @property
    def recovery(self) -> float:
        """The Unix time of the first traded candle whose features are real again."""
        return self.end + self.warm_up

    def feeds(self, column: str) -> bool:
        """Say whether this column may be made from the series."""
        ending = f"_{self.pair.replace(':', '')}_{self.timeframe}"
        return self.is_informative or column.endswith(ending)

    def covers(self, times: NDArray) -> NDArray:
        """Mark the times of the traded candles whose features are made up."""
        return (self.start <= times) & (times < self.recovery)

    @property
    def when(self) -> str:
        """Its dates, in words such as "from ... to ..."."""
        start = _moment(self.start)
        end = _moment(self.end)
        if start and end:
            return f"from {start} to {end}"
        return f"from {start} on" if start else f"before {end}"

    @property
    def lack(self) -> str:
        """A clause that names the series and the dates that it has no candles for."""
        return f"{printable(self.pair)} has no {self.timeframe} candles {self.when}"

    @property
    def reach(self) -> str:
        """A clause to follow `lack`, on how long features stay made up."""
        until = f" until {_moment(self.recovery)}" if self.warm_up else ""
        verb = "may be" if self.is_informative else "are"
        return f"features {verb} made from them{until}"

    @property
    def fix(self) -> str:
        """What the user can do about it, in whole sentences."""
        how = ", with --prepend" if math.isinf(self.start) else ""
        place = "the strategy's informative pairs" if self.is_informative else "feature_parameters"
        return f"Download them{how}. If there are none, take it out of {place}."


def long_runs(still: NDArray, seconds: int, least: int = HOLE_CANDLES) -> list[tuple[int, int]]:
    """Return, as slices, the runs that last for `least` candles and for HOLE_SECONDS."""
    runs = np.flatnonzero(np.diff(still, prepend=False, append=False)).reshape(-1, 2)
    return runs[runs[:, 1] - runs[:, 0] >= max(least, HOLE_SECONDS / seconds)].tolist()


def merge_spans(spans: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the spans in order, with those that touch or overlap joined into one."""
    merged: list[tuple[float, float]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def gaps_of(
    traded: DataFrame,
    step: int,
    series: DataFrame,
    pair: str,
    timeframe: str,
    *,
    lookback: int = 0,
    witness: DataFrame | None = None,
) -> list[Gap]:
    """Find where the series of this pair and timeframe fails the traded candles, of `step` seconds.

    lookback: how many candles of the series a feature may look back.
    witness: the traded pair's candles that show when the exchange was up, if not `traded` itself.
    """
    if timeframe.endswith("M"):  # months have no one length
        return []
    length = seconds_of(timeframe)
    times = times_of(traded)
    opens = times_of(series)
    # Each serves the traded candles that close with it or after it, until the next one closes.
    serves = np.append(opens, opens[-1] + length) + length - step
    spans = [(-math.inf, serves[0], 0)] if opens[0] > times[0] + length else []
    for first, stop in _holes(series, length, traded if witness is None else witness):
        spans.append((serves[first], serves[stop], lookback * length))
    spans.append((serves[-1], math.inf, 0))
    gaps = [Gap(pair, timeframe, float(start), float(end), after) for start, end, after in spans]
    return [gap for gap in gaps if _rows(gap, traded, times).any()]


def feeding(gaps: Sequence[Gap], pair: str, names: Sequence[str]) -> tuple[Gap, ...]:
    """Return the gaps that touch any of these features of this pair's agent."""
    columns = [name.replace(ROLE, pair.replace(":", "")) for name in names]
    return tuple(gap for gap in gaps if any(map(gap.feeds, columns)))


def without_stale(frame: DataFrame, gaps: Sequence[Gap]) -> DataFrame:
    """Return the frame with NaN for the features that FreqAI made up during these gaps."""
    for gap in gaps:
        if math.isinf(gap.start):  # before its first candle, a series has nothing to carry forward
            continue
        names = [name for name in frame.columns if "%" in name and gap.feeds(name)]
        stale = pd.Series(_rows(gap, frame, times_of(frame)), frame.index)
        frame = frame.assign(**{name: frame[name].mask(stale) for name in names})
    return frame


def _holes(series: DataFrame, length: int, witness: DataFrame) -> list[tuple[int, int]]:
    """Return, as slices, the runs of filled candles that are more than a short outage."""
    filled = _filled(series)
    runs = long_runs(filled, length, LONE_HOLE_CANDLES)
    if not runs:
        return []
    opens = times_of(series)
    trading = times_of(witness)[~_filled(witness)]
    alone = filled & (np.searchsorted(trading, opens + length) > np.searchsorted(trading, opens))
    return [
        (first, stop)
        for first, stop in runs
        if stop - first >= HOLE_CANDLES or long_runs(alone[first:stop], length, LONE_HOLE_CANDLES)
    ]


def _rows(gap: Gap, traded: DataFrame, times: NDArray) -> NDArray:
    """Mark the gap's rows from its first real candle. No bot can close a trade before that one."""
    rows = gap.covers(times)
    if not rows.any():
        return rows
    return rows & np.logical_or.accumulate(rows & ~_filled(traded))


def _moment(time: float) -> str | None:
    return moment(datetime.fromtimestamp(time, UTC)) if math.isfinite(time) else None


def _filled(candles: DataFrame) -> NDArray:
    """Mark the flat candles without volume, which freqtrade fills a hole with."""
    high, low, volume = (candles[name].to_numpy() for name in ("high", "low", "volume"))
    return (high == low) & (volume == 0)
