"""Trades in a wallet's money: those that freqtrade booked, or paper trades."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas import DataFrame, Series

from freqai_ppo.evaluation.booked import BY_ROI, BY_TRAILING_STOP, BookedTrade, Valuer
from freqai_ppo.evaluation.stretch import Stretch
from freqai_ppo.market.candles import DAY
from freqai_ppo.market.trade import REASONS, ROI, TRAILING_STOP
from freqai_ppo.market.wallet import Wallet

_TRADE_COLUMNS = {
    "pair": str,
    "short": bool,
    "is_open": bool,  # only in a bot
    "opened": int,  # the Unix time of the entry's candle
    "closed": int,  # and of the exit's, or of an open trade's last order
    "entry_price": float,
    "exit_price": float,
    "stake": float,  # at the entry
    "ordered": float,  # the value of all its orders
    "profit": float,  # an open trade's is its worth
    "ratio": float,
    "gross": float,  # the profit before fees and funding
    "funding": float,
    "reason": str,  # the exit reason, where no signal of the agent's or the strategy's made it
    "rule": str,  # as in `BookedTrade`
}


@dataclass(frozen=True)
class Account:
    """A wallet's trades, and its gain on each candle."""

    balance: float  # at the start
    gains: Series  # by the Unix time of each candle's open, with open trades at their worth
    trades: DataFrame  # with the `_TRADE_COLUMNS`
    orders: Series  # by Unix time, the value that was bought less the value that was sold, at cost

    @property
    def profit(self) -> float:
        """The sum of all gains, in the wallet's currency."""
        return float(self.gains.sum())

    @property
    def total_return(self) -> float:
        """The profit over the starting balance."""
        return self.profit / self.balance

    @cached_property
    def closed(self) -> DataFrame:
        """The trades that are closed, in the order of their exits."""
        return self.trades[~self.trades["is_open"]].sort_values("closed", kind="stable")

    @property
    def closed_profit(self) -> float:
        """The profit of the closed trades, which is what freqtrade's tables give."""
        return float(self.closed["profit"].sum())

    @cached_property
    def worth(self) -> Series:
        """The balance at each candle's open, with open trades at their worth."""
        return self.balance + self.gains.cumsum()

    @property
    def net_exposure(self) -> Series:
        """The longs less the shorts from each candle's open, as a share of the wallet's worth."""
        held = self.orders.cumsum().reindex(self.gains.index, method="ffill").fillna(0.0)
        return held / self.worth.where(self.worth > 0, np.inf)

    @property
    def sharpe(self) -> float:
        """The yearly Sharpe ratio, with open trades at their worth."""
        day_before = Series([self.balance], [self.worth.index[0] - DAY])
        return daily_sharpe(pd.concat([day_before, self.worth]))

    @property
    def drawdown(self) -> float:
        """The deepest fall from a peak, as a share of it, with open trades at their worth."""
        peaks = self.worth.cummax().clip(lower=self.balance)
        return float((1 - self.worth / peaks).max())

    @property
    def closed_sharpe(self) -> float:
        """The Sharpe ratio as freqtrade has it on futures, where only closed trades count."""
        times = self.gains.index[:-1]  # it last looks before the trades of its last candle
        closed_so_far = np.searchsorted(self.closed["closed"], times)
        worth = self.balance + np.append(0, self.closed["profit"].cumsum())[closed_so_far]
        return daily_sharpe(Series(worth, times))

    @property
    def closed_drawdown(self) -> float:
        """The drawdown as freqtrade has it: the largest fall over closed trades, over its peak."""
        worth = self.balance + np.append(0, self.closed["profit"].cumsum())
        peaks = np.maximum.accumulate(worth)
        low = (peaks - worth).argmax()
        return float(1 - worth[low] / peaks[low])


def daily_sharpe(worth: Series) -> float:
    """Return the yearly Sharpe ratio of a balance by Unix time, from each day's last value."""
    daily = worth.groupby(worth.index // DAY).last()
    # A day on which the market is closed earns nothing, and is still one of the year's 365.
    every_day = np.arange(daily.index[0], daily.index[-1] + 1)
    returns = daily.reindex(every_day, method="ffill").pct_change().dropna()
    spread = returns.std(ddof=0)
    return float(returns.mean() / spread * math.sqrt(365)) if spread > 0 else 0.0


def account_of(stretches: Sequence[Stretch], wallets: Sequence[Wallet]) -> Account:
    """Return the account of these paper trades."""
    # A gain is dated by the open that settles it. The first fill's open has none yet.
    gains = _summed((stretch.times[1:], np.append(0, stretch.gains)) for stretch in stretches)
    orders = _summed((stretch.times[1:], _order_values(stretch)) for stretch in stretches)
    trades = pd.concat(map(_paper_trades, stretches), ignore_index=True)
    return Account(wallets[0].balance, gains, trades, orders)


def booked_account(
    trades: Sequence[BookedTrade], valuer: Valuer, times: NDArray, wallet: Wallet
) -> Account:
    """Return the account of freqtrade's trades, with a gain at least at each of these times."""
    valued = [valuer.gains(trade) for trade in trades]
    rows = [
        _booked_row(trade, gains.sum(), valuer)
        for trade, (_, gains) in zip(trades, valued, strict=True)
    ]
    table = DataFrame(rows, columns=list(_TRADE_COLUMNS)).astype(_TRADE_COLUMNS)
    times = np.append(times, table["opened"])
    nothing = (times, np.zeros(len(times)))
    orders = [_booked_values(trade, valuer) for trade in trades]
    return Account(wallet.balance, _summed([nothing, *valued]), table, _summed([nothing, *orders]))


def _summed(parts: Iterable[tuple[NDArray, NDArray]]) -> Series:
    """Add up (times, values) by time."""
    times, values = map(np.concatenate, zip(*parts, strict=True))
    distinct, numbers = np.unique(times, return_inverse=True)
    return Series(np.bincount(numbers, values), distinct)


def _position_values(stretch: Stretch) -> NDArray:
    """Return the value at cost that is held on each row, below zero for a short."""
    full_values = stretch.stakes * stretch.leverage[stretch.ledger.entries]
    return stretch.ledger.exposure * stretch.by_row(full_values)


def _order_values(stretch: Stretch) -> NDArray:
    """Return the change of `_position_values` at each open from the second on."""
    return np.diff(_position_values(stretch), prepend=0, append=0)


def _paper_trades(stretch: Stretch) -> DataFrame:
    """Return a stretch's trades, with the `_TRADE_COLUMNS`."""
    ledger = stretch.ledger
    last_rows = ledger.exits - 1
    held = np.abs(_position_values(stretch))
    resized = np.abs(np.diff(held, prepend=0)).cumsum()
    resizes = resized[last_rows] - resized[ledger.entries]
    paid = stretch.stakes * stretch.stakes_paid
    rules = {ROI: BY_ROI, TRAILING_STOP: BY_TRAILING_STOP}
    columns = {
        "pair": [stretch.pair] * ledger.trades,
        "short": ledger.exposure[ledger.entries] < 0,
        "is_open": False,
        "opened": stretch.times[ledger.entries + 1],
        "closed": stretch.times[ledger.closings],
        "entry_price": stretch.entry_prices,
        "exit_price": stretch.exit_prices,
        "stake": stretch.entry_stakes,
        "ordered": held[ledger.entries] + resizes + held[last_rows],
        "profit": ledger.ratios * paid,
        "ratio": ledger.ratios,
        "gross": stretch.worth(ledger.gross)[last_rows] * stretch.stakes,
        "funding": (ledger.ratios - ledger.unfunded) * paid,
        "reason": [REASONS[number] for number in ledger.forced],
        "rule": [rules.get(number, "") for number in ledger.forced],
    }
    return DataFrame(columns).astype(_TRADE_COLUMNS)


def _booked_row(trade: BookedTrade, worth: float, valuer: Valuer) -> dict[str, object]:
    """Return one of freqtrade's trades, with the `_TRADE_COLUMNS`."""
    entry = trade.orders[0]
    last = trade.orders[-1]
    opened, closed = valuer.candle_of(np.array([entry.time, last.time]))
    profit = worth if trade.profit is None else trade.profit
    return {
        "pair": trade.pair,
        "short": entry.coins < 0,
        "is_open": trade.is_open,
        "opened": opened,
        "closed": closed,
        "entry_price": entry.price,
        "exit_price": last.price,
        "stake": trade.stake,
        "ordered": sum(abs(order.coins) * order.price for order in trade.orders),
        "profit": profit,
        "ratio": trade.ratio,
        "gross": profit + sum(order.fee for order in trade.orders) - trade.funding,
        "funding": trade.funding,
        "reason": trade.reason if trade.was_forced or trade.rule else "",
        "rule": trade.rule,
    }


def _booked_values(trade: BookedTrade, valuer: Valuer) -> tuple[NDArray, NDArray]:
    """Return the candle of each of a trade's orders, and its value at the entry's price."""
    times = valuer.candle_of(np.array([order.time for order in trade.orders]))
    values = np.array([order.coins for order in trade.orders]) * trade.orders[0].price
    if not trade.is_open:
        values[-1] -= values.sum()  # a fee that is paid in coins leaves dust
    return times, values
