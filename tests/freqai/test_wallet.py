"""The summary's money against freqtrade's own."""

import json
import re
import shutil

import pandas as pd
import pytest

from freqai_ppo.replay.folder import write_pair
from harness.user_dir import BTC, ETH, SOL, STRATEGY

THREE = {"exchange": {"pair_whitelist": [BTC, ETH, SOL]}, "freqai": {"train_period_days": 20}}
QUICK = {"agents": 1, "train_cycles": 15}
FILTER = """
    def confirm_trade_entry(self, pair, current_time, **kwargs):
        return current_time.hour % 2 == 0
"""


def report(user):
    return json.loads(user.ours("report", "--format", "json"))


def assert_as_freqtrade(user, log):
    ours = report(user)
    theirs = user.result()
    assert ours["trades"] == theirs["total_trades"] > 20
    assert ours["profit_abs"] == pytest.approx(theirs["profit_total_abs"], abs=0.02)
    assert ours["profit_total"] == pytest.approx(theirs["profit_total"], abs=1e-5)
    assert ours["drawdown"] == pytest.approx(theirs["max_drawdown_account"], abs=1e-5)
    assert f"({theirs['profit_total']:+.2%}) in {ours['trades']} trades" in log
    assert "as the summary has them, to rounding" in log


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


def test_a_filter_and_full_slots_are_named_with_what_they_come_to(user):
    user.write_strategy(source=STRATEGY + FILTER)
    log = " ".join(user.backtest(THREE, {"max_open_trades": 2}, **QUICK).split())
    ours = report(user)
    theirs = user.result()
    gap = re.search(r"differs from the summary by (\S+): .* by entries that it skipped", log)[1]
    assert float(gap) == pytest.approx(theirs["profit_total_abs"] - ours["profit_abs"], abs=0.01)
    assert ours["freqtrade"]["trades"] == theirs["total_trades"] != ours["trades"]
    assert "found no free slot" in log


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
    assert (
        trades["open_date"].min()
        == user.trades()["open_date"].min()
        == pd.Timestamp(change["date"])
    )
    assert ours["trials"] == 1
    assert ours["marked"]["no_gate"]["trades"] > ours["trades"]
