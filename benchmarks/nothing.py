"""Markets with nothing to time, and features computed from their prices."""

import numpy as np
import pandas as pd

from benchmarks.common import CANDLES, require_candles
from harness.arrays import data_from
from harness.faint import price_features
from harness.planted import clustered_noise

KINDS = ("random walk", "with drift", "clustered volatility", "real returns, random signs")
VOLATILITY = 0.006  # about BTC's, in an hour
_WARM_UP = 200


def nothing_to_time(kind, seed, candles):
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    size = candles + _WARM_UP
    if kind == "real returns, random signs":
        require_candles()
        real = np.diff(np.log(pd.read_feather(CANDLES / "BTC_USDT-1h.feather")["open"]))
        first = rng.integers(len(real) - size)
        returns = real[first : first + size] * rng.choice([-1, 1], size)
    elif kind == "clustered volatility":
        returns = VOLATILITY * clustered_noise(rng, size)
    else:
        drift = 0.04 * rng.choice([-1, 1]) * (kind == "with drift")
        returns = VOLATILITY * (rng.standard_normal(size) + drift)
    closes = pd.Series(100 * np.exp(returns.cumsum()))
    features = price_features(closes)[_WARM_UP:]
    return data_from(features.to_numpy(), closes.shift()[_WARM_UP:].to_numpy(), list(features))
