"""The ledger in NumPy, as the reference for the compiled one.

It works in another way: it books every trade as if nothing stopped it, cuts the trades that a stop
ends, and books again until none is cut.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.ledger import Ledger
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import FLAT, Positions, exposures, settle

UNREWARDED = 2
RUIN = 0.001


def walk(table: NDArray) -> Positions:
    positions = [FLAT]
    for actions in table.tolist():
        positions.append(actions[positions[-1]])
    return np.array(positions[1:], np.int8)


def paid_through(prices: Prices) -> NDArray:
    return prices.funding.sum(axis=1).cumsum()


def paid_before(prices: Prices) -> NDArray:
    return paid_through(prices) - prices.funding[:, 1]


class Trade(NamedTuple):
    """Open trades. Each field is a number, or an array with an entry for each trade."""

    side: Any  # 1, -1 or 0
    entry: Any  # the mean price
    stop: Any  # the adverse move from there that fires the stop-loss
    funded: Any  # `paid_before` at its last order
    # A sized trade's share of the full stake, and what its orders have settled, in full stakes
    stake: Any = 1.0
    gross: Any = 0.0
    fees: Any = 0.0
    funding: Any = 0.0


def opened(side: Any, candle: Any, prices: Prices, costs: Costs, stake: Any = 1.0) -> Trade:
    return Trade(side, prices.opens[candle], costs.stop, paid_before(prices)[candle], stake)


def resized(trade: Trade, stake: Any, candle: Any, prices: Prices, costs: Costs) -> Trade:
    """After an order at this candle's open. The stop follows the mean price, but only tightens."""
    side = trade.side
    price = prices.opens[candle]
    growth = price / trade.entry
    carried = (paid_through(prices)[candle] - trade.funded) / trade.entry
    sold = (trade.stake - stake) * (trade.stake > stake)
    kept = trade.stake - sold
    entry = stake / (kept / trade.entry + (stake - kept) / price)
    stop = side * (1 - trade.entry * (1 - side * trade.stop) / entry)
    return Trade(
        side,
        entry,
        np.minimum(stop, costs.stop),
        paid_before(prices)[candle],
        stake,
        trade.gross + costs.leverage * sold * side * (growth - 1),
        trade.fees + costs.leverage * sold * costs.per_order * (1 + growth),
        trade.funding + costs.leverage * trade.stake * side * carried,
    )


def hold(trade: Trade, candle: Any, prices: Prices, costs: Costs) -> tuple[NDArray, ...]:
    """Hold trades through one candle each.

    Returns their growth and funding for `profit_ratio`, and which were stopped or liquidated.
    """
    side = trade.side
    entry = trade.entry
    growth = prices.opens[candle + 1] / entry
    paid = paid_through(prices)[candle + 1]
    long = side > 0
    adverse = side * (1 - np.where(long, prices.lows[candle], prices.highs[candle]) / entry)
    liquidation = np.where(long, *costs.liquidation)
    forced = (adverse >= np.minimum(trade.stop, liquidation)) & (side != 0)
    if forced.any():
        # The backtester prefers the stop, and fills a candle that lies wholly past it at its open.
        level = 1 - side * np.where(adverse >= trade.stop, trade.stop, liquidation)
        best = np.where(long, prices.highs[candle], prices.lows[candle]) / entry
        level = np.where(side * (level - best) > 0, prices.opens[candle] / entry, level)
        growth = np.where(forced, level, growth)
        paid = np.where(forced, paid_through(prices)[candle], paid)
    return growth, (paid - trade.funded) / entry, forced


def profit_ratio(trade: Trade, growth: NDArray, carried: Any, costs: Costs, closed: Any) -> NDArray:
    """Of a trade whose price has grown by this factor, and whose funding is this share of it.

    As in freqtrade, it is over the stake and its fee. An open trade has paid its entry fee only.
    """
    fee = trade.side * costs.per_order
    return costs.leverage * trade.side * ((growth * (1 - fee * closed) - carried) / (1 + fee) - 1)


def sized_ratio(trade: Trade, growth: NDArray, carried: Any, costs: Costs, closed: Any) -> NDArray:
    """As `profit_ratio`, with what earlier orders have settled, and over the full stake."""
    cost = trade.stake * (1 + trade.side * costs.per_order)
    settled = trade.gross - trade.fees - trade.funding
    return settled + cost * profit_ratio(trade, growth, carried, costs, closed)


def log_worth(ratio: NDArray) -> NDArray:
    return np.log(np.maximum(1 + ratio, RUIN))


def simulate(table: NDArray, prices: Prices, costs: Costs, levels: int = 0) -> Ledger:
    """Book an action table from a flat start, closing the last trade at the last open."""
    table = settle(table[:-UNREWARDED], levels)
    restarts = np.arange(len(table)) == 0
    while True:
        positions = walk(table)
        held = _Held(exposures(levels)[positions], restarts, prices, costs, sized=levels > 0)
        cut_short = np.flatnonzero(held.forced & ~held.last)
        if not len(cut_short):
            return held.ledger(positions)
        # After a stop the agent is flat, whatever it chose. A settled table has rejoined its old
        # course by the time that the trade would have ended, so all trades are cut in one round.
        after = cut_short[np.unique(held.first.cumsum()[cut_short], return_index=True)[1]] + 1
        table[after] = table[after, FLAT, None]
        restarts[after] = True


def follow(exposure: NDArray, prices: Prices, fee: float) -> Ledger:
    """Book any target exposure for each candle, with no stop-loss and no liquidation."""
    exposure = exposure[:-UNREWARDED]
    costs = Costs(fee, liquidation=(np.inf, np.inf))
    held = _Held(exposure, np.arange(len(exposure)) == 0, prices, costs, sized=True)
    return held.ledger(np.sign(exposure).astype(np.int8) % 3)


class _Held:
    """The trades that these exposures make, each held through each of its candles."""

    def __init__(
        self, exposure: NDArray, restarts: NDArray, prices: Prices, costs: Costs, *, sized: bool
    ) -> None:
        self.exposure = exposure
        self.costs = costs
        self.ratio = sized_ratio if sized else profit_ratio
        side = np.sign(exposure)
        step = np.arange(len(exposure))
        first = restarts.copy()  # of its trade, or of a time of being flat
        self.first = first
        first[1:] |= side[1:] != side[:-1]
        self.last = np.append(first[1:], True)[: len(first)]
        if sized and len(step):
            ordered = first | (np.diff(exposure, prepend=0) != 0)
            trades: list[Trade] = []
            for at, stake in zip(step[ordered].tolist(), np.abs(exposure[ordered]), strict=True):
                trades.append(
                    opened(side[at], at + 1, prices, costs, stake)
                    if first[at]
                    else resized(trades[-1], stake, at + 1, prices, costs)
                )
            self.trade = Trade(*np.array(trades).T[:, ordered.cumsum() - 1])
        else:
            self.trade = opened(side, np.maximum.accumulate(step * first) + 1, prices, costs)
        self.growth, self.carried, self.forced = hold(self.trade, step + 1, prices, costs)

    def ledger(self, positions: Positions) -> Ledger:
        trade = self.trade
        growth = self.growth
        costs = self.costs
        ratios = self.ratio(trade, growth, self.carried, costs, self.last)
        gross = trade.gross + trade.stake * costs.leverage * trade.side * (growth - 1)
        worth = log_worth(ratios)
        ends = np.flatnonzero(self.last & (trade.side != 0))
        at_exit = Trade(*(field[ends] if np.ndim(field) else field for field in trade))
        unfunded = self.ratio(at_exit._replace(funding=0.0), growth[ends], 0.0, costs, True)
        return Ledger(
            positions=positions,
            exposure=self.exposure,
            returns=self._accrued(worth),
            gross=self._accrued(log_worth(gross)),
            funding=float((worth[ends] - log_worth(unfunded)).sum()),
            entries=np.flatnonzero(self.first & (trade.side != 0)),
            exits=ends + 1,
            ratios=ratios[ends],
            unfunded=unfunded,
            forced=self.forced[ends],
            closings=ends + 2 - self.forced[ends],
        )

    def _accrued(self, worth: NDArray) -> NDArray:
        """Each candle's part of a trade's running worth."""
        gains = worth.copy()
        gains[1:] -= worth[:-1] * ~self.first[1:]
        return gains
