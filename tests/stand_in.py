"""A bot on a few generated candles, with a stand-in for freqtrade."""

import numpy as np
import pandas as pd
import time_machine

from freqai_ppo.config.settings import read_settings
from freqai_ppo.data.pair import pair_data
from freqai_ppo.live.trader import PairFrame, Trader
from freqai_ppo.market.wallet import Wallet
from freqai_ppo.storage.bot_record import BotRecord
from freqai_ppo.storage.store import Store
from freqai_ppo.walkforward.hooks import built_in_hooks
from harness.arrays import hour, loop_of, spec_for
from tests.rules import fit_follower

A = "A/X"
B = "B/X"
FIRST = 300  # the candle that opens when a bot first starts
SWING = np.where(np.arange(1200) % 6 < 3, 1.0, -1.0)  # the agent reverses every third candle


def candles_with(edge):
    """`edge` is what following SWING earns on each candle."""
    returns = np.random.default_rng(0).normal(0, 0.01, len(SWING)) + np.roll(edge * SWING, 1)
    closes = 100 * np.exp(returns.cumsum())
    frame = pd.DataFrame({"open": np.append(100, closes[:-1]), "close": closes})
    dates = pd.date_range(hour(0), periods=len(SWING), freq="h")
    return frame.assign(date=dates, high=frame.max(axis=1), low=frame.min(axis=1))


class Bot:
    """One run of the bot. It is also the trader's `Host`."""

    timeframe = "1h"
    rules = ""
    has_code_rules = False
    may_be_resumed = True

    def __init__(
        self, folder, pool, pairs=(A,), fee=0.001, freqai=None, mode="dry_run", **rl_config
    ):
        self.folder = folder
        self.pairs = list(pairs)
        self.fee = fee
        self.features = lambda pair, candles: {"%-swing": SWING[candles.index]}
        self.fit = fit_follower
        self.open_trades = False
        self.told = []
        self.announced = []
        self.candles = candles_with(0)
        self.late = False
        self.funding = None
        freqai = {"train_period_days": 8, "live_retrain_hours": 12} | (freqai or {})
        settings = read_settings(freqai | {"rl_config": {"trade_when": "always"} | rl_config})
        loop = loop_of(pool, settings, Store(folder, bot=True), built_in_hooks(settings), mode=mode)
        loop.trainer.stop_workers = lambda: None  # the tests share their pool
        saved = folder / "historic_predictions.pkl"
        self.loop = loop
        self.trader = Trader(loop, self, pd.read_pickle(saved) if saved.exists() else {})
        self.trader.scheduler.wake = self.trader.scheduler.run_due  # as its thread would
        self.trader.narrator.save_soon = lambda: None  # no thread may write while a test copies
        self.trader.scheduler.on_new_agent = lambda: self.trader.narrator.save_soon()

    def whitelist(self):
        return self.pairs

    def spec(self, pair):
        return spec_for(self.fee, pair=pair)

    def position(self, pair):
        return int(self.open_trades)

    def has_trades(self):
        return self.open_trades

    def frame(self, pair, start, end):
        candles = self.candles[self.candles["date"].between(start, end, "left")]
        return candles.assign(**self.features(pair, candles))

    def load(self, spec, start, end):
        frame = self.frame(spec.pair, start, end)
        return pair_data(frame, spec, tuple(frame.filter(like="%")), 1)

    def prices(self, spec, start, end):
        candles = self.candles[self.candles["date"].between(start, end, "left")]
        return pair_data(candles, spec, (), 1, self.funding)

    def wallet(self):
        return Wallet("X", 1000.0, 1000.0, 1.0, 100.0, 5, list(self.pairs))

    def is_late(self, closed):
        return self.late

    def with_signals(self, window, agent):
        return window

    def keep_candles(self):
        """They are all at hand."""

    store_candles = keep_candles

    def tell(self, text):
        self.told.append(text)
        if " retrained. " in text:
            self.announced.append((text.split()[0], self.now))

    def decide(self, now, pairs):
        """Returns `do_predict` for each of these pairs that is decided."""
        start = hour(FIRST + now - 60)
        frames = [PairFrame(pair, self.frame(pair, start, hour(FIRST + now))) for pair in pairs]
        answers = self.trader.decide(frames)
        return {pair: answer.predictions.do_predict[-1] for pair, answer in answers.items()}

    def run(self, hours):
        """Returns `do_predict` for each candle and pair."""
        answers = []
        for now in hours:
            self.now = now
            with time_machine.travel(hour(FIRST + now)):
                answers += self.decide(now, self.pairs).values()
                self.trader.scheduler.run_due()
        return answers


def recorded(folder):
    """Each window's first hour, its candles, and the fee and rule that it is booked under."""
    return [
        (hours_in(w.start), len(w.table), w.record.costs.fee, w.trade_when)
        for w in sorted(BotRecord(folder).track().windows, key=lambda w: w.start)
    ]


def hours_in(moment):
    return round((moment - hour(FIRST)) / pd.Timedelta("1h"))
