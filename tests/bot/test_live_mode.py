"""The real bot with dry_run false, on an account of the replay exchange."""

import json
import re
import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest

from freqai_ppo import load_agent
from freqai_ppo.storage.bot_record import BotRecord
from freqai_ppo.storage.bot_status import load_fills
from harness.bots import BY_DAY, bot_trades, hours_of, run_bot
from harness.user_dir import BTC, generate

# By the candle's hour: short from 00:00, long from 06:00, and flat from 12:00.
BY_THE_CLOCK = """
    reward_columns = ["%%-wanted"]

    def reward(step):
        return -1.0 * (step.position != step.columns["%%-wanted"])
"""
WANTED = 'dataframe["%%-wanted"] = np.repeat([-1, 1, 0, 0], 6)[dataframe["date"].dt.hour]'
HOURS = range(39)
TRADES = [(1, 7), (7, 13), (25, 31), (31, 37)]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = generate(tmp_path_factory.mktemp("served"), [BTC])
    path = file_of(folder, "funding_rate")
    rates = pd.read_feather(path)
    rates["open"] = np.random.default_rng(0).normal(0, 3e-4, len(rates)).round(8)
    rates.to_feather(path)
    return folder


@pytest.fixture(scope="module")
def new_bot(tmp_path_factory, new_user, served):
    def new_bot():
        user = new_user(tmp_path_factory.mktemp("bot"))
        user.datadir = served
        user.write_strategy(WANTED, BY_DAY)
        changes = {"stake_amount": 1000, "freqai": {"live_retrain_hours": 24}}
        user.configure(changes, user.write_model(BY_THE_CLOCK), agents=1, history_days="all")
        # An old download, which ends long before the bot's own candles begin
        old = file_of(user.user_data / "data" / "binance", "futures")
        old.parent.mkdir(parents=True)
        pd.read_feather(file_of(served, "futures")).head(200).to_feather(old)
        return user

    return new_bot


@pytest.fixture(scope="module")
def dry(new_bot):
    user = new_bot()
    user.log = run_bot(user, HOURS)
    return user


@pytest.fixture(scope="module")
def live(new_bot):
    user = new_bot()
    user.log = run_bot(user, HOURS, account={})
    return user


def file_of(folder, kind):
    return folder / "futures" / f"BTC_USDT_USDT-1h-{kind}.feather"


def stored(user, kind):
    return pd.read_feather(file_of(user.user_data / "data" / "binance", kind))


def last_statement(log):
    return json.loads(re.findall(r"^Account (.*)", log, re.M)[-1])


def test_a_live_bot_gets_the_candles_and_funding_of_a_dry_run(dry, live, served):
    assert "Runmode set to live" in live.log
    assert not re.search("dry_run enabled|ERROR|freqai_ppo - WARNING", live.log)
    # From the first candle up to the last one, or to the last payment that a training needed
    least = {"futures": 69 * 24 + 38, "funding_rate": 70 * 3 + 1, "mark": 70 * 24}
    for bot, (kind, count) in product((dry, live), least.items()):
        rows = stored(bot, kind).iloc[:, :2].to_numpy().tolist()
        whole = pd.read_feather(file_of(served, kind)).iloc[:, :2].to_numpy().tolist()
        assert len(rows) >= count
        assert rows == whole[: len(rows)]
    pd.testing.assert_frame_equal(stored(live, "futures"), stored(dry, "futures"))
    keys = [[load_agent(path).policy.key for path in bot.model_files("bot")] for bot in (dry, live)]
    assert len(keys[0]) == 2
    assert keys[0] == keys[1]
    paper = [BotRecord(bot.kept).track().windows for bot in (dry, live)]
    for expected, window in zip(*paper, strict=True):
        np.testing.assert_array_equal(window.log_returns, expected.log_returns)


def test_a_live_bot_enters_reverses_and_exits_as_a_dry_run_does(dry, live):
    trades = bot_trades(live)
    assert hours_of(trades) == TRADES
    assert list(trades["is_short"]) == [True, False] * 2
    assert list(trades["exit_reason"]) == ["reversal", "agent_flat"] * 2
    same = ["open_date", "close_date", "is_short", "amount", "open_rate", "close_rate"]
    same += ["funding_fees", "close_profit_abs"]
    pd.testing.assert_frame_equal(trades[same], bot_trades(dry)[same], atol=1e-6)
    assert trades["funding_fees"].abs().sum() > 0
    balance = pytest.approx(10_000 + trades["close_profit_abs"].sum(), abs=1e-4)
    assert last_statement(live.log) == {"balance": balance, "amounts": {"BTCUSDT": 0}}


def test_after_a_dry_run_its_record_is_labelled_live_and_is_kept_apart(dry, user):
    shutil.copytree(dry.folder, user.folder, dirs_exist_ok=True)
    user.datadir = dry.datadir
    (user.folder / "trades.sqlite").unlink()  # freqtrade has a database for each mode
    run_bot(user, range(39, 63), account={})
    trades = bot_trades(user)
    assert hours_of(trades) == [(49, 55), (55, 61)]
    assert [record["mode"] for record in user.records()] == ["dry_run", "dry_run", "live"]
    assert [fill.mode for fill in load_fills(user.kept)] == ["dry_run"] * 8 + ["live"] * 4
    status = json.loads(user.ours("status", "--format", "json"))
    assert status["mode"] == "live"
    assert status["closed_profit_abs"] == pytest.approx(trades["close_profit_abs"].sum())
    assert "in 2 trades" in user.ours("report", "--bot")
    assert "in 4 trades" in user.ours("report", "--bot", "--mode", "dry_run")


def test_rejected_and_partly_filled_orders_leave_the_bot_in_step_with_its_account(new_bot):
    user = new_bot()
    # The first entry is rejected, and the second half filled. So is the exit of its reversal.
    # The last exit is rejected.
    shares = {1: 0, 2: 0.5, 3: 0.5, 6: 0}
    later_loops = [1.01, 7.01, 13.01]
    log = run_bot(user, sorted([*range(15), *later_loops]), account={"shares": shares})
    trades = bot_trades(user)
    assert hours_of(trades) == [(1, 7), (7, 13)]
    assert log.count("Margin is insufficient") == 2
    assert "ERROR" not in log
    assert list(trades["max_stake_amount"]) == pytest.approx([500, 1000], abs=0.01)
    # The long waits until all of the short is closed.
    fills = [(fill.order, fill.kind, fill.buys) for fill in load_fills(user.kept)]
    assert fills == [
        ("2", "entry", False),
        ("3", "resize", True),
        ("4", "exit", True),
        ("5", "entry", True),
        ("7", "exit", False),
    ]
    statement = last_statement(log)
    assert statement["amounts"] == {"BTCUSDT": 0}
    status = json.loads(user.ours("status", "--format", "json"))
    assert status["closed_profit_abs"] == pytest.approx(statement["balance"] - 10_000, abs=1e-4)
