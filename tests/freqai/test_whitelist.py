"""A shared agent and a longer history, through freqtrade's own backtester."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from freqai_ppo import load_agent
from freqai_ppo.replay.folder import write_pair
from freqai_ppo.storage.track_store import TrackStore
from harness.bots import run_bot, stored_predictions
from harness.user_dir import BTC, ETH, SOL, STRATEGY

PAIRS = [BTC, ETH, SOL]
EXPANDED = STRATEGY.replace(
    "    def feature_engineering_standard",
    """    def feature_engineering_expand_all(self, dataframe, period, metadata, **kwargs):
        close = dataframe["close"]
        dataframe["%-drawdown"] = np.log(close / close.rolling(period).max())
        return dataframe

    def feature_engineering_standard""",
)
COLUMNS = ["pair", "is_short", "open_date", "close_date", "profit_ratio"]


def shared(pairs=PAIRS, **freqai):
    features = {"include_corr_pairlist": [BTC], "indicator_periods_candles": [12]}
    freqai |= {
        "feature_parameters": features,
        "rl_config": {"train_on": "whitelist", "train_cycles": 15},
    }
    return {"exchange": {"pair_whitelist": pairs}, "freqai": freqai}


def trades_of(user):
    return user.trades()[COLUMNS].sort_values(["pair", "open_date"], ignore_index=True)


def edit_candles(user, pair, change):
    if user.datadir != user.folder / "candles":
        user.datadir = shutil.copytree(user.datadir, user.folder / "candles")
    path = user.datadir / "futures" / f"{pair[:3]}_USDT_USDT-1h-futures.feather"
    write_pair(user.datadir, pair, "1h", change(pd.read_feather(path)))


def assert_booked_as_recorded(user):
    parts = TrackStore(user.kept).backtest().stretches
    assert {part.pair for part in parts} == set(PAIRS)
    for part in parts:
        trades = user.trades(part.pair)
        opened = pd.DatetimeIndex(trades["open_date"]).as_unit("s").asi8
        assert len(opened) > 3
        assert (
            opened[:-1].tolist() == part.times[part.ledger.entries + 1][: len(opened) - 1].tolist()
        )
        np.testing.assert_allclose(
            trades["profit_ratio"][:-1], part.ledger.ratios[: len(opened) - 1], atol=1e-6
        )


@pytest.fixture(scope="module")
def first(new_user, tmp_path_factory):
    user = new_user(tmp_path_factory.mktemp("first"))
    user.write_strategy(source=EXPANDED)
    user.log = user.backtest(shared())
    return user


def test_one_agent_a_window_trades_every_pair_as_freqtrade_books_it(first):
    assert [path.parts[-3] for path in first.model_files()] == ["whitelist"] * 2
    assert first.log.count("Feature importance  whitelist (3 pairs)") == 2
    assert "Summary  3 pairs, 2 windows" in first.log
    assert "2 trained, 0 reused" in first.log
    assert "WARNING" not in first.log
    assert_booked_as_recorded(first)


def test_columns_are_matched_by_role_also_for_the_pair_that_is_correlated(again):
    hook = "def keep(training):\n    training.training_frame.to_pickle('frame.pkl')\n"
    (again.folder / "keep.py").write_text(hook)
    assert "0 trained, 2 reused" in again.backtest(shared(), hooks=["keep.py:keep"])
    frame = pd.read_pickle(again.folder / "frame.pkl").set_index(["pair", "date"])
    by_role = frame["%-drawdown_12_{pair}_1h"]
    named = frame["%-drawdown_12_BTC/USDTUSDT_1h"]
    for pair in PAIRS:
        assert named[pair].equals(by_role[BTC])
        assert by_role[pair].equals(by_role[BTC]) == (pair == BTC)
    rows = json.loads(again.ours("importance", "--format", "json"))["importance"]
    assert {row["feature"] for row in rows if row["kind"] == "pair"} == {"pair own", f"pair {BTC}"}
    assert "drawdown" in {row["feature"] for row in rows if row["kind"] == "indicator"}


def test_a_feature_named_after_a_traded_pair_serves_a_backtest_an_export_and_a_bot(user):
    named = """        dataframe["%-vs_BTC/USDT:USDT"] = close.pct_change()
        dataframe[f"%-range_{metadata['pair']}"] = dataframe["high"] / close
"""
    line = '        dataframe["%-drawdown"]'
    user.write_strategy(source=EXPANDED.replace(line, named + line))
    user.backtest(shared([BTC, ETH]), timerange="20240310-20240320", agents=1)
    roles = {"%-vs_BTC/USDTUSDT_12_{pair}_1h", "%-range_{pair}_12_{pair}_1h"}
    assert roles < set(load_agent(user.model_files()[0]).features)

    user.ours("export", "-o", "agent.zip")
    user.backtest(shared([BTC]), timerange="20240310-20240320", frozen="agent.zip")
    assert len(user.trades()) > 3

    user.configure(shared([BTC, ETH]), agents=1)
    run_bot(user, [0, 1])
    assert stored_predictions(user)["do_predict"].iat[-1] == 1


def test_no_result_depends_on_the_whitelists_order_or_the_cores(first, user):
    user.write_strategy(source=EXPANDED)
    user.backtest(shared(PAIRS[::-1]), cpu_count=2)
    pd.testing.assert_frame_equal(trades_of(user), trades_of(first))
    for record, other in zip(user.records(), first.records(), strict=True):
        assert record | {"seconds": 0} == other | {"seconds": 0}


# It counts its calls, and then has FreqAI make the same features unaided.
COUNTING = """
    def populate_indicators(self, dataframe, metadata):
        from freqtrade.freqai.data_kitchen import FreqaiDataKitchen

        pair, frame = metadata["pair"], super().populate_indicators(dataframe.copy(), metadata)
        dk, self.quiet = FreqaiDataKitchen(self.config, False, pair), True
        stock = dk.use_strategy_to_populate_indicators(self, {}, {}, pair, dataframe)
        dk.remove_special_chars_from_feature_names(stock).to_pickle(pair[:3] + ".pkl")
        self.quiet = False
        return frame

    def feature_engineering_expand_basic(self, dataframe, metadata, **kwargs):
        if len(dataframe) > 500 and not getattr(self, "quiet", False):
            print("Computed for", metadata["pair"])
        dataframe["%-range"] = dataframe["high"] / dataframe["low"]
        return dataframe
"""


def test_a_correlated_pairs_features_are_freqais_and_are_computed_once(local_user, capsys):
    changes = shared([ETH, SOL])
    changes["freqai"]["feature_parameters"]["include_shifted_candles"] = 1
    changes["freqai"]["rl_config"] = {"train_cycles": 15, "keep_features": ["*"]}
    local_user.write_strategy(source=EXPANDED + COUNTING)
    frames = local_user.analyse(changes, timerange="20240310-20240320")
    assert capsys.readouterr().out.count(f"Computed for {BTC}") == 1
    for pair in (ETH, SOL):
        stock = pd.read_pickle(f"{pair[:3]}.pkl").set_index("date").filter(like="%")
        ours = frames[pair].set_index("date")
        assert stock.filter(like="BTC").shape[1] == 4
        pd.testing.assert_frame_equal(ours[stock.columns], stock.loc[ours.index], check_exact=True)


def test_kept_features_and_other_columns_reach_every_pairs_frame_on_their_dates(local_user):
    local_user.write_strategy(
        'dataframe["mine"] = 2 * dataframe["close"]; dataframe["%-kept"] = 1 / dataframe["close"]'
    )
    frames = local_user.analyse(shared([ETH, SOL]), keep_features=["kept"], history_days="all")
    for frame in (frames[ETH], frames[SOL]):
        assert (frame["mine"] == 2 * frame["close"]).all()
        assert (frame["%-kept"] == 1 / frame["close"]).all()


def test_later_candles_of_any_pair_change_no_earlier_action(first, user):
    cut = pd.Timestamp("2024-03-15", tz="UTC")

    def mirrored(candles):
        later = candles["date"] >= cut
        prices = ["open", "high", "low", "close"]
        candles.loc[later, prices] = (
            1e4 / candles.loc[later, ["open", "low", "high", "close"]].to_numpy()
        )
        return candles

    user.write_strategy(source=EXPANDED)
    for pair in (BTC, SOL):
        edit_candles(user, pair, mirrored)
    user.backtest(shared())
    for pair in PAIRS:
        old, new = (u.frame(pair).set_index("date").filter(like="&") for u in (first, user))
        pd.testing.assert_frame_equal(new[new.index < cut], old[old.index < cut])
        assert not new.equals(old)


def test_a_late_listing_trades_once_it_has_features_and_a_delisting_ends_nothing(user):
    edit_candles(user, SOL, lambda candles: candles[candles["date"] >= "2024-03-13"])
    edit_candles(user, ETH, lambda candles: candles[candles["date"] < "2024-03-17"])
    user.backtest(shared([SOL, BTC, ETH]), agents=1)
    assert [list(record["pairs"]) for record in user.records()] == [[BTC, ETH], PAIRS]
    assert f"{user.trades(SOL)['open_date'].min():%m-%d}" == "03-13"
    assert_booked_as_recorded(user)


def test_an_export_is_one_agent_which_also_trades_a_pair_that_it_has_not_seen(user):
    user.backtest(shared([BTC, ETH]), timerange="20240310-20240320", combine="mean")
    before = trades_of(user)
    assert "whitelist (2 pairs): trained up to 2024-03-10" in user.ours("export", "-o", "one.zip")
    assert "Leave out --pairs" in user.ours("export", "-o", "two.zip", "--pairs", BTC, status=2)
    plain = shared()
    del plain["freqai"]["rl_config"]  # the export says that it is shared
    log = user.backtest(plain, timerange="20240310-20240320", frozen="one.zip")
    assert "WARNING" not in log
    pd.testing.assert_frame_equal(trades_of(user).query("pair != @SOL"), before)
    assert len(user.trades(SOL)) > 3


def test_sizing_an_own_reward_the_baseline_and_continual_learning_work_with_it(user):
    model = user.write_model("    reward = freqai_ppo.drawdown_penalty()")
    changes = shared(continual_learning=True)
    changes["freqai"]["rl_config"]["train_cycles"] = 3
    log = user.backtest(changes, model, sizing={}, baseline=True, agents=1, rollouts="exact")
    assert '"batched", not "exact", since sizing' in log
    assert log.count("LightGBM on the same rows") == 2
    assert "ERROR" not in log
    first, second = (record["fingerprint_parts"]["previous"] for record in user.records())
    assert first != second
    assert set(user.trades()["pair"]) == set(PAIRS)


def test_tuning_trains_one_agent_a_fold_and_needs_no_symbolic_link(user):
    as_on_windows = user.write_model("    pass", "import os\nos.symlink = None")
    user.configure(shared(backtest_period_days=5), as_on_windows, agents=1)
    text = user.ours("tune", "-c", "config.json", *user.dates(), "--trials", 3)
    assert "no trial saw: 3 pairs, 1 window" in text
    assert "Probability of backtest overfitting, of the finished trials" in text


def test_all_history_reaches_before_what_freqtrade_loads_and_costs_no_trading(user):
    short = {"freqai": {"train_period_days": 20}}
    user.backtest(short, history_days="all", train_cycles=15, agents=1)
    windows = [load_agent(path).record.window for path in user.model_files()]
    assert [f"{window.start:%m-%d}" for window in windows] == ["01-01"] * 2
    assert f"{user.trades()['open_date'].min():%m-%d}" == "03-10"


def test_a_history_of_some_days_moves_with_the_window(local_user):
    with local_user.opened({"freqai": {"train_period_days": 20}}, history_days=55) as backtest:
        config = backtest.model.loop.settings.training
        windows = [panel.window(split, config) for panel, split in backtest.folds]
    firsts = [window.training.pairs[0].dates[0] for window in windows]
    assert [f"{date:%m-%d}" for date in firsts] == ["01-15", "01-25"]


def test_a_train_period_that_leaves_no_candle_is_refused_before_any_training(local_user):
    message = local_user.refusal({"freqai": {"train_period_days": 2000}})
    assert re.search("No candle would be left to trade.*history_days", message)
