"""`placebo`, `power` and `tune`, on a user's own strategy."""

import json
import re

import pandas as pd
import pytest

from freqai_ppo.replay.folder import SUMMED, candles_of, reverting_prices, write_pair
from harness.user_dir import BTC, ETH, FIRST_CANDLE, STRATEGY, generate

BOTH = {"exchange": {"pair_whitelist": [BTC, ETH]}}
QUICK = {"train_on": "whitelist", "agents": 1, "train_cycles": 15}
TENTH = """returns = dataframe["close"].pct_change()
        dataframe["%-peek"] = returns + 0.1 * returns.shift(-1).fillna(0)"""
HIGHER = """
    def feature_engineering_expand_all(self, dataframe, period, metadata, **kwargs):
        return dataframe.assign(**{"%-change": dataframe["close"].pct_change(period // 12)})
"""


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
        higher = pd.read_feather(path).resample("4h", on="date").agg(SUMMED).reset_index()
        higher.to_feather(str(path).replace("-1h-", "-4h-"))
    user.write_strategy(source=STRATEGY + HIGHER)
    features = {"include_timeframes": ["1h", "4h"], "include_corr_pairlist": [BTC]}
    user.backtest(BOTH, {"freqai": {"feature_parameters": features}}, **QUICK)
    before = files(user)
    result = control(user, "placebo", "--runs", "2")
    assert result["real"]["profit_abs"] == pytest.approx(
        user.result()["profit_total_abs"], abs=0.02
    )
    assert (result["p_value"], result["leaks"]) == (pytest.approx(1 / 3, abs=0.001), [])
    assert files(user) == before


def test_a_tenth_of_the_next_return_passes_the_leak_alarm_and_is_caught(ours, user):
    user.write_strategy(TENTH)
    user.backtest(BOTH, **QUICK)
    assert json.loads(ours(user, "report", "--format", "json"))["doubts"] == []
    text = user.ours("placebo", "-c", "config.json", *user.dates(), "--runs", "3")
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
def test_a_wrong_argument_gets_a_message(ours, user, arguments, message):
    assert message in ours(user, *arguments, status=2)


def test_tuning_on_a_random_walk_claims_no_edge_resumes_and_prints_a_usable_fragment(user):
    user.datadir = user.folder / "walk"
    write_pair(
        user.datadir,
        BTC,
        "1h",
        candles_of(reverting_prices(0, 2400, correlation=0), FIRST_CANDLE, "1h", 1),
    )
    user.configure({"freqai": {"backtest_period_days": 5}}, agents=1, train_cycles=10)
    command = ("tune", "-c", "config.json", *user.dates())
    assert user.ours(*command, "--trials", 2).count("Trial ") == 2
    (study,) = user.kept.glob("tuning/*.log")
    study.write_bytes(study.read_bytes() + b'{"op_code":4,"wor')  # as a kill leaves it
    text = user.ours(*command, "--trials", 3, "--jobs", 1)
    assert text.count("Trial ") == 1
    assert "Going on with a study of 2 trials." in text
    assert re.search(
        r"saw: 1 pair, 1 window  2024-03-25 to 2024-03-30\n  Profit (.+\n)+  NO EDGE SHOWN",
        text,
    )

    fragment = json.loads(text[text.index("\n{") :])
    assert fragment["freqai"]["rl_config"]["tuned"] == {"trials": 3, "until": "2024-03-25"}
    log = user.backtest(fragment, timerange="20240310-20240320", agents=1)
    assert "tuned on candles up to 2024-03-25" in log
    assert user.records()[0]["validation"]["trials"] == 3
