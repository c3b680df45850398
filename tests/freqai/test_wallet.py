"""The summary's money against freqtrade's own."""

import json
import shutil

import pandas as pd
import pytest

from freqai_ppo.replay.folder import write_pair
from harness.user_dir import BTC, ETH, SOL

THREE = {"exchange": {"pair_whitelist": [BTC, ETH, SOL]}, "freqai": {"train_period_days": 20}}
QUICK = {"agents": 1, "train_cycles": 15}


def report(user):
    return json.loads(user.ours("report", "--format", "json"))


def assert_as_freqtrade(user, log):
    ours = report(user)
    theirs = user.result()
    assert ours["trades"] == theirs["total_trades"] > 20
    assert ours["profit_abs"] == pytest.approx(theirs["profit_total_abs"], abs=1e-6)
    assert ours["profit_total"] == pytest.approx(theirs["profit_total"], abs=1e-5)
    assert ours["freqtrade"]["drawdown"] == pytest.approx(theirs["max_drawdown_account"], abs=1e-5)
    assert f"({theirs['profit_total']:+.2%}) in {ours['trades']} trades" in log
    assert "the same signals on paper" not in log  # which is named only where it differs


@pytest.mark.parametrize(
    ("train_on", "stake"), [("pair", 1000), ("whitelist", "unlimited")], ids=["pair", "shared"]
)
def test_profit_and_trades_are_freqtrades_with_a_pair_that_is_listed_late(user, train_on, stake):
    user.datadir = shutil.copytree(user.datadir, user.folder / "candles")
    candles = pd.read_feather(user.datadir / "futures/SOL_USDT_USDT-1h-futures.feather")
    write_pair(user.datadir, SOL, "1h", candles[candles["date"] >= "2024-03-01"])
    log = user.backtest(THREE, {"stake_amount": stake}, train_on=train_on, **QUICK)
    assert_as_freqtrade(user, log)
    # It has an agent from the first window on. Alone, freqtrade drops its first 20 days.
    assert (user.trades(SOL)["open_date"].min().day >= 23) == (train_on == "pair")


def test_a_longer_timerange_changes_no_earlier_permission_and_is_no_new_trial(user):
    both = {"exchange": {"pair_whitelist": [BTC, ETH]}, "freqai": {"train_period_days": 20}}
    user.backtest(both, timerange="20240310-20240323", trade_when="record", **QUICK)
    before = user.frame()["&-gate"]
    trades = user.trades()
    log = user.backtest(both, timerange="20240310-20240405", trade_when="record", **QUICK)
    assert user.frame()["&-gate"][: len(before)].equals(before)
    assert_as_freqtrade(user, log)

    ours = report(user)
    (change,) = ours["gate"]["changes"]
    assert f"The gate OPENED on {change['date'][:10]}: its score is" in log
    assert trades["open_date"].min() == user.trades()["open_date"].min()
    assert trades["open_date"].min().floor("D") == pd.Timestamp(change["date"])
    assert ours["trials"] == 1
    assert ours["marked"]["no_gate"]["trades"] > ours["trades"]
