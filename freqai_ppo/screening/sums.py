"""What one pair adds to a screen: the gains of betting on each column, in blocks of candles.

A bet uses earlier rows only, for its mean and scale too. So with nothing to find it is a fair game,
even for a price level, which a plain correlation would call a predictor.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pandas import Series

from freqai_ppo.data.pair import PairData
from freqai_ppo.market.candles import DAY
from freqai_ppo.market.ledger import UNREWARDED

HORIZONS = (1, 6, 24, 96)  # candles
_BLOCK = 24  # candles, or a day if that is less
_CLIP = 1.0  # standard deviations. An agent, too, stakes no more on an extreme reading.
_WARM_UP, _MEMORY = 24, 30  # candles before any estimate, and the half-life of volatility's
_CHUNK = 2**19  # values that are worked on at once


@dataclass(frozen=True)
class Sums:
    """Returns are in units of their recent volatility, and readings of their spread so far."""

    starts: NDArray  # (blocks,), Unix time
    gains: NDArray  # (blocks, horizons, columns): the mean of the last readings, times the return
    # (blocks, 2, columns), the part of a gain that the pair's mean return gives: if that is in
    # proportion to the volatility, and if it is steady
    drift: NDArray
    readings: NDArray  # (blocks, columns), their sum of squares
    returns: NDArray  # (blocks, horizons, columns), the same of later returns, where it was read
    turnover: NDArray  # (horizons, columns), in stakes


def sums_of(data: PairData) -> Sums:
    step, times = data.spec.candle_seconds, data.dates.asi8[:-UNREWARDED]
    length = max(min(_BLOCK, DAY // step), 1)
    # Blocks begin at the same times for every pair, so rows are padded to whole ones.
    rows = (times - times[0]) // step + (lead := times[0] // step % length)
    # A session's short last candle would share its row with the next one.
    candles = np.arange(len(rows))
    rows = np.maximum.accumulate(rows - candles) + candles
    blocks = rows[-1] // length + 1

    def padded(values: NDArray, filler: float = 0) -> NDArray:
        whole = np.full((blocks * length, *values.shape[1:]), filler, np.float32)
        whole[rows] = values
        return whole

    def by_block(weights: NDArray, values: NDArray) -> NDArray:
        parts = values.reshape(blocks, length, -1)
        return np.matmul(weights.reshape(blocks, 1, length), parts)[:, 0]

    returns, stakes = map(padded, _scaled_returns(data.prices.opens))
    means = [own * (own @ returns / (own @ own or 1)) for own in (np.sign(stakes), stakes)]
    # Horizons count candles, so they reach over the rows in which a market is closed.
    ahead = np.append(np.cumsum(returns[rows][::-1], dtype=float)[::-1], np.zeros(HORIZONS[-1]))
    later = np.stack([padded((ahead[candles] - ahead[candles + h]) ** 2) for h in HORIZONS])
    earlier = {horizon: np.zeros(len(returns), int) for horizon in HORIZONS}  # row 0 has no reading
    for horizon in HORIZONS:
        earlier[horizon][rows[horizon:]] = rows[:-horizon]
    later = later.reshape(-1, blocks, length).sum(axis=2).T

    features, parts = data.features[data.width - 1 : -UNREWARDED], []
    size = max(_CHUNK // len(returns), 1)
    for first in range(0, features.shape[1], size):
        values = padded(_from_first(features[:, first : first + size]), np.nan)
        readings = _standardised(values, length)
        total, gains, turnover = readings.cumsum(axis=0), [], []
        for horizon in HORIZONS:
            held = readings if horizon == 1 else total - total[earlier[horizon]]
            gains.append(by_block(returns / horizon, held))
            turnover.append(stakes @ np.abs(readings - readings[earlier[horizon]]) / horizon)
        squares = by_block(np.ones_like(returns), readings**2)
        drifts = np.stack([by_block(mean, readings) for mean in means], 1)
        parts.append((np.stack(gains, 1), drifts, squares, np.stack(turnover)))
    gained, drift, squares, traded = (np.concatenate(p, axis=-1) for p in zip(*parts, strict=True))
    starts = times[0] + step * (length * np.arange(blocks) - lead)
    spread = later[..., None].astype(np.float32) * (squares > 0)[:, None]
    return Sums(starts, gained, drift, squares, spread, traded)


def _scaled_returns(opens: NDArray) -> tuple[NDArray, NDArray]:
    """What each candle's action earns on a stake of one over the volatility; and that stake."""
    with np.errstate(divide="ignore", invalid="ignore"):
        returns = np.nan_to_num(np.diff(opens) / opens[:-1], posinf=0, neginf=0)
    # A hole's flat candles must not pass for calm.
    moves = Series(np.abs(returns)).where(returns != 0)
    volatility = moves.ewm(halflife=_MEMORY, min_periods=_WARM_UP, ignore_na=True).mean()
    stakes = (1 / volatility[:-1]).fillna(0).to_numpy()
    return returns[1:] * stakes, stakes


def _from_first(values: NDArray) -> NDArray:
    """Measure each column from its first value, so that its sums lose nothing to its level."""
    with np.errstate(all="ignore"):
        return values - values[np.isfinite(values).argmax(axis=0), np.arange(values.shape[1])]


def _standardised(values: NDArray, length: int) -> NDArray:
    """By the mean and spread of all earlier blocks. Zero where there is no reading."""
    known = np.isfinite(values)
    with np.errstate(all="ignore"):
        values[~known] = 0
        values, known = (each.reshape(-1, length, each.shape[1]) for each in (values, known))
        squares = np.einsum("brc,brc->bc", values, values, dtype=float)
        count, mean, square = (
            np.pad(each[:-1].cumsum(axis=0), ((1, 0), (0, 0)))
            for each in (known.sum(axis=1), values.sum(axis=1, dtype=float), squares)
        )
        variance = square / count - (mean := mean / count) ** 2
        ready = (count >= _WARM_UP) & (variance > 1e-12 * square / count)
        values -= np.where(ready, mean, 0).astype(np.float32)[:, None]
        values *= np.where(ready, variance**-0.5, 0).astype(np.float32)[:, None]
    values = np.nan_to_num(values.clip(-_CLIP, _CLIP, out=values), copy=False)
    return (values * known).reshape(-1, values.shape[2])
