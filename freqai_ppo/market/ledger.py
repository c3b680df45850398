"""What freqtrade books for a run of positions. Rewards, scores and reports all come from here."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from freqai_ppo.market.table import FLAT, LONG, SHORT, Positions, settle, walk

# A candle's action fills at the next open and earns until the open after that.
UNREWARDED = 2
# The share of its stake that a liquidated short keeps: freqtrade's default liquidation buffer.
LIQUIDATED = 0.05


@dataclass(frozen=True)
class Ledger:
    positions: Positions  # (candles - 2,)
    returns: NDArray  # (candles - 2,), log return after fees, as it accrues
    entries: NDArray  # (trades,), the candle whose action opened the trade
    exits: NDArray  # (trades,), the first candle whose action no longer holds it
    ratios: NDArray  # (trades,), freqtrade's profit ratio

    @property
    def log_return(self) -> float:
        return float(self.returns.sum())

    @property
    def trades(self) -> int:
        return len(self.entries)


def worth(position: ArrayLike, growth: ArrayLike, fee: float, closed: ArrayLike) -> NDArray:
    """One plus a trade's profit ratio, after the price has grown by this factor since its entry.

    An open trade has paid its entry fee only. Flat is worth one.
    """
    position, growth, exit_fee = np.asarray(position), np.asarray(growth), np.multiply(closed, fee)
    long = growth * (1 - exit_fee) / (1 + fee)
    short = np.maximum(2 - growth * (1 + exit_fee) / (1 - fee), LIQUIDATED)
    return np.where(position == LONG, long, np.where(position == SHORT, short, 1.0))


def is_liquidated(position: ArrayLike, growth: ArrayLike, fee: float) -> NDArray:
    return np.equal(position, SHORT) & np.greater_equal(
        growth, (2 - LIQUIDATED) * (1 - fee) / (1 + fee)
    )


def candle_returns(opens: NDArray) -> NDArray:
    """The log price change that each candle's action is exposed to: (candles - 2,)."""
    return np.diff(np.log(opens[1:]))


def play(table: NDArray, opens: NDArray, fee: float) -> Ledger:
    """Book an action table from a flat start, closing the last trade at the last open."""
    table = settle(table[:-UNREWARDED])
    candle = np.arange(len(table))
    restarts = candle == 0
    while True:
        positions = walk(table)
        first = restarts | (positions != np.roll(positions, 1))
        last = np.roll(first, -1)
        growth = opens[2:] / opens[1:][np.maximum.accumulate(candle * first)]
        cut_short = np.flatnonzero(is_liquidated(positions, growth, fee) & ~last)
        if not len(cut_short):
            break
        # After a liquidation the agent is flat, whatever it chose.
        after = cut_short[0] + 1
        table[after] = table[after, FLAT]
        restarts[after] = True

    value = worth(positions, growth, fee, closed=last)
    log_value = np.log(value)
    held = positions != FLAT
    return Ledger(
        positions=positions,
        returns=log_value - np.where(first, 0.0, np.roll(log_value, 1)),
        entries=candle[first & held],
        exits=candle[last & held] + 1,
        ratios=value[last & held] - 1,
    )
