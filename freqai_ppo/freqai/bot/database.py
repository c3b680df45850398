"""A bot's trades, as its database has them."""

import threading

from freqtrade.persistence import Trade
from freqtrade.strategy import IStrategy
from sqlalchemy import select

from freqai_ppo.evaluation.booked import BookedTrade
from freqai_ppo.freqai.wallet import booked_trade

_AT_ONCE = 500  # trades in one query


class TradeReader:
    """Reads the database's trades. Each is loaded whole only when one of its figures changes."""

    def __init__(self, strategy: IStrategy) -> None:
        self._strategy = strategy
        self._figures: dict[int, tuple] | None = None  # by id, as last read
        self._trades: dict[int, BookedTrade | None] = {}
        self.lock = threading.Lock()  # a forced exit fills in the thread that was asked for it

    def changed(self) -> list[BookedTrade] | None:
        """Return all trades, oldest first, or None if none has changed since the last call."""
        query = select(
            Trade.id,
            Trade.is_open,
            Trade.amount,
            Trade.close_profit_abs,
            Trade.funding_fees,
            Trade.fee_open,
            Trade.fee_close,
        )
        figures = {row[0]: tuple(row) for row in Trade.session.execute(query.order_by(Trade.id))}
        if figures == self._figures:
            return None
        known = self._figures or {}
        stale = [number for number, row in figures.items() if known.get(number) != row]
        for first in range(0, len(stale), _AT_ONCE):
            for trade in Trade.get_trades([Trade.id.in_(stale[first : first + _AT_ONCE])]):
                self._trades[trade.id] = booked_trade(trade, self._strategy)
        self._figures = figures
        return list(filter(None, map(self._trades.get, figures)))
