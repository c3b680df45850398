"""`market/ledger.py` for three actions, a candle at a time. A test holds the two together."""

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.kernels.compiling import exact_kernel
from freqai_ppo.market.ledger import RUIN, UNREWARDED, Ledger
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import EXPOSURE, FLAT, LONG, Table


def simulate_settled(table: Table, prices: Prices, costs: Costs) -> Ledger:
    """For checkpoints and importance, which book the same candles many times."""
    rows = len(table[:-UNREWARDED])
    assert table.shape == (len(prices.opens), 3)  # the kernel checks no index
    positions, gains = np.zeros(rows, np.int8), np.zeros((2, rows))
    candles, ratios = np.empty((3, rows), np.int64), np.empty((2, rows))
    terms = np.array([costs.per_order, costs.leverage, costs.stop, *costs.liquidation], float)
    by_position = np.array(table.T, np.int8, order="C")
    trades, funding = _book(by_position, prices.stacked, terms, positions, gains, candles, ratios)
    (entries, exits, forced), ended = candles[:, :trades], ratios[:, :trades]
    by_candle = positions, EXPOSURE.take(positions), gains[0], gains[1]
    return Ledger(*by_candle, funding, entries, exits, ended[0], ended[1], forced > 0)


@exact_kernel
def _book(
    table: NDArray,
    prices: NDArray,
    terms: NDArray,
    positions: NDArray,
    gains: NDArray,
    candles: NDArray,
    ratios: NDArray,
) -> tuple[int, float]:
    opens, highs, lows = prices[0], prices[1], prices[2]
    paid_through, paid_before = prices[3], prices[4]
    per_order, leverage, stop = terms[0], terms[1], terms[2]
    held, trades, funding = FLAT, 0, 0.0
    entry = funded = worth = gross = 0.0
    for row in range(len(positions)):
        candle, position = row + 1, table[held, row]
        if position == FLAT:
            held = FLAT
            continue
        if position != held:
            entry, funded, worth, gross = opens[candle], paid_before[candle], 0.0, 0.0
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
        last = forced or candle == len(positions) or table[position, candle] != position
        fee, carried = side * per_order, (paid - funded) / entry
        ratio = leverage * side * ((growth * (1 - fee * last) - carried) / (1 + fee) - 1)
        net_now = np.log(max(1 + ratio, RUIN))
        gross_now = np.log(max(1 + leverage * side * (growth - 1), RUIN))
        positions[row], gains[0, row], gains[1, row] = position, net_now - worth, gross_now - gross
        held, worth, gross = FLAT if forced else position, net_now, gross_now
        if last:
            unfunded = leverage * side * (growth * (1 - fee) / (1 + fee) - 1)
            funding += worth - np.log(max(1 + unfunded, RUIN))
            candles[1, trades], candles[2, trades] = candle, forced
            ratios[0, trades], ratios[1, trades] = ratio, unfunded
            trades += 1
    return trades, funding
