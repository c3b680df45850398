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

from freqai_ppo.cli.example import merged, write_config
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.server import ReplayExchange

EXTREMES = (0.45, 0.75)  # where in a candle the feed visits its high and its low
QUICK = {
    "db_url": "sqlite:///trades.sqlite",
    "exchange": {"markets_refresh_interval": 10**6, "_ft_has_params": {"ohlcv_candle_limit": 150}},
}
RESTING = "The driver rests."


class Driver:
    def __init__(self, plan, clock, feed):
        self.plan, self.clock, self.feed = plan, clock, feed
        self.candles = iter(plan["candles"][1:])
        self.opened, self.visits = plan["candles"][0], []

    def pause(self, worker):
        if self.plan["patient"]:
            self.await_training(worker.freqtrade.strategy.freqai.trader)
        if self.plan["extremes"]:
            # Its hourly funding sums would double the time of 500 candles. The feed pays none.
            worker.freqtrade._schedule.clear()
        while self.visits:
            self.clock.move_to(self.opened + 3600 * self.visits.pop(0), tick=False)
            if any(map(self.is_near_its_stop, Trade.get_open_trades())):
                return
        if opened := next(self.candles, None):
            self.note_usage()
            self.opened, self.visits = opened, list(EXTREMES * self.plan["extremes"])
            self.clock.move_to(opened + 1, tick=False)
        else:
            self.end()

    def is_near_its_stop(self, trade):
        """Only then is a loop within the candle worth its time."""
        price = self.feed.price(trade.pair.split(":")[0].replace("/", ""), str(trade.trading_mode))
        return (price / trade.stop_loss - 1) * (-1 if trade.is_short else 1) < 0.001

    def await_training(self, trader):
        while trader and trader.scheduler.due():
            time.sleep(0.01)

    def note_usage(self):
        if self.plan["usage"]:
            own = psutil.Process()
            family = [own, *own.children(recursive=True)]
            usage = [sum(p.memory_info().rss for p in family), own.num_fds(), len(family)]
            print("Usage", json.dumps([*usage, threading.active_count()]), flush=True)

    def end(self):
        if self.plan["end"] == "stop":
            raise KeyboardInterrupt
        print(RESTING, flush=True)
        threading.Event().wait()


def die_while_saving(name, number):
    """The signal arrives when the new content is written, and not yet in its place."""
    replace = Path.replace

    def interrupted(path, target):
        if Path(target).name == name:
            os.kill(os.getpid(), number)
            time.sleep(1)
        return replace(path, target)

    Path.replace = interrupted


def drive(plan):
    if plan["die"]:
        die_while_saving(*plan["die"])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
        time_machine.travel(plan["candles"][0] + 1, tick=False) as clock,
        ReplayExchange(CandleFeed(Path(plan["datadir"]))) as exchange,
    ):
        driver = Driver(plan, clock, exchange.feed)
        Worker._sleep = lambda worker, _: driver.pause(worker)
        write_config(Path("exchange.json"), merged(exchange.config, QUICK))
        main(["trade", "-c", "config.json", "-c", "exchange.json"])


if __name__ == "__main__":
    drive(json.loads(Path(sys.argv[1]).read_text()))
