"""Candles whose direction is a coin toss. Their size, volume and timing stay real."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas import DataFrame

PRICES = ["open", "high", "low", "close"]
LARGEST = 0.9  # move, since a doubling has no mirror image
_SUMS = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}


class Coin:
    """One toss for each candle of the traded timeframe, the same for every pair."""

    def __init__(self, seed: int, step: int, first: int, last: int) -> None:
        """For candles of `step` seconds, between these Unix times."""
        self._step, self._first = step, first // step
        self._signs = np.random.default_rng(seed).choice([-1, 1], last // step - self._first + 1)

    def tossed(self, candles: DataFrame) -> DataFrame:
        """Simple returns are mirrored, so that no position has an expected profit."""
        real = candles[PRICES].to_numpy(float)
        before = np.append(real[0, 0], real[:-1, 3])
        signs = self._signs[times_of(candles) // self._step - self._first]
        growth = 1 + signs[:, None] * np.clip(real / before[:, None] - 1, -LARGEST, LARGEST)
        prices = growth * before[0] * np.append(1, growth[:-1, 3].cumprod())[:, None]
        prices[:, 1], prices[:, 2] = prices.max(axis=1), prices.min(axis=1)
        return candles.assign(**dict(zip(PRICES, prices.T, strict=True)))

    def summed(self, finer: DataFrame, real: DataFrame, step: int) -> DataFrame:
        """`real`, whose candles last `step` seconds, made anew from finer ones that are tossed."""
        own, starts = times_of(finer), times_of(real)
        rows = np.searchsorted(starts, own, "right") - 1
        inside = (rows >= 0) & (starts[rows] >= own[0]) & (own < starts[rows] + step)
        later = finer[inside].groupby(rows[inside]).agg(_SUMS)
        later = later.assign(date=real["date"].iloc[later.index].array)
        # A higher timeframe warms up on candles from before the finer ones begin.
        if (earlier := real[starts < own[0]]).empty or later.empty:
            return self.tossed(real) if later.empty else later.reset_index(drop=True)
        earlier = self.tossed(earlier)
        earlier[PRICES] *= later["open"].iat[0] / earlier["close"].iat[-1]
        return pd.concat([earlier, later], ignore_index=True)


def marked(tossed: DataFrame, marks: DataFrame) -> DataFrame:
    """Mark prices for tossed candles: the last open that is known."""
    rows = np.searchsorted(times_of(tossed), times_of(marks), "right") - 1
    return marks.assign(**dict.fromkeys(PRICES, tossed["open"].to_numpy()[rows.clip(0)]))


def times_of(candles: DataFrame) -> NDArray:
    return pd.DatetimeIndex(candles["date"]).as_unit("s").asi8
