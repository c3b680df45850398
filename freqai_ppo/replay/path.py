"""How the replay exchange's price moves within a candle.

It rests at the open for a moment, so that a prompt order fills where a backtest's does. Then it
goes in straight lines to both extremes, so that stops fire, and on to the close.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# The shares of a candle's time at which its price leaves the open, reaches each extreme, and closes
_TURNS = np.array([0.2, 0.45, 0.75, 1.0])
_OVERSHOOT = 1e-6  # of a price, by which it counts as passed whatever the rounding


@dataclass(frozen=True)
class PricePath:
    """The corners of the price's way through some candles."""

    times: NDArray  # (corners,), Unix time
    prices: NDArray  # (corners,)

    @classmethod
    def through(cls, candles: NDArray, seconds: int) -> "PricePath":
        """Return the way through these (candles, 6), each of which lasts this long."""
        times = candles[:, :1] + seconds * _TURNS
        return cls(times.ravel(), np.ravel([_corners(candle) for candle in candles]))

    def next_time_at(self, level: float, now: float) -> float:
        """Return when the price next gets to this level from either side. It may be infinite."""
        is_ahead = self.times > now
        if not is_ahead.any():
            return math.inf
        times = np.append(now, self.times[is_ahead])
        prices = np.append(np.interp(now, self.times, self.prices), self.prices[is_ahead])
        way = np.sign(level - prices[0])
        has_arrived = way * (prices - level) >= 0
        if not (way and has_arrived.any()):
            return math.inf
        line = slice(has_arrived.argmax() - 1, has_arrived.argmax() + 1)
        past_level = level * (1 + way * _OVERSHOOT)
        return float(np.interp(way * past_level, way * prices[line], times[line]))

    def next_extreme(self, now: float) -> float:
        """Return when it next turns at its highest or lowest price so far. It may be infinite."""
        is_new_high = np.diff(np.maximum.accumulate(self.prices)) > 0
        is_new_low = np.diff(np.minimum.accumulate(self.prices)) < 0
        times = self.times[1:][is_new_high | is_new_low]
        return float(times[times > now].min(initial=math.inf))


def forming(candle: NDArray, elapsed: float) -> NDArray:
    """Return a candle as it stands after this share of its time."""
    start, first, *_, volume = candle
    corners = _corners(candle)
    seen = np.append(corners[elapsed >= _TURNS], np.interp(elapsed, _TURNS, corners))
    return np.array([start, first, seen.max(), seen.min(), seen[-1], volume * min(elapsed, 1)])


def _corners(candle: NDArray) -> NDArray:
    """Return a candle's price at each of `_TURNS`. A rising candle has its low first."""
    _, first, high, low, close, _ = candle
    return np.array([first, low, high, close] if close >= first else [first, high, low, close])
