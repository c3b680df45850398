"""The action table: a policy's target position on each candle, for each position it may hold.

Without sizing, `levels` is 0, and the positions are flat, long and short. With sizing, position
2k - 1 is long k steps, and 2k is short k steps, up to `levels` steps for the full stake.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.compiling import exact_kernel

FLAT = 0
LONG = 1
SHORT = 2
EXPOSURE = np.array([0.0, 1.0, -1.0])  # by position, without sizing

Table = NDArray[np.int8]  # (candles, positions): the action if flat, if long, if short, and so on
Positions = NDArray[np.int8]  # (candles,): the position after each candle's action


def steps_of(positions: NDArray) -> NDArray:
    """Return each position's steps of size: above zero for a long, and below for a short."""
    positions = np.asarray(positions, int)
    return (positions + 1) // 2 * np.where(positions % 2, 1, -1)


def positions_of(steps: NDArray) -> NDArray:
    """Return the positions that hold these signed steps of size."""
    return (2 * np.abs(steps) - (steps > 0)).astype(np.int8)


def sides_of(positions: NDArray) -> NDArray:
    """Return FLAT, LONG or SHORT for each position, whatever its size."""
    return positions_of(np.sign(steps_of(positions)))


@cache
def exposures(levels: int) -> NDArray:
    """Return the share of the stake that each position holds, below zero for a short."""
    full_stake = max(levels, 1)
    return steps_of(np.arange(2 * full_stake + 1)) / full_stake


def holdable(levels: int, actions: int) -> NDArray:
    """Return the positions that can be held. With two actions, there are no shorts."""
    return np.flatnonzero((exposures(levels) >= 0) | (actions > SHORT))


def settle(table: NDArray, levels: int = 0) -> Table:
    """Return the nearest table that freqtrade's four signals can carry out."""
    return _settle_sizes(table) if levels else _settle_sides(table)


def walk(table: NDArray, levels: int = 0) -> Positions:
    """Return the positions of following a table from a flat start, with no stop-loss."""
    positions = np.empty(len(table), np.int8)
    _walk(np.ascontiguousarray(settle(table, levels)), positions)
    return positions


def with_sides(table: NDArray, sides: NDArray) -> Table:
    """Return a table with the sides of the first three columns of `sides`, at this one's sizes.

    As in `_settle_sizes`, a trade has at least one step, and a reversal takes an entry's size.
    """
    held_side = sides_of(np.arange(table.shape[1]))
    side = sides[:, held_side]
    wanted = np.where(side == held_side, table, table[:, [FLAT]])
    return positions_of(steps_of(side) * np.maximum(np.abs(steps_of(wanted)), 1))


def of_signals(
    enter_long: NDArray, exit_long: NDArray, enter_short: NDArray, exit_short: NDArray
) -> Table:
    """Return what freqtrade does on its four signals: (candles, 4).

    Three columns are a table, which need not be settled. The last is LONG and SHORT as bits, for
    each entry signal. Even one that opens no trade can keep the ROI table from closing one.
    """
    goes_long = enter_long & ~exit_long & ~enter_short
    goes_short = enter_short & ~exit_short & ~enter_long
    if_flat = np.select([goes_long, goes_short], [LONG, SHORT], FLAT)
    if_long = np.where(exit_long & ~enter_long, if_flat, LONG)
    if_short = np.where(exit_short & ~enter_short, if_flat, SHORT)
    entry_signals = enter_long * LONG + enter_short * SHORT
    return np.column_stack([if_flat, if_long, if_short, entry_signals]).astype(np.int8)


def signals_of(table: Table) -> Table:
    """Return `of_signals` for the signals that carry out a settled table."""
    return sides_of(table[:, [FLAT, LONG, SHORT, FLAT]])


def without_entries(table: NDArray) -> Table:
    """Return a table that keeps or closes a trade as this one does, and opens none."""
    stays_on_side = sides_of(table) == sides_of(np.arange(table.shape[1]))
    return np.where(stays_on_side, table, FLAT).astype(np.int8)


def dead_band(signal: NDArray, enter: float, leave: float, actions: int = 3) -> Table:
    """Return a table that enters past `enter`, and stays while the signal is past `leave`."""
    can_short = actions > SHORT
    table = np.zeros((len(signal), 3), np.int8, "F")
    table[signal > enter] = LONG
    table[(signal < -enter) & can_short] = SHORT
    table[signal > leave, LONG] = LONG
    table[(signal < -leave) & can_short, SHORT] = SHORT
    return table


@exact_kernel
def _walk(table: Table, positions: Positions) -> None:
    position = FLAT
    for candle in range(len(table)):
        position = table[candle, position]
        positions[candle] = position


def _settle_sides(table: NDArray) -> Table:
    """Settle a table of flat, long and short.

    freqtrade ignores an entry beside an exit on the same side. And an entry without the opposite
    exit lets its backtester follow a stop-loss with a reversal at that candle's open.
    """
    if_flat, if_long, if_short = table.T
    enter_long = (if_flat == LONG) & (if_long == LONG)
    enter_short = (if_flat == SHORT) & (if_short == SHORT)
    keep_long = (if_long == LONG) | (if_flat == LONG)
    keep_short = (if_short == SHORT) | (if_flat == SHORT)

    def position(is_long: NDArray, is_short: NDArray) -> NDArray:
        return is_long * np.int8(LONG) + is_short * np.int8(SHORT)  # far quicker than `np.select`

    settled = np.empty((len(table), 3), np.int8, order="F")
    settled[:, FLAT] = position(enter_long, enter_short)
    settled[:, LONG] = position(keep_long & ~enter_short, enter_short)
    settled[:, SHORT] = position(enter_long, keep_short & ~enter_long)
    return settled


def _settle_sizes(table: NDArray) -> Table:
    """Settle a sized table, so that all sizes of a side make the smallest size's choice of side.

    freqtrade's signals know a trade's side but not its size. A trade that is kept has at least one
    step, and a reversal takes the size of an entry.
    """
    held_side = sides_of(np.arange(table.shape[1]))
    side = _settle_sides(sides_of(table[:, :3]))[:, held_side]
    wanted = np.where(side == held_side, table, table[:, [FLAT]])
    # A side's number is also that of its smallest position.
    return np.where(sides_of(wanted) == side, wanted, side).astype(np.int8)
