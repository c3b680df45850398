"""What freqtrade books for a run of positions. Rewards, scores and reports all come from here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import (
    FLAT,
    Positions,
    exposures,
    settle,
    settle_sized,
    walk_settled,
    walk_sized,
)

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
    unfunded: NDArray  # (trades,), the same without funding
    forced: NDArray  # (trades,), whether a stop-loss or a liquidation ended it

    @property
    def log_return(self) -> float:
        return float(self.returns.sum())

    @property
    def earned(self) -> NDArray:  # (2, candles - 2), after costs and before them
        return np.array([self.returns, self.gross])

    @property
    def trades(self) -> int:
        return len(self.entries)


def joined(ledgers: Sequence[Ledger], dates: NDArray | None) -> Ledger:
    """Several pairs' at equal stakes. Returns are by date, and other arrays each in turn."""
    if dates is None:
        (only,) = ledgers
        return only
    whole: Any = {
        name: np.hstack([vars(each)[name] for each in ledgers]) for name in vars(ledgers[0])
    }
    whole |= {name: np.bincount(dates, whole[name]) / len(ledgers) for name in ("returns", "gross")}
    return Ledger(**whole | {"funding": whole["funding"].mean()})


class Trade(NamedTuple):
    """Open trades. Each field is a number, or an array with an entry for each trade."""

    side: Any  # 1, -1 or 0
    entry: Any  # the mean price
    stop: Any  # the adverse move from there that fires the stop-loss
    funded: Any  # `Prices.paid_before` at its last order
    # A sized trade's share of the full stake, and what its orders have settled, in full stakes
    stake: Any = 1.0
    gross: Any = 0.0
    fees: Any = 0.0
    funding: Any = 0.0


def opened(side: Any, candle: Any, prices: Prices, costs: Costs, stake: Any = 1.0) -> Trade:
    return Trade(side, prices.opens[candle], costs.stop, prices.paid_before[candle], stake)


def resized(trade: Trade, stake: Any, candle: Any, prices: Prices, costs: Costs) -> Trade:
    """After an order at this candle's open. The stop follows the mean price, but only tightens."""
    side, price = trade.side, prices.opens[candle]
    growth = price / trade.entry
    carried = (prices.paid_through[candle] - trade.funded) / trade.entry
    sold = (trade.stake - stake) * (trade.stake > stake)
    kept = trade.stake - sold
    entry = stake / (kept / trade.entry + (stake - kept) / price)
    stop = side * (1 - trade.entry * (1 - side * trade.stop) / entry)
    return Trade(
        side,
        entry,
        np.minimum(stop, costs.stop),
        prices.paid_before[candle],
        stake,
        trade.gross + costs.leverage * sold * side * (growth - 1),
        trade.fees + costs.leverage * sold * costs.per_order * (1 + growth),
        trade.funding + costs.leverage * trade.stake * side * carried,
    )


def hold(trade: Trade, candle: Any, prices: Prices, costs: Costs) -> tuple[NDArray, ...]:
    """Hold trades through one candle each.

    Returns their growth and funding for `profit_ratio`, and which were stopped or liquidated.
    """
    side, entry = trade.side, trade.entry
    growth = prices.opens[candle + 1] / entry
    paid = prices.paid_through[candle + 1]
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
        paid = np.where(forced, prices.paid_through[candle], paid)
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


def candle_returns(opens: NDArray) -> NDArray:
    """The log price change that each candle's action is exposed to: (candles - 2,)."""
    return np.diff(np.log(opens[1:]))


def simulate(table: NDArray, prices: Prices, costs: Costs, levels: int = 0) -> Ledger:
    """Book an action table from a flat start, closing the last trade at the last open."""
    table = (settle_sized if levels else settle)(table[:-UNREWARDED])
    restarts = np.arange(len(table)) == 0
    while True:
        positions = (walk_sized if levels else walk_settled)(table)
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
    exposure, costs = exposure[:-UNREWARDED], Costs(fee, liquidation=(np.inf, np.inf))
    held = _Held(exposure, np.arange(len(exposure)) == 0, prices, costs, sized=True)
    return held.ledger(np.sign(exposure).astype(np.int8) % 3)


class _Held:
    """The trades that these exposures make, each held through each of its candles."""

    def __init__(
        self, exposure: NDArray, restarts: NDArray, prices: Prices, costs: Costs, *, sized: bool
    ) -> None:
        self.exposure, self.costs = exposure, costs
        self.ratio = sized_ratio if sized else profit_ratio
        side, step = np.sign(exposure), np.arange(len(exposure))
        self.first = first = restarts.copy()  # of its trade, or of its stretch of being flat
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
        trade, growth, costs = self.trade, self.growth, self.costs
        ratios = self.ratio(trade, growth, self.carried, costs, self.last)
        gross = trade.gross + trade.stake * costs.leverage * trade.side * (growth - 1)
        worth, ends = log_worth(ratios), np.flatnonzero(self.last & (trade.side != 0))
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
        )

    def _accrued(self, worth: NDArray) -> NDArray:
        """Each candle's part of a trade's running worth."""
        gains = worth.copy()
        gains[1:] -= worth[:-1] * ~self.first[1:]
        return gains
