"""What a bot's strategy must know of freqtrade's loop, beside the candles."""

import time
from typing import NamedTuple

from freqtrade.persistence import Trade
from freqtrade.strategy import IStrategy
from sqlalchemy import select

from freqai_ppo.live.alerts import Alerts
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.text import markdown_escaped

QUIET = 600  # seconds without a decision, and at least a candle, before the user hears of it


class Held(NamedTuple):
    is_short: bool
    leverage: float


def open_trades() -> dict[str, Held]:
    """By pair. Loading whole trades, with their orders, is too slow for every pair and candle."""
    query = select(Trade.pair, Trade.is_short, Trade.leverage).where(Trade.is_open.is_(True))
    return {pair: Held(*rest) for pair, *rest in Trade.session.execute(query)}


def tell(strategy: IStrategy, text: str) -> None:
    markdown = strategy.config.get("telegram", {}).get("enabled")
    strategy.dp.send_msg(markdown_escaped(text) if markdown else text, always_send=True)


class Watch:
    def __init__(self) -> None:
        # freqtrade adds these to the loop's pair list, whether they are still listed or not.
        self.held: set[str] = set()
        self.put_off: set[str] = set()  # whose newest candle awaits its decision
        self._undecided: dict[str, float] = {}  # by pair, since when
        self._alerts: Alerts | None = None

    def begin_loop(self) -> None:
        self.held, self.put_off = set(open_trades()), set()

    def end_analysis(self, strategy: IStrategy) -> None:
        """If a pair's candles stop, or its strategy fails, freqtrade only logs it."""
        alerts = self._alerts = self._alerts or Alerts(lambda text: tell(strategy, text))
        now, step = time.time(), seconds_of(strategy.timeframe)
        for pair in {*self.held, *self._undecided}:
            frame, _ = strategy.dp.get_analyzed_dataframe(pair, strategy.timeframe)
            decided = len(frame) and frame["date"].iat[-1].timestamp() + 2 * step > now
            if decided or pair not in self.held:
                self._undecided.pop(pair, None)
                alerts.set(pair, None)
            elif now - self._undecided.setdefault(pair, now) >= max(step, QUIET):
                alerts.set(
                    pair,
                    f"{pair} has an open trade, and gets no decisions: its candles have stopped, "
                    "or the strategy fails on them, as the log says. Only its stop-loss can close "
                    "it. Mend the cause, or force its exit.",
                )
