"""The trades that freqtrade made, and what they were worth on each candle."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.evaluation.out_of_sample import joined_prices
from freqai_ppo.market.portfolio import Listing
from freqai_ppo.market.trade import REASONS, TRAILING_STOP

# The rules of a strategy's own that close trades, as the summary names them
BY_ROI = "ROI"
BY_TRAILING_STOP = "trailing stops"
BY_CUSTOM_EXIT = "custom_exit"
# freqtrade's reasons for an exit that a price within a candle forces
WITHIN_CANDLE = {*filter(None, REASONS), "stoploss_on_exchange"}


@dataclass(frozen=True)
class BookedOrder:
    """One filled order of a trade."""

    time: int  # Unix time
    coins: float  # bought, or below zero sold
    price: float
    fee: float  # in the wallet's currency


@dataclass(frozen=True)
class BookedTrade:
    """A trade of freqtrade's backtester, or of a bot's database."""

    pair: str
    orders: Sequence[BookedOrder]  # oldest first
    leverage: float
    funding: float  # received, or below zero paid
    # Once it is closed
    profit: float | None = None  # freqtrade's, after all costs
    ratio: float = 0.0
    reason: str = ""  # freqtrade's exit reason
    rule: str = ""  # BY_ROI, BY_TRAILING_STOP or BY_CUSTOM_EXIT, if one of them closed it

    @property
    def opened(self) -> int:
        """The Unix time of its first fill."""
        return self.orders[0].time

    @property
    def stake(self) -> float:
        """What it staked at its entry."""
        entry = self.orders[0]
        return abs(entry.coins) * entry.price / self.leverage

    @property
    def is_open(self) -> bool:
        """Whether it has yet to be closed."""
        return self.profit is None

    @property
    def was_forced(self) -> bool:
        """Whether a price within a candle closed it, and no signal at an open."""
        return self.reason in WITHIN_CANDLE


@dataclass(frozen=True)
class BookedTotal:
    """All that a run of an earlier release kept of freqtrade's trades."""

    profit: float
    trades: int


@dataclass(frozen=True)
class _Quotes:
    """A pair's opens, with its funding."""

    times: NDArray  # (candles,), Unix time
    opens: NDArray
    values: NDArray  # the open, less all that a long has paid for each coin until then
    paid_at_open: NDArray

    def rows_at(self, times: NDArray) -> NDArray:
        """Return the row of the last open up to each of these Unix times, or else the first."""
        return np.maximum(self.times.searchsorted(times, "right") - 1, 0)

    def holding(self, rows: NDArray, coins: NDArray, last_row: int) -> tuple[NDArray, NDArray]:
        """Return the opens up to `last_row`, and the gain until each of coins bought on `rows`."""
        span = slice(rows[0], max(last_row, rows[-1]) + 1)
        held = np.bincount(rows - rows[0], coins, span.stop - span.start).cumsum()
        return self.times[span][1:], held[:-1] * np.diff(self.values[span])


class Valuer:
    """Values freqtrade's trades at each candle's open, and dates that as the ledger does."""

    def __init__(self, listings: Sequence[Listing], step: int) -> None:
        """Take the prices of these listings, whose candles last `step` seconds."""
        self._step = step
        self._first_open = int(listings[-1].times[0])
        by_pair = defaultdict(list)
        for listing in listings:
            by_pair[listing.pair].append(listing)
        self._quotes = {pair: _quotes_of(parts) for pair, parts in by_pair.items()}

    def candle_of(self, times: NDArray) -> NDArray:
        """Return the open of the candle in which each of these Unix times lies."""
        return times - (times - self._first_open) % self._step

    def gains(self, trade: BookedTrade, until: float = np.inf) -> tuple[NDArray, NDArray]:
        """Return Unix times, and what the trade gained until each. A time can come twice.

        A closed trade's gains add up to freqtrade's profit. An open one is valued up to `until`.
        No gain depends on an order or a price from after its time.
        """
        fields = [(order.time, order.coins, order.price, order.fee) for order in trade.orders]
        times, coins, prices, fees = np.array(fields).T
        by_orders = -fees
        held_until = np.zeros(0, np.int64)
        by_holding = np.zeros(0)
        quotes = self._quotes.get(trade.pair)  # a forced entry can be in a pair with no agent
        if quotes:
            rows = quotes.rows_at(times)
            last_row = quotes.rows_at(np.array(until)) if trade.is_open else rows[-1]
            held_until, by_holding = quotes.holding(rows, coins, int(last_row))
            by_orders += coins * (quotes.opens[rows] - prices)
            # freqtrade charges a new trade the funding that falls on its very open.
            by_orders[0] -= coins[0] * quotes.paid_at_open[rows[0]]
        if trade.profit is not None:  # the exit takes whatever this reckoning lacks
            by_orders[-1] += trade.profit - by_holding.sum() - by_orders.sum()
        return np.append(held_until, self._settled(trade)), np.append(by_holding, by_orders)

    def without_look_ahead(self, trade: BookedTrade) -> BookedTrade:
        """Return a backtest's trade as if a stop that had moved were filled at the next open.

        The backtester moves a stop by a candle's best price, and fills it within that candle. That
        earns on pure noise, and selling once the candle is over does not.
        """
        quotes = self._quotes.get(trade.pair)
        if not quotes or trade.profit is None or trade.reason != REASONS[TRAILING_STOP]:
            return trade
        sale = trade.orders[-1]
        next_open = quotes.opens[quotes.rows_at(np.array(sale.time + self._step))]
        return replace(trade, profit=trade.profit + sale.coins * (sale.price - next_open))

    def _settled(self, trade: BookedTrade) -> NDArray:
        """Return when each order counts: at its candle's end, or an exit by signal at its open."""
        times = np.array([order.time for order in trade.orders])
        settled = self.candle_of(times) + self._step
        ends_by_signal = not (trade.is_open or trade.was_forced)
        if ends_by_signal and settled[-1] > settled[0]:
            settled[-1] -= self._step
        return settled


def _quotes_of(listings: Sequence[Listing]) -> _Quotes:
    """Join a pair's listings, which are oldest first. Where two overlap, the later one counts."""
    times = np.concatenate([listing.times for listing in listings])
    _, from_end = np.unique(times[::-1], return_index=True)
    rows = len(times) - 1 - from_end
    prices = joined_prices([listing.prices for listing in listings])[rows]
    return _Quotes(
        times[rows], prices.opens, prices.opens - prices.paid_through, prices.funding[:, 1]
    )
