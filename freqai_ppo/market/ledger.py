"""What freqtrade books for a run of positions. Rewards, scores and reports all come from here."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import EXPOSURE, FLAT, Positions, settle, walk_settled

# A candle's action fills at the next open and earns until the open after that.
UNREWARDED = 2
# A gap can cost a trade more than its stake, and a log return needs something to be left.
RUIN = 0.001


@dataclass(frozen=True)
class Ledger:
    positions: Positions  # (candles - 2,)
    exposure: NDArray  # (candles - 2,), from -1 to 1
    returns: NDArray  # (candles - 2,), log return after all costs, as it accrues
    gross: NDArray  # (candles - 2,), the same before fees and funding
    funding: float  # its part of the log return
    entries: NDArray  # (trades,), the candle whose action opened the trade
    exits: NDArray  # (trades,), the first candle whose action no longer holds it
    ratios: NDArray  # (trades,), freqtrade's profit ratio

    @property
    def log_return(self) -> float:
        return float(self.returns.sum())

    @property
    def trades(self) -> int:
        return len(self.entries)


def profit_ratio(
    side: NDArray, growth: NDArray, carried: NDArray | float, costs: Costs, closed: NDArray | bool
) -> NDArray:
    """Of a trade whose price has grown by this factor, and whose funding is this share of it.

    `side` is 1, -1 or 0. An open trade has paid its entry fee only.
    """
    fee = side * costs.per_order
    return costs.leverage * side * ((growth * (1 - fee * closed) - carried) / (1 + fee) - 1)


def log_worth(ratio: NDArray) -> NDArray:
    return np.log(np.maximum(1 + ratio, RUIN))


def hold(
    side: NDArray, entered: NDArray, candle: NDArray, prices: Prices, costs: Costs
) -> tuple[NDArray, NDArray, NDArray]:
    """Hold trades, opened on the candles `entered`, through one candle each.

    Returns their growth and funding for `profit_ratio`, and which were stopped or liquidated.
    """
    entry = prices.opens[entered]
    growth = prices.opens[candle + 1] / entry
    paid = prices.paid_through[candle + 1]
    long = side > 0
    adverse = side * (1 - np.where(long, prices.lows[candle], prices.highs[candle]) / entry)
    liquidation = np.where(long, *costs.liquidation)
    forced = (adverse >= np.minimum(costs.stop, liquidation)) & (side != 0)
    if forced.any():
        # The backtester prefers the stop, and fills a candle that lies wholly past it at its open.
        level = 1 - side * np.where(adverse >= costs.stop, costs.stop, liquidation)
        best = np.where(long, prices.highs[candle], prices.lows[candle]) / entry
        level = np.where(side * (level - best) > 0, prices.opens[candle] / entry, level)
        growth = np.where(forced, level, growth)
        paid = np.where(forced, prices.paid_through[candle], paid)
    return growth, (paid - prices.paid_before[entered]) / entry, forced


def candle_returns(opens: NDArray) -> NDArray:
    """The log price change that each candle's action is exposed to: (candles - 2,)."""
    return np.diff(np.log(opens[1:]))


def play(table: NDArray, prices: Prices, costs: Costs) -> Ledger:
    """Book an action table from a flat start, closing the last trade at the last open."""
    table = settle(table[:-UNREWARDED])
    step = np.arange(len(table))
    restarts = step == 0
    while True:
        positions = walk_settled(table)
        side = EXPOSURE[positions]
        first = restarts.copy()
        first[1:] |= positions[1:] != positions[:-1]
        last = np.append(first[1:], True)[: len(first)]
        began = np.maximum.accumulate(step * first)
        growth, carried, forced = hold(side, began + 1, step + 1, prices, costs)
        cut_short = np.flatnonzero(forced & ~last)
        if not len(cut_short):
            break
        # After a stop the agent is flat, whatever it chose. A settled table has rejoined its old
        # course by the time that the trade would have ended, so all trades are cut in one round.
        after = cut_short[np.unique(began[cut_short], return_index=True)[1]] + 1
        table[after] = table[after, FLAT, None]
        restarts[after] = True

    ratios = profit_ratio(side, growth, carried, costs, closed=last)
    worth = log_worth(ratios)
    held = positions != FLAT
    ends = np.flatnonzero(last & held)
    unfunded = log_worth(profit_ratio(side[ends], growth[ends], 0.0, costs, closed=True))
    return Ledger(
        positions=positions,
        exposure=side,
        returns=accrued(worth, first),
        gross=accrued(log_worth(costs.leverage * side * (growth - 1)), first),
        funding=float((worth[ends] - unfunded).sum()),
        entries=step[first & held],
        exits=ends + 1,
        ratios=ratios[ends],
    )


def accrued(worth: NDArray, first: NDArray) -> NDArray:
    """Each candle's part of a trade's running worth. `first` marks where trades begin."""
    gains = worth.copy()
    gains[1:] -= worth[:-1] * ~first[1:]
    return gains
