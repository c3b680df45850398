"""`placebo` and `power`, on a user's own strategy."""

import json

import pandas as pd
import pytest

from harness.user_dir import BTC, ETH, STRATEGY, generate

BOTH = {"exchange": {"pair_whitelist": [BTC, ETH]}}
QUICK = {"train_on": "whitelist", "agents": 1, "train_cycles": 15}
TENTH = """returns = dataframe["close"].pct_change()
        dataframe["%-peek"] = returns + 0.1 * returns.shift(-1).fillna(0)"""
HIGHER = """
    def feature_engineering_expand_all(self, dataframe, period, metadata, **kwargs):
        return dataframe.assign(**{"%-change": dataframe["close"].pct_change(period // 12)})
"""
HOW = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}


def files(user):
    paths = [*user.user_data.glob("models/**/*"), *user.user_data.glob("ppo-records/**/*")]
    return {path: path.is_file() and path.read_bytes() for path in paths}


def control(user, *arguments):
    text = user.ours(*arguments, "-c", "config.json", *user.dates(), "--format", "json")
    assert " - INFO - " not in text
    return json.loads(text[text.index("{") :])


def test_a_real_edge_leads_its_placebos_and_the_identifier_is_left_alone(user):
    user.datadir = generate(user.folder / "candles")
    for pair in (BTC, ETH):
        path = user.datadir / "futures" / f"{pair[:3]}_USDT_USDT-1h-futures.feather"
        higher = pd.read_feather(path).resample("4h", on="date").agg(HOW).reset_index()
        higher.to_feather(str(path).replace("-1h-", "-4h-"))
    user.write_strategy(source=STRATEGY + HIGHER)
    features = {"include_timeframes": ["1h", "4h"], "include_corr_pairlist": [BTC]}
    user.backtest(BOTH, {"freqai": {"feature_parameters": features}}, **QUICK)
    before = files(user)
    result = control(user, "placebo", "--runs", "3")
    assert result["real"]["profit_abs"] == pytest.approx(
        user.result()["profit_total_abs"], abs=0.02
    )
    assert (result["p_value"], result["leaks"]) == (0.25, [])
    assert files(user) == before


def test_a_tenth_of_the_next_return_passes_the_leak_alarm_and_is_caught(user):
    user.write_strategy(TENTH)
    assert "too good to be true" not in user.backtest(BOTH, **QUICK)
    text = user.ours("placebo", "-c", "config.json", *user.dates(), "--runs", "5")
    assert "A FEATURE SEES THE FUTURE" in text
    assert text.count("knows the next coin toss") == 1
    assert "peek (column %-peek) knows" in text


def test_power_finds_a_large_edge_with_an_agent_for_each_pair_and_stores_nothing(user):
    user.configure(BOTH, agents=1)
    result = control(user, "power", "--runs", "1", "--sharpe", "40", "--feature", "momentum")
    assert [run["feature"] for run in result["runs"]] == ["%%-momentum"]
    assert 0.7 < result["share"] < 1.1
    assert files(user) == {}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["placebo", "--runs", "0"], "--runs is 0. It must be from 1 to 1000."),
        (["power", "--sharpe", "nan"], "--sharpe is nan. It must be above 0"),
    ],
)
def test_a_wrong_argument_gets_a_message(user, arguments, message):
    assert message in user.ours(*arguments, status=2)
