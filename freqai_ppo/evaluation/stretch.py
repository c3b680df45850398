"""Paper trades: each pair's consecutive windows as one stretch, and all pairs in one wallet."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.evaluation.out_of_sample import OutOfSample, candles_of, joined_prices
from freqai_ppo.market.ledger import UNREWARDED, Ledger
from freqai_ppo.market.portfolio import Listing, Portfolio
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.ticks import ticks_per_unit
from freqai_ppo.market.wallet import CLAIM, Wallet


@dataclass(frozen=True)
class Stretch:
    """The paper trades of a pair's consecutive windows."""

    pair: str
    times: NDArray  # (candles,), Unix time
    prices: Prices
    levels: int
    ledger: Ledger
    # Each (trades,)
    stakes: NDArray  # the full stake, in the wallet's currency
    shares: NDArray  # that over the wallet's usual stake
    entry_prices: NDArray
    exit_prices: NDArray
    # Each (candles - 2,), for a trade that is entered on that row
    leverage: NDArray
    per_order: NDArray

    @property
    def settled(self) -> NDArray:
        """The Unix time of the open at which each row's result is known."""
        return self.times[UNREWARDED:]

    @cached_property
    def market(self) -> NDArray:
        """The simple return of a full long stake, for each action's candle."""
        opens = self.prices.opens[1:]
        return self.leverage * np.diff(opens) / opens[:-1]

    @cached_property
    def stakes_paid(self) -> NDArray:
        """What each trade's profit ratio is over: the stake with its fee, or a full sized stake."""
        if self.levels:
            return np.ones(self.ledger.trades)
        entries = self.ledger.entries
        return 1 + self.ledger.exposure[entries] * self.per_order[entries]

    @cached_property
    def exposure(self) -> NDArray:
        """What is held on each action's candle, in usual stakes. A short is below zero."""
        return self.ledger.exposure * self.by_row(self.shares)

    @cached_property
    def profits(self) -> NDArray:
        """The profit of each action's candle, in usual stakes: after costs, open trades too."""
        ledger = self.ledger
        worth = self.worth(ledger.returns)
        worth[ledger.exits - 1] = ledger.ratios  # a log return cannot lose more than everything
        gains = np.diff(worth, prepend=0)
        gains[ledger.entries] = worth[ledger.entries]
        return gains * self.by_row(self.stakes_paid * self.shares)

    @property
    def gains(self) -> NDArray:
        """The profit of each action's candle, in the wallet's currency."""
        return self.profits * self.by_row(self.stakes / self.shares)

    @property
    def entry_stakes(self) -> NDArray:
        """What each trade staked at its entry, in the wallet's currency."""
        return self.stakes * np.abs(self.ledger.exposure[self.ledger.entries])

    def worth(self, log_returns: NDArray) -> NDArray:
        """Return the open trade's profit ratio so far on each candle, from their log returns."""
        total = np.cumsum(log_returns)
        before_entry = (total - log_returns)[self.ledger.entries]
        return np.expm1(total - self.by_row(before_entry))

    def by_row(self, by_trade: NDArray) -> NDArray:
        """Repeat each trade's value on all of its candles, with zero on the others."""
        rows = np.arange(len(self.ledger.exposure))
        trades_so_far = np.searchsorted(self.ledger.entries, rows, "right")
        latest = np.append(0, by_trade)[trades_so_far]
        return np.where(self.ledger.exposure != 0, latest, 0)


class PaperBooks:
    """Windows and their wallets, on which any action tables can be paper-traded."""

    def __init__(
        self,
        windows: Sequence[OutOfSample],
        wallets: Sequence[Wallet],
        first_ticks: Mapping[str, float],
    ) -> None:
        """Lay out the windows. A backtest's end with their candles, and a bot's go on.

        `first_ticks` has, for any pair, the price steps that make 1 in its first month.
        """
        is_backtest = all(window.followed is None for window in windows)
        ends = (window.times[-1] for window in windows if is_backtest)
        unused_ticks = dict(first_ticks)
        self._groups = []
        self.listings = []
        for group in _consecutive(windows):
            ticks = unused_ticks.pop(group[0].record.pair, 0.0)
            listing = _listing(group, ticks, is_backtest=is_backtest)
            if len(listing.times) > UNREWARDED:
                self._groups.append(group)
                self.listings.append(listing)
        self._portfolio = None
        if self.listings:
            self._portfolio = Portfolio(self.listings, wallets, max(ends, default=np.inf))

    def stretches(
        self,
        table_of: Callable[[OutOfSample], NDArray],
        charged: Callable[[Costs], Costs] = attrgetter("booked"),
        *,
        compounding: bool = True,
    ) -> list[Stretch]:
        """Book each window with the action table that `table_of` gives it.

        `charged` turns a window's costs into those to book: by default freqtrade's, with no
        slippage. Without `compounding`, the wallet can always stake what it could at its start.
        """
        if not self._portfolio:
            return []
        tables = [np.concatenate(list(map(table_of, group))) for group in self._groups]
        costs = [list(map(charged, listing.costs)) for listing in self.listings]
        results = self._portfolio.book(tables, costs, compounding=compounding)
        stretches = []
        for listing, its_costs, traded in zip(self.listings, costs, results, strict=True):
            by_row = listing.costs_by_candle[:-UNREWARDED]
            stretch = Stretch(
                listing.pair,
                listing.times,
                listing.prices,
                listing.levels,
                *traded,
                leverage=np.array([each.leverage for each in its_costs])[by_row],
                per_order=np.array([each.per_order for each in its_costs])[by_row],
            )
            stretches.append(stretch)
        return stretches


def by_candle(
    stretches: Sequence[Stretch], figure_of: Callable[[Stretch], NDArray]
) -> tuple[NDArray, NDArray]:
    """Return the Unix times of all actions' candles, and a figure's mean over pairs on each."""
    times = np.concatenate([stretch.times[:-UNREWARDED] for stretch in stretches])
    figures = np.concatenate([figure_of(stretch) for stretch in stretches])
    candles, candle_of_figure = np.unique(times, return_inverse=True)
    pairs = len({stretch.pair for stretch in stretches})
    return candles, np.bincount(candle_of_figure, figures) / pairs


def _consecutive(windows: Iterable[OutOfSample]) -> list[list[OutOfSample]]:
    """Group each pair's windows. A gap, another timeframe or another sizing begins a new group."""
    by_pair: dict[str, list[list[OutOfSample]]] = defaultdict(list)
    for window in sorted(windows, key=lambda window: window.times[0]):
        groups = by_pair[window.record.pair]
        if groups and _follows(window, groups[-1][-1]):
            groups[-1].append(window)
        else:
            groups.append([window])
    return [group for groups in by_pair.values() for group in groups]


def _follows(window: OutOfSample, earlier: OutOfSample) -> bool:
    is_alike = window.step == earlier.step and window.levels == earlier.levels
    return is_alike and window.start == earlier.until


def _listing(windows: Sequence[OutOfSample], first_ticks: float, *, is_backtest: bool) -> Listing:
    """Join a pair's consecutive windows. As in freqtrade, a trade keeps the costs of its entry."""
    times, prices = candles_of(windows)
    lengths = [len(window.table) for window in windows]
    candles_end = len(times) < sum(lengths) + UNREWARDED
    if candles_end:
        # The last candle can still open or stop a trade. What is left closes at that candle's open.
        times = np.append(times, times[-1] + windows[0].step)
        prices = joined_prices([prices, Prices.from_opens(prices.opens[-1:])])
    costs = list(dict.fromkeys(window.record.costs for window in windows))
    numbers = np.repeat([costs.index(window.record.costs) for window in windows], lengths)
    quotes = np.column_stack([prices.opens, prices.highs, prices.lows])
    signals = np.concatenate([window.final_signals for window in windows])
    later_candles = (0, len(times) - len(signals))
    claims = np.zeros(len(times), CLAIM)
    claims[: len(signals)] = np.concatenate([window.final_claims for window in windows])
    return Listing(
        pair=windows[0].record.pair,
        times=times,
        prices=prices,
        ticks=ticks_per_unit(times, quotes, first_ticks),
        entry_signals=np.pad(signals[:, -1].astype(np.int8), later_candles),
        claims=claims,
        levels=windows[0].levels,
        costs=costs,
        costs_by_candle=np.pad(numbers, later_candles),
        keeps_slot=is_backtest and candles_end,
    )
