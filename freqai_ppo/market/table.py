"""The action table: a policy's target position on each candle, for each position it may hold.

With sizing, position 2k - 1 is long k steps, and 2k is short k. One step gives the three actions.
"""

from functools import cache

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


def steps_of(positions: NDArray) -> NDArray:
    """Signed steps of size: above zero for a long."""
    positions = np.asarray(positions, int)
    return (positions + 1) // 2 * np.where(positions % 2, 1, -1)


def positions_of(steps: NDArray) -> NDArray:
    return (2 * np.abs(steps) - (steps > 0)).astype(np.int8)


def sides_of(positions: NDArray) -> NDArray:
    return positions_of(np.sign(steps_of(positions)))


@cache
def exposures(levels: int) -> NDArray:
    """By position: the share of the stake that it holds, below zero for a short."""
    return steps_of(np.arange(2 * max(levels, 1) + 1)) / max(levels, 1)


def walk_sized(table: Table) -> Positions:
    """Follow a settled table from a flat start."""
    position = FLAT
    return np.array([position := row[position] for row in table.tolist()], np.int8)


def settle_sized(table: NDArray) -> Table:
    """freqtrade's signals know a trade's side but not its size, so all sizes share one decision.

    The smallest size makes it. A trade that is kept has at least one step, and a reversal takes the
    size of an entry.
    """
    sides = settle(sides_of(table[:, :3]))
    held = sides_of(np.arange(table.shape[1]))
    side = sides[:, held]
    wanted = np.where(side == held, table, table[:, [FLAT]])
    smallest = np.array([FLAT, LONG, SHORT], np.int8)[side]
    return np.where(sides_of(wanted) == side, wanted, smallest).astype(np.int8)


def without_entries(table: NDArray, levels: int) -> Table:
    """A trade is kept or closed as the table says, and none is opened."""
    table = (settle_sized if levels else settle)(table)
    return table * (sides_of(table) == sides_of(np.arange(table.shape[1])))


def dead_band(signal: NDArray, enter: float, leave: float, actions: int = 3) -> Table:
    """Enter where the signal passes `enter`, and stay while it is above `leave` in one's favour."""
    if_flat = np.select([signal > enter, (signal < -enter) & (actions > 2)], [LONG, SHORT], FLAT)
    if_long = np.where(signal > leave, LONG, if_flat)
    if_short = np.where(signal < -leave, SHORT, if_flat)
    return np.column_stack([if_flat, if_long, if_short]).astype(np.int8)
