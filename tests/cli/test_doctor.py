"""The doctor beside the backtest, on ordinary inputs and on faulty ones."""

import json
import re

import pandas as pd
import pytest

from freqai_ppo.config.settings import read_settings
from freqai_ppo.freqai.tools import doctor_memory
from freqai_ppo.replay.folder import SUMMED, write_pair
from harness.stock import TEMPLATES
from harness.user_dir import BTC, ETH, STRATEGY, generate

DATES = "20240310-20240320"
EXPANDING = """
    def feature_engineering_expand_all(self, dataframe, period, **kwargs):
        dataframe["%-roc"] = dataframe["close"].pct_change(period)
        return dataframe
"""
# Each of these has stopped a strategy that freqtrade itself runs.
ORDINARY = """
    timeframe = "1h"
    plot_config = {"subplots": {"agent": {"&-action": {}}}}

    @property
    def can_short(self):
        return self.config["trading_mode"] == "futures"

    @property
    def ignore_buying_expired_candle_after(self):
        return 0

    @informative("4h", "BTC/USDT:USDT")
    def populate_indicators_4h(self, dataframe, metadata):
        print("noise")
        return dataframe


class Stock(Mine):
    def populate_entry_trend(self, dataframe, metadata):
        return dataframe.assign(enter_long=dataframe["&-action"] == 1)
"""
CORRELATED = {"freqai": {"feature_parameters": {"include_corr_pairlist": [ETH]}}}


def both(ours, user, status, timerange=DATES):
    """What each printed, with wrapped lines joined."""
    arguments = ("-c", "config.json", "-d", user.datadir, f"--timerange={timerange}")
    said = ours(user, "doctor", *arguments, status=status)
    user.launch("freqtrade", "backtesting", *arguments)
    log = user.wait(status)
    return [re.sub(r"\n +", " ", text) for text in (said, log)]


def stored(user, pair):
    return user.datadir / "futures" / f"{pair[:3]}_USDT_USDT-1h-futures.feather"


def test_an_ordinary_config_and_strategy_run_and_each_oddity_gets_a_line(ours, user):
    user.datadir = generate(user.folder / "candles")
    candles = pd.read_feather(stored(user, BTC))
    slow = candles.resample("4h", on="date").agg(SUMMED).reset_index()
    slow[slow["date"] < "2024-03-18"].to_feather(str(stored(user, BTC)).replace("1h", "4h"))
    next(user.datadir.glob("futures/ETH*mark*")).unlink()
    source = f"from freqtrade.strategy import informative\n{STRATEGY}{EXPANDING}{ORDINARY}"
    user.write_strategy(source=source)
    pairs = {"pair_whitelist": ["(BTC|ETH)/USDT:USDT", "EHT/USDT:USDT"], "pair_blacklist": []}
    freqai = {"live_retrain_hours": 0, "model_training_parameters": {"n_estimators": 800}}
    sides = {block: {"price_side": "same"} for block in ("entry_pricing", "exit_pricing")}
    hidden = ["%-roc_48_ETH/USDTUSDT_1h"]
    changes = {"exchange": pairs, "freqai": freqai}
    user.configure(changes, sides, agents=1, train_cycles=5, n_envs=8, exclude_features=hidden)
    path = user.folder / "config.json"
    config = json.loads(path.read_text())
    del config["timeframe"]
    (user.folder / "base.json").write_text(json.dumps(config))
    path.write_text('{"add_config_files": ["base.json"]}')
    user.env = {"FREQTRADE__FREQAI__IDENTIFIER": "mine"}

    said, log = both(ours, user, 0)
    for line in (
        'price_side is now "other" in entry_pricing and exit_pricing',
        "ignores them: model_training_parameters.n_estimators, rl_config.n_envs.",
        f"{BTC}: there are no 4h candles from 2024-03-18 03:00 on. As features may be made from",
    ):
        assert said.count(line) == 1
        assert line in log
    for line in (
        "live_retrain_hours is 0",
        "EHT/USDT:USDT has no 1h candles. Run: freqtrade download-data",
        f"{ETH}: there is no file of mark prices",
    ):
        assert f"note     {line}" in said
    assert f"runs to its signals on {BTC}, {ETH}." in said
    assert all(re.match("ok |note ", line) for line in said.splitlines())
    assert set(user.trades()["pair"]) == {BTC, ETH}

    user.models.mkdir()  # the config's own identifier
    assert str(user.models.with_name("mine") / "report.html") in ours(user, "report")
    assert "Wrote mine.agent.zip" in ours(user, "export")
    user.env = {"FREQTRADE__FREQAI__IDENTIFIER": ".."}
    assert "leads out of" in ours(user, "report", status=2)


def test_nothing_is_predicted_once_a_correlated_pair_has_ended(ours, user):
    user.datadir = generate(user.folder / "candles")
    candles = pd.read_feather(stored(user, ETH))
    write_pair(user.datadir, ETH, "1h", candles[candles["date"] < "2024-03-15"])
    user.write_strategy(source=STRATEGY + EXPANDING)
    user.configure(CORRELATED, agents=1, train_cycles=5)
    for text in both(ours, user, 0, "20240310-20240409"):
        assert f"{ETH}: there are no 1h candles from 2024-03-15 on." in text
        assert f"{ETH} has no 1h candles from 2024-03-15 on" in text  # for the window without rows
    predicted = user.frame().query("do_predict == 1")["date"]
    assert (len(predicted), predicted.max()) == (5 * 24, pd.Timestamp("2024-03-14 23:00Z"))
    assert user.trades()["close_date"].max() <= pd.Timestamp("2024-03-15 01:00Z")


def rl(**keys):
    return {"freqai": {"rl_config": keys}}


RARE = 'dataframe.loc[dataframe["%%-hour"] == 3, "%-spike"] = dataframe["close"]'
OLD = STRATEGY.replace("dataframe.to_pickle", 'dataframe["COLUMN"]  # ')
FAULTS = {
    "no feature": (STRATEGY.replace("%%-", ""), {}, "The strategy makes no features"),
    "a rare flag": (
        STRATEGY.replace("# more features", RARE),
        {},
        r"%-spike is NaN or infinite on 95% of the window's candles",
    ),
    "no correlated pair": (
        STRATEGY + EXPANDING,
        {"freqai": {"feature_parameters": {"include_corr_pairlist": ["XRP/USDT:USDT"]}}},
        "XRP/USDT:USDT has no 1h candles for these dates.* download-data -p XRP/USDT:USDT -t 1h",
    ),
    "a conv_width": (STRATEGY, {"freqai": {"conv_width": 5000}}, "conv_width asks for 5,000"),
    "too little history": (STRATEGY, {"freqai": {"train_period_days": 100}}, "No candle would be"),
    "a misspelling": (STRATEGY, rl(agnets=1, n_envs=2), "Did you mean agents"),
    "a size": (STRATEGY, rl(train_cycles=10**9), "train_cycles is 1000000000"),
    "an early size": (
        STRATEGY,
        {"freqai": {"train_period_days": 10**9}},
        "train_period_days is 1000000000.* 15,000",
    ),
    "countless windows": (STRATEGY, {"freqai": {"backtest_period_days": 1e-7}}, "000 windows"),
    "an identifier": (STRATEGY, {"freqai": {"identifier": "../x"}}, "leads out of"),
    "a dropped feature": (
        OLD.replace("COLUMN", "%-roc_12_BTC/USDTUSDT_1h") + EXPANDING,
        {},
        r"Mine.py:\d+: .*Add it to rl_config.keep_features",
    ),
    "an old label": (OLD.replace("COLUMN", "&-action"), {}, "Read one of &-action_if_flat"),
    "another model's strategy": (
        STRATEGY,
        {"strategy": "FreqaiExampleStrategy", "strategy_path": str(TEMPLATES)},
        "AgentStrategy.* freqai-ppo switch -c config.json -s FreqaiExample",
    ),
}


@pytest.mark.parametrize(("source", "changes", "message"), FAULTS.values(), ids=FAULTS)
def test_a_fault_stops_both_with_the_same_words_and_before_any_training(
    ours, user, source, changes, message
):
    user.write_strategy(source=source)
    user.configure(changes)
    for text in both(ours, user, 2):
        assert re.search(f"(?s){message}", text)
    assert not user.model_files()
    assert not (user.user_data / "x").exists()


def test_a_timerange_without_a_start_gets_a_message(ours, user):
    user.configure()
    assert all("The timerange has no start" in text for text in both(ours, user, 2, "-20240320"))


def test_a_crash_in_the_strategy_is_named_by_its_line(ours, user):
    user.write_strategy("1 / 0")
    user.configure()
    said, _ = both(ours, user, 1)
    assert re.search(r"PROBLEM .*ZeroDivisionError.* Mine.py:12: 1 / 0", said)


@pytest.mark.parametrize(
    ("changes", "status", "line"),
    [
        ({"exchange": {"name": "okx"}}, 0, "Nothing was found"),
        ({"exchange": {"name": "hyperliquid"}}, 2, "Set freqai.override_exchange_checks"),
        ({"freqaimodel": "ReinforcementLearner"}, 2, "no subclass of freqai_ppo.PPOModel"),
    ],
)
def test_the_doctor_needs_no_exchange(ours, user, closed_url, changes, status, line):
    closed = {"urls": {"api": {"rest": closed_url}}}
    user.configure(changes, {"exchange": {"ccxt_config": closed}})
    assert line in ours(user, "doctor", "-c", "config.json", *user.dates(DATES), status=status)


def test_the_doctor_passes_a_sound_setup_and_writes_no_model(user):
    user.configure({"strategy": "HourlyStrategy"})
    text = user.ours("doctor", "-c", "config.json", *user.dates())
    assert f"{BTC} 1h covers it all." in text
    # 4 for each of 2 periods, 2 basic and 2 standard; 70 days, the warm-up and the last open
    assert "12 features on 1,881 candles" in text
    assert "2 windows to train" in text
    assert all(line.startswith("ok ") for line in text.splitlines())
    assert list(user.models.parent.iterdir()) == []


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("{", "\ufeff{", "byte-order mark"),
        (
            '"train_period_days": 50',
            '"train_period_days": "50"',
            "freqai.train_period_days is wrong",
        ),
    ],
)
def test_the_doctor_names_what_freqtrade_cannot_read(ours, user, old, new, cause):
    user.configure()
    path = user.folder / "config.json"
    path.write_text(path.read_text().replace(old, new, 1), "utf-8")
    assert cause in ours(user, "doctor", "-c", "config.json", *user.dates(), status=2)


def test_a_protection_that_freqtrade_would_refuse_is_a_problem(ours, user):
    protection = '    protections = [{"method": "CooldownPeriod", "unlock_at": "noon"}]\n'
    user.write_strategy(source=STRATEGY + protection)
    user.configure({"enable_protections": True})
    said = ours(user, "doctor", "-c", "config.json", *user.dates(DATES), status=2)
    assert re.search("PROBLEM .*unlock_at", said)


def test_a_frame_that_is_larger_than_the_machines_memory_is_a_problem(ours, user, monkeypatch):
    monkeypatch.setattr(doctor_memory, "BYTES_A_VALUE", 10**12)
    user.configure()
    said = ours(user, "doctor", "-c", "config.json", *user.dates(DATES), status=2)
    assert re.search("PROBLEM .* candles need about .* and this machine has", said)


@pytest.mark.parametrize(("voters", "measured"), [([], 2.54), (["lightgbm"], 3.41)])
def test_the_memory_that_is_expected_covers_a_measured_backtests(voters, measured):
    """The peaks, in GB, of 50 pairs with three years of 1h candles."""
    settings = read_settings({"rl_config": {"cpu_count": 2, "voters": voters}})
    frame = doctor_memory.FrameSize(3 * 8760, 50, pairs=50)
    said = doctor_memory.check_memory(frame, 50, settings).text
    assert measured < float(re.search(r"about (\S+) GB", said)[1]) < 1.2 * measured
