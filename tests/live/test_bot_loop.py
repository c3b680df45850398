"""The bot's side of freqtrade's loop, with stand-ins for its candles and the model."""

import logging
import threading
from types import SimpleNamespace

import pandas as pd
import pytest
import time_machine
from freqtrade.exceptions import FreqtradeException, OperationalException

from freqai_ppo.agent.predictions import Predictions
from freqai_ppo.freqai.bot import bot as bot_module
from freqai_ppo.freqai.bot.loop_state import LoopState
from freqai_ppo.freqai.checks.rows import StrategyCodeError
from freqai_ppo.freqai.features.maker import Assignments, PairFeatures
from freqai_ppo.live.background import Background
from freqai_ppo.live.trader import Answer
from tests.stand_in import A, B

DATES = pd.date_range("2024-01-01", periods=10, freq="h", tz="UTC")


class Loop:
    """It is the strategy, its data provider, the feature maker and the trader."""

    timeframe = "1h"
    process_only_new_candles = True

    def __init__(self):
        self.dp = self
        self.held = dict.fromkeys((A, B), 3)  # how many candles freqtrade has
        self.awaited = set()  # the pairs whose correlated candle is late
        self.errors = {}
        self.do_predict = 1
        self.jobs = []
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.background = Background()
        self.scheduler = SimpleNamespace(wake=lambda: None)
        self.bot = bot_module.Bot(None, SimpleNamespace(try_signals=lambda *_: None), None)
        self.bot.trader = self
        self.bot._host = SimpleNamespace(read_trades=lambda: None)

    def ohlcv(self, pair, *_, **__):
        return pd.DataFrame({"date": DATES[: self.held[pair]], "close": 1.0, "book": 0.0})

    def from_candles(self, candles, pair, gaps):
        if pair in self.errors:
            raise self.errors[pair]
        frame = candles.assign(close=2.0, made=3.0, **{"%-feature": 4.0})
        return PairFeatures(candles, frame, gaps, Assignments({"noted": pair}, {"noted"}))

    def decide(self, frames):
        assert self.may_answer.wait(60)
        self.jobs.append([(each.pair, len(each.frame)) for each in frames])
        answers = {}
        for each in frames:
            predictions = Predictions.idle(len(each.frame), 0)
            predictions.do_predict[:] = self.do_predict
            answers[each.pair] = Answer(predictions, pd.DataFrame())
        return answers

    def once(self, pairs=(A, B)):
        return self.bot.decide(list(pairs), self)


@pytest.fixture
def loop(monkeypatch):
    loop = Loop()
    monkeypatch.setattr(bot_module, "PATIENCE", 60)
    monkeypatch.setattr(bot_module, "FeatureMaker", lambda _: loop)
    monkeypatch.setattr(bot_module, "find_gaps", lambda _, pair, __: loop.awaited & {pair})
    monkeypatch.setattr(bot_module, "is_awaited", lambda gaps, *_: bool(gaps))
    monkeypatch.setattr(bot_module, "whitelist_of", lambda _: [A, B])
    monkeypatch.setattr(bot_module, "open_trades", dict)
    yield loop
    loop.may_answer.set()
    loop.background.close()


def test_all_pairs_of_a_candle_are_one_job_and_are_decided_once(loop):
    for _ in range(2):
        assert loop.once() == ([A, B], set())
    assert loop.jobs == [[(A, 3), (B, 3)]]


def test_a_late_candle_or_correlated_candle_holds_up_no_other_pair(loop):
    loop.once()
    loop.held[A] = 4
    assert loop.once() == ([A, B], set())  # freqtrade has analysed B's last candle before
    loop.held[B] = 4
    loop.once()
    loop.held = dict.fromkeys((A, B), 5)
    loop.awaited = {A}
    assert loop.once() == ([B], {A})
    loop.awaited = set()
    assert loop.once() == ([A, B], set())
    assert loop.jobs[1:] == [[(A, 4)], [(B, 4)], [(B, 5)], [(A, 5)]]


def test_a_slow_decision_is_put_off_and_made_once(loop, monkeypatch):
    monkeypatch.setattr(bot_module, "PATIENCE", 0)
    loop.may_answer.clear()
    for _ in range(2):
        assert loop.once() == ([], {A, B})
    loop.may_answer.set()
    assert loop.background.await_job()
    assert loop.once() == ([A, B], set())
    assert loop.jobs == [[(A, 3), (B, 3)]]


@pytest.mark.parametrize("error", [KeyError("rsi"), StrategyCodeError("It drops rsi.")])
def test_a_pair_whose_code_fails_is_logged_and_tried_again_alone(loop, caplog, error):
    loop.errors[A] = error
    assert loop.once() == ([B], set())
    loop.bot.end_analysis(loop)
    assert "rsi" in caplog.text
    loop.errors = {}
    assert loop.once() == ([A, B], set())
    assert loop.jobs == [[(B, 3)], [(A, 3)]]


def test_code_that_spoils_every_pair_ends_the_bot_unless_it_holds_a_trade(loop, monkeypatch):
    loop.errors = dict.fromkeys((A, B), StrategyCodeError("It drops rows."))
    loop.once()
    with pytest.raises(FreqtradeException, match="It drops rows") as raised:
        loop.bot.end_analysis(loop)
    assert not isinstance(raised.value, OperationalException)  # on which freqtrade only pauses
    monkeypatch.setattr(bot_module, "open_trades", lambda: {A: None})
    loop.bot.end_analysis(loop)


def test_a_job_that_fails_does_not_end_the_loop(loop, caplog):
    loop.decide = lambda _: 1 / 0
    assert loop.once() == ([], set())
    assert caplog.records[-1].levelno == logging.ERROR
    del loop.decide
    assert loop.once() == ([A, B], set())


def test_a_strategy_that_runs_in_every_loop_gets_a_missing_prediction_tried_again(loop):
    loop.process_only_new_candles = False
    for loop.do_predict in (0, 0, 1, 1):
        assert loop.once([A]) == ([A], set())
    assert len(loop.jobs) == 3


def test_a_pair_gets_its_predictions_with_the_strategys_newer_columns_until_it_leaves(loop):
    loop.once()
    given = loop.ohlcv(A).assign(book=7.0, **{"%-early": 8.0})
    last = loop.bot.frame_of(given, A, loop).iloc[-1]
    assert last[["close", "book", "made", "do_predict"]].tolist() == [2, 7, 3, 1]
    assert not last.index.str.startswith("%").any()
    assert loop.noted == A
    loop.once([B])
    loop.once([A, B])
    assert loop.jobs[1:] == [[(A, 3)]]


def test_an_open_trade_that_gets_no_decisions_sends_one_message():
    told = []
    provider = SimpleNamespace(
        get_analyzed_dataframe=lambda *_: (pd.DataFrame({"date": DATES[:1]}), None),
        send_msg=lambda text, **_: told.append(text),
    )
    strategy = SimpleNamespace(timeframe="1h", config={}, dp=provider)
    state = LoopState()
    state.held = {A}
    counts = []
    for now in DATES[1:6]:
        with time_machine.travel(now.timestamp(), tick=False):
            state.end_analysis(strategy)
        counts.append(len(told))
    assert counts == [0, 0, 1, 1, 1]
    assert told[0].startswith(f"{A} has an open trade, and gets no decisions")
