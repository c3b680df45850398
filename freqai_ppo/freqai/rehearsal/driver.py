"""Moving a bot's clock from the end of each loop to the next moment at which it could act."""

import math
import time
from collections.abc import Iterable

from freqtrade.freqtradebot import FreqtradeBot
from freqtrade.persistence import Trade
from freqtrade.strategy import IStrategy
from time_machine import Traveller

from freqai_ppo.freqai.bot.bot import Bot
from freqai_ppo.freqai.internals import drop_timed_jobs
from freqai_ppo.freqai.market import trading_mode
from freqai_ppo.freqai.rehearsal.moments import next_moment, watches_prices
from freqai_ppo.freqai.strategy import AgentStrategy
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.replay.feed import CandleFeed

FIRST_LOOP = 1  # seconds into a candle, as freqtrade times it
PATIENCE = 60  # seconds into a candle, for which a pair that is late gets more loops
_POLL = 0.005  # real seconds


class RehearsalOver(BaseException):
    """The last candle has been played. No `except Exception` of freqtrade's may catch it."""


class Driver:
    """Takes the place of the pause between a bot's loops.

    The clock stands still while the bot decides or trains, so the machine's speed changes no trade.
    """

    def __init__(self, feed: CandleFeed, clock: Traveller, candles: Iterable[int]) -> None:
        """`candles` are the Unix times of their opens. The clock stands within the first."""
        self.feed = feed
        self.clock = clock
        self._candles = iter(candles)
        self.opened = next(self._candles)  # the candle that is forming
        self._orders: dict[int, int] = {}  # by open trade, how many it had after the last loop

    def pause(self, bot: FreqtradeBot, seconds: float) -> None:
        """Move the clock on, where freqtrade would sleep for these seconds."""
        strategy = bot.strategy
        assert isinstance(strategy, AgentStrategy)
        if self.await_work(strategy.freqai.bot):
            return  # the next loop collects its decisions
        drop_timed_jobs(bot)  # after a jump, each half hour's would run
        trades = Trade.get_open_trades()
        closes = self.opened + seconds_of(strategy.timeframe)
        if self._goes_on(strategy, trades):
            moment = time.time() + seconds
        else:
            moment = self.moment_within(bot, trades, closes)
        if moment < closes:
            self.clock.move_to(moment)
        else:
            self.next_candle(bot, closes)

    def await_work(self, model_bot: Bot) -> bool:
        """Wait in real time for decisions and trainings. Return whether there were decisions."""
        if model_bot.await_decisions():
            return True
        while model_bot.trader and model_bot.trader.scheduler.due():
            time.sleep(_POLL)
        return False

    def moment_within(self, bot: FreqtradeBot, trades: list[Trade], closes: int) -> float:
        """Return the next Unix time at which any of these trades could change. It may be never."""
        kind = trading_mode(bot.config)
        moments = [math.inf]
        for trade in trades:
            path = self.feed.path(symbol_of(bot, trade.pair), kind, self.opened, closes)
            moments.append(next_moment(trade, path, bot.strategy))
        return min(moments)

    def next_candle(self, bot: FreqtradeBot, closes: int) -> None:
        """End the candle that closes at this Unix time, and go to the next one's first loop."""
        # A retrain that has waited for a late pair, or has failed, is due again by now.
        self.clock.move_to(max(closes - FIRST_LOOP, time.time()))
        self.await_work(bot.strategy.freqai.bot)  # type: ignore[attr-defined]
        self.end_candle(bot)
        following = next(self._candles, None)
        if following is None:
            raise RehearsalOver
        last_open = self.opened
        self.opened = following
        self.clock.move_to(following + FIRST_LOOP)
        self._set_price_steps(bot)
        if self._needs_funding(bot, last_open):
            bot.update_funding_fees()

    def end_candle(self, bot: FreqtradeBot) -> None:
        """Do nothing. A subclass notes here what the bot has made of the candle."""

    def _goes_on(self, strategy: AgentStrategy, trades: list[Trade]) -> bool:
        """Say whether the loop has left something for the next, as a reversal's entry."""
        before = self._orders
        self._orders = {trade.id: len(trade.orders) for trade in trades}
        state = strategy.freqai.bot.loop_state
        has_closed_any = bool(state.held.keys() - {trade.pair for trade in trades})
        may_react = self._orders != before and watches_prices(strategy)
        is_waiting = state.is_waiting and time.time() < self.opened + PATIENCE
        return has_closed_any or may_react or is_waiting

    def _set_price_steps(self, bot: FreqtradeBot) -> None:
        """Give each pair the price step that the backtester infers, since stops round to it."""
        kind = trading_mode(bot.config)
        step = seconds_of(bot.strategy.timeframe)
        for pair in bot.active_pair_whitelist:
            tick = self.feed.tick(symbol_of(bot, pair), kind, step)
            if tick:
                bot.exchange.markets[pair]["precision"]["price"] = tick

    def _needs_funding(self, bot: FreqtradeBot, since: int) -> bool:
        """Say whether an exit may depend on a payment after this Unix time.

        Summing up funding is slow, and freqtrade does it anyway for a trade that closes.
        """
        strategy: IStrategy = bot.strategy
        if not (strategy.minimal_roi or watches_prices(strategy)):
            return False
        symbols = (symbol_of(bot, pair) for pair in bot.active_pair_whitelist)
        return any((self.feed.funding(symbol)[-1:, 0] > since).any() for symbol in symbols)


def symbol_of(bot: FreqtradeBot, pair: str) -> str:
    """Return the exchange's name of a pair."""
    return bot.exchange.markets[pair]["id"]
