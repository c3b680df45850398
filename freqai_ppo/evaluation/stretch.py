"""A pair's consecutive windows as one ledger, so that trades run across their boundaries."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.evaluation.out_of_sample import OutOfSample, candles_of
from freqai_ppo.market.ledger import UNREWARDED, Ledger, simulate
from freqai_ppo.market.prices import Costs, Prices


@dataclass(frozen=True)
class Stretch:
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
        """By trade, what its ratio is over: the stake with its fee, or if sized the full stake."""
        sides = self.ledger.exposure[self.ledger.entries]
        return 1 + sides * self.costs.per_order * (not self.levels)

    @cached_property
    def profits(self) -> NDArray:
        """For each action's candle, in stakes: after all costs, with open trades at their worth."""
        ledger = self.ledger
        worth = self.worth(ledger.returns)
        worth[ledger.exits - 1] = ledger.ratios  # a log return cannot lose more than everything
        gains = np.diff(worth, prepend=0)
        gains[ledger.entries] = worth[ledger.entries]
        return gains * self.by_row(self.stakes_paid)

    def worth(self, log_returns: NDArray) -> NDArray:
        """Each trade's profit ratio so far."""
        total = np.cumsum(log_returns)
        return np.expm1(total - self.by_row((total - log_returns)[self.ledger.entries]))

    def by_row(self, by_trade: NDArray) -> NDArray:
        """Each trade's value on all of its candles, and zero on the others."""
        rows = np.arange(len(self.ledger.exposure))
        number = np.searchsorted(self.ledger.entries, rows, "right")
        return np.append(0, by_trade)[number] * (self.ledger.exposure != 0)


def stretches_of(
    windows: Iterable[OutOfSample],
    table_of: Callable[[OutOfSample], NDArray],
    costs_of: Callable[[OutOfSample], Costs] = lambda window: window.record.costs.booked,
) -> list[Stretch]:
    return [part for run in _unbroken(windows) for part in _booked(run, table_of, costs_of)]


def by_candle(
    parts: Sequence[Stretch], of: Callable[[Stretch], NDArray]
) -> tuple[NDArray, NDArray]:
    """Times, and the mean over pairs of a figure for each action's candle."""
    times = np.concatenate([part.times[:-UNREWARDED] for part in parts])
    times, index = np.unique(times, return_inverse=True)
    pairs = len({part.pair for part in parts})
    return times, np.bincount(index, np.concatenate([of(part) for part in parts])) / pairs


def _unbroken(windows: Iterable[OutOfSample]) -> list[list[OutOfSample]]:
    runs: dict[str, list[list[OutOfSample]]] = defaultdict(list)
    for window in sorted(windows, key=lambda window: window.times[0]):
        own = runs[window.record.pair]
        last = own[-1][-1] if own else window
        if (last.until, last.step, last.levels) != (window.start, window.step, window.levels):
            own.append([])
        own[-1].append(window)
    return [run for own in runs.values() for run in own]


def _booked(
    run: Sequence[OutOfSample],
    table_of: Callable[[OutOfSample], NDArray],
    costs_of: Callable[[OutOfSample], Costs],
) -> Iterator[Stretch]:
    """A stretch for each change of costs. As in freqtrade, a trade keeps those of its entry."""
    times, prices = candles_of(run)
    table = np.concatenate([table_of(window) for window in run])
    if len(times) < len(table) + UNREWARDED:
        # The last candle can still open or stop a trade. What is left closes at that candle's open.
        times = np.append(times, times[-1] + run[0].step)
        prices = Prices(*map(np.concatenate, zip(prices.arrays, _still(prices), strict=True)))
    table = np.pad(table, ((0, len(times) - len(table)), (0, 0)))
    costs, levels = [costs_of(window) for window in run], run[0].levels
    starts = np.cumsum([0, *(len(window.table) for window in run[:-1])])
    first, rows = 0, len(times) - UNREWARDED
    while first < rows:
        own = costs[np.searchsorted(starts, first, "right") - 1]
        changes = (s for s, c in zip(starts, costs, strict=True) if s > first and c != own)
        stop = min(next(changes, rows), rows)
        ledger = simulate(table[first:], prices[first:], own, levels)
        if stop < rows:
            stop = max([stop, *(first + ledger.exits[first + ledger.entries < stop])])
            ledger = simulate(table[first : stop + 2], prices[first : stop + 2], own, levels)
        span = np.s_[first : stop + UNREWARDED]
        yield Stretch(run[0].record.pair, times[span], prices[span], ledger, own, levels)
        first = stop


def _still(prices: Prices) -> tuple[NDArray, ...]:
    return Prices.from_opens(prices.opens[-1:]).arrays
