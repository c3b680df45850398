"""What a bot needs of the program that it runs in. `freqai/bot/host.py` has freqtrade's."""

from datetime import datetime
from typing import Protocol

from freqai_ppo.agent.agent import Agent
from freqai_ppo.data.pair import MarketSpec, PairData
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.market.wallet import Wallet
from freqai_ppo.walkforward.loop import Fit


class Host(Protocol):
    """The pairs, trades, candles and messages of a running bot. Any thread may call it."""

    fit: Fit
    timeframe: str
    rules: str  # a digest of the strategy's signals and callbacks
    has_code_rules: bool  # whether it has any that paper trades cannot know
    may_be_resumed: bool  # if not, what a restart would need is saved only once a day

    def whitelist(self) -> list[str]:
        """Return the pairs that the bot trades at present."""

    def spec(self, pair: str) -> MarketSpec:
        """Return a pair's timeframe, sides and costs."""

    def position(self, pair: str) -> int:
        """Return the side of the pair's open trade: FLAT, LONG or SHORT."""

    def has_trades(self) -> bool:
        """Return whether any trade is open."""

    def wallet(self) -> Wallet:
        """Return the balance, stake and slots by which trades are booked."""

    def is_late(self, closed: datetime) -> bool:
        """Return whether it is too late to enter on the candle that closed at this time."""

    def load(self, spec: MarketSpec, start: datetime, end: datetime) -> PairData:
        """Return a pair's candles that have closed by `end`, with their features."""

    def prices(self, spec: MarketSpec, start: datetime, end: datetime) -> PairData:
        """Return a pair's candles that have closed by `end`, without features."""

    def with_signals(self, window: OutOfSample, agent: Agent) -> OutOfSample:
        """Return a window with the signals that the strategy makes of this agent's predictions."""

    def keep_candles(self) -> None:
        """Log the newest candles, which the exchange may not serve again."""

    def store_candles(self) -> None:
        """Add the logged candles to the data folder, where enough have gathered."""

    def tell(self, text: str) -> None:
        """Send the user a message."""
