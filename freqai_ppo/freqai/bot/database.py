"""A bot's trades, as its database has them."""

from freqtrade.persistence import Trade
from freqtrade.strategy import IStrategy
from sqlalchemy import select

from freqai_ppo.evaluation.booked import BookedTrade
from freqai_ppo.freqai.wallet import booked_trade

# The columns by which a change to a trade shows
_FIGURES = ("id", "is_open", "amount", "close_profit_abs", "funding_fees", "fee_open", "fee_close")
_AT_ONCE = 500  # trades in one query


class TradeReader:
    """Reads the database's trades. Each is loaded whole only when one of its figures changes."""

    def __init__(self, strategy: IStrategy) -> None:
        self._strategy = strategy
        # By id. The figures are those of the object that was read, which can lag the database.
        self._figures: dict[int, tuple] = {}
        self._trades: dict[int, BookedTrade | None] = {}

    @property
    def trades(self) -> list[BookedTrade]:
        """All that have had a fill, oldest first."""
        return list(filter(None, map(self._trades.get, sorted(self._figures))))

    def refresh(self) -> bool:
        """Read the trades that have changed, and return whether any has."""
        query = select(*(getattr(Trade, name) for name in _FIGURES))
        stored = {row[0]: tuple(row) for row in Trade.session.execute(query)}
        if stored == self._figures:
            return False
        stale = [number for number, row in stored.items() if self._figures.get(number) != row]
        self._figures = {number: self._figures[number] for number in stored.keys() & self._figures}
        for first in range(0, len(stale), _AT_ONCE):
            for trade in Trade.get_trades([Trade.id.in_(stale[first : first + _AT_ONCE])]):
                self.read(trade)
        return True

    def read(self, trade: Trade) -> None:
        """Take a trade as this object has it, even before freqtrade has committed that."""
        self._trades[trade.id] = booked_trade(trade, self._strategy)
        self._figures[trade.id] = tuple(getattr(trade, name) for name in _FIGURES)
