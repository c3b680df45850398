"""The real `freqtrade trade`, with the replay exchange and a clock that jumps between candles.

Run as a module, with the path of a plan. It takes over the pause between the bot's loops.
"""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import psutil
import time_machine
from freqtrade.main import main
from freqtrade.persistence import Trade
from freqtrade.worker import Worker

from freqai_ppo.cli.example import write_config
from freqai_ppo.config.fields import merged
from freqai_ppo.freqai.bot.loop_state import open_trades
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.limits import Limits
from freqai_ppo.replay.server import ReplayExchange
from harness.account import Account, TradingExchange
from harness.faults import Outages
from harness.spares import keep_spares

EXTREMES = (0.45, 0.75)  # where in a candle the feed visits its high and its low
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


class Driver:
    def __init__(self, plan, clock, feed):
        self.plan = plan
        self.clock = clock
        self.feed = feed
        self.candles = iter(plan["candles"][1:])
        self.opened = plan["candles"][0]
        self.visits = []

    def pause(self, worker):
        strategy = worker.freqtrade.strategy
        state = strategy._loop_state
        trader = strategy.freqai.bot.trader
        # The next loop of the same candle carries out a decision that was put off, or a reversal.
        if state.put_off:
            if self.plan["patient"]:
                self.await_decision(trader)
            else:
                time.sleep(0.1)
            return
        if state.held.keys() - open_trades():
            return
        if self.plan.get("looping") and trader.scheduler.due():
            time.sleep(0.2)
            return
        if self.plan["patient"]:
            self.await_training(trader)
        elif self.plan.get("once_slowed"):
            assert Observed.slowed.wait(120)
        # Its hourly funding sums would double the time. A trade's are still made as it closes.
        worker.freqtrade._schedule.clear()
        while self.visits:
            self.clock.move_to(self.opened + 3600 * self.visits.pop(0), tick=False)
            if any(map(self.is_near_its_stop, Trade.get_open_trades())):
                return
        opened = next(self.candles, None)
        if opened:
            self.note_usage()
            self.opened = opened
            self.visits = list(EXTREMES) if self.plan["extremes"] else []
            self.clock.move_to(opened + 1, tick=False)
            for command in self.plan.get("commands", {}).get(str(int(opened)), []):
                order(worker.freqtrade.rpc._rpc, *command)
        else:
            self.end()

    def is_near_its_stop(self, trade):
        """Only then is a loop within the candle worth its time."""
        price = self.feed.price(trade.pair.split(":")[0].replace("/", ""), str(trade.trading_mode))
        return (price / trade.stop_loss - 1) * (-1 if trade.is_short else 1) < 0.001

    def await_decision(self, trader):
        if trader.background.is_free:  # it has answered, and a pair awaits its first agent
            self.await_training(trader)
        while trader.background.is_working:
            time.sleep(0.005)

    def await_training(self, trader):
        while trader and trader.scheduler.due():
            time.sleep(0.01)

    def note_usage(self):
        if self.plan["usage"]:
            bot = psutil.Process()
            family = [bot, *bot.children(recursive=True)]
            usage = [sum(p.memory_info().rss for p in family), bot.num_fds(), len(family)]
            print("Usage", json.dumps([*usage, threading.active_count()]), flush=True)

    def end(self):
        if self.plan["end"] == "stop":
            raise KeyboardInterrupt
        print(RESTING, flush=True)
        threading.Event().wait()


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


def drive(plan, kind=Driver):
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
        Worker._sleep = lambda worker, _: driver.pause(worker)
        write_config(Path("exchange.json"), merged(QUICK, exchange.config, plan.get("config", {})))
        main(["trade", "-c", plan.get("config_file", "config.json"), "-c", "exchange.json"])


if __name__ == "__main__":
    plan = json.loads(Path(sys.argv[1]).read_text())
    if plan.get("spares"):
        keep_spares(2)
    drive(plan)
