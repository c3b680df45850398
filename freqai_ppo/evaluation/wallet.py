"""Stretches in a wallet's money, as freqtrade counts it."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas import DataFrame, Series

from freqai_ppo.evaluation.stretch import Stretch
from freqai_ppo.market.candles import DAY
from freqai_ppo.market.ledger import UNREWARDED

_SAME_ENTRY = ["pair", "short", "opened"]  # the columns by which two lists of trades are matched


@dataclass(frozen=True)
class Wallet:
    """The settings by which freqtrade gives trades their slots and stakes."""

    currency: str
    balance: float  # at the start
    capital: float  # what the bot may use of it
    tradable: float  # the share of its capital and profit that it may stake
    stake: float | None  # None is "unlimited": an equal share for each slot
    slots: int
    pairs: Sequence[str]  # in the order in which they are served
    since: int = 0  # Unix time. A bot's can change.

    @classmethod
    def of_stakes(cls, pairs: Sequence[str]) -> "Wallet":
        """Return a wallet that always has one stake for each pair, whatever has been lost."""
        return cls(
            currency="stakes",
            balance=len(pairs),
            capital=1e12,
            tradable=1.0,
            stake=1.0,
            slots=len(pairs),
            pairs=pairs,
        )

    @property
    def usual_stake(self) -> float:
        """A trade's stake at the start."""
        return self.stake or self.capital * self.tradable / max(self.slots, 1)


@dataclass(frozen=True)
class Account:
    """A wallet's trades, and its gain on each candle."""

    balance: float  # at the start
    gains: Series  # by the Unix time of each candle's open, with open trades at their worth
    trades: DataFrame  # pair, short, opened, closed, stake, profit, gross, funding
    refused: int = 0  # entries that had no free slot, or no stake

    @property
    def profit(self) -> float:
        """The sum of all gains, in the wallet's currency."""
        return float(self.gains.sum())

    @property
    def total_return(self) -> float:
        """The profit over the starting balance."""
        return self.profit / self.balance

    @cached_property
    def worth(self) -> Series:
        """The balance at each candle's open, with open trades at their worth."""
        return self.balance + self.gains.cumsum()

    @property
    def sharpe(self) -> float:
        """The yearly Sharpe ratio, with open trades at their worth."""
        return daily_sharpe(self.worth)

    @property
    def drawdown(self) -> float:
        """The deepest fall from a peak, as a share of it, with open trades at their worth."""
        peaks = self.worth.cummax().clip(lower=self.balance)
        return float((1 - self.worth / peaks).max())

    @property
    def closed_sharpe(self) -> float:
        """The Sharpe ratio as freqtrade has it on futures, where only closed trades count."""
        trades = self.trades.sort_values("closed")
        closed_so_far = np.searchsorted(trades["closed"], self.gains.index)
        worth = self.balance + np.append(0, trades["profit"].cumsum())[closed_so_far]
        return daily_sharpe(Series(worth, self.gains.index))

    @property
    def closed_drawdown(self) -> float:
        """The drawdown as freqtrade has it: the largest fall over closed trades, over its peak."""
        profits = self.trades.sort_values("closed", kind="stable")["profit"]
        worth = self.balance + np.append(0, profits.cumsum())
        peaks = np.maximum.accumulate(worth)
        low = (peaks - worth).argmax()
        return float(1 - worth[low] / peaks[low])


@dataclass(frozen=True)
class Booked:
    """The result that freqtrade booked, and how much more that is than the summary's, by cause."""

    profit: float
    trades: int
    skipped: int  # entries of ours that it did not make
    added: int  # entries of its own
    by_entries: float
    other_exits: int
    by_exits: float
    by_stakes: float  # on the trades that opened and closed alike
    other_leverages: int = 0  # trades at another than their agent's
    highest_leverage: float = 0  # of those


def daily_sharpe(worth: Series) -> float:
    """Return the yearly Sharpe ratio of a balance by Unix time, from each day's last value."""
    daily = worth.groupby(worth.index // DAY).last()
    # A day on which the market is closed earns nothing, and is still one of the year's 365.
    every_day = np.arange(daily.index[0], daily.index[-1] + 1)
    returns = daily.reindex(every_day, method="ffill").pct_change().dropna()
    spread = returns.std(ddof=0)
    return float(returns.mean() / spread * math.sqrt(365)) if spread > 0 else 0.0


def account_of(stretches: Sequence[Stretch], wallets: Sequence[Wallet]) -> Account:
    """Give each trade of these stretches its stake from the wallet, and add up the gains."""
    trades = pd.concat([_unit_trades(stretch) for stretch in stretches], ignore_index=True)
    stakes = _stakes(trades, wallets)

    ends = np.cumsum([stretch.ledger.trades for stretch in stretches])
    gains = []
    for stretch, its_stakes in zip(stretches, np.split(stakes, ends[:-1]), strict=True):
        # A gain is dated by the open that settles it. The first fill's open has none yet.
        earned = np.append(0, stretch.profits * stretch.by_row(its_stakes))
        gains.append(Series(earned, stretch.times[UNREWARDED - 1 :]))
    total = pd.concat(gains).groupby(level=0).sum()

    trades[["profit", "gross", "funding"]] *= stakes[:, None]
    made = trades.assign(stake=stakes)[stakes > 0]
    return Account(wallets[0].balance, total, made, refused=len(trades) - len(made))


def booked(ours: DataFrame, theirs: DataFrame) -> Booked:
    """Match freqtrade's trades with ours, and explain the difference in profit.

    Both have the columns of `Account.trades`.
    """
    both = ours.merge(theirs, "outer", _SAME_ENTRY, suffixes=("", "_booked"))
    gaps = both["profit_booked"].fillna(0) - both["profit"].fillna(0)
    skipped = both["profit_booked"].isna()
    added = both["profit"].isna()
    # freqtrade closes what is left on its last candle, and our ledger just after it.
    ours_is_last = both["closed"] == ours["closed"].max()
    theirs_is_last = both["closed_booked"] == theirs["closed"].max()
    alike = (both["closed"] == both["closed_booked"]) | (ours_is_last & theirs_is_last)
    other_exits = ~(skipped | added | alike)
    return Booked(
        profit=float(theirs["profit"].sum()),
        trades=len(theirs),
        skipped=int(skipped.sum()),
        added=int(added.sum()),
        by_entries=float(gaps[skipped | added].sum()),
        other_exits=int(other_exits.sum()),
        by_exits=float(gaps[other_exits].sum()),
        by_stakes=float(gaps[alike].sum()),
    )


def _unit_trades(stretch: Stretch) -> DataFrame:
    """Return a stretch's trades, with the columns of `Account.trades`, for a full stake of one."""
    ledger = stretch.ledger
    first_exposure = ledger.exposure[ledger.entries]
    # A stop fires within its candle, and a signal at the next one's open.
    closing_candles = np.where(ledger.forced, ledger.exits, ledger.exits + 1)
    columns = {
        "pair": Series([stretch.pair] * ledger.trades, dtype=str),
        "short": first_exposure < 0,
        "opened": stretch.times[ledger.entries + 1],
        "closed": stretch.times[closing_candles],
        "stake": np.abs(first_exposure),
        "profit": ledger.ratios * stretch.stakes_paid,
        "gross": stretch.worth(ledger.gross)[ledger.exits - 1],
        "funding": (ledger.ratios - ledger.unfunded) * stretch.stakes_paid,
    }
    return DataFrame(columns)


def _stakes(trades: DataFrame, wallets: Sequence[Wallet]) -> NDArray:
    """Return the full stake that the wallet gives each unit trade, or zero if it refuses."""
    pairs = trades["pair"].tolist()
    closed = trades["closed"].tolist()
    shares = trades["stake"].tolist()  # of the full stake, at entry
    profits = trades["profit"].tolist()
    entering: dict[int, dict[str, int]] = defaultdict(dict)  # by time and pair, a trade's number
    for number, time in enumerate(trades["opened"].tolist()):
        entering[time][pairs[number]] = number

    stakes = [0.0] * len(trades)
    open_trades: dict[str, int] = {}  # by pair, a trade's number
    earned = 0.0

    def close_if_due(pair: str, time: int) -> float:
        if pair not in open_trades or closed[open_trades[pair]] > time:
            return 0.0
        number = open_trades.pop(pair)
        return stakes[number] * profits[number]

    wallet_starts = [wallet.since for wallet in wallets]
    for time in sorted({*entering, *closed}):
        wallet = wallets[max(bisect_right(wallet_starts, time) - 1, 0)]
        entries = entering.get(time, {})
        # freqtrade serves the pairs with an open trade first, and then its whitelist in order.
        whitelisted = [pair for pair in wallet.pairs if pair in entries]
        for pair in dict.fromkeys([*open_trades, *whitelisted, *entries]):
            earned += close_if_due(pair, time)
            if pair not in entries or len(open_trades) >= wallet.slots:
                continue
            total = (wallet.capital + earned) * wallet.tradable
            free = total - sum(stakes[number] * shares[number] for number in open_trades.values())
            stake = wallet.stake or min(total / wallet.slots, free)
            if 0 < stake <= free:
                stakes[entries[pair]] = stake
                open_trades[pair] = entries[pair]
                earned += close_if_due(pair, time)  # a stop can fire on the entry's own candle
    return np.array(stakes)
