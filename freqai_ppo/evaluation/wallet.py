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

_ENTRY = ["pair", "short", "opened"]


@dataclass(frozen=True)
class Wallet:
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
        """Where none is known: a stake for each pair, whatever has been lost."""
        return cls("stakes", len(pairs), 1e12, 1.0, 1.0, len(pairs), pairs)

    @property
    def usual_stake(self) -> float:
        return self.stake or self.capital * self.tradable / max(self.slots, 1)


@dataclass(frozen=True)
class Account:
    balance: float  # at the start
    gains: Series  # by the Unix time of each candle's open, with open trades at their worth
    trades: DataFrame  # pair, short, opened, closed, stake, profit, gross, funding
    refused: int = 0  # entries that found no free slot, or no stake

    @property
    def profit(self) -> float:
        return float(self.gains.sum())

    @cached_property
    def worth(self) -> Series:
        return self.balance + self.gains.cumsum()

    @property
    def sharpe(self) -> float:
        return daily_sharpe(self.worth)

    @property
    def drawdown(self) -> float:
        return float((1 - self.worth / self.worth.cummax().clip(lower=self.balance)).max())

    @property
    def closed_sharpe(self) -> float:
        """freqtrade's on futures, whose wallet shows a trade only once it is closed."""
        closed = self.trades.sort_values("closed")
        before = np.searchsorted(closed["closed"], self.gains.index)
        worth = self.balance + np.append(0, closed["profit"].cumsum())[before]
        return daily_sharpe(Series(worth, self.gains.index))

    @property
    def closed_drawdown(self) -> float:
        """freqtrade's: the largest fall over closed trades, as a share of the peak before it."""
        profits = self.trades.sort_values("closed", kind="stable")["profit"]
        worth = self.balance + np.append(0, profits.cumsum())
        peaks = np.maximum.accumulate(worth)
        low = (peaks - worth).argmax()
        return float(1 - worth[low] / peaks[low])


@dataclass(frozen=True)
class Booked:
    """freqtrade's own result, and what it has more than the summary, by cause."""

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
    """Yearly, from each day's last balance."""
    daily = worth.groupby(worth.index // DAY).last()
    # A day on which the market is closed earns nothing, and is still one of the year's 365.
    every_day = np.arange(daily.index[0], daily.index[-1] + 1)
    returns = daily.reindex(every_day, method="ffill").pct_change().dropna()
    spread = returns.std(ddof=0)
    return float(returns.mean() / spread * math.sqrt(365)) if spread > 0 else 0.0


def account_of(parts: Sequence[Stretch], wallets: Sequence[Wallet]) -> Account:
    trades = pd.concat([_trades(part) for part in parts], ignore_index=True)
    stakes = _stakes(trades, wallets)
    ends = np.cumsum([part.ledger.trades for part in parts])[:-1]
    gains = [
        Series(np.append(0, part.profits * part.by_row(own)), part.times[UNREWARDED - 1 :])
        for part, own in zip(parts, np.split(stakes, ends), strict=True)
    ]
    trades[["profit", "gross", "funding"]] *= stakes[:, None]
    made = trades.assign(stake=stakes)[stakes > 0]
    total = pd.concat(gains).groupby(level=0).sum()
    return Account(wallets[0].balance, total, made, len(trades) - len(made))


def booked(ours: DataFrame, theirs: DataFrame) -> Booked:
    """Both are as `Account.trades`."""
    both = ours.merge(theirs, "outer", _ENTRY, suffixes=("", "_booked"))
    gaps = both["profit_booked"].fillna(0) - both["profit"].fillna(0)
    skipped, added = both["profit_booked"].isna(), both["profit"].isna()
    # freqtrade closes what is left on its last candle, and our ledger just after it.
    last = both["closed"] == ours["closed"].max()
    alike = (both["closed"] == both["closed_booked"]) | (
        last & (both["closed_booked"] == theirs["closed"].max())
    )
    exits = ~(skipped | added | alike)
    return Booked(
        profit=float(theirs["profit"].sum()),
        trades=len(theirs),
        skipped=int(skipped.sum()),
        added=int(added.sum()),
        by_entries=float(gaps[skipped | added].sum()),
        other_exits=int(exits.sum()),
        by_exits=float(gaps[exits].sum()),
        by_stakes=float(gaps[alike].sum()),
    )


def _trades(part: Stretch) -> DataFrame:
    """For one stake each. A stop fires within its candle, and a signal at the next one's open."""
    ledger, first = part.ledger, part.ledger.exposure[part.ledger.entries]
    columns = {
        "pair": Series([part.pair] * ledger.trades, dtype=str),
        "short": first < 0,
        "opened": part.times[ledger.entries + 1],
        "closed": part.times[ledger.exits + 1 - ledger.forced],
        "stake": np.abs(first),
        "profit": ledger.ratios * part.stakes_paid,
        "gross": part.worth(ledger.gross)[ledger.exits - 1],
        "funding": (ledger.ratios - ledger.unfunded) * part.stakes_paid,
    }
    return DataFrame(columns)


def _stakes(trades: DataFrame, wallets: Sequence[Wallet]) -> NDArray:
    """What the wallet gives each trade. On a candle, pairs with an open trade are served first."""
    pairs, closed, shares, profits = (
        trades[name].tolist() for name in ("pair", "closed", "stake", "profit")
    )
    entering: dict[int, dict[str, int]] = defaultdict(dict)
    for number, time in enumerate(trades["opened"].tolist()):
        entering[time][pairs[number]] = number
    stakes, earned, since = [0.0] * len(trades), 0.0, [wallet.since for wallet in wallets]
    held: dict[str, int] = {}  # by pair, its open trade

    def close(pair: str, time: int) -> float:
        if pair not in held or closed[held[pair]] > time:
            return 0.0
        number = held.pop(pair)
        return stakes[number] * profits[number]

    for time in sorted({*entering, *closed}):
        wallet, new = wallets[max(bisect_right(since, time) - 1, 0)], entering.get(time, {})
        for pair in dict.fromkeys([*held, *(p for p in wallet.pairs if p in new), *new]):
            earned += close(pair, time)
            if pair in new and len(held) < wallet.slots:
                total = (wallet.capital + earned) * wallet.tradable
                free = total - sum(stakes[n] * shares[n] for n in held.values())
                stake = wallet.stake or min(total / wallet.slots, free)
                if 0 < stake <= free:
                    stakes[new[pair]], held[pair] = stake, new[pair]
                    earned += close(pair, time)
    return np.array(stakes)
