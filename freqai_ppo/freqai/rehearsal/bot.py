"""The rehearsed bot's process. Run as a module, it takes the path of a pickled `Plan`."""

import logging
import pickle
import signal
import sys
from pathlib import Path

import time_machine
from freqtrade.constants import PairWithTimeframe
from freqtrade.enums import State
from freqtrade.exceptions import FreqtradeException, OperationalException
from freqtrade.freqtradebot import FreqtradeBot
from freqtrade.loggers import setup_logging_pre
from freqtrade.system import asyncio_setup, gc_set_threshold
from pandas import DataFrame, Timedelta, set_option

from freqai_ppo.config.fields import merged
from freqai_ppo.errors import FAILED, INTERRUPTED
from freqai_ppo.files import write_atomically, write_config
from freqai_ppo.freqai.internals import add_candle, worker_pausing_with
from freqai_ppo.freqai.market import TRADED
from freqai_ppo.freqai.rehearsal.driver import Driver, RehearsalOver, symbol_of
from freqai_ppo.freqai.rehearsal.plan import Plan
from freqai_ppo.freqai.rehearsal.readings import Readings
from freqai_ppo.freqai.tools.command_line import parsed
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.replay.faults import Serving
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.folder import COLUMNS
from freqai_ppo.replay.server import ReplayExchange

# The share of its first candle after which the bot starts. That is too late to enter, as a rule.
_LATE_START = 0.75


class TimerangeDriver(Driver):
    """Plays every candle of a plan, and notes what the bot reads on each."""

    def __init__(self, feed: CandleFeed, clock: time_machine.Traveller, plan: Plan) -> None:
        super().__init__(feed, clock, range(plan.start, plan.end, plan.step))
        self.readings = Readings()
        # An exchange that is to be slow or busy must be asked.
        self._hands_over = not (plan.delay or plan.busy_every)

    def pause(self, bot: FreqtradeBot, seconds: float) -> None:
        """Move the clock on, or fail if the bot has stopped: nobody could start it again."""
        if bot.state != State.RUNNING:
            raise OperationalException("The bot has stopped trading, for the error above.")
        super().pause(bot, seconds)

    def next_candle(self, bot: FreqtradeBot, closes: int) -> None:
        """Go to the next candle, and hand the bot each series' last, as a websocket would."""
        super().next_candle(bot, closes)
        for series in bot.dataprovider.available_pairs if self._hands_over else ():
            candle = self._next_of(bot, series)
            if candle is not None:
                add_candle(bot.exchange, series, candle)

    def end_candle(self, bot: FreqtradeBot) -> None:
        """Note the features and indicators on which the last closed candle was decided."""
        self.readings.note(bot.strategy, self.opened)

    def _next_of(self, bot: FreqtradeBot, series: PairWithTimeframe) -> DataFrame | None:
        """Return the candle of prices that has just closed, if that is all that the bot lacks."""
        pair, timeframe, kind = series
        held = bot.exchange.klines(series, copy=False)
        if kind not in TRADED or held.empty:
            return None
        step = seconds_of(timeframe)
        last = held["date"].iat[-1]
        rows = self.feed.candles(symbol_of(bot, pair), kind.value, step)[-2:]
        if (rows[:, 0] - last.timestamp()).tolist() != [step, 2 * step]:  # closed, and forming
            return None
        values = (last + Timedelta(seconds=step), *rows[0, 1:])
        return DataFrame({name: [value] for name, value in zip(COLUMNS, values, strict=True)})


def rehearse(plan: Plan) -> int:
    """Run the bot through the plan's candles, and return freqtrade's exit status."""
    set_option("mode.string_storage", "python")  # on frames this small, column names cost most
    feed = CandleFeed(plan.datadir)
    serving = Serving(plan.limits, plan.delay, plan.busy_every)
    with (
        time_machine.travel(plan.start + _LATE_START * plan.step, tick=False) as clock,
        ReplayExchange(feed, plan.port, serving) as exchange,
    ):
        write_config(plan.config_file, merged(plan.overlay, exchange.config))
        driver = TimerangeDriver(feed, clock, plan)
        status = _run_bot(plan.flags, driver)
    write_atomically(plan.readings, pickle.dumps(driver.readings))
    return status


def _run_bot(arguments: list[str], driver: Driver) -> int:
    """Do what `freqtrade trade` does, with the driver in place of its pauses."""
    setup_logging_pre()
    asyncio_setup()
    gc_set_threshold()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        worker = worker_pausing_with(driver.pause, parsed(arguments, "trade"))
        try:
            worker.run()
        finally:
            worker.exit()
    except KeyboardInterrupt:
        return INTERRUPTED
    except FreqtradeException as error:
        logging.getLogger("freqtrade").error(error)
        return FAILED
    except RehearsalOver:
        pass
    return 0


if __name__ == "__main__":
    sys.exit(rehearse(pickle.loads(Path(sys.argv[1]).read_bytes())))
