"""Stakes by risk: a pair's recent volatility, and the share of a stake that it leaves."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from freqai_ppo.market.candles import YEAR

# 20 days at 4h. One page of an exchange's holds as many, so a bot finds a backtest's value.
VOLATILITY_CANDLES = 120


def recent_volatility(times: NDArray, opens: NDArray) -> NDArray:
    """Return the yearly volatility of the VOLATILITY_CANDLES returns up to each candle's open.

    The first candles look back on as many as there are, and the very first has zero. Unix `times`
    give the rate, so a market that closes at weekends is measured rightly too.
    """
    squares = np.square(np.diff(np.log(opens), prepend=np.log(opens[:1]))).cumsum()
    firsts = np.maximum(np.arange(len(opens)) - VOLATILITY_CANDLES, 0)
    years = np.maximum(times - times[firsts], 1) / YEAR
    return np.sqrt((squares - squares[firsts]) / years).astype(np.float32)


def stake_share(volatility: ArrayLike, target: ArrayLike) -> NDArray:
    """Return min(1, target / volatility). An infinite target leaves every stake whole."""
    with np.errstate(divide="ignore"):
        return np.fmin(1.0, np.divide(target, volatility, dtype=float))
