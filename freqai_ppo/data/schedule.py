"""What a pair's dates say of its candles: how long each is, and which are missing.

A gap is a closure if it comes at the same time each day or week, as nights and weekends do. The
rows of such a market are consecutive candles. In a market that never closes, a gap is missing
candles.
"""

from dataclasses import dataclass, replace
from datetime import date
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from freqai_ppo.market.candles import DAY

_HOUR = 3600
_WEEK = 7 * DAY
_RARE = 0.2  # of the busiest hour's rows: an hour with fewer is closed, but for special sessions
_SPARSE = 10  # candles for each row, beyond which the rows are no series with a few holes
_EPOCH = date(1970, 1, 1)


@dataclass(frozen=True)
class Schedule:
    """The candles that a pair's rows stand for, and the missing ones between them."""

    times: NDArray  # (candles,), Unix time, with the missing candles
    candles: NDArray  # (rows,), the number of each row's candle
    step: int = 0  # a candle's seconds, where the rows have dates
    stray: int | None = None  # the first row that lies between two candles

    def from_row(self, row: int) -> Self:
        """Return the schedule of this row and the later ones."""
        first = self.candles[row]
        return replace(self, times=self.times[first:], candles=self.candles[row:] - first)

    def spread(self, values: NDArray, filler: float) -> NDArray:
        """Turn values by row into values by candle, with `filler` for the missing ones."""
        if len(self.candles) == len(self.times):
            return values
        by_candle = np.full((len(self.times), *values.shape[1:]), filler, values.dtype)
        by_candle[self.candles] = values
        return by_candle


def consecutive(times: NDArray, step: int = 0, stray: int | None = None) -> Schedule:
    """Return the schedule in which each row follows the one before, whatever lies between."""
    return Schedule(times, np.arange(len(times)), step, stray)


def schedule_of(times: NDArray, first_day: date, *, closes: bool = False) -> Schedule:
    """Return the schedule of rows at these rising Unix times.

    `first_day` is the first row's date in its own time zone. Daily rows are put at midnight UTC of
    their own dates, so that neither the zone nor a change of the clocks moves a window's edge.
    `closes` says that the market is already known to close.
    """
    if len(times) < 2:
        return consecutive(times)
    step = int(pd.Series(np.diff(times)).mode()[0])
    if step and not step % DAY and (times % DAY).any():
        days = (times - times[0] + DAY // 2) // DAY
        times = DAY * ((first_day - _EPOCH).days + days)
    repeated = np.flatnonzero(np.diff(times) == 0) + 1
    if len(repeated):
        return consecutive(times, step, int(repeated[0]))

    candles, rest = np.divmod(times - times[0], step)
    if closes or (step <= DAY and (_closes(times, step, DAY) or _closes(times, step, _WEEK))):
        return consecutive(times, step)
    if rest.any():
        return consecutive(times, step, int(np.flatnonzero(rest)[0]))
    if candles[-1] >= _SPARSE * len(times):
        return consecutive(times, step)
    return Schedule(times[0] + step * np.arange(candles[-1] + 1), candles, step)


def _closes(times: NDArray, step: int, period: int) -> bool:
    """Tell whether some hour of each day or week has next to no rows."""
    if times[-1] - times[0] + step < 2 * period:
        return False
    length = max(step, _HOUR)
    slots = period // length
    rows = np.bincount(times % period // length, minlength=slots)[:slots]
    return bool(rows.min() < _RARE * rows.max())


def times_of(candles: pd.DataFrame) -> NDArray:
    """Return the Unix time of each of a frame's candles."""
    return pd.DatetimeIndex(candles["date"]).as_unit("s").asi8
