"""What a bot needs of the program that it runs in: see `freqai/bot/host.py`."""

from datetime import datetime
from typing import Protocol

from freqai_ppo.data.pair import MarketSpec, PairData
from freqai_ppo.evaluation.wallet import Wallet
from freqai_ppo.walkforward.loop import Fit


class Host(Protocol):
    fit: Fit
    timeframe: str

    def whitelist(self) -> list[str]: ...
    def spec(self, pair: str) -> MarketSpec: ...
    def position(self, pair: str) -> int: ...
    def has_trades(self) -> bool: ...
    def wallet(self) -> Wallet: ...

    def is_late(self, closed: datetime) -> bool:
        """Whether it is too late to enter on the candle that closed then."""

    def load(self, spec: MarketSpec, start: datetime, end: datetime) -> PairData:
        """The candles that have closed by `end`, with their features."""

    def prices(self, spec: MarketSpec, start: datetime, end: datetime) -> PairData:
        """The same without features."""

    def keep_candles(self) -> None:
        """Note the newest, which the exchange may not serve again."""

    def store_candles(self) -> None:
        """Add those and the downloaded ones to the data folder, where enough have gathered."""

    def tell(self, text: str) -> None:
        """Send the user a message."""
