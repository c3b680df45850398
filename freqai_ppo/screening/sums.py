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
_WARM_UP = 24  # candles before any estimate
_VOLATILITY_HALF_LIFE = 30  # candles
_CHUNK = 2**19  # values that are worked on at once, which bounds the memory


@dataclass(frozen=True)
class Sums:
    """One pair's sums over each block of candles.

    Returns are in units of their recent volatility, and readings of their spread so far.
    """

    starts: NDArray  # (blocks,), Unix time
    gains: NDArray  # (blocks, horizons, columns): the mean of the last readings, times the return
    # (blocks, 2, columns), the part of a gain that the pair's mean return gives: if that is in
    # proportion to the volatility, and if it is steady
    drift: NDArray
    readings: NDArray  # (blocks, columns), their sum of squares
    returns: NDArray  # (blocks, horizons, columns), the same of later returns, where it was read
    turnover: NDArray  # (horizons, columns), in stakes


@dataclass(frozen=True)
class _Grid:
    """A row for each candle's time, in whole blocks that begin at the same times for every pair."""

    starts: NDArray  # (blocks,), Unix time
    length: int  # rows in a block
    rows: NDArray  # (candles,), each candle's row. The other rows are padding.

    def padded(self, values: NDArray, filler: float = 0) -> NDArray:
        """Return the candles' values on their rows, with the filler on the others."""
        whole = np.full((len(self.starts) * self.length, *values.shape[1:]), filler, np.float32)
        whole[self.rows] = values
        return whole

    def weighted_sums(self, weights: NDArray, values: NDArray) -> NDArray:
        """Return each block's sum of (rows, columns) values, times (rows,) weights."""
        blocks = len(self.starts)
        by_block = values.reshape(blocks, self.length, -1)
        return np.matmul(weights.reshape(blocks, 1, self.length), by_block)[:, 0]

    def rows_before(self, candles: int) -> NDArray:
        """Return for each row that of so many candles earlier, or row 0, which has no reading."""
        earlier = np.zeros(len(self.starts) * self.length, int)
        earlier[self.rows[candles:]] = self.rows[:-candles]
        return earlier


def sums_of(data: PairData) -> Sums:
    """Bet on each of a pair's columns at each horizon, and add up the results by block."""
    grid = _grid_of(data.dates.asi8[:-UNREWARDED], data.spec.candle_seconds)
    returns, stakes = map(grid.padded, _scaled_returns(data.prices.opens))
    drifts = [_projected(returns, np.sign(stakes)), _projected(returns, stakes)]

    features = data.features[data.width - 1 : -UNREWARDED]
    width = max(_CHUNK // len(returns), 1)
    gains = []
    drift_gains = []
    squares = []
    turnover = []
    for first in range(0, features.shape[1], width):
        values = grid.padded(_from_first(features[:, first : first + width]), np.nan)
        readings = _standardised(values, grid.length)
        gained, traded = _bets(grid, readings, returns, stakes)
        gains.append(gained)
        turnover.append(traded)
        drift_gains.append(np.stack([grid.weighted_sums(d, readings) for d in drifts], axis=1))
        squares.append(grid.weighted_sums(np.ones_like(returns), readings**2))

    squared_readings = np.concatenate(squares, axis=-1)
    was_read = squared_readings[:, None] > 0
    return Sums(
        starts=grid.starts,
        gains=np.concatenate(gains, axis=-1),
        drift=np.concatenate(drift_gains, axis=-1),
        readings=squared_readings,
        returns=np.where(was_read, _squared_later_returns(grid, returns)[..., None], 0),
        turnover=np.concatenate(turnover, axis=-1),
    )


def _grid_of(times: NDArray, candle_seconds: int) -> _Grid:
    """Return the grid that holds candles with these Unix times."""
    length = max(min(_BLOCK, DAY // candle_seconds), 1)
    first_row = times[0] // candle_seconds % length
    rows = first_row + (times - times[0]) // candle_seconds
    # A session's short last candle would share its row with the next one.
    candles = np.arange(len(rows))
    rows = np.maximum.accumulate(rows - candles) + candles
    blocks = rows[-1] // length + 1
    starts = times[0] + candle_seconds * (length * np.arange(blocks) - first_row)
    return _Grid(starts, length, rows)


def _bets(
    grid: _Grid, readings: NDArray, returns: NDArray, stakes: NDArray
) -> tuple[NDArray, NDArray]:
    """Hold the mean of each column's last readings, over each horizon.

    Return the gains, as (blocks, horizons, columns), and the turnover, as (horizons, columns).
    """
    running_total = readings.cumsum(axis=0)
    gains = []
    turnover = []
    for horizon in HORIZONS:
        earlier = grid.rows_before(horizon)
        held = readings if horizon == 1 else running_total - running_total[earlier]
        gains.append(grid.weighted_sums(returns / horizon, held))
        turnover.append(stakes @ np.abs(readings - readings[earlier]) / horizon)
    return np.stack(gains, axis=1), np.stack(turnover)


def _squared_later_returns(grid: _Grid, returns: NDArray) -> NDArray:
    """Return each block's sum of squares of the returns over each horizon: (blocks, horizons)."""
    # Horizons count candles, so they reach over the rows in which a market is closed.
    to_the_end = np.cumsum(returns[grid.rows][::-1], dtype=float)[::-1]
    to_the_end = np.append(to_the_end, np.zeros(HORIZONS[-1]))
    candles = np.arange(len(grid.rows))
    squares = [grid.padded((to_the_end[candles] - to_the_end[candles + h]) ** 2) for h in HORIZONS]
    return np.stack(squares).reshape(len(HORIZONS), -1, grid.length).sum(axis=2).T


def _projected(returns: NDArray, pattern: NDArray) -> NDArray:
    """Return the multiple of a pattern that fits the returns best, by least squares."""
    return pattern * (pattern @ returns / (pattern @ pattern or 1))


def _scaled_returns(opens: NDArray) -> tuple[NDArray, NDArray]:
    """Return what each candle's action earns on a stake of one over the volatility, and that."""
    with np.errstate(divide="ignore", invalid="ignore"):
        returns = np.nan_to_num(np.diff(opens) / opens[:-1], posinf=0, neginf=0)
    # A hole's flat candles must not pass for calm.
    moves = Series(np.abs(returns)).where(returns != 0)
    recent = moves.ewm(halflife=_VOLATILITY_HALF_LIFE, min_periods=_WARM_UP, ignore_na=True)
    stakes = (1 / recent.mean()[:-1]).fillna(0).to_numpy()
    return returns[1:] * stakes, stakes


def _from_first(values: NDArray) -> NDArray:
    """Measure each column from its first value, so that its sums lose nothing to its level."""
    first_rows = np.isfinite(values).argmax(axis=0)
    with np.errstate(all="ignore"):
        return values - values[first_rows, np.arange(values.shape[1])]


def _standardised(values: NDArray, length: int) -> NDArray:
    """Scale (rows, columns) values by the mean and spread of all earlier blocks, and clip them.

    The result is zero where there is no reading, or no estimate yet.
    """
    columns = values.shape[1]
    values = values.reshape(-1, length, columns)
    known = np.isfinite(values)
    values = np.where(known, values, 0)
    with np.errstate(all="ignore"):
        count = _before_each(known.sum(axis=1))
        mean = _before_each(values.sum(axis=1, dtype=float)) / count
        mean_square = _before_each(np.einsum("brc,brc->bc", values, values, dtype=float)) / count
        variance = mean_square - mean**2
        ready = (count >= _WARM_UP) & (variance > 1e-12 * mean_square)
        values -= np.where(ready, mean, 0).astype(np.float32)[:, None]
        values *= np.where(ready, variance**-0.5, 0).astype(np.float32)[:, None]
    values.clip(-_CLIP, _CLIP, out=values)
    values[~known | np.isnan(values)] = 0
    return values.reshape(-1, columns)


def _before_each(by_block: NDArray) -> NDArray:
    """Return for each block the sum over all earlier ones."""
    return np.pad(by_block[:-1].cumsum(axis=0), ((1, 0), (0, 0)))
