"""A bot's report against its database, and its slots and gate against its backtest's."""

import json

import pandas as pd
import pytest

from freqai_ppo.storage.bot_record import BotRecord
from freqai_ppo.storage.track_store import TrackStore
from harness.bots import START, bot_trades, run_bot
from harness.user_dir import BTC, ETH, SOL, UNSAVED
from tests.drawn import CONTRARY, IMPORTS

COLUMNS = ["pair", "is_short", "open_date", "close_date"]
FILTER = """
def populate_entry_trend(self, dataframe, metadata):
        dataframe = super().populate_entry_trend(dataframe, metadata)
        rests = (dataframe["date"].dt.hour < 12) & metadata["pair"].startswith("BTC")
        dataframe.loc[rests, ["enter_long", "enter_short"]] = 0
        return dataframe
""".lstrip()
HASTY = """
    def custom_exit(self, trade, current_time, **kwargs):
        return current_time.hour % 6 == 0 and current_time.hour != trade.open_date_utc.hour
"""


def settings(user, slots, rules=""):
    user.write_strategy(source=UNSAVED + rules)
    changes = {
        "exchange": {"pair_whitelist": [BTC, ETH, SOL]},
        "max_open_trades": slots,
        "stoploss": -0.99,
        "freqai": {"train_period_days": 20, "backtest_period_days": 30},
    }
    return changes, user.write_model(CONTRARY, IMPORTS)


def report(user, *flags):
    return json.loads(user.ours("report", *flags, "--format", "json"))


def assert_as_the_database(user):
    figures = report(user, "--bot")
    trades = bot_trades(user)
    closed = trades[~trades["is_open"]]
    assert (figures["trades"], figures["open_trades"]) == (len(trades), trades["is_open"].sum())
    assert figures["profit_abs"] == pytest.approx(closed["close_profit_abs"].sum(), abs=1e-6)
    status = json.loads(user.ours("status", "--format", "json"))
    assert status["closed_profit_abs"] == pytest.approx(figures["profit_abs"])
    assert status["result"]["as_traded"]["trades"] == len(trades)
    return figures


def test_the_report_is_the_databases_after_a_forced_exit_a_restart_and_a_new_database(user):
    user.configure(*settings(user, 2))
    run_bot(user, range(8), commands={5: [("force_exit", "all")]})
    assert "force_exit" in set(bot_trades(user)["exit_reason"])
    assert assert_as_the_database(user)["open_trades"]

    log = run_bot(user, range(10, 16))
    before = assert_as_the_database(user)
    assert "ERROR" not in log

    (user.folder / "trades.sqlite").unlink()
    run_bot(user, range(16, 24))
    profit = before["profit_abs"] + bot_trades(user)["close_profit_abs"].sum()
    assert report(user, "--bot")["profit_abs"] == pytest.approx(profit)


@pytest.mark.parametrize("slots", [1, 2])
def test_slots_stakes_by_risk_and_a_filter_are_the_backtests_also_on_paper(user, slots):
    changes = settings(user, slots, FILTER)
    gated = {"trade_when": "record", "refit": False, "volatility_target": 0.2}
    user.backtest(*changes, timerange="20240125-20240307", **gated)
    run_bot(user, range(1, 50))
    traded = bot_trades(user)
    bots = BotRecord(user.kept).recorded()

    user.backtest(*changes, timerange="20240125-20240314", **gated)
    booked = user.trades()
    # The bot began flat. From the first entry that both made on, they hold the same.
    first = traded.merge(booked, on=COLUMNS[:3])["open_date"].min()
    span = {"first": first, "last": traded["close_date"].max()}
    ours, theirs = (
        trades.query("open_date >= @first and close_date <= @last", local_dict=span)[
            COLUMNS
        ].sort_values(["open_date", "pair"])
        for trades in (traded, booked)
    )
    assert first < START + pd.Timedelta(hours=20)
    assert ours.to_numpy().tolist() == theirs.to_numpy().tolist()
    reverses = ours["open_date"].eq(ours.groupby("pair")["close_date"].shift())
    assert slots == 1 or reverses.any()
    assert set(ours["pair"]) == {BTC, ETH, SOL}
    stakes = traded.merge(booked, on=COLUMNS[:3])[["stake_amount_x", "stake_amount_y"]]
    assert stakes["stake_amount_x"].tolist() == pytest.approx(stakes["stake_amount_y"], 1e-3)
    assert stakes.max(axis=None) < 900

    whole = report(user)
    assert whole["gate"]["open"]
    scores = TrackStore(user.kept).backtest().gate.scores
    assert bots.gate.scores == pytest.approx(scores[: len(bots.gate.scores)], abs=0.01)


def test_a_bot_counts_its_callback_and_refuses_a_backtest_that_had_other_rules(user):
    changes = settings(user, 3)
    gated = {"trade_when": "record", "refit": False}
    user.backtest(*changes, timerange="20240125-20240310", **gated)
    user.write_strategy(source=UNSAVED + FILTER + HASTY)
    log = " ".join(run_bot(user, [1]).split())
    assert "another setup (the strategy's signals or callbacks changed)" in log

    # An earlier release's run says nothing of its rules, and has no trades of freqtrade's.
    path = user.kept / "runs" / "0001.json"
    run = json.loads(path.read_text())
    del run["origin"]["rules"], run["trades"]
    path.write_text(json.dumps(run))
    user.write_strategy(source=UNSAVED + FILTER)
    assert "on paper only, without the strategy's own rules" in " ".join(run_bot(user, [2]).split())

    user.write_strategy(source=UNSAVED + FILTER + HASTY)
    user.backtest(*changes, timerange="20240125-20240310", **gated)
    assert "continues the backtest's" in run_bot(user, range(3, 50))
    record = BotRecord(user.kept)
    before = record.earlier_shortfall.missed
    assert sum(before) > 0
    missed = record.recorded().shortfall.missed
    assert missed[: len(before)] == before
    assert sum(missed[len(before) :]) > 1e-3
