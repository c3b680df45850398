"""A pair's consecutive windows as one ledger, so that trades run across their boundaries."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.evaluation.out_of_sample import OutOfSample, candles_of, joined_prices
from freqai_ppo.market.ledger import UNREWARDED, Ledger, simulate
from freqai_ppo.market.prices import Costs, Prices


@dataclass(frozen=True)
class Stretch:
    """The ledger of a pair's consecutive windows at the same costs."""

    pair: str
    times: NDArray  # (candles,), Unix time
    prices: Prices
    ledger: Ledger
    costs: Costs
    levels: int

    @cached_property
    def market(self) -> NDArray:
        """The simple return of a full long stake, for each action's candle."""
        opens = self.prices.opens[1:]
        return self.costs.leverage * np.diff(opens) / opens[:-1]

    @cached_property
    def stakes_paid(self) -> NDArray:
        """What each trade's profit ratio is over: the stake with its fee, or a full sized stake."""
        if self.levels:
            return np.ones(self.ledger.trades)
        sides = self.ledger.exposure[self.ledger.entries]
        return 1 + sides * self.costs.per_order

    @cached_property
    def profits(self) -> NDArray:
        """The profit of each action's candle, in stakes: after costs, open trades included."""
        ledger = self.ledger
        worth = self.worth(ledger.returns)
        worth[ledger.exits - 1] = ledger.ratios  # a log return cannot lose more than everything
        gains = np.diff(worth, prepend=0)
        gains[ledger.entries] = worth[ledger.entries]
        return gains * self.by_row(self.stakes_paid)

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


def stretches_of(
    windows: Iterable[OutOfSample],
    table_of: Callable[[OutOfSample], NDArray],
    costs_of: Callable[[OutOfSample], Costs] = lambda window: window.record.costs.booked,
) -> list[Stretch]:
    """Book these windows, each with the action table and the costs that the functions give it.

    By default the costs are those that freqtrade books, with no slippage.
    """
    return [
        stretch
        for consecutive in _consecutive(windows)
        for stretch in _booked(consecutive, table_of, costs_of)
    ]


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


def _booked(
    windows: Sequence[OutOfSample],
    table_of: Callable[[OutOfSample], NDArray],
    costs_of: Callable[[OutOfSample], Costs],
) -> Iterator[Stretch]:
    """Book a pair's consecutive windows, as one stretch for each change of costs."""
    pair = windows[0].record.pair
    levels = windows[0].levels
    times, prices = candles_of(windows)
    table = np.concatenate([table_of(window) for window in windows])
    if len(times) < len(table) + UNREWARDED:
        # The last candle can still open or stop a trade. What is left closes at that candle's open.
        times = np.append(times, times[-1] + windows[0].step)
        prices = joined_prices([prices, Prices.from_opens(prices.opens[-1:])])
    table = np.pad(table, ((0, len(times) - len(table)), (0, 0)))

    window_costs = [costs_of(window) for window in windows]
    window_starts = np.cumsum([0, *(len(window.table) for window in windows[:-1])])
    rows = len(times) - UNREWARDED
    first = 0
    while first < rows:
        costs = window_costs[np.searchsorted(window_starts, first, "right") - 1]
        changes = [
            start
            for start, other_costs in zip(window_starts, window_costs, strict=True)
            if start > first and other_costs != costs
        ]
        stop = min([*changes, rows])
        ledger = simulate(table[first:], prices[first:], costs, levels)
        if stop < rows:
            # As in freqtrade, a trade keeps the costs of its entry. So the stretch waits for it.
            entered_before = first + ledger.entries < stop
            stop = max([stop, *(first + ledger.exits[entered_before])])
            shortened = slice(first, stop + UNREWARDED)
            ledger = simulate(table[shortened], prices[shortened], costs, levels)
        candles = slice(first, stop + UNREWARDED)
        yield Stretch(pair, times[candles], prices[candles], ledger, costs, levels)
        first = stop
