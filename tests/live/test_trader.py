"""The bot's decisions and schedule, with a stand-in for freqtrade."""

import errno
import logging
import os

import pandas as pd
import pytest
import time_machine

from freqai_ppo.errors import TrainingError, UserError
from freqai_ppo.live import trader
from freqai_ppo.storage.store import Store
from harness.arrays import hour
from tests.rules import fit_follower
from tests.stand_in import FIRST, SWING, A, B, recorded


def test_it_trades_from_the_candle_after_its_first_training_and_retrains_on_schedule(bot, tmp_path):
    running = bot(freqai={"purge_old_models": 1})
    assert running.run(range(26)) == [0, *[1] * 25]
    assert running.announced == [(A, 0), (A, 12), (A, 24)]
    assert len(list(tmp_path.glob("bot/*/*/best_model.zip"))) == 1
    assert recorded(tmp_path) == [
        (0, 12, 0.001, "always"),
        (12, 12, 0.001, "always"),
        (24, 1, 0.001, "always"),
    ]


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
        running.decide(12, [A])
        assert running.trader.scheduler.due() == []
        clock.shift(61)  # a pair whose candles have stopped must not hold it up for ever
        assert len(running.trader.scheduler.due()) == 1


def test_a_late_pair_is_decided_alone_and_by_the_agent_that_the_others_had(bot):
    running = bot(pairs=(A, B), train_on="whitelist")
    running.run(range(12))
    running.now = 12
    with time_machine.travel(hour(FIRST + 12)):
        for pair in (A, B):
            assert running.announced == [("whitelist", 0)]
            assert running.decide(12, [pair]) == {pair: 1}
            running.trader.scheduler.run_due()
    assert running.announced == [("whitelist", 0), ("whitelist", 12)]


def test_a_trade_that_awaits_its_first_agent_holds_up_no_other_pair(bot, monkeypatch):
    bot().run(range(2))
    running = bot(pairs=(B, A))
    running.open_trades = True
    running.trader.scheduler.wake = lambda: None  # its training takes a while
    assert running.decide(2, [B, A]) == {A: 1}
    assert running.decide(2, [B]) == {}
    assert running.run([2]) == [1]
    assert running.decide(2, [B]) == {B: 1}

    monkeypatch.setattr(trader, "PATIENCE", 0)  # it does not wait for ever
    assert running.decide(2, ["C/X"]) == {"C/X": 0}


def test_an_unexpected_error_costs_only_its_pair_and_is_tried_again(bot, caplog):
    running = bot(pairs=(A, B))
    running.run(range(2))
    running.position = lambda pair: 1 // (pair == B) - 1
    assert running.decide(2, [A, B]) == {B: 1}
    assert "ZeroDivisionError" in caplog.text
    del running.position
    assert running.decide(2, [A]) == {A: 1}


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
    running.features = lambda *_: {"%-swing": "up"}
    running.open_trades = True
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
