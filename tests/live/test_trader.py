"""The bot's decisions, schedule and track record, with a stand-in for freqtrade."""

import errno
import logging
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import time_machine

from freqai_ppo.config.settings import read_settings
from freqai_ppo.data.pair import pair_data
from freqai_ppo.errors import TrainingError, UserError
from freqai_ppo.evaluation.performance import stretches
from freqai_ppo.live.trader import Trader
from freqai_ppo.storage.store import Store
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.walkforward.hooks import built_in_hooks
from harness.arrays import hour, loop_of, spec_for
from tests.rules import fit_follower

A, B = "A/X", "B/X"
FIRST = 300  # the candle that opens when a bot first starts
CANDLES = pd.DataFrame(
    {
        "date": pd.date_range(hour(0), periods=400, freq="h"),
        "open": 100 * np.exp(np.random.default_rng(0).normal(0, 0.01, 400).cumsum()),
    }
)
SWING = np.where(np.arange(400) % 6 < 3, 1.0, -1.0)  # the agent reverses every third candle


class Bot:
    """One run of the bot. It is also the trader's `Host`."""

    def __init__(self, folder, pool, pairs=(A,), fee=0.001, freqai=None, **rl_config):
        self.folder, self.pairs, self.fee = folder, list(pairs), fee
        self.features = lambda pair, candles: {"%-swing": SWING[candles.index]}
        self.fit, self.open_trades, self.announced = fit_follower, False, []
        freqai = {"train_period_days": 8, "live_retrain_hours": 12} | (freqai or {})
        settings = read_settings(freqai | {"rl_config": {"trade_when": "always"} | rl_config})
        loop = loop_of(pool, settings, Store(folder, bot=True), built_in_hooks(settings))
        loop.trainer.stop_workers = lambda: None  # the tests share their pool
        saved = folder / "historic_predictions.pkl"
        self.trader = Trader(loop, self, pd.read_pickle(saved) if saved.exists() else {})

    def whitelist(self):
        return self.pairs

    def spec(self, pair):
        return spec_for(self.fee, pair=pair)

    def position(self, pair):
        return 0

    def has_trades(self):
        return self.open_trades

    def frame(self, pair, start, end):
        candles = CANDLES[CANDLES["date"].between(start, end, "left")]
        return candles.assign(**self.features(pair, candles))

    def load(self, spec, start, end):
        frame = self.frame(spec.pair, start, end)
        return pair_data(frame, spec, tuple(frame.filter(like="%")), 1)

    def announce(self, record):
        self.announced.append(
            (record.pair, round((record.window.end - hour(FIRST)) / pd.Timedelta("1h")))
        )

    def run(self, hours):
        """Returns `do_predict` for each candle and pair."""
        answers = []
        for now in hours:
            with time_machine.travel(hour(FIRST + now)):
                for pair in self.pairs:
                    frame = self.frame(pair, hour(FIRST + now - 60), hour(FIRST + now))
                    answers.append(self.trader.answer(pair, frame)[0]["do_predict"].iat[-1])
                self.trader.scheduler.run_due()
        return answers


@pytest.fixture
def bot(tmp_path, pool, caplog):
    caplog.set_level(logging.INFO)
    return lambda **options: Bot(tmp_path, pool, **options)


def recorded(folder):
    """Each window's first hour, its candles, and the fee and rule that it is booked under."""
    return [
        (
            round((w.start - hour(FIRST)) / pd.Timedelta("1h")),
            len(w.table),
            w.record.costs.fee,
            w.trade_when,
        )
        for w in TrackStore(folder).bot().windows
    ]


def test_it_trades_from_the_candle_after_its_first_training_and_retrains_on_schedule(bot, tmp_path):
    running = bot(freqai={"purge_old_models": 1})
    assert running.run(range(26)) == [0, *[1] * 25]
    assert running.announced == [(A, 0), (A, 12), (A, 24)]
    assert len(list(tmp_path.glob("bot/*/*/best_model.zip"))) == 1
    assert recorded(tmp_path) == [(0, 12, 0.001, "always"), (12, 12, 0.001, "always")]


def test_a_pair_without_an_agent_goes_first_and_an_unlisted_one_not_at_all(bot):
    running = bot()
    running.run(range(12))
    running.pairs.append(B)
    running.run([12])
    running.pairs.remove(A)
    running.run([24])
    assert running.announced == [(A, 0), (B, 12), (A, 12), (B, 24)]


def test_a_pair_that_joins_trades_the_shared_agent_at_once_and_is_learnt_from_next_time(
    bot, tmp_path
):
    running = bot(train_on="whitelist")
    running.run(range(5))
    running.pairs.append(B)
    assert running.run(range(5, 13)) == [1] * 16
    running = bot(pairs=[B], train_on="whitelist")  # a restart, after the first has left
    assert running.run([13, 24]) == [1, 1]
    assert running.announced == [("whitelist", 24)]
    assert [list(r.pairs) for r in Store(tmp_path, bot=True).records()] == [[A], [A, B], [B]]
    assert [window[:2] for window in recorded(tmp_path)] == [(0, 12), (4, 8), (12, 12)]


def test_a_shared_retrain_waits_until_every_pair_has_met_the_candle(bot):
    running = bot(pairs=(A, B), train_on="whitelist")
    running.run(range(12))
    with time_machine.travel(hour(FIRST + 12)) as clock:
        running.trader.answer(A, running.frame(A, hour(FIRST - 48), hour(FIRST + 12)))
        assert running.trader.scheduler.due() == []
        clock.shift(61)  # a pair whose candles have stopped must not hold it up for ever
        assert len(running.trader.scheduler.due()) == 1


def test_a_pair_with_a_mistake_is_idle_and_left_out_of_the_shared_agents_second_try(bot, caplog):
    running = bot(pairs=(A, B), train_on="whitelist")
    running.features = lambda pair, c: {"%-swing": "up" if pair == A else SWING[c.index]}
    assert running.run(range(3)) == [0, 0, 0, 0, 0, 1]
    assert f"{A} is left out of this training. The feature %-swing" in caplog.text


def test_a_restart_goes_on_with_its_agent_and_an_old_one_expires(bot):
    bot().run(range(3))
    running = bot(freqai={"expiration_hours": 5})
    assert running.run(range(3, 8)) == [1, 1, 1, 2, 2]
    assert running.announced == []


def test_a_failed_retrain_keeps_the_agent_and_waits_before_the_next_try(bot, caplog):
    def fail(_):
        raise TrainingError("No luck.")

    running = bot()
    running.run(range(12))
    running.fit = fail
    assert running.run([12, 12, 12, 13]) == [1] * 4
    assert [line.split("again in ")[1][:5] for line in caplog.messages if "again in" in line] == [
        "60 s.",
        "2 min",
    ]
    running.fit = fit_follower
    running.run([14])
    assert running.announced[-1] == (A, 14)


@pytest.mark.parametrize("loss", ["an edited formula", "a new feature", "damaged files"])
def test_a_restart_that_drops_the_agent_loses_no_candle_of_the_record(bot, tmp_path, loss):
    bot().run(range(9))
    running = bot()
    if loss == "damaged files":
        shutil.rmtree(tmp_path / "bot")
    else:
        name = "%-swing" if "edited" in loss else "%-other"
        running.features = lambda _, candles: {name: 3 * SWING[candles.index]}
    assert running.run([9, 10]) == [0, 1]
    (window,) = TrackStore(tmp_path).bot().windows
    assert window.table[:, 0].tolist() == [1, 1, 1, 2, 2, 2, 1, 1, 0]


def test_the_candle_on_which_a_start_waits_for_its_agent_is_recorded_as_it_was_decided(
    bot, tmp_path
):
    bot().run(range(8))
    running = bot()
    running.features = lambda _, candles: {"%-other": SWING[candles.index]}
    running.position = lambda _: running.trader.scheduler.run_due() or 1  # as the thread would
    assert running.run([8, 20])[0] == 1
    assert [window[:2] for window in recorded(tmp_path)] == [(0, 7), (7, 13)]
    assert TrackStore(tmp_path).bot().windows[1].table[0].tolist() == [1, 1, 1]


def test_each_stretch_keeps_the_costs_and_the_permission_that_held(bot, tmp_path):
    bot(trade_when="edge").run(range(7))  # no edge, so it never trades
    bot().run(range(7, 10))
    bot(fee=0.002).run(range(10, 12))
    assert recorded(tmp_path) == [
        (0, 6, 0.001, "edge"),
        (6, 3, 0.001, "always"),
        (9, 1, 0.002, "always"),
    ]
    first, *_ = stretches(TrackStore(tmp_path).bot())
    assert first.ledger.positions.tolist() == [0, 0, 0, 0, 0, 0, 1, 1]


def test_candles_that_an_earlier_release_left_open_are_recorded_at_their_agents_costs(
    bot, tmp_path
):
    bot().run(range(7))
    next(tmp_path.glob("traded/bot/*/open.json")).unlink()
    bot(fee=0.002).run([7])
    assert recorded(tmp_path) == [(0, 6, 0.001, "always"), (6, 1, 0.002, "always")]


def test_a_feature_that_depends_on_where_history_starts_costs_no_agent(bot, caplog):
    for hours in (range(3), range(3, 5)):
        running = bot()
        running.features = lambda _, c: {"%-swing": SWING[c.index], "%-total": c["open"].cumsum()}
        answers = running.run(hours)
    assert (answers, running.announced) == ([1, 1], [])
    assert caplog.text.count("the bot has other values of %-total") == 2


@pytest.mark.parametrize("pairs", [(A, B), (B, A)])
def test_one_pairs_mistake_is_the_same_error_wherever_it_stands(bot, caplog, pairs):
    running = bot(pairs=pairs)
    running.features = lambda pair, c: {"%-swing": "up" if pair == A else SWING[c.index]}
    assert dict(zip(pairs, running.run(range(2))[2:], strict=True)) == {A: 0, B: 1}
    (error,) = (record.message for record in caplog.records if record.levelno > logging.INFO)
    assert error.startswith(f"{A} is idle: The feature %-swing is not one column of numbers")


def test_a_mistake_on_every_pair_stops_the_bot_unless_it_holds_a_trade(bot):
    running = bot(pairs=(A, B))
    running.features, running.open_trades = lambda *_: {"%-swing": "up"}, True
    assert running.run([0]) == [0, 0]
    running.open_trades = False
    with pytest.raises(UserError, match="not one column of numbers"):
        running.run([1])


def test_trouble_outside_a_retrain_is_said_once_and_ends_nothing(
    bot, tmp_path, caplog, monkeypatch
):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    running = bot()
    running.run(range(3))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        running.run(range(3, 6))
    assert caplog.text.count("No space left") == 1
    running.trader.scheduler.run_due()
    assert len(pd.read_pickle(tmp_path / "historic_predictions.pkl")[A]) == 6

    with monkeypatch.context() as patch:
        patch.setattr(running, "whitelist", lambda: 1 / 0)
        running.run([12])
    running.run([13])
    assert running.announced == [(A, 0), (A, 13)]
