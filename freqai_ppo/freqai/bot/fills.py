"""freqtrade's filled orders, for a bot's account of itself."""

from collections.abc import Callable
from typing import Any

from freqtrade.enums import ExitType
from freqtrade.persistence import Order, Trade

from freqai_ppo.evaluation.activity import Fill
from freqai_ppo.market.table import LONG, SHORT

_SIGNALS = (ExitType.EXIT_SIGNAL, ExitType.PARTIAL_EXIT, ExitType.NONE)
FORCED = {"force_entry", *(kind.value for kind in ExitType if kind not in _SIGNALS)}


def noting_fills(own: Callable[..., None], note: Callable[[Fill], None]) -> Callable[..., None]:
    """Around a strategy's `order_filled`, which need not call its base's."""

    def order_filled(pair: str, trade: Trade, order: Order, **others: Any) -> None:
        try:
            if order.safe_filled:
                note(_fill_of(trade, order))
        finally:
            own(pair=pair, trade=trade, order=order, **others)

    return order_filled


def _fill_of(trade: Trade, order: Order) -> Fill:
    enters = order.ft_order_side == trade.entry_side
    kind = "entry" if enters and trade.nr_of_successful_entries <= 1 else "resize"
    kind = kind if enters or trade.is_open else "exit"
    return Fill(
        pair=trade.pair,
        order=str(order.order_id),
        time=int(order.order_date_utc.timestamp()),
        side=SHORT if trade.is_short else LONG,
        buys=enters != bool(trade.is_short),
        price=float(order.safe_price),
        kind=kind,
        tag=str((trade.exit_reason if kind == "exit" else order.ft_order_tag) or ""),
        profit=trade.close_profit_abs if kind == "exit" else None,
    )
