"""What freqtrade books when a trade grows and shrinks. Amounts are for a full stake of one."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.ledger import UNREWARDED, Ledger, accrued, log_worth
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.sized_table import positions_of, settle_sized, steps_of


@dataclass
class _Trade:
    side: int
    stop: float  # a price. It follows the mean entry price, but only ever tightens.
    coins: float = 0.0
    entry: float = 0.0  # the mean price
    cash: float = 0.0  # from its orders, before fees
    traded: float = 0.0  # their value
    funding: float = 0.0  # paid up to its last order
    funded_to: float = 0.0  # `Prices.paid_before` at that order

    def order(self, coins: float, price: float, paid_before: float, paid_through: float) -> None:
        self.funding += self.side * self.coins * (paid_through - self.funded_to)
        self.funded_to = paid_before
        if coins > 0:
            self.entry = (self.entry * self.coins + price * coins) / (self.coins + coins)
        self.coins += coins
        self.cash -= self.side * coins * price
        self.traded += abs(coins) * price

    def profit(self, price: float, paid_through: float, fee: float) -> tuple[float, ...]:
        """If it closed now: gross, then fees so far, the exit's fee and funding."""
        funding = self.funding + self.side * self.coins * (paid_through - self.funded_to)
        value = self.coins * price
        return self.cash + self.side * value, fee * self.traded, fee * value, funding


def play_sized(table: NDArray, prices: Prices, costs: Costs) -> Ledger:
    """As `play`. A trade's ratio is its profit over the full stake."""
    levels = table.shape[1] // 2
    # By candle and signed size: a negative one counts from the end of its row.
    held = positions_of(np.r_[0 : levels + 1, -levels:0])
    choices = steps_of(settle_sized(table[:-UNREWARDED]))[:, held].tolist()
    opens, highs, lows = prices.opens.tolist(), prices.highs.tolist(), prices.lows.tolist()
    before, through = prices.paid_before.tolist(), prices.paid_through.tolist()

    sizes, first = np.zeros(len(choices), int), np.zeros(len(choices), bool)
    profits = np.zeros((len(choices), 4))
    size, trade = 0, _Trade(0, 0.0)
    for step, row in enumerate(choices):
        candle, target = step + 1, row[size]
        if target * size <= 0:
            first[step], size = True, 0
            side = (target > 0) - (target < 0)
            trade = _Trade(side, -side * np.inf)
        if not target:
            continue
        side, price = trade.side, opens[candle]
        if target != size:
            more = abs(target) - abs(size)
            each = costs.leverage / levels / price if more > 0 else trade.coins / abs(size)
            trade.order(more * each, price, before[candle], through[candle])
            trade.stop = side * max(side * trade.stop, side * trade.entry * (1 - side * costs.stop))
        sizes[step] = size = target

        worst, best = (lows[candle], highs[candle])[::side]
        liquidation = trade.entry * (1 - side * costs.liquidation[side < 0])
        level = trade.stop if side * (trade.stop - worst) >= 0 else liquidation
        if side * (level - worst) >= 0:
            size, price = 0, price if side * (level - best) > 0 else level
        else:
            candle, price = candle + 1, opens[candle + 1]
        profits[step] = trade.profit(price, through[candle], costs.per_order)

    last = np.append(first[1:], True)[: len(first)]
    gross, fees, exit_fee, funding = profits.T
    ratios = gross - fees - exit_fee * last - funding
    ends = np.flatnonzero(last & (sizes != 0))
    return Ledger(
        positions=positions_of(sizes),
        exposure=sizes / levels,
        returns=accrued(log_worth(ratios), first),
        gross=accrued(log_worth(gross), first),
        funding=float((log_worth(ratios) - log_worth(ratios + funding))[ends].sum()),
        entries=np.flatnonzero(first & (sizes != 0)),
        exits=ends + 1,
        ratios=ratios[ends],
    )
