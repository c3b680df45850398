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

from freqai_ppo.market.exits import MOST_ROI_STEPS
from freqai_ppo.market.prices import Costs, Prices

# A gap can cost a trade more than its stake, and a log return needs something to be left.
RUIN = 0.001
# What can force a trade out, by the values of `TRADE`'s field `forced`, in freqtrade's words
REASONS = ("", "stop_loss", "liquidation", "roi", "trailing_stop_loss")
NOT_FORCED, STOP_LOSS, LIQUIDATION, ROI, TRAILING_STOP = range(len(REASONS))

CANDLE = np.dtype(
    [
        ("open", float),
        ("high", float),
        ("low", float),
        # The funding that a long has paid for each coin since the first candle
        ("paid_before", float),  # without a payment that falls on this very open
        ("paid_through", float),  # with it
        ("weight", float),  # multiplies the exposure of an order at this open
        ("ticks", float),  # the price steps that make 1. With 0, no price is rounded.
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
        # The ROI table and the trailing stop, which see the fee and not the slippage
        ("fee", float),
        ("candle_minutes", float),
        ("roi_steps", np.int64),
        ("roi_minutes", float, MOST_ROI_STEPS),
        ("roi_ratios", float, MOST_ROI_STEPS),
        ("ignore_roi_if_entry_signal", bool),
        ("trails", bool),
        ("sees_best_price", bool),  # as in `Costs`
        ("trails_only_past_offset", bool),
        ("trailing_offset", float),  # a profit ratio
        ("trailing_positive", float),  # a price move, as `stop` is; or NaN
        ("order_timeout", float),  # minutes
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
        ("liquidation", float),  # and the one that liquidates it
        ("distance", float),  # of the stop, from the price that last moved it
        ("trailed", bool),  # whether the stop has moved
        ("ticks", float),  # its first candle's
        ("paid_at_order", float),  # the candle's `paid_before`, at its last order
        # What its changes of size have made final, in full stakes
        ("realised", float),  # before fees and funding
        ("fees", float),
        ("funding", float),
        # Set by `hold`
        ("age", np.int64),  # the candles that it has been held through
        ("growth", float),  # the price that it is valued at, over `entry`
        ("carried", float),  # a long's funding since its last order, over `entry`
        ("forced", np.int8),  # which of REASONS has ended it
        ("resting", float),  # the price of an exit order that has not filled, or 0
    ],
    align=True,
)

# Only compiled loops can call these functions. Their arithmetic keeps the order that is written,
# since a price that just touches a stop must fire it as it does in freqtrade.
rule = numba.njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True)


def candle_records(prices: Prices) -> NDArray:
    """Return the prices as an array of `CANDLE`: (candles,)."""
    candles = np.empty(len(prices.opens), CANDLE)
    candles["open"] = prices.opens
    candles["high"] = prices.highs
    candles["low"] = prices.lows
    candles["paid_before"] = prices.paid_through - prices.funding[:, 1]
    candles["paid_through"] = prices.paid_through
    candles["weight"] = 1
    candles["ticks"] = 0
    return candles


def terms_record(costs: Costs, *, sized: bool) -> NDArray:
    """Return the costs as an array of one `TERMS`."""
    terms = np.zeros(1, TERMS)
    terms["per_order"] = costs.per_order
    terms["leverage"] = costs.leverage
    terms["stop"] = costs.stop
    terms["long_liquidation"], terms["short_liquidation"] = costs.liquidation
    terms["sized"] = sized
    terms["fee"] = costs.fee
    exits = costs.exits
    if not exits:
        return terms
    terms["candle_minutes"] = exits.candle_minutes
    terms["roi_steps"] = len(exits.roi)
    terms["roi_minutes"][0, : len(exits.roi)] = [minutes for minutes, _ in exits.roi]
    terms["roi_ratios"][0, : len(exits.roi)] = [ratio for _, ratio in exits.roi]
    terms["ignore_roi_if_entry_signal"] = exits.ignore_roi_if_entry_signal
    trailing = exits.trailing
    if trailing:
        positive = np.nan if trailing.positive is None else trailing.positive
        timeout = np.inf if trailing.order_timeout is None else trailing.order_timeout
        terms["trails"] = True
        terms["sees_best_price"] = costs.sees_best_price
        terms["trails_only_past_offset"] = trailing.only_offset_is_reached
        terms["trailing_offset"] = trailing.offset
        terms["trailing_positive"] = abs(positive / costs.leverage)
        terms["order_timeout"] = timeout
    return terms


@rule
def is_kept(trade: Any, exposure: float) -> bool:
    """Say whether this target exposure lets the trade go on, at any size."""
    return trade.side * exposure > 0


@rule
def fill(trade: Any, exposure: float, candle: Any, terms: Any) -> None:
    """Bring the trade to this exposure, which is not zero, at the candle's open.

    A trade on the other side is overwritten, so the caller books its profit first.
    """
    stake = abs(exposure) * candle.weight
    if not is_kept(trade, exposure):
        _open(trade, np.sign(exposure), stake, candle, terms)
    elif stake != trade.stake:
        _resize(trade, stake, candle, terms)


@rule
def _open(trade: Any, side: float, stake: float, candle: Any, terms: Any) -> None:
    trade.side = side
    trade.stake = stake
    trade.entry = candle.open
    trade.ticks = candle.ticks
    trade.stop = terms.stop
    trade.liquidation = terms.long_liquidation if side > 0 else terms.short_liquidation
    if trade.ticks:
        trade.stop = _stop_behind(trade, trade.entry, terms.stop)
        price = _rounded(trade, trade.entry * (1 - side * trade.liquidation))
        trade.liquidation = side * (1 - price / trade.entry)
    trade.distance = terms.stop
    trade.trailed = False
    trade.resting = 0.0
    # freqtrade charges a payment at the moment of entry, as well as one at that of exit.
    trade.paid_at_order = candle.paid_before
    trade.realised = 0.0
    trade.fees = 0.0
    trade.funding = 0.0
    trade.age = 0


@rule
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
    trade.stop = side * (1 - stop_price / mean_price)
    trade.entry = mean_price
    trade.stake = stake
    # The stop follows the mean price, but it only tightens.
    trade.stop = min(trade.stop, _stop_behind(trade, mean_price, trade.distance))


@rule
def hold(trade: Any, candle: Any, following: Any, terms: Any, is_wanted: bool) -> None:
    """Hold the trade through a candle, and value it at the next open or where it is forced out.

    `is_wanted` says whether the candle has an entry signal on the trade's side.
    """
    side = trade.side
    worst = candle.low if side > 0 else candle.high
    best = candle.high if side > 0 else candle.low
    adverse = side * (1 - worst / trade.entry)
    # The backtester takes the best price to come first, unless the old stop is hit anyway.
    has_hit_old_stop = adverse >= trade.stop
    if terms.trails and not has_hit_old_stop:
        _trail(trade, best, candle, terms)

    is_stopped = adverse >= trade.stop
    reaches_roi = False
    if terms.roi_steps and not (is_wanted and terms.ignore_roi_if_entry_signal):
        step = _roi_step(trade, terms)
        reaches_roi = step >= 0 and _seen_ratio(trade, best, candle, terms) > terms.roi_ratios[step]

    trade.forced = NOT_FORCED
    if is_stopped and not trade.trailed:
        _stop_out(trade, STOP_LOSS, trade.stop, best, candle)
    elif adverse >= trade.liquidation and not is_stopped:
        _stop_out(trade, LIQUIDATION, trade.liquidation, best, candle)
    elif reaches_roi:
        trade.forced = ROI
        trade.growth = _rounded(trade, _roi_price(trade, candle, terms)) / trade.entry
    elif is_stopped and trade.age:
        _stop_out(trade, TRAILING_STOP, trade.stop, best, candle)
        if not (has_hit_old_stop or terms.sees_best_price):
            # Only the candle's end shows that it has fired. Selling there gains nothing on noise.
            trade.growth = following.open / trade.entry
    elif is_stopped or trade.resting:
        _try_early_trailing_exit(trade, worst, best, terms)

    trade.age += 1
    if trade.forced:
        paid = candle.paid_through
    else:
        trade.growth = following.open / trade.entry
        paid = following.paid_through
    trade.carried = (paid - trade.paid_at_order) / trade.entry


@rule
def sell_at_open(trade: Any, candle: Any) -> None:
    """Value a trade that a signal ends, after `hold` has brought it to this candle."""
    trade.growth = _rounded(trade, candle.open) / trade.entry


@rule
def _stop_out(trade: Any, reason: int, move: float, best: float, candle: Any) -> None:
    """End the trade at this adverse move, or at the open if the candle lies wholly past it."""
    trade.forced = reason
    trade.growth = 1 - trade.side * move
    if move < trade.side * (1 - best / trade.entry):
        trade.growth = _rounded(trade, candle.open) / trade.entry


@rule
def _trail(trade: Any, best: float, candle: Any, terms: Any) -> None:
    """Draw the stop behind the candle's best price, if that tightens it."""
    profit = _seen_ratio(trade, best, candle, terms)
    if terms.trails_only_past_offset and profit < terms.trailing_offset:
        return
    is_past_offset = profit > terms.trailing_offset and not np.isnan(terms.trailing_positive)
    distance = terms.trailing_positive if is_past_offset else terms.stop
    stop = _stop_behind(trade, best, distance)
    if stop < trade.stop:
        trade.stop = stop
        trade.distance = distance
        trade.trailed = True


@rule
def _try_early_trailing_exit(trade: Any, worst: float, best: float, terms: Any) -> None:
    """Order an exit for a trailing stop that fires on the entry's candle, and see if it fills.

    There the backtester takes the price to go just far enough to move the stop, and then to turn.
    It reckons that without the leverage, so the order can lie past the candle, and rest.
    """
    side = trade.side
    if not trade.age:
        growth = 1 - side * trade.distance
        if terms.trails_only_past_offset and terms.trailing_positive > 0:
            growth = 1 + side * abs(terms.trailing_offset) - side * terms.trailing_positive
        trade.resting = _rounded(trade, side * max(side * trade.entry * growth, side * worst))
    elif trade.age * terms.candle_minutes >= terms.order_timeout:
        trade.resting = 0.0
    if min(worst, best) <= trade.resting <= max(worst, best):
        trade.forced = TRAILING_STOP
        trade.growth = trade.resting / trade.entry


@rule
def _roi_step(trade: Any, terms: Any) -> int:
    """Return the step of the ROI table that holds at the trade's age, or -1 before the first."""
    step = terms.roi_steps - 1
    while step >= 0 and terms.roi_minutes[step] > trade.age * terms.candle_minutes:
        step -= 1
    return step


@rule
def _roi_price(trade: Any, candle: Any, terms: Any) -> float:
    """Return the price at which the backtester fills an exit by the ROI table."""
    side = trade.side
    step = _roi_step(trade, terms)
    ratio = terms.roi_ratios[step]
    minutes = terms.roi_minutes[step]
    if ratio == -1 and minutes % terms.candle_minutes == 0:  # an exit by time alone
        return candle.open
    fee = side * terms.fee
    proceeds = (1 + side * ratio / terms.leverage) * (1 + fee) + _all_funding(trade, candle, terms)
    price = trade.entry * proceeds / (1 - fee)
    begins_here = trade.age > 0 and minutes == trade.age * terms.candle_minutes
    if begins_here and side * (candle.open - price) > 0:
        return candle.open
    return min(max(price, candle.low), candle.high)


@rule
def _seen_ratio(trade: Any, price: float, candle: Any, terms: Any) -> float:
    """Return the profit ratio at a price within the candle, as freqtrade's exits see it."""
    fee = trade.side * terms.fee
    proceeds = price / trade.entry * (1 - fee) - _all_funding(trade, candle, terms)
    ratio = terms.leverage * trade.side * (proceeds / (1 + fee) - 1)
    return np.rint(1e8 * ratio) / 1e8


@rule
def _all_funding(trade: Any, candle: Any, terms: Any) -> float:
    """Return a long's funding from the trade's start through this open, over its present value."""
    before_last_order = trade.funding / (terms.leverage * trade.stake * trade.side)
    return before_last_order + (candle.paid_through - trade.paid_at_order) / trade.entry


@rule
def _stop_behind(trade: Any, price: float, distance: float) -> float:
    """Return the adverse move of a stop at this distance from a price, rounded to be tighter."""
    side = trade.side
    if not trade.ticks and price == trade.entry:
        return distance
    stop_price = price * (1 - side * distance)
    rounded = _rounded(trade, stop_price)
    if side * (rounded - stop_price) < 0:
        rounded = _rounded(trade, rounded + side / trade.ticks)
    return side * (1 - rounded / trade.entry)


@rule
def _rounded(trade: Any, price: float) -> float:
    """Return the nearest price step. From halfway, that is the higher."""
    if not trade.ticks:
        return price
    below = np.floor(price * trade.ticks)
    return (below + 1 if price >= (below + 0.5) / trade.ticks else below) / trade.ticks


@rule
def profit_ratio(trade: Any, terms: Any, closed: bool) -> float:
    """Return freqtrade's profit ratio. A trade that is not closed has yet to pay its exit fee."""
    return _ratio(trade, terms, closed, trade.carried, trade.funding)


@rule
def unfunded_ratio(trade: Any, terms: Any) -> float:
    """Return the profit ratio that the closed trade would have without funding."""
    return _ratio(trade, terms, True, 0.0, 0.0)


@rule
def gross_ratio(trade: Any, terms: Any) -> float:
    """Return the trade's profit before fees and funding, in full stakes."""
    return trade.realised + trade.stake * terms.leverage * trade.side * (trade.growth - 1)


@rule
def _ratio(trade: Any, terms: Any, closed: bool, carried: float, funding: float) -> float:
    """Return the profit over the stake and its fee, or for a sized trade over the full stake."""
    fee = trade.side * terms.per_order
    proceeds = trade.growth * (1 - fee) if closed else trade.growth
    ratio = terms.leverage * trade.side * ((proceeds - carried) / (1 + fee) - 1)
    if terms.sized:
        return trade.realised - trade.fees - funding + trade.stake * (1 + fee) * ratio
    return ratio


@rule
def worth_of(ratio: float) -> float:
    """Return the factor by which a stake has grown at this profit ratio. It is above zero."""
    return max(1 + ratio, RUIN)
