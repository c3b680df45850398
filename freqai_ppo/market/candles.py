"""Consecutive candles as an agent meets them: its inputs, the prices and the costs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from freqai_ppo.market.ledger import UNREWARDED, Ledger, candle_returns, joined, simulate
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import exposures
from freqai_ppo.market.trade import candle_records

DAY = 86400  # seconds
YEAR = 365 * DAY
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800, "M": 2592000}


def seconds_of(timeframe: str) -> int:
    """Return the length of a timeframe such as "4h". A month counts as 30 days."""
    return int(timeframe[:-1]) * _UNITS[timeframe[-1]]


def timeframe_name(seconds: int) -> str:
    """Return a name such as "4h" for this length, in the largest unit that divides it."""
    unit = next(unit for unit in "dhms" if not seconds % _UNITS[unit])
    return f"{seconds // _UNITS[unit]}{unit}"


@dataclass(frozen=True)
class Inputs:
    """Scaled features, led by the `width - 1` rows that the first candle looks back on."""

    values: NDArray  # (width - 1 + candles, columns), float32, zero in incomplete rows
    complete: NDArray  # (width - 1 + candles,), whether the row has every feature
    width: int  # FreqAI's conv_width

    @property
    def columns(self) -> int:
        """The number of features in one row."""
        return self.values.shape[1]

    @property
    def size(self) -> int:
        """The number of values that one candle sees."""
        return self.width * self.columns

    @property
    def stacked(self) -> NDArray:
        """A view of what each candle sees, oldest row first: (candles, size)."""
        return sliding_window_view(np.asarray(self.values).ravel(), self.size)[:: self.columns]

    def seen(self, candles: NDArray | int) -> NDArray:
        """Return these candles' rows of `stacked`."""
        rows = np.add.outer(candles, np.arange(self.width)) if self.width > 1 else candles
        return self._at(rows).reshape(*np.shape(candles), self.size)

    def _at(self, rows: NDArray | int) -> NDArray:
        """Return these rows of `values`."""
        return np.asarray(self.values)[rows]

    @cached_property
    def usable(self) -> NDArray:
        """Whether each candle gets a prediction: (candles,). Without one it is flat."""
        return usable_candles(self.complete, self.width)


def usable_candles(complete: NDArray, width: int) -> NDArray:
    """Mark the candles whose own row and the `width - 1` before it are all complete."""
    if width == 1:
        return complete.copy()
    return np.asarray(sliding_window_view(complete, width).all(axis=1))


@dataclass(frozen=True)
class Market:
    """One pair's inputs, prices and costs, on the same candles."""

    inputs: Inputs
    prices: Prices
    costs: Costs
    actions: int  # 3, or 2 where there is no shorting
    columns: Mapping[str, NDArray] = field(default_factory=dict)  # (candles,), for a user's reward
    levels: int = 0  # steps of size on each side, where positions are sized

    @cached_property
    def steps(self) -> NDArray:
        """The candles that have both a prediction and a reward."""
        return np.flatnonzero(self.inputs.usable[:-UNREWARDED])

    @cached_property
    def episode_ends(self) -> NDArray:
        """Whether each step is the last before a hole or the end, where a trade must close."""
        return np.append(np.diff(self.steps) != 1, True)

    @cached_property
    def candles(self) -> NDArray:
        """The prices as `CANDLE` records, which all environments on this market share."""
        return candle_records(self.prices)

    @cached_property
    def volatility(self) -> float:
        """The standard deviation of a full stake's log return over one step."""
        return self.costs.leverage * candle_returns(self.prices.opens)[self.steps].std()

    @property
    def observation_size(self) -> int:
        """The number of inputs of a policy: the stacked features, then the position."""
        return self.inputs.size + (1 if self.levels else self.actions)

    def simulate(self, table: NDArray) -> Ledger:
        """Book an action table on these prices and costs."""
        return simulate(table, self.prices, self.costs, self.levels)


@dataclass(frozen=True)
class Markets:
    """A panel's markets, at equal stakes. Pairs move together, so a date counts once."""

    each: tuple[Market, ...]
    dates: NDArray | None = None  # for each ledger row of each market in turn, its date's number

    @property
    def steps(self) -> int:
        """The number of steps in all the markets."""
        return sum(len(market.steps) for market in self.each)

    @cached_property
    def dates_of_each(self) -> list[NDArray]:
        """For each market, the date's number of each of its ledger rows."""
        ends = np.cumsum([len(market.prices.opens[:-UNREWARDED]) for market in self.each])
        return np.split(np.arange(ends[-1]) if self.dates is None else self.dates, ends[:-1])

    def by_date(self, values: NDArray) -> NDArray:
        """Average (..., ledger rows) over the pairs, and return (..., dates)."""
        if self.dates is None:
            return values
        count = self.dates.max() + 1
        totals = [
            np.bincount(self.dates, row, count) for row in values.reshape(-1, len(self.dates))
        ]
        return np.reshape(totals, (*values.shape[:-1], count)) / len(self.each)

    def simulate(self, table_of: Callable[[Inputs], NDArray]) -> Ledger:
        """Book the table that `table_of` makes of each market's inputs, and join the ledgers."""
        ledgers = [market.simulate(table_of(market.inputs)) for market in self.each]
        return joined(ledgers, self.dates)


def numbered(times: Sequence[NDArray]) -> NDArray | None:
    """Return `Markets.dates`, from each market's candle times. One market needs none."""
    rewarded = np.concatenate([candles[:-UNREWARDED] for candles in times])
    return np.unique(rewarded, return_inverse=True)[1] if len(times) > 1 else None


def observe(stacked: NDArray, positions: NDArray | int, actions: int, levels: int = 0) -> NDArray:
    """Return the stacked features followed by the position: one-hot, or if sized its exposure."""
    by_position = exposures(levels)[:, None] if levels else np.eye(actions)
    features = stacked.shape[-1]
    observations = np.empty((*stacked.shape[:-1], features + by_position.shape[1]), np.float32)
    observations[..., :features] = stacked
    observations[..., features:] = by_position[positions]
    return observations
