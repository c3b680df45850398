"""What a user sees of a backtest: the log, the files, and reruns."""

import json
import os
import re
import shutil

import pandas as pd
import pytest

from freqai_ppo.cli.example import EXAMPLE
from freqai_ppo.config.fields import merged
from freqai_ppo.files import write_config
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.folder import write_pair
from freqai_ppo.replay.server import ReplayExchange
from harness.user_dir import BTC, ETH, SOL, STRATEGY

SPEED = "steps/s"
TENSORBOARD = {"freqai": {"activate_tensorboard": True}}


@pytest.fixture(scope="module")
def first(tmp_path_factory, new_user):
    user = new_user(tmp_path_factory.mktemp("first"))
    user.log = user.backtest(TENSORBOARD)
    return user


def test_the_log_has_a_table_for_each_window_a_summary_and_no_warning(first):
    assert re.findall(r"Feature importance  (\S+)  window (\S+)", first.log) == [
        (BTC, "1/2"),
        (BTC, "2/2"),
    ]
    for record in first.records():
        assert f"log return {record['validation']['log_return']:+.1%} after fees" in first.log
    assert "2 trained, 0 reused" in first.log
    assert SPEED in first.log
    assert "warning" not in first.log.lower()


def test_records_hold_the_promised_keys(first):
    record = first.records()[0]
    assert (record["version"], record["pair"], record["mode"]) == (1, BTC, "backtest")
    assert record["window"] == {
        "start": "2024-01-20T00:00:00+00:00",
        "split": "2024-02-26T12:00:00+00:00",
        "end": "2024-03-10T00:00:00+00:00",
    }
    assert {"log_return", "luck", "trades", "p_value", "verdict"} <= set(record["validation"])
    assert record["steps"] > 0 < record["seconds"]
    values = [entry["value"] for entry in record["importance"]]
    assert len(values) == 3
    assert values == sorted(values, reverse=True)
    assert record["importance"][0]["feature"] == "%%-momentum"


def test_prediction_columns_are_floats_and_entry_tags_carry_the_verdict(first):
    labels = first.frame().filter(like="&")
    names = ["action_if_flat", "action_if_long", "action_if_short", "confidence", "verdict"]
    assert list(labels) == [
        f"&-{name}" for name in (*names, "gate", "conviction", "recent_volatility")
    ]
    assert set(labels.dtypes.astype(str)) == {"float64"}
    verdicts = {record["validation"]["verdict"] for record in first.records()}
    assert set(first.trades()["enter_tag"]) == verdicts


def test_tensorboard_gets_validation_scores_where_freqai_puts_them(first):
    events = list(first.models.glob("tensorboard/BTC/*/events.*"))
    assert len(events) == 4
    assert all(b"eval/log_return" in path.read_bytes() for path in events)


def test_best_model_reproduces_its_score_in_a_new_process(first, user):
    script = """
import sys, numpy as np, pandas as pd
from stable_baselines3 import PPO
from freqai_ppo import load_agent
from freqai_ppo.market.ledger import simulate
from freqai_ppo.data.pair import prices_of
agent, model, frame = load_agent(sys.argv[2]), PPO.load(sys.argv[2]), pd.read_pickle(sys.argv[3])
rows = frame[frame.date.between(agent.record.window.split, agent.record.window.end, "left")]
table = [model.predict(agent.observations(rows, p), deterministic=True)[0] for p in range(3)]
ledger = simulate(np.column_stack(table), prices_of(rows), agent.record.costs)
print("Scores", ledger.log_return, agent.log_return(rows))
assert "freqai_ppo" not in repr(model.policy_kwargs)
sum(p.sum() for p in model.policy.parameters()).backward()
model.policy.optimizer.step()
"""
    (user.folder / "score.py").write_text(script)
    user.launch("harness.script", "score.py", first.model_files()[0], first.user_data / "BTC.pkl")
    scores = re.search("Scores (.*)", user.wait())[1].split()
    logged = first.records()[0]["validation"]["log_return"]
    assert logged > 0
    assert list(map(float, scores)) == pytest.approx([logged, logged], abs=1e-9)


def test_a_longer_rerun_reuses_its_windows_and_keeps_its_trades(first, again):
    log = again.backtest(timerange="20240310-20240405", progress_bar=False)
    assert "1 trained, 2 reused" in log
    assert log.count("Feature importance  BTC") == 3
    assert SPEED not in log
    assert again.records()[:2] == first.records()
    earlier = first.trades().query("exit_reason != 'force_exit'")
    pd.testing.assert_frame_equal(again.trades().head(len(earlier)), earlier)


def test_an_edited_formula_retrains_says_why_and_keeps_the_old_records(first, again):
    again.write_strategy(source=STRATEGY.replace("diff(12)", "diff(11)"))
    assert again.backtest().count("retraining, since the feature values changed.") == 2
    kept = sorted(again.models.glob("reports/*/superseded/*.json"))
    assert [json.loads(path.read_text()) for path in kept] == first.records()
    assert again.records()[0]["fingerprint"] != first.records()[0]["fingerprint"]

    again.write_strategy()
    assert "0 trained, 2 reused" in again.backtest()
    assert again.records() == first.records()


def test_another_fee_and_seed_retrain(again):
    changes = {"fee": 0.0003, "freqai": {"model_training_parameters": {"seed": 1}}}
    log = again.backtest(changes, timerange="20240310-20240311")
    assert "retraining, since the fee and the seed changed." in log


def test_an_edited_candle_retrains_only_the_window_that_holds_it(again, candles):
    frame = pd.read_feather(candles / "futures" / "BTC_USDT_USDT-1h-futures.feather")
    again.datadir = again.folder / "edited"
    write_pair(again.datadir, BTC, "1h", frame)
    assert "0 trained, 2 reused" in again.backtest()

    # The same command again, which freqtrade's own cache would answer.
    frame.loc[frame["date"] == "2024-03-15", "open"] += 0.01
    write_pair(again.datadir, BTC, "1h", frame)
    log = again.backtest()
    assert "window 2/2: retraining, since the candles changed." in log
    assert "1 trained, 1 reused" in log


def test_a_cut_model_is_trained_again(first, again):
    path = again.model_files()[0]
    os.truncate(path, path.stat().st_size // 2)
    log = again.backtest()
    assert "is damaged" in log
    assert "1 trained, 1 reused" in log
    pd.testing.assert_frame_equal(again.trades(), first.trades())


def times_written(user):
    paths = [*user.models.glob("*/**/*"), *user.kept.rglob("*")]
    return {path: path.stat().st_mtime_ns for path in paths}


def test_a_plot_of_two_days_shows_the_backtests_actions_and_trains_nothing(first, again):
    again.configure()
    before = times_written(again)
    again.freqtrade("plot-dataframe", *again.dates("20240319-20240321"))
    plotted, traded = (d.frame().set_index("date").filter(like="&") for d in (again, first))
    days = slice("2024-03-19", "2024-03-20")
    pd.testing.assert_frame_equal(plotted[days], traded[days], atol=1e-5)
    assert before == times_written(again)


def test_windows_that_fall_short_stay_flat_and_the_log_says_so(user):
    # The feature turns to noise in time for the second window's validation rows.
    late = 'dataframe["date"] >= "2024-03-01"'
    user.write_strategy(f'dataframe.loc[{late}, "%%-momentum"] = 0.05')
    changes = {"freqai": {"backtest_period_days": 14}}
    log = user.backtest(changes, timerange="20240301-20240325", trade_when="promising")
    assert [r["validation"]["verdict"] for r in user.records()] == ["edge", "no_edge"]
    assert 'Staying flat (trade_when is "promising")' in log
    (trade,) = user.trades().itertuples()
    assert (trade.exit_reason, str(trade.close_date)) == ("verdict", "2024-03-15 01:00:00+00:00")


def test_a_pair_listed_late_or_without_candles_is_no_failure(user, candles):
    frame = pd.read_feather(candles / "futures" / "BTC_USDT_USDT-1h-futures.feather")
    user.datadir = user.folder / "late"
    write_pair(user.datadir, BTC, "1h", frame)
    write_pair(user.datadir, ETH, "1h", frame[frame["date"] >= "2024-03-08"])
    log = user.backtest({"exchange": {"pair_whitelist": [BTC, ETH, SOL]}}, train_cycles=1, agents=1)
    assert f"{ETH} window 1/2: too few candles yet" in log
    assert "Summary  2 pairs, 3 windows" in log


@pytest.mark.parametrize("spot", [False, True], ids=["futures", "spot"])
def test_the_example_runs_unchanged_on_real_candles(user, real_candles, spot):
    for name in ("strategies", "freqaimodels"):
        shutil.copytree(EXAMPLE / name, user.folder / name)
    shutil.copy(EXAMPLE / "config.json", user.folder / "example.json")
    mode = {
        "trading_mode": "spot",
        "margin_mode": "",
        "exchange": {"pair_whitelist": ["BTC/USDT", "ETH/USDT"]},
    }
    mode["freqai"] = {"feature_parameters": {"include_corr_pairlist": ["BTC/USDT"]}}
    user.datadir = real_candles
    with ReplayExchange(CandleFeed(real_candles)) as exchange:
        offline = merged(
            exchange.config, mode if spot else {}, {"add_config_files": ["example.json"]}
        )
        write_config(user.folder / "config.json", offline)
        log = user.freqtrade("backtesting", *user.dates("20220301-20220415"))
    assert f"Summary  {2 if spot else 13} pairs, 1 window" in log
    assert "Nothing stands out." in log
    assert "warning" not in log.lower()
