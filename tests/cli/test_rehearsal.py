"""`freqai-ppo replay --timerange`: the real bot beside the real backtester."""

import json
import re

import pytest

from harness.user_dir import BTC, ETH, SOL, UNSAVED
from tests.drawn import CONTRARY, IMPORTS

DATES = "20240310-20240314"
RULES = """
    minimal_roi = {"0": 0.008, "180": 0.004}

    def populate_entry_trend(self, dataframe, metadata):
        dataframe = super().populate_entry_trend(dataframe, metadata)
        dataframe["usual"] = dataframe["volume"].rolling(20).quantile(0.2)
        dataframe.loc[dataframe["volume"] < dataframe["usual"], ["enter_long", "enter_short"]] = 0
        return dataframe
"""
# The follower trades on momentum alone, so that feature is spoilt, beside two that it ignores.
SPOILT = """level = np.log(dataframe["close"])
        dataframe["%%-momentum"] = level.rolling(9, center=True, min_periods=1).mean().diff(12)
        dataframe["%-running"] = dataframe["volume"].cumsum()
        dataframe["%-centred"] = level.rolling(5, center=True, min_periods=1).mean().diff()"""
EXPANDING = """
    def populate_indicators(self, dataframe, metadata):
        dataframe["mean_so_far"] = dataframe["close"].expanding().mean()
        dataframe["fixed_mean"] = dataframe["close"].rolling(20).mean()
        dataframe = self.freqai.start(dataframe, metadata, self)
        dataframe["usual_confidence"] = dataframe["&-confidence"].rolling(3).mean()
        return dataframe
"""
TIMID = """
    trailing_stop = True

    def confirm_trade_entry(self, current_time, **kwargs):
        return current_time.day > 10 or self.dp.runmode.value == "backtest"
"""
# It reads a file of the user's, and its bot writes another.
FILES = """
    def bot_start(self):
        home = self.config["user_data_dir"]
        self.hours = int((home / "data" / "hours.txt").read_text())
        if self.dp.runmode.value == "dry_run":
            (home / "state.txt").write_text("rehearsed")

    def populate_entry_trend(self, dataframe, metadata):
        dataframe = super().populate_entry_trend(dataframe, metadata)
        dataframe.loc[dataframe["date"].dt.hour > self.hours, ["enter_long", "enter_short"]] = 0
        return dataframe
"""


def prepare(user, rules="", features="", stoploss=-0.99, config=None, **rl_config):
    user.write_strategy(features, UNSAVED + rules)
    changes = {
        "exchange": {"pair_whitelist": [BTC, ETH, SOL]},
        "max_open_trades": 2,
        "stoploss": stoploss,
        "strategy_path": str(user.user_data / "strategies"),
        "freqaimodel_path": str(user.user_data / "freqaimodels"),
        "freqai": {"train_period_days": 20, "backtest_period_days": 23},
    }
    model = user.write_model(CONTRARY, IMPORTS)
    user.configure(changes, model, config or {}, refit=False, **rl_config)


def rehearse(user, *flags, dates=DATES, status=0):
    return user.ours("replay", user.datadir, "--timerange", dates, *flags, status=status)


def figures_in(output):
    return json.loads(output[output.index("{") : output.rindex("}") + 1])


def files_of(user):
    paths = [*user.user_data.rglob("*"), *user.datadir.rglob("*")]
    return {path: path.read_bytes() for path in paths if path.is_file()}


def test_a_bot_with_few_slots_a_filter_and_exits_of_its_own_makes_the_backtests_trades(user):
    prepare(user, RULES, stoploss=-0.005, trade_when="record", volatility_target=0.2)
    user.freqtrade("backtesting", *user.dates("20240126-20240307"))
    before = files_of(user)
    figures = figures_in(rehearse(user, "--format", "json"))
    assert figures["continues_backtest"]
    assert figures["trades"] == figures["backtest_trades"] > 20
    assert figures["differing_entries"] == 0
    assert figures["differing_columns"] == []
    assert figures["profit_abs"] == pytest.approx(figures["backtest_profit_abs"], abs=5)

    (folder,) = user.user_data.glob("replay/ppo_*")
    log = (folder / "bot.log").read_text("utf-8")
    assert "Feature importance" in log[log.index("\n2024-03-12 00:00") :]  # it retrained on time
    for reason in ("stop_loss", "roi"):
        assert f"Reason: {reason}" in log
    assert " - ERROR - " not in log
    outside = {path: content for path, content in files_of(user).items() if path in before}
    assert outside == before
    assert all("replay" in path.parts for path in files_of(user).keys() - before.keys())


def test_a_strategy_finds_its_files_and_scarce_money_goes_to_the_backtests_trades(user):
    money_for_one = {"max_open_trades": -1, "stake_amount": 6000}
    prepare(user, FILES, stoploss=-0.003, config=money_for_one)
    (user.user_data / "data").mkdir()
    for name in ("data/hours.txt", "state.txt", "data/A_B-1h.feather"):
        (user.user_data / name).write_text("20")
    (user.user_data / "private.json").write_text('{"exchange": {"secret": "s"}}')
    figures = figures_in(rehearse(user, "--format", "json", dates="20240310-20240312"))
    assert figures["trades"] > 10
    assert figures["differing_entries"] == 0
    assert (user.user_data / "state.txt").read_text() == "20"
    (folder,) = user.user_data.glob("replay/ppo_*")
    assert not [*folder.glob("private.json"), *folder.glob("data/*.feather")]


def test_a_backtest_at_another_exchanges_fee_and_liquidation_prices_is_continued(user):
    elsewhere = {"fee": 0.0006, "liquidation_buffer": 0.1}
    prepare(user, config=elsewhere, trade_when="record")
    user.freqtrade("backtesting", *user.dates("20240126-20240307"))
    prepare(user, config={"exchange": {"name": "okx"}}, trade_when="record")
    output = rehearse(user, "--format", "json", dates="20240310-20240311")
    assert "at a fee of 0.0006" in output
    figures = figures_in(output)
    assert figures["continues_backtest"]
    assert figures["trades"] == figures["backtest_trades"] > 0


def test_a_running_sum_and_a_centred_mean_are_named_and_no_sound_column_is(user):
    prepare(user, EXPANDING, SPOILT)
    figures = figures_in(rehearse(user, "--format", "json", dates="20240310-20240312"))
    causes = {column["name"]: column["cause"] for column in figures["differing_columns"]}
    assert causes == {
        "momentum": "future",
        "centred": "future",
        "running": "history",
        "mean_so_far": "history",
    }
    assert figures["differing_entries"] > 0
    first = figures["first_differing_entries"][0]
    assert first["cause"] == "future"
    assert first["explanation"].endswith("The feature momentum sees the future.")


def test_a_callback_that_answers_a_bot_differently_is_named(user):
    prepare(user, TIMID, stoploss=-0.004)
    output = rehearse(user, dates="20240310-20240312")
    assert "ENTRIES DIFFER" in output
    assert "only in the backtest\n    The bot had the entry signal too, which confirm" in output
    assert "\n  trailing_stop_loss " in output
    assert re.search(r"\n  [5-9]\d%\n", output)


@pytest.mark.parametrize(
    ("dates", "flags", "message"),
    [
        ("20230101-20230201", (), "must start within the candles, 2024-01-01 to"),
        ("soon", (), 'Write it like "20240101-20240701"'),
        ("20240110-20240201", (), "cannot trade before 2024-01-23"),
        (DATES, ("--serve",), "are for real time"),
        (DATES, ("-s", "Missing"), "Impossible to load Strategy 'Missing'"),
    ],
)
def test_bad_input_is_refused_before_any_bot_runs(user, dates, flags, message):
    prepare(user)
    assert message in rehearse(user, *flags, dates=dates, status=2)
    assert not (user.user_data / "replay").exists()


def test_a_bot_that_fails_ends_the_command_with_its_error(user):
    prepare(user, features="dataframe = dataframe.dropna()")
    output = rehearse(user, status=2)
    assert "The rehearsal failed" in output
    assert "feature_engineering_standard drops 12 rows" in output
