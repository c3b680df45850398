"""When, within a candle, a bot's loop could change an open trade."""

import math
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from freqtrade.persistence import Trade
from freqtrade.strategy import IStrategy

from freqai_ppo.freqai.users_code import is_users
from freqai_ppo.replay.path import PricePath

_INSTANT = 0.001  # seconds: the least by which the clock moves


def watches_prices(strategy: IStrategy) -> bool:
    """Say whether the strategy can act at prices that are not known beforehand."""
    adjusts = strategy.position_adjustment_enable and is_users(strategy.adjust_trade_position)
    return bool(
        strategy.trailing_stop
        or strategy.use_custom_stoploss
        or strategy.use_custom_roi
        or strategy.exit_profit_only
        or adjusts
        or is_users(strategy.custom_exit)
        or is_users(strategy.confirm_trade_exit)
    )


def next_moment(trade: Trade, path: PricePath, strategy: IStrategy) -> float:
    """Return the next Unix time at which this trade needs a loop, on its price's way ahead."""
    now = time.time()
    moments = [path.next_time_at(level, now) for level in _levels(trade, strategy) if level]
    moments += [moment for moment in _deadlines(trade, strategy) if moment > now]
    if watches_prices(strategy):
        moments.append(path.next_extreme(now))
    return min(moments, default=math.inf)


def _levels(trade: Trade, strategy: IStrategy) -> Iterator[float | None]:
    """Yield the prices at which an order fills, or the bot places one."""
    for order in trade.open_orders:
        yield order.safe_price
    if not trade.has_open_position:
        return
    yield trade.stop_loss
    yield trade.liquidation_price
    now = datetime.now(UTC)
    minutes = (now - trade.open_date_utc) // timedelta(minutes=1)
    _, ratio = strategy.min_roi_reached_entry(trade, minutes, now)
    if ratio is not None:
        yield trade.calc_close_rate_for_roi(ratio)


def _deadlines(trade: Trade, strategy: IStrategy) -> Iterator[float]:
    """Yield the Unix times at which a step of the ROI table begins, or an order times out."""
    for minutes in strategy.minimal_roi:
        yield trade.open_date_utc.timestamp() + 60 * minutes + _INSTANT
    timeouts = strategy.config.get("unfilledtimeout") or {}
    unit = 1 if timeouts.get("unit") == "seconds" else 60
    for order in trade.open_orders:
        timeout = timeouts.get("entry" if order.ft_order_side == trade.entry_side else "exit")
        if timeout is not None:
            yield order.order_date_utc.timestamp() + unit * timeout + _INSTANT
