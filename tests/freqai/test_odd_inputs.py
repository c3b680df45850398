"""Odd markets and features end in the right result, or in one message with cause and fix."""

import re

import numpy as np
import pandas as pd
import pytest

from freqai_ppo import load_agent
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.folder import write_pair
from freqai_ppo.replay.server import ReplayExchange
from freqai_ppo.storage.track_store import TrackStore
from harness.user_dir import BTC, ETH, SOL, STRATEGY, generate

ONE = {"timerange": "20240310-20240320", "agents": 1}
PRICES = ["open", "high", "low", "close"]
FULL_DISK = """
import errno, os

def full(_):
    raise OSError(errno.ENOSPC, "No space left on device")

os.fsync = full
"""


def candles_to_edit(user):
    """Return BTC's candles, and give the user an empty data folder."""
    frame = pd.read_feather(user.datadir / "futures" / "BTC_USDT_USDT-1h-futures.feather")
    user.datadir = user.folder / "odd"
    return frame


def test_a_bad_price_after_the_last_training_stops_the_backtest_before_the_first(local_user):
    frame = candles_to_edit(local_user)
    write_pair(local_user.datadir, BTC, "1h", frame)
    low = frame["low"].mask(frame["date"] == "2024-03-18 05:00Z", 0.0)
    write_pair(local_user.datadir, ETH, "1h", frame.assign(low=low))
    message = local_user.refusal({"exchange": {"pair_whitelist": [BTC, ETH]}})
    assert f"{ETH} has the low 0 at 2024-03-18 05:00" in message


def test_an_outage_no_volume_a_tiny_price_and_a_delisting_are_booked_as_the_ledger(user):
    frame = candles_to_edit(user)
    away = frame["date"].between("2024-03-05", "2024-03-06") | frame["date"].between(
        "2024-03-14", "2024-03-15"
    )
    write_pair(user.datadir, BTC, "1h", frame[~away].assign(volume=0.0))
    write_pair(
        user.datadir,
        ETH,
        "1h",
        frame.assign(**{name: (frame[name] * 1e-10).round(14) for name in PRICES}),
    )
    write_pair(user.datadir, SOL, "1h", frame[frame["date"] < "2024-03-16"])
    rates = user.datadir / "futures" / "ETH_USDT_USDT-1h-funding_rate.feather"
    paid = pd.read_feather(rates).query("date >= '2024-02-20 00:00Z'")
    paid.reset_index(drop=True).to_feather(rates)
    log = user.backtest({"exchange": {"pair_whitelist": [BTC, ETH, SOL]}}, agents=1)
    report = user.ours("report")
    for lack in (f"{ETH}: funding is missing before 2024-02-20", f"{BTC}: candles are missing"):
        assert log.count(lack) == 2  # before the training, and in the summary
        assert lack in report
    assert f"{SOL} window 2/2: no candles to trade." in log
    assert "Constant, so ignored: %%-volume." in log
    for stretch in TrackStore(user.kept).backtest().stretches:
        booked = user.trades(stretch.pair)["profit_ratio"]
        assert len(booked) > 3
        np.testing.assert_allclose(booked, stretch.ledger.ratios, atol=1e-6)


def test_a_price_that_triples_against_a_short_costs_what_the_ledger_says(user):
    frame = candles_to_edit(user)
    frame.loc[frame["date"] >= "2024-03-12", PRICES] *= 3
    frame.loc[frame["date"] >= "2024-02-01", PRICES] *= 3
    write_pair(user.datadir, BTC, "1h", frame)
    short = user.write_model("    def reward(step):\n        return -step.position")
    user.backtest(short, **ONE)
    (stretch,) = TrackStore(user.kept).backtest().stretches
    assert user.trades()["profit_ratio"].min() < -1.9
    np.testing.assert_allclose(user.trades()["profit_ratio"], stretch.ledger.ratios, atol=1e-6)


def test_flags_whole_numbers_and_odd_names_are_features_and_can_be_excluded(user, local_user):
    more = (
        'dataframe["%-up"] = dataframe["close"] > dataframe["open"]',
        'dataframe["%-empty"], dataframe["%-endless"], dataframe["%-word"] = np.nan, np.inf, "a"',
        'dataframe["%-level"], dataframe["bb_%b"] = dataframe["close"], dataframe["%%-hour"] * 2',
    )
    user.write_strategy(
        "\n        ".join(more), STRATEGY.replace("%%-momentum", "%-[bold]<b>=1+1 指標")
    )
    assert "%-word is not one column of numbers" in local_user.refusal()
    assert "%-empty is NaN or infinite on 100%" in local_user.refusal(exclude_features=["word"])

    plots = {"freqai": {"feature_parameters": {"plot_feature_importances": 3}}}
    log = user.backtest(plots, exclude_features=["word", "%-e*"], keep_features=["up"], **ONE)
    assert re.search(r"\n  \[bold\]<b>=1\+1 指標 +1 +\d+%", log)
    for finding in ("every window: level (1 column)", "Near-copies: bb_%b = hour", 'a "%": bb_%b.'):
        assert finding in log
    assert user.frame()["%-up"].dtype == bool
    assert "%-level" not in user.frame()
    assert len(list(user.models.glob("reports/*/*.html"))) == 1


def test_a_window_too_short_to_split_says_what_to_raise(local_user):
    assert "Raise train_period_days" in local_user.refusal({"freqai": {"train_period_days": 3}})


def test_two_pairs_with_one_base_coin_keep_their_own_agents(user):
    user.datadir = generate(user.folder / "spot", ["BTC/USDT", "BTC/USDC"])
    spot = {"trading_mode": "spot", "margin_mode": ""}
    with ReplayExchange(CandleFeed(user.datadir)) as user.exchange:
        for stake in ("USDT", "USDC"):
            whitelist = {"stake_currency": stake, "exchange": {"pair_whitelist": [f"BTC/{stake}"]}}
            user.backtest(spot, whitelist, train_cycles=1, **ONE)
    assert [load_agent(path).record.pair for path in user.model_files()] == ["BTC/USDC", "BTC/USDT"]
    assert len({record["fingerprint"] for record in user.records()}) == 2


def test_a_pair_list_with_a_wildcard_and_a_filter_trains_its_pairs(user):
    lists = [
        {"method": "StaticPairList"},
        {"method": "ShuffleFilter", "seed": 1, "shuffle_frequency": "candle"},
    ]
    changes = {
        "exchange": {"pair_whitelist": [".*/USDT:USDT"], "pair_blacklist": [SOL]},
        "pairlists": lists,
    }
    log = user.backtest(changes, flags=("--enable-dynamic-pairlist",), **ONE)
    assert "Summary  2 pairs, 2 windows" in log
    assert set(user.trades()["pair"]) == {BTC, ETH}


def test_a_frame_past_the_limit_is_refused_before_it_is_built(local_user):
    wide = """
    def feature_engineering_expand_basic(self, dataframe, **kwargs):
        return dataframe.assign(**{f"%-{n}": 1.0 for n in range(50)})
    """
    local_user.write_strategy(source=STRATEGY + wide)
    shifted = {"freqai": {"feature_parameters": {"include_shifted_candles": 9999}}}
    message = local_user.refusal(shifted)
    assert re.search(r"1,7\d\d candles by 500,000 features, which needs about \d+ GB", message)


def test_a_full_disk_is_named_and_earlier_agents_are_intact(user):
    user.backtest(train_cycles=1, **ONE)
    before = {path: path.read_bytes() for path in user.model_files()}
    log = user.backtest(
        user.write_model("    pass", FULL_DISK), agents=1, timerange="20240320-20240330", status=2
    )
    assert (
        "Training BTC/USDT:USDT up to 2024-03-20 failed. [Errno 28] No space left on device" in log
    )
    assert {path: path.read_bytes() for path in user.model_files()} == before
    assert list(user.models.rglob("*.partial")) == []


def test_a_feature_that_holds_the_next_candle_trips_the_alarm(user):
    user.write_strategy('dataframe["%-peek"] = dataframe["close"].pct_change().shift(-1)')
    assert re.search(r"WARNING.* too good to be true.* whether %-peek holds", user.backtest(**ONE))


@pytest.mark.parametrize(("level", "tables"), [("INFO", 0), ("DEBUG", 10)])
def test_a_long_backtest_logs_a_line_for_each_window_and_tables_only_when_verbose(
    local_user, caplog, level, tables
):
    caplog.set_level(level, "freqai_ppo")
    local_user.analyse({"freqai": {"backtest_period_days": 1}}, **ONE)
    assert len(re.findall(r"window \d+/10: (edge|promising|no edge), ", caplog.text)) == 10
    assert caplog.text.count("Feature importance  BTC") == tables
