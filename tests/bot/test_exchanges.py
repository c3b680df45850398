"""The real bot on exchanges that hold back, and with strategies as people write them."""

import re

import pandas as pd
import pytest

from freqai_ppo import load_agent
from freqai_ppo.replay.folder import SUMMED
from harness.bots import BY_DAY, DAY_TRADER, START, bot_trades, hours_of, run_bot
from harness.user_dir import BTC, ETH, generate

NEW = "NEWCOIN/USDT:USDT"  # it has no leverage tiers
GATE = {"page": 150, "candles": 700, "funding_page": 90, "funding_days": 10, "refuses": True}
REVERSING = DAY_TRADER.replace('!= step.columns["%%-day"]', '!= 2 * step.columns["%%-day"] - 1')
WRITTEN_FREELY = """
    @informative("4h")
    def populate_indicators_4h(self, dataframe, metadata):
        return dataframe.assign(**{"%-slow": dataframe["close"].pct_change(3)})

    def populate_indicators(self, dataframe, metadata):
        dataframe["%-body"] = dataframe["close"] / dataframe["open"] - 1
        other = self.dp.get_pair_dataframe("BTC/USDT:USDT").set_index("date")["close"]
        dataframe["other"] = dataframe["date"].map(other.pct_change(2))
        return super().populate_indicators(dataframe, metadata)

    def confirm_trade_entry(self, **kwargs):
        return True

    def leverage(self, pair, **kwargs):
        return 1.0 if self.dp.get_analyzed_dataframe(pair, self.timeframe)[0].empty else 3.0
"""


def unwrapped(log):
    return re.sub(r"\n +", " ", log)


@pytest.fixture(scope="module")
def free(tmp_path_factory, new_user):
    """A backtest, and a bot whose agent is always long or short. ETH is blacklisted at 09:00."""
    user = new_user(tmp_path_factory.mktemp("free"))
    user.datadir = generate(user.folder / "candles")
    for path in list(user.datadir.glob("futures/*-1h-futures.feather")):
        slow = pd.read_feather(path).resample("4h", on="date").agg(SUMMED).reset_index()
        slow.to_feather(path.with_name(path.name.replace("1h", "4h")))
    source = f"from freqtrade.strategy import informative\n{BY_DAY}{WRITTEN_FREELY}"
    user.write_strategy('dataframe["%-other"] = dataframe["other"]', source)
    features = {"include_corr_pairlist": [BTC], "indicator_periods_candles": [12]}
    freqai = {"train_period_days": 20, "feature_parameters": features}
    changes = {"exchange": {"pair_whitelist": [BTC, ETH]}, "freqai": freqai}
    settings = {"train_on": "whitelist", "agents": 1, "refit": False}
    model = user.write_model(REVERSING)
    user.tested = user.backtest(changes, model, timerange="20240310-20240312", **settings)
    user.ran = run_bot(user, range(33), commands={9: [["blacklist", [ETH]]]})
    return user


def test_a_blacklisted_pair_closes_its_trade_and_opens_no_other(free):
    trades = bot_trades(free)
    assert hours_of(trades.query("pair == @BTC")) == [(1, 7), (7, 19), (19, 31), (31, None)]
    assert hours_of(trades.query("pair == @ETH")) == [(1, 7), (7, 19)]
    assert set(trades["exit_reason"].dropna()) == {"reversal"}


def test_the_bot_trains_the_backtests_agent_wherever_the_strategy_makes_its_features(free):
    tested, running = (load_agent(free.model_files(mode)[0]) for mode in ("backtest", "bot"))
    assert {"%-body", "%-slow_4h", "%-other"} < set(running.features)
    assert (running.features, running.policy.key) == (tested.features, tested.policy.key)
    assert "ERROR" not in free.ran


def test_a_leverage_that_changes_is_named_in_the_summary_and_by_the_bot(free):
    assert set(free.trades()["leverage"]) == {3}
    assert "paper trades are at leverage 1, but the strategy's leverage()" in unwrapped(free.tested)
    assert f"Profit {free.result()['profit_total_abs']:+,.2f} USDT" in free.ours("report")
    assert len(re.findall("rpc strategy_msg: .* is traded at leverage 3, but", free.ran)) == 1


def test_on_an_exchange_that_refuses_it_trains_on_what_there_is_stores_it_and_says_so(user):
    user.datadir = generate(user.folder / "served", [BTC, NEW])
    user.write_strategy(source=BY_DAY)
    changes = {"exchange": {"pair_whitelist": [BTC, NEW]}, "freqai": {"live_retrain_hours": 12}}
    settings = {"train_on": "whitelist", "history_days": "all", "agents": 1, "refit": False}
    user.configure(changes, user.write_model(DAY_TRADER), **settings)
    log = unwrapped(run_bot(user, range(20), serving={"limits": GATE, "busy_every": 45}))
    assert log.count("Feature importance") == 2
    assert hours_of(bot_trades(user)) == [(7, 19)] * 2
    assert "Traceback" not in log
    assert re.findall(r"freqai_ppo - (?:WARNING|ERROR) - (.*?)(?: It answers|$)", log, re.M) == [
        f"{NEW} has no leverage tiers yet, so its agent knows no liquidation price.",
        f"{BTC}, {NEW}: the exchange refuses 1h candles before 2024-02-10, so training begins "
        "after that.",
        f"{BTC}, {NEW}: funding is missing before 2024-02-29, and counts as zero there.",
    ]

    def both(name):
        folders = (user.user_data / "data" / "binance", user.datadir)
        stored, served = (pd.read_feather(f / "futures" / f"BTC_USDT_USDT-{name}") for f in folders)
        return stored, served[served["date"].between(*stored["date"].iloc[[0, -1]])]

    stored, served = both("1h-futures.feather")
    pd.testing.assert_frame_equal(stored, served.reset_index(drop=True))
    assert stored["date"].iat[-1] == START + pd.Timedelta(hours=18)
    assert 690 < len(stored) - 19 <= 700
    stored, served = both("1h-funding_rate.feather")
    assert stored["date"].tolist() == served["date"].tolist()
    assert list(user.kept.glob("candles/*/*")) == []

    # As Kraken would after an absence: 100 candles, and nothing to say of the rest
    kraken = {"limits": {"page": 100, "candles": 100}}
    log = unwrapped(run_bot(user, [320, 321], serving=kraken))
    assert "candles are missing from 2024-03-10 to 2024-03-19. Training leaves those" in log
    assert user.records()[-1]["window"]["start"] < "2024-02-12"
    # They do not join the file's, so they stay in the bot's log.
    assert both("1h-futures.feather")[0]["date"].iat[-1] == START + pd.Timedelta(hours=18)
    assert list(user.kept.glob("candles/*/BTC*-futures.*"))


def test_a_correlated_pair_that_stops_is_awaited_briefly_and_then_closes_the_trade(user):
    user.datadir = generate(user.folder / "candles")
    path = user.datadir / "futures" / "ETH_USDT_USDT-1h-futures.feather"
    pd.read_feather(path).query("date < '2024-03-10 09:00Z'").to_feather(path)
    expanding = """
    def feature_engineering_expand_basic(self, dataframe, **kwargs):
        return dataframe.assign(**{"%-roc": dataframe["close"].pct_change()})
    """
    user.write_strategy(source=BY_DAY + expanding)
    correlated = {"freqai": {"feature_parameters": {"include_corr_pairlist": [ETH]}}}
    user.configure(correlated, user.write_model(DAY_TRADER), agents=1)
    log = run_bot(user, [5, 6, 7, 8, 9.02, 10.02, 11])
    assert f"{BTC} is idle: {ETH} has no 1h candles from 2024-03-10 09:00 on" in log
    assert hours_of(bot_trades(user)) == [(7, 10)]
    assert list(bot_trades(user)["exit_reason"]) == ["no_prediction"]

    correlated["freqai"]["feature_parameters"]["include_corr_pairlist"] = ["EHT/USDT:USDT"]
    user.configure(correlated)
    assert "The exchange does not list EHT/USDT:USDT" in run_bot(user, [12], status=2)
