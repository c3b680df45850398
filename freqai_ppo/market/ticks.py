"""A pair's price steps, to which freqtrade's backtester rounds its stops and exits."""

import numpy as np
from numpy.typing import NDArray

_MOST_DECIMALS = 12
_ROUNDING = 1e-14  # of a price: freqtrade reads 14 significant digits


def ticks_per_unit(times: NDArray, quotes: NDArray, in_first_month: float = 0.0) -> NDArray:
    """Return for each candle how many price steps make 1, or 0 where prices have no steps.

    `quotes` is (candles, prices). As in freqtrade, the step follows from the most decimals that any
    price of the month has. `in_first_month` is the answer there, if earlier candles have shown it.
    """
    months = times.astype("datetime64[s]").astype("datetime64[M]").view(np.int64)
    starts = np.flatnonzero(np.diff(months, prepend=months[0] - 1))
    by_month = [_ticks_of(part) for part in np.split(quotes, starts[1:])]
    by_month[0] = in_first_month or by_month[0]
    return np.repeat(by_month, np.diff(starts, append=len(times)))


def _ticks_of(quotes: NDArray) -> float:
    """Return the least power of ten that makes all these prices whole numbers."""
    for decimals in range(_MOST_DECIMALS + 1):
        if (np.abs(quotes.round(decimals) - quotes) <= _ROUNDING * quotes).all():
            # Whole prices show no step. There freqtrade takes the exchange's, which is finer.
            return 10.0**decimals if decimals else 0.0
    return 0.0
