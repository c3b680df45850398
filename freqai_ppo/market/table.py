"""The action table: a policy's target position on each candle, for each position it may hold."""

import numpy as np
from numpy.typing import NDArray

FLAT, LONG, SHORT = 0, 1, 2
EXPOSURE = np.array([0.0, 1.0, -1.0])  # by position

Table = NDArray[np.int8]  # (candles, 3): the action if flat, if long, if short
Positions = NDArray[np.int8]  # (candles,): the position after each candle's action


def settle(table: NDArray) -> Table:
    """Return the nearest table that freqtrade's four signals can carry out.

    freqtrade ignores an entry beside an exit on the same side. And an entry without the opposite
    exit lets its backtester follow a stop-loss with a reversal at that candle's open.
    """
    if_flat, if_long, if_short = table.T
    enter_long = (if_flat == LONG) & (if_long == LONG)
    enter_short = (if_flat == SHORT) & (if_short == SHORT)
    keep_long = (if_long == LONG) | (if_flat == LONG)
    keep_short = (if_short == SHORT) | (if_flat == SHORT)
    settled = np.empty((len(table), 3), np.int8, order="F")
    long, short = np.int8(LONG), np.int8(SHORT)
    settled[:, FLAT] = enter_long * long + enter_short * short
    settled[:, LONG] = enter_short * short + (keep_long & ~enter_short) * long
    settled[:, SHORT] = enter_long * long + (keep_short & ~enter_long) * short
    return settled


def walk(table: NDArray) -> Positions:
    """Follow a table from a flat start."""
    return walk_settled(settle(table))


def walk_settled(table: Table) -> Positions:
    candle = np.arange(1, len(table) + 1, dtype=np.int32)
    positions = np.zeros(len(table), np.int8)
    for side in (LONG, SHORT):
        # In a settled table a side is held while its last entry is later than its last exit.
        last_entry = np.maximum.accumulate(candle * (table[:, FLAT] == side))
        last_exit = np.maximum.accumulate(candle * (table[:, side] != side))
        positions[last_entry > last_exit] = side
    return positions
