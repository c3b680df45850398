"""What a bot logs of its trades, and what `status` makes of its files."""

import json
import logging
from dataclasses import replace

import numpy as np
import pytest
import time_machine

from freqai_ppo.cli import main
from freqai_ppo.evaluation.bot_activity import Fill, bot_results, slippage_of
from freqai_ppo.storage.bot_status import FILLS, load_fills, load_status
from harness.arrays import hour
from tests.processes import wait_for
from tests.stand_in import FIRST, A, Bot
from tests.track_records import random_market, track_of


def status(capsys, home, now, *arguments):
    with time_machine.travel(hour(FIRST + now)):
        assert main(["status", "--userdir", str(home), *arguments]) == 0
    return "".join(capsys.readouterr())


def fill_at(now, kind="entry", side=1, worse=0.0, price=100.0, **others):
    buys = (side == 1) == (kind == "entry")
    time = int(hour(FIRST + now).timestamp())
    price *= 1 + worse * (1 if buys else -1)
    return Fill(A, f"{now}{kind}", time + 5, side, buys, price, kind, "tag", **others)


def test_status_answers_from_the_first_candle_and_finds_a_rehearsal(
    tmp_path, pool, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # away from any config
    folder = tmp_path / "replay" / "binance_7" / "ppo-records" / "ppo"
    bot = Bot(folder, pool)
    del bot.trader.narrator.save_soon  # the stand-in's, which saves nothing
    assert "It is starting" in status(capsys, tmp_path, 0)
    assert main(["status", "--userdir", str(tmp_path / "other")]) == 2
    assert "No bot has run in" in capsys.readouterr().err
    bot.run([0])
    wait_for(lambda: "is now trained" in status(capsys, tmp_path, 0), "the first agent's status")
    text = status(capsys, tmp_path, 0)
    for part in ("ppo  REHEARSAL", "no result yet", "no fills to measure"):
        assert part in text
    assert "no model yet" not in text

    bot.run(range(1, 8))
    bot.open_trades = True
    bot.run([8])
    wait_for(lambda: load_status(folder).decisions[0].position, "the position")
    figures = json.loads(status(capsys, tmp_path, 8, "--format", "json"))
    (pair,) = figures["pairs"]
    assert (figures["state"], pair["position"], pair["agent_age_hours"]) == ("running", "long", 8)
    assert pair["reasons"] == [{"feature": "swing", "reading": 1, "share": 1, "high": True}]
    assert "profit, X" in status(capsys, tmp_path, 8)  # in its wallet's money, from the first day
    assert "MISSED A CANDLE" in status(capsys, tmp_path, 10)
    bot.trader.narrator.stop()
    assert "STOPPED" in status(capsys, tmp_path, 10)


def test_each_order_is_logged_once_with_its_reasons_or_its_other_cause(tmp_path, pool, caplog):
    bot = Bot(tmp_path, pool)
    narrator = bot.trader.narrator
    caplog.set_level(logging.INFO)
    bot.run(range(2))  # the agent is long
    for _ in range(2):
        narrator.filled(fill_at(1), forced=False)
    narrator.filled(fill_at(1, "exit"), forced=False)  # against its decision, as by a custom_exit
    bot.open_trades = True
    bot.run(range(2, 5))  # it turns short
    narrator.filled(replace(fill_at(4, "exit"), order="stop"), forced=True)
    narrator.filled(fill_at(4, "exit"), forced=False)
    narrator.filled(
        replace(fill_at(2), order="limit"), forced=False
    )  # two candles after it was placed
    narrator.filled(fill_at(-5), forced=False)  # placed before a restart
    assert [line for line in caplog.messages if " at 100" in line] == [
        "A/X entered long at 100. Why:\n  swing is high at 1: 100% of the push",
        *["A/X left its long at 100, not by its agent's signal (tag)."] * 2,
        "A/X left its long at 100. Why:\n  swing is low at -1: 100% of the push",
        "A/X entered long at 100. Why:\n  swing is high at 1: 100% of the push",
        "A/X entered long at 100, on a decision that is no longer at hand (tag).",
    ]
    with (tmp_path / FILLS).open("a") as file:
        file.write('\n{"version": 1, "pa')
    narrator.filled(fill_at(1), forced=False)  # reported again
    assert [bool(fill.candle) for fill in load_fills(tmp_path)] == [
        True,
        False,
        False,
        True,
        True,
        False,
    ]


def test_an_exit_that_the_gate_forces_is_not_put_down_to_features(tmp_path, pool, caplog):
    bot = Bot(tmp_path, pool, trade_when="record")
    caplog.set_level(logging.INFO)
    bot.open_trades = True
    bot.run(range(2))
    bot.trader.narrator.filled(fill_at(1, "exit"), forced=False)
    assert "left its long at 100, as the gate is closed" in caplog.text


def test_fills_give_the_slippage_that_they_had_on_either_side():
    track = track_of(*random_market(0), pair=A)
    opens = track.windows[1].prices.opens
    times = track.windows[1].times
    fills = [
        fill_at(0, kind, 1 + n % 2, 0.0004 + 0.0001 * (-1) ** n, opens[n + 1], candle=int(times[n]))
        for n in range(12)
        for kind in ("entry", "exit")
    ]
    measured = slippage_of([*fills, fill_at(0, worse=0.1)], track)
    assert (measured.orders, measured.mean) == (24, pytest.approx(0.0004))
    assert measured.margin == pytest.approx(2.2 * 0.0001 / np.sqrt(12), rel=0.02)  # of 12 draws
    assert slippage_of(fills[:18], track).margin is None


def test_the_backtests_range_holds_a_bot_like_it_and_not_one_whose_edge_has_turned():
    def outside(seed, skill):
        backtest = track_of(*random_market(seed, windows=5, skill=0.15))
        bot = track_of(*random_market(100 + seed, windows=2, skill=skill))
        course = bot_results(bot, backtest)["as_traded"]
        return not course.expected[0] <= course.profit <= course.expected[1]

    assert 0 < sum(outside(seed, 0.15) for seed in range(60)) <= 7
    assert sum(outside(seed, -0.15) for seed in range(10)) == 10
