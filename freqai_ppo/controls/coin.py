"""Candles whose direction is a coin toss. Their size, volume and timing stay real."""

import numpy as np
import pandas as pd
from pandas import DataFrame

from freqai_ppo.data.schedule import times_of

PRICES = ["open", "high", "low", "close"]
_OPEN = PRICES.index("open")
_CLOSE = PRICES.index("close")
_LARGEST_MOVE = 0.9  # since a doubling has no mirror image
_RESAMPLING = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}


class Coin:
    """One toss for each candle of the traded timeframe, the same for every pair."""

    def __init__(self, seed: int, step: int, first: int, last: int) -> None:
        """Toss for candles of `step` seconds, between these Unix times."""
        self._step = step
        self._first_candle = first // step
        candles = last // step - self._first_candle + 1
        self._signs = np.random.default_rng(seed).choice([-1, 1], candles)

    def tossed(self, candles: DataFrame) -> DataFrame:
        """Return the candles, each mirrored around the close before it if its toss says so.

        Simple returns are mirrored, and not log returns, so that no position expects a profit.
        """
        real = candles[PRICES].to_numpy(float)
        real_before = np.append(real[0, _OPEN], real[:-1, _CLOSE])
        moves = np.clip(real / real_before[:, None] - 1, -_LARGEST_MOVE, _LARGEST_MOVE)
        signs = self._signs[times_of(candles) // self._step - self._first_candle]
        growth = 1 + signs[:, None] * moves
        growth_before = np.append(1, growth[:-1, _CLOSE].cumprod())
        prices = growth * real[0, _OPEN] * growth_before[:, None]
        # A mirrored high is a low.
        return candles.assign(
            open=prices[:, _OPEN],
            high=prices.max(axis=1),
            low=prices.min(axis=1),
            close=prices[:, _CLOSE],
        )

    def summed(self, finer: DataFrame, real: DataFrame, step: int) -> DataFrame:
        """Return a higher timeframe's candles, made anew from finer ones that are tossed.

        `real` are that timeframe's real candles, which last `step` seconds.
        """
        finer_times = times_of(finer)
        starts = times_of(real)
        rows = np.searchsorted(starts, finer_times, "right") - 1  # each finer candle's real one
        is_covered = (rows >= 0) & (starts[rows] >= finer_times[0])
        inside = is_covered & (finer_times < starts[rows] + step)
        later = finer[inside].groupby(rows[inside]).agg(_RESAMPLING)
        if later.empty:
            return self.tossed(real)
        later = later.assign(date=real["date"].iloc[later.index].array)

        # A higher timeframe warms up on candles from before the finer ones begin.
        earlier = real[starts < finer_times[0]]
        if earlier.empty:
            return later.reset_index(drop=True)
        earlier = self.tossed(earlier)
        earlier[PRICES] *= later["open"].iat[0] / earlier["close"].iat[-1]
        return pd.concat([earlier, later], ignore_index=True)


def marked(tossed: DataFrame, marks: DataFrame) -> DataFrame:
    """Return mark prices that fit tossed candles: each is the last open that is known."""
    rows = np.searchsorted(times_of(tossed), times_of(marks), "right") - 1
    opens = tossed["open"].to_numpy()[rows.clip(min=0)]
    return marks.assign(**dict.fromkeys(PRICES, opens))
