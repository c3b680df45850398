"""Action tables whose positions have sizes.

Position 2k - 1 is long k steps, and 2k is short k steps. With one step these are the three actions.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.table import FLAT, LONG, SHORT, Positions, Table, settle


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
