"""A pair's prices, and the costs of trading it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.exits import Exits

PRICE_COLUMNS = ("open", "high", "low", "close")


@dataclass(frozen=True)
class Prices:
    """The prices and the funding of consecutive candles."""

    opens: NDArray  # (candles,), quote currency
    highs: NDArray
    lows: NDArray
    # (candles, 2), what a long pays for each coin: since the open before, and at this very open
    funding: NDArray

    @classmethod
    def from_opens(cls, opens: NDArray) -> "Prices":
        """Make candles without wicks or funding, each of which closes at the next open."""
        closes = np.append(opens[1:], opens[-1:])
        funding = np.zeros((len(opens), 2))
        return cls(opens, np.maximum(opens, closes), np.minimum(opens, closes), funding)

    def __getitem__(self, candles: slice | NDArray) -> "Prices":
        return Prices(*(array[candles] for array in self.arrays))

    @property
    def arrays(self) -> tuple[NDArray, ...]:
        """The four fields, in the constructor's order."""
        return self.opens, self.highs, self.lows, self.funding

    @cached_property
    def paid_through(self) -> NDArray:
        """All that a long has paid for each coin, up to and at each open: (candles,)."""
        return (self.funding[:, 0] + self.funding[:, 1]).cumsum()


def first_bad_price(columns: Mapping[str, NDArray]) -> tuple[str, int] | None:
    """Return the column and the row of the earliest price that is not positive and finite."""
    bad_rows = {}
    for name in PRICE_COLUMNS:
        if name in columns:
            is_bad = ~(np.isfinite(columns[name]) & (columns[name] > 0))
            if is_bad.any():
                bad_rows[name] = int(is_bad.argmax())
    return min(bad_rows.items(), key=lambda item: item[1], default=None)


def funding_by_candle(candles: NDArray, times: NDArray, payments: NDArray) -> NDArray:
    """Return `Prices.funding`, from payments for each coin. Candles and times are in Unix time."""
    funding = np.zeros((len(candles), 2))
    if len(candles):
        inside = (times >= candles[0]) & (times <= candles[-1])
        rows = np.searchsorted(candles, times[inside])
        is_at_open = candles[rows] == times[inside]
        np.add.at(funding, (rows, is_at_open.astype(int)), payments[inside])
    return funding


@dataclass(frozen=True)
class Costs:
    """What an order costs, and the limits at which a trade is forced out."""

    fee: float  # share of an order's value
    slippage: float = 0.0  # likewise. It is learnt and judged with, but freqtrade books none.
    leverage: float = 1.0
    stoploss: float | None = None  # as the strategy gives it: a negative share of the stake
    # The adverse price moves that liquidate a long and a short
    liquidation: tuple[float, float] = (1.0, 0.95)
    exits: Exits | None = None  # the ROI table and the trailing stop
    # Whether a trailing stop sells just behind a candle's best price, as it does in the backtester.
    # No bot can know that price in time, so it earns on pure noise.
    sees_best_price: bool = False

    @property
    def per_order(self) -> float:
        """The share of an order's value that is lost to the fee and the slippage."""
        return self.fee + self.slippage

    @property
    def stop(self) -> float:
        """The adverse price move that fires the stop-loss."""
        return math.inf if self.stoploss is None else abs(self.stoploss) / self.leverage

    @property
    def booked(self) -> "Costs":
        """The costs that freqtrade's backtester books: no slippage, and a trailing stop's best."""
        return replace(self, slippage=0.0, sees_best_price=True)

    @property
    def without_slippage(self) -> "Costs":
        """The costs of trades that follow prices within a candle, as those of a dry-run do."""
        return replace(self, slippage=0.0)
