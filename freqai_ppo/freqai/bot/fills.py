"""freqtrade's filled orders, for a bot's account of itself."""

from collections.abc import Callable
from typing import Any

from freqtrade.enums import ExitType
from freqtrade.persistence import Order, Trade

from freqai_ppo.evaluation.bot_activity import Fill
from freqai_ppo.market.table import LONG, SHORT

_BY_SIGNAL = (ExitType.EXIT_SIGNAL, ExitType.PARTIAL_EXIT, ExitType.NONE)
# The tags of orders that no signal made
FORCED = {"force_entry", *(kind.value for kind in ExitType if kind not in _BY_SIGNAL)}


def noting_fills(
    callback: Callable[..., None], note: Callable[[Fill, Trade], None]
) -> Callable[..., None]:
    """Return a strategy's `order_filled`, wrapped so that `note` hears of each fill first.

    An override would not do, since a user's `order_filled` need not call its base's.
    """

    def order_filled(pair: str, trade: Trade, order: Order, **others: Any) -> None:
        try:
            if order.safe_filled:
                note(_fill_of(trade, order), trade)
        finally:
            callback(pair=pair, trade=trade, order=order, **others)

    return order_filled


def _fill_of(trade: Trade, order: Order) -> Fill:
    """Describe an order that has just filled. It is a resize unless it opens or ends its trade."""
    adds = order.ft_order_side == trade.entry_side
    if adds:
        kind = "entry" if trade.nr_of_successful_entries <= 1 else "resize"
    else:
        kind = "resize" if trade.is_open else "exit"
    tag = trade.exit_reason if kind == "exit" else order.ft_order_tag
    return Fill(
        pair=trade.pair,
        order=str(order.order_id),
        time=int(order.order_date_utc.timestamp()),
        side=SHORT if trade.is_short else LONG,
        buys=adds != bool(trade.is_short),
        price=float(order.safe_price),
        kind=kind,
        tag=str(tag or ""),
        profit=trade.close_profit_abs if kind == "exit" else None,
    )
