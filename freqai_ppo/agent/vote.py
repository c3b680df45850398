"""The vote: the weighted mean of the voters' sides, and the action table that follows from it.

It has no memory, so a bot needs only its last candle to decide as its backtest did.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.trees import Trees
from freqai_ppo.config.keys import AGENTS, LIGHTGBM
from freqai_ppo.market.prices import Costs
from freqai_ppo.market.table import EXPOSURE, FLAT, Table, dead_band, settle, signals_of

# The mean side that opens a trade, and the one that still keeps it. The gap saves orders.
ENTER = 0.45
LEAVE = 0.1

Opinions = dict[str, NDArray]  # by voter, (candles,): a side, not yet bounded


class Ballot(NamedTuple):
    """How one voter voted on one candle."""

    voter: str
    side: float  # from -1 (short) to 1 (long)
    weight: float  # its share of the vote


@dataclass(frozen=True)
class Solo:
    """What one voter would have done alone, on some candles."""

    signals: NDArray  # (candles, 4), as `of_signals` gives them
    conviction: NDArray  # (candles,)
    costs: Costs | None = None  # where it has exits of its own

    @classmethod
    def of(cls, opinion: NDArray, usable: NDArray, actions: int) -> Self:
        """Return what a voter does if its side is the whole vote."""
        table = majority(opinion, usable, actions)
        conviction = np.where(table[:, FLAT] != FLAT, np.abs(opinion), 0)
        return cls(signals_of(table), conviction.astype(np.float32))


@dataclass(frozen=True)
class Vote:
    """The voters beside a policy, and everyone's weight."""

    weights: Mapping[str, float]  # by voter, the agents too. They add up to 1.
    rules: Mapping[str, int]  # by voter, the column that holds its side
    trees: Trees | None  # LightGBM's
    actions: int  # 3, or 2 where there is no shorting

    @property
    def active(self) -> NDArray:
        """The columns that the rules and the trees read, in rising order."""
        of_trees = self.trees.columns if self.trees else np.zeros(0)
        return np.union1d(list(self.rules.values()), of_trees).astype(int)

    def opinions(self, readings: NDArray) -> Opinions:
        """Return what the rules and the trees say. `readings` is (columns, candles), unscaled."""
        opinions = {voter: readings[column].astype(float) for voter, column in self.rules.items()}
        if self.trees:
            opinions[LIGHTGBM] = self.trees.forecast(readings)
        return opinions

    def mean(self, opinions: Opinions) -> NDArray:
        """Return the weighted mean of all voters' sides on each candle."""
        return np.sum(
            [weight * side_of(opinions[voter]) for voter, weight in self.weights.items()], axis=0
        )

    def table(self, opinions: Opinions, usable: NDArray) -> Table:
        """Return the settled action table that follows from all voters' opinions."""
        return majority(self.mean(opinions), usable, self.actions)

    def using(self, columns: NDArray) -> Self:
        """Return it with only the rules and the trees that read any of these columns."""
        rules = {voter: column for voter, column in self.rules.items() if column in columns}
        return replace(self, rules=rules, trees=self.trees and self.trees.using(columns))

    def only(self, columns: NDArray) -> Self:
        """Return the same vote, for readings that have these rising columns alone."""
        rules = {voter: int(columns.searchsorted(column)) for voter, column in self.rules.items()}
        return replace(self, rules=rules, trees=self.trees and self.trees.only(columns))


def agents_opinion(table: Table) -> Opinions:
    """Return the PPO agents' side: the mean of those that they take if flat, long and short.

    So it is 1 where they would open a long, and 1/3 where they would only keep one.
    """
    return {AGENTS: EXPOSURE.take(table.T).mean(axis=0)}


def side_of(opinion: NDArray) -> NDArray:
    """Return an opinion as a side from -1 to 1. A missing one is 0."""
    return np.nan_to_num(opinion).clip(-1, 1)


def majority(sides: NDArray, usable: NDArray, actions: int) -> Table:
    """Return the settled table that follows a mean side, or one voter's alone."""
    table = dead_band(sides, ENTER, LEAVE, actions)
    table[~usable] = FLAT
    return settle(table)
