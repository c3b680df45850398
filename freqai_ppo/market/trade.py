"""The rules for one trade on one candle, as freqtrade's backtester applies them.

They are written here alone. The ledger, the environments and the exact rewards all call `fill`,
then `hold`, and then read `profit_ratio`, from loops that Numba compiles.

A trade, a candle and the terms are NumPy records, which compiled code reads and writes by
attribute. To add a way for a trade to end, give `TERMS` its setting and `TRADE` its state, and
test for it in `hold`.
"""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.prices import Costs, Prices

# A gap can cost a trade more than its stake, and a log return needs something to be left.
RUIN = 0.001

CANDLE = np.dtype(
    [
        ("open", float),
        ("high", float),
        ("low", float),
        # The funding that a long has paid for each coin since the first candle
        ("paid_before", float),  # without a payment that falls on this very open
        ("paid_through", float),  # with it
        ("weight", float),  # multiplies the exposure of an order at this open
    ]
)
TERMS = np.dtype(
    [
        ("per_order", float),  # the fee and the slippage, as a share of an order's value
        ("leverage", float),
        # The adverse price moves that end a trade, as shares of its entry price
        ("stop", float),
        ("long_liquidation", float),
        ("short_liquidation", float),
        ("sized", bool),  # whether profit ratios are over the full stake
    ],
    align=True,
)
TRADE = np.dtype(
    [
        # Set by `fill`
        ("side", float),  # 1 long, -1 short, 0 while there is no trade
        ("stake", float),  # its share of the full stake
        ("entry", float),  # its mean price
        ("stop", float),  # the adverse move from there that fires the stop-loss
        ("paid_at_order", float),  # the candle's `paid_before`, at its last order
        # What its changes of size have made final, in full stakes
        ("realised", float),  # before fees and funding
        ("fees", float),
        ("funding", float),
        # Set by `hold`
        ("age", np.int64),  # the candles that it has been held through
        ("growth", float),  # the price that it is valued at, over `entry`
        ("carried", float),  # a long's funding since its last order, over `entry`
        ("forced", bool),  # whether a stop-loss or a liquidation has ended it
    ],
    align=True,
)

# Only compiled loops can call these functions. Their arithmetic keeps the order that is written,
# since a price that just touches a stop must fire it as it does in freqtrade.
_rule = numba.njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True)


def candle_records(prices: Prices) -> NDArray:
    """Return the prices as an array of `CANDLE`: (candles,)."""
    candles = np.empty(len(prices.opens), CANDLE)
    candles["open"] = prices.opens
    candles["high"] = prices.highs
    candles["low"] = prices.lows
    candles["paid_before"] = prices.paid_through - prices.funding[:, 1]
    candles["paid_through"] = prices.paid_through
    candles["weight"] = 1
    return candles


def terms_record(costs: Costs, *, sized: bool) -> NDArray:
    """Return the costs as an array of one `TERMS`."""
    fields = (costs.per_order, costs.leverage, costs.stop, *costs.liquidation, sized)
    return np.array([fields], TERMS)


@_rule
def is_kept(trade: Any, exposure: float) -> bool:
    """Say whether this target exposure lets the trade go on, at any size."""
    return trade.side * exposure > 0


@_rule
def fill(trade: Any, exposure: float, candle: Any, terms: Any) -> None:
    """Bring the trade to this exposure, which is not zero, at the candle's open.

    A trade on the other side is overwritten, so the caller books its profit first.
    """
    stake = abs(exposure) * candle.weight
    if not is_kept(trade, exposure):
        _open(trade, np.sign(exposure), stake, candle, terms)
    elif stake != trade.stake:
        _resize(trade, stake, candle, terms)


@_rule
def _open(trade: Any, side: float, stake: float, candle: Any, terms: Any) -> None:
    trade.side = side
    trade.stake = stake
    trade.entry = candle.open
    trade.stop = terms.stop
    # freqtrade charges a payment at the moment of entry, as well as one at that of exit.
    trade.paid_at_order = candle.paid_before
    trade.realised = 0.0
    trade.fees = 0.0
    trade.funding = 0.0
    trade.age = 0


@_rule
def _resize(trade: Any, stake: float, candle: Any, terms: Any) -> None:
    """Add to the trade, or close a part of it, at the candle's open."""
    side = trade.side
    growth = candle.open / trade.entry
    carried = (candle.paid_through - trade.paid_at_order) / trade.entry
    sold = max(trade.stake - stake, 0.0)
    trade.realised += terms.leverage * sold * side * (growth - 1)
    trade.fees += terms.leverage * sold * terms.per_order * (1 + growth)
    trade.funding += terms.leverage * trade.stake * side * carried
    trade.paid_at_order = candle.paid_before

    kept = trade.stake - sold
    mean_price = stake / (kept / trade.entry + (stake - kept) / candle.open)
    stop_price = trade.entry * (1 - side * trade.stop)
    # The stop follows the mean price, but it only tightens.
    trade.stop = min(side * (1 - stop_price / mean_price), terms.stop)
    trade.entry = mean_price
    trade.stake = stake


@_rule
def hold(trade: Any, candle: Any, following: Any, terms: Any) -> None:
    """Hold the trade through a candle, and value it at the next open or where it is forced out."""
    side = trade.side
    if side > 0:
        worst = candle.low
        best = candle.high
        liquidation = terms.long_liquidation
    else:
        worst = candle.high
        best = candle.low
        liquidation = terms.short_liquidation
    adverse = side * (1 - worst / trade.entry)

    trade.age += 1
    trade.forced = adverse >= min(trade.stop, liquidation)
    if trade.forced:
        # The backtester prefers the stop, and fills a candle that lies wholly past it at its open.
        move = trade.stop if adverse >= trade.stop else liquidation
        trade.growth = 1 - side * move
        if side * (trade.growth - best / trade.entry) > 0:
            trade.growth = candle.open / trade.entry
        paid = candle.paid_through
    else:
        trade.growth = following.open / trade.entry
        paid = following.paid_through
    trade.carried = (paid - trade.paid_at_order) / trade.entry


@_rule
def profit_ratio(trade: Any, terms: Any, closed: bool) -> float:
    """Return freqtrade's profit ratio. A trade that is not closed has yet to pay its exit fee."""
    return _ratio(trade, terms, closed, trade.carried, trade.funding)


@_rule
def unfunded_ratio(trade: Any, terms: Any) -> float:
    """Return the profit ratio that the closed trade would have without funding."""
    return _ratio(trade, terms, True, 0.0, 0.0)


@_rule
def gross_ratio(trade: Any, terms: Any) -> float:
    """Return the trade's profit before fees and funding, in full stakes."""
    return trade.realised + trade.stake * terms.leverage * trade.side * (trade.growth - 1)


@_rule
def _ratio(trade: Any, terms: Any, closed: bool, carried: float, funding: float) -> float:
    """Return the profit over the stake and its fee, or for a sized trade over the full stake."""
    fee = trade.side * terms.per_order
    proceeds = trade.growth * (1 - fee) if closed else trade.growth
    ratio = terms.leverage * trade.side * ((proceeds - carried) / (1 + fee) - 1)
    if terms.sized:
        return trade.realised - trade.fees - funding + trade.stake * (1 + fee) * ratio
    return ratio


@_rule
def worth_of(ratio: float) -> float:
    """Return the factor by which a stake has grown at this profit ratio. It is above zero."""
    return max(1 + ratio, RUIN)
