"""`market/ledger.py` for three actions, a candle at a time. A test holds the two together."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.compiling import exact_kernel
from freqai_ppo.market.ledger import RUIN, UNREWARDED, Ledger
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import EXPOSURE, FLAT, LONG, Table


def simulate_settled(table: Table, prices: Prices, costs: Costs) -> Ledger:
    """For checkpoints, which book the same candles many times."""
    rows = len(table[:-UNREWARDED])
    assert table.shape == (len(prices.opens), 3)  # the kernel checks no index
    positions, gains, candles, ratios = results = _results(rows)
    by_position = np.array(table.T, np.int8, order="C")
    trades, funding = _book(by_position, prices.stacked, _terms(costs), 0, rows, *results)
    (entries, exits, forced), ended = candles[:, :trades], ratios[:, :trades]
    net, gross = np.log(gains)
    by_candle = positions, EXPOSURE.take(positions), net, gross
    return Ledger(*by_candle, funding, entries, exits, ended[0], ended[1], forced > 0)


class Books:
    """Of several markets, whose candles begin at the `firsts` rows of one table."""

    def __init__(
        self, markets: Sequence[tuple[Prices, Costs]], firsts: NDArray, dates: NDArray | None
    ) -> None:
        counts = np.array([len(prices.opens[:-UNREWARDED]) for prices, _ in markets])
        self._spans = np.column_stack([firsts, counts])
        self._terms = np.array([_terms(costs) for _, costs in markets])
        self._prices = np.zeros((5, firsts[-1] + len(markets[-1][0].opens)))
        for first, (prices, _) in zip(firsts, markets, strict=True):
            # Of a slice, so that the pair's own prices do not keep a second copy.
            self._prices[:, first : first + len(prices.opens)] = prices[:].stacked
        self._dates = np.arange(counts.sum()) if dates is None else dates

    def earned(self, table: Table) -> NDArray:
        """`joined(...).earned`."""
        assert table.shape == (self._prices.shape[1], 3)
        by_position = np.ascontiguousarray(table.T, np.int8)
        gains, results = np.empty((2, len(self._dates))), _results(self._spans[:, 1].max())
        _book_all(by_position, self._prices, self._terms, self._spans, gains, *results)
        by_date = [np.bincount(self._dates, own) for own in np.log(gains, out=gains)]
        return np.array(by_date) / len(self._spans)


def _terms(costs: Costs) -> NDArray:
    return np.array([costs.per_order, costs.leverage, costs.stop, *costs.liquidation], float)


def _results(rows: int) -> tuple[NDArray, ...]:
    by_trade = np.empty((3, rows), np.int64), np.empty((2, rows))
    return np.empty(rows, np.int8), np.empty((2, rows)), *by_trade


@exact_kernel
def _book_all(
    table: NDArray,
    prices: NDArray,
    terms: NDArray,
    spans: NDArray,
    totals: NDArray,
    positions: NDArray,
    gains: NDArray,
    candles: NDArray,
    ratios: NDArray,
) -> None:
    done = 0
    for market in range(len(spans)):
        first, rows = spans[market, 0], spans[market, 1]
        _book(table, prices, terms[market], first, rows, positions, gains, candles, ratios)
        for row in range(rows):
            totals[0, done + row], totals[1, done + row] = gains[0, row], gains[1, row]
        done += rows


@exact_kernel
def _book(
    table: NDArray,
    prices: NDArray,
    terms: NDArray,
    first: int,
    rows: int,
    positions: NDArray,
    gains: NDArray,
    candles: NDArray,
    ratios: NDArray,
) -> tuple[int, float]:
    """The table's and the prices' rows count from `first`, and the results' from zero.

    `gains` are factors, since NumPy takes their logarithms many at once.
    """
    opens, highs, lows = prices[0], prices[1], prices[2]
    paid_through, paid_before = prices[3], prices[4]
    per_order, leverage, stop = terms[0], terms[1], terms[2]
    held, trades, funding = FLAT, 0, 0.0
    entry = funded = worth = gross = 0.0
    for row in range(rows):
        candle, position = first + row + 1, table[held, first + row]
        if position == FLAT:
            held = positions[row] = FLAT
            gains[0, row] = gains[1, row] = 1.0
            continue
        if position != held:
            entry, funded, worth, gross = opens[candle], paid_before[candle], 1.0, 1.0
            candles[0, trades] = row
        long = position == LONG
        side, liquidation = (1.0, terms[3]) if long else (-1.0, terms[4])
        worst, best = (lows[candle], highs[candle]) if long else (highs[candle], lows[candle])
        growth, paid = opens[candle + 1] / entry, paid_through[candle + 1]
        adverse = side * (1 - worst / entry)
        forced = adverse >= min(stop, liquidation)
        if forced:
            growth = 1 - side * (stop if adverse >= stop else liquidation)
            paid = paid_through[candle]
            if side * (growth - best / entry) > 0:
                growth = opens[candle] / entry
        last = forced or row + 1 == rows or table[position, candle] != position
        fee, carried = side * per_order, (paid - funded) / entry
        ratio = leverage * side * ((growth * (1 - fee * last) - carried) / (1 + fee) - 1)
        net_now = max(1 + ratio, RUIN)
        gross_now = max(1 + leverage * side * (growth - 1), RUIN)
        positions[row], gains[0, row], gains[1, row] = position, net_now / worth, gross_now / gross
        held, worth, gross = FLAT if forced else position, net_now, gross_now
        if last:
            unfunded = leverage * side * (growth * (1 - fee) / (1 + fee) - 1)
            funding += np.log(worth / max(1 + unfunded, RUIN))
            candles[1, trades], candles[2, trades] = row + 1, forced
            ratios[0, trades], ratios[1, trades] = ratio, unfunded
            trades += 1
    return trades, funding
