"""The real `freqtrade trade` under a rehearsal's driver, with faults that only tests ask for.

Run as a module, with the path of a plan.
"""

import json
import math
import os
import signal
import sys
import threading
import time
from pathlib import Path

import psutil
import time_machine
from freqtrade.main import main
from freqtrade.worker import Worker

from freqai_ppo.config.fields import merged
from freqai_ppo.files import write_config
from freqai_ppo.freqai.rehearsal.driver import Driver, RehearsalOver
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.limits import Limits
from freqai_ppo.replay.server import ReplayExchange
from harness.account import Account, TradingExchange
from harness.faults import Outages
from harness.spares import keep_one_heap, keep_spares

QUICK = {
    "db_url": "sqlite:///trades.sqlite",
    "exchange": {"markets_refresh_interval": 10**6, "_ft_has_params": {"ohlcv_candle_limit": 150}},
}
RESTING = "The driver rests."


class Observed(Outages):
    """It logs each page of history that is asked for."""

    slowed = threading.Event()

    def page(self, rows, query, now, seconds):
        back = (now - float(query.get("startTime", "inf")) / 1000) / 86400
        if back > 0:
            line = f"Page of {query['symbol']} {seconds} from {back:.1f} days back\n"
            print(line, end="", flush=True)  # in one write, since threads share the log
        if self.delay and back >= self.slow_from_days:
            self.slowed.set()
        return super().page(rows, query, now, seconds)


class Planned(Driver):
    """The rehearsal's driver, on a plan's candles, which may skip some and bring commands."""

    def __init__(self, plan, clock, feed):
        super().__init__(feed, clock, plan["candles"])
        self.plan = plan

    def await_work(self, model_bot):
        if self.plan["patient"]:
            return super().await_work(model_bot)
        if self.plan.get("once_slowed"):
            assert Observed.slowed.wait(120)
        return False

    def pause(self, bot, seconds):
        trader = bot.strategy.freqai.bot.trader
        is_put_off = bot.strategy.freqai.bot.loop_state.put_off and not self.plan["patient"]
        if is_put_off or (self.plan.get("looping") and trader.scheduler.due()):
            time.sleep(0.2)
            return
        super().pause(bot, seconds)

    def moment_within(self, bot, trades, closes):
        return super().moment_within(bot, trades, closes) if self.plan["extremes"] else math.inf

    def next_candle(self, bot, closes):
        try:
            super().next_candle(bot, closes)
        except RehearsalOver:
            if self.plan["end"] == "stop":
                raise KeyboardInterrupt from None
            print(RESTING, flush=True)
            threading.Event().wait()
        for command in self.plan.get("commands", {}).get(str(self.opened), []):
            order(bot.rpc._rpc, *command)

    def end_candle(self, bot):
        if self.plan["usage"]:
            process = psutil.Process()
            family = [process, *process.children(recursive=True)]
            usage = [sum(p.memory_info().rss for p in family), process.num_fds(), len(family)]
            print("Usage", json.dumps([*usage, threading.active_count()]), flush=True)


def order(rpc, name, *arguments):
    """As from Telegram or the REST API."""
    getattr(rpc, f"_rpc_{name}")(*arguments)


def die_while_saving(name, number):
    """The signal arrives when the new content is written, and not yet in its place."""
    replace = Path.replace

    def interrupted(path, target):
        if Path(target).name == name:
            os.kill(os.getpid(), number)
            time.sleep(1)
        return replace(path, target)

    Path.replace = interrupted


def exchange_of(plan, serving):
    """A plan with an `account` is of a live bot."""
    feed = CandleFeed(Path(plan["datadir"]))
    if "account" not in plan:
        return ReplayExchange(feed, serving=serving)
    return TradingExchange(feed, Account(feed, **plan["account"]), serving)


def drive(plan, kind=Planned):
    if plan["die"]:
        die_while_saving(*plan["die"])
    faults = dict(plan.get("serving", {}))
    serving = Observed(Limits(**faults.pop("limits", {})), **faults)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
        time_machine.travel(plan["candles"][0] + 1, tick=False) as clock,
        exchange_of(plan, serving) as exchange,
    ):
        driver = kind(plan, clock, exchange.feed)
        Worker._sleep = lambda worker, seconds: driver.pause(worker.freqtrade, seconds)
        write_config(Path("exchange.json"), merged(QUICK, exchange.config, plan.get("config", {})))
        main(["trade", "-c", plan.get("config_file", "config.json"), "-c", "exchange.json"])


if __name__ == "__main__":
    plan = json.loads(Path(sys.argv[1]).read_text())
    if plan.get("spares"):
        keep_spares(2)
    if plan["usage"]:
        keep_one_heap()
    drive(plan)
