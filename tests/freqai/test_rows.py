"""Strategy code that changes the rows, or passes FreqAI by, is named before any training."""

import re
from types import SimpleNamespace

import pandas as pd
import pytest

from freqai_ppo.freqai.checks.rows import StrategyCodeError, check_handed, with_row_checks
from freqai_ppo.freqai.features.maker import FeatureMaker
from harness.bots import bot_trades, run_bot
from harness.user_dir import BTC, ETH, STRATEGY

METHODS = (
    "feature_engineering_expand_all",
    "feature_engineering_expand_basic",
    "feature_engineering_standard",
    "set_freqai_targets",
)
HOUR = pd.Timedelta(hours=1)
BOTH = {"exchange": {"pair_whitelist": [BTC, ETH]}}
ONE = {"timerange": "20240310-20240320", "agents": 1}
REPEATS_ETH = """if metadata["pair"].startswith("ETH"):
            twice = dataframe[["date"]].iloc[[*range(len(dataframe)), 5]]
            dataframe = dataframe.merge(twice, on="date", how="left")"""
OWN_RULE = """
from freqtrade.strategy import IStrategy

class Rule(IStrategy):
    stoploss = -0.1
    minimal_roi = {}

    def populate_indicators(self, dataframe, metadata):
        return dataframe.assign(stretch=dataframe["close"].pct_change(24))

    def populate_entry_trend(self, dataframe, metadata):
        return dataframe.assign(enter_long=dataframe["stretch"] < -0.02)

    def populate_exit_trend(self, dataframe, metadata):
        return dataframe.assign(exit_long=dataframe["stretch"] > 0)
"""
SWITCHED_RULE = f"""{OWN_RULE}
from freqai_ppo import AgentStrategy

class Mine(Rule, AgentStrategy):
    populate_entry_trend = AgentStrategy.populate_entry_trend
    populate_exit_trend = AgentStrategy.populate_exit_trend
"""


def candles():
    dates = pd.date_range("2024-01-01", periods=10, freq="h", tz="UTC")
    return pd.DataFrame({"date": dates, "close": range(10)})


def run_checked(name, change, frame):
    strategy = SimpleNamespace(**dict.fromkeys(METHODS, lambda frame, metadata: change(frame)))
    return getattr(with_row_checks(strategy), name)(frame, metadata={"pair": "A/B", "tf": "1h"})


def shift_in_place(frame):
    frame.loc[:, "date"] += HOUR
    return frame


CHANGES = {
    "repeats 1 row, the first at 2024-01-01 03:00": lambda f: f.iloc[sorted([*range(10), 3])],
    "drops 1 row, the first at 2024-01-01 04:00": lambda f: f[f["close"] != 4],
    "changes the dates: 2024-01-01 00:00:00+00:00 is missing": shift_in_place,
    "adds 1 row, the first at 2024-01-01 10:00": lambda f: pd.concat(
        [f, f.tail(1).assign(date=f["date"] + HOUR)]
    ),
    "reorders the rows": lambda f: f[::-1],
    "changes the dates": lambda f: f.assign(date=f["date"].dt.tz_localize(None)),
    "returns no DataFrame": lambda f: None,
    "returns no single `date` column": lambda f: f.set_index("date"),
}


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("words", CHANGES)
def test_a_change_of_the_rows_is_named_with_its_method_and_first_date(name, words):
    with pytest.raises(StrategyCodeError, match=re.escape(f"On A/B 1h, {name} {words}")):
        run_checked(name, CHANGES[words], candles())


@pytest.mark.parametrize("kind", ["datetime64[ms, UTC]", "datetime64[ns, UTC]", object])
def test_a_merge_that_keeps_the_rows_passes_whatever_type_the_dates_have(kind):
    def merged(frame):
        frame["date"] = pd.to_datetime(frame["date"]).dt.as_unit("s")
        return frame.merge(frame.iloc[::2].rename(columns={"close": "%-x"}), "left", "date")

    frame = run_checked(METHODS[2], merged, candles().astype({"date": kind}))
    assert frame["%-x"].count() == 5


@pytest.mark.parametrize(
    ("rows", "unchecked", "words"),
    [
        ([0, 1, 1, 2], True, "repeats 1 row"),
        ([1, 0, 2], True, "reorders"),
        ([0, 1, 3], False, "drops 1 row, the first at 2024-01-01 02:00"),
    ],
)
def test_the_frame_that_freqai_gets_must_have_each_candle_once(rows, unchecked, words):
    strategy = SimpleNamespace(timeframe="1h", disable_dataframe_checks=unchecked)
    check_handed(strategy, "A/B", candles())
    check_handed(strategy, "A/B", candles().astype({"date": object}))
    with pytest.raises(StrategyCodeError, match=f"populate_indicators {words}"):
        check_handed(strategy, "A/B", candles().iloc[rows])


@pytest.mark.parametrize("train_on", ["pair", "whitelist"])
def test_repeated_rows_of_the_last_pair_stop_a_backtest_before_any_training(local_user, train_on):
    local_user.write_strategy(REPEATS_ETH)
    message = local_user.refusal(BOTH, train_on=train_on)
    assert f"On {ETH}, feature_engineering_standard repeats 1 row, the first at 2024-01" in message


@pytest.mark.parametrize(
    "returned",
    [
        "self.freqai.start(dataframe.iloc[3:], metadata, self)",
        "self.freqai.start(dataframe, metadata, self).iloc[3:]",
    ],
)
def test_rows_that_populate_indicators_drops_stop_a_backtest(local_user, returned):
    method = f"\n    def populate_indicators(self, dataframe, metadata):\n        return {returned}"
    local_user.write_strategy(source=STRATEGY + method)
    assert "populate_indicators drops 3 rows" in local_user.refusal()


def test_what_a_feature_method_notes_on_the_strategy_is_of_the_pair_in_hand(local_user):
    method = """
    def populate_indicators(self, dataframe, metadata):
        return self.freqai.start(dataframe, metadata, self).assign(noted=self.noted)
    """
    local_user.write_strategy('self.noted = metadata["pair"]', STRATEGY + method)
    frames = local_user.analyse(BOTH, **ONE)
    assert [frames[pair]["noted"].iat[0] for pair in (BTC, ETH)] == [BTC, ETH]


def test_a_pair_gets_its_own_note_though_that_was_the_value_before(local_user):
    methods = """
    def bot_start(self, **kwargs):
        self.is_first = True

    def populate_indicators(self, dataframe, metadata):
        return self.freqai.start(dataframe, metadata, self).assign(noted=self.is_first)
    """
    local_user.write_strategy(f'self.is_first = metadata["pair"] == "{BTC}"', STRATEGY + methods)
    frames = local_user.analyse(BOTH, **ONE)
    assert [frames[pair]["noted"].iat[0] for pair in (BTC, ETH)] == [True, False]


def test_a_value_that_is_fetched_once_is_there_on_every_later_candle(local_user):
    methods = """
    mood = 0

    def bot_start(self, **kwargs):
        self.fetched = set()

    def populate_indicators(self, dataframe, metadata):
        if not self.fetched:
            self.fetched.add("mood")
            self.mood = 7
        return self.freqai.start(dataframe.assign(mood=self.mood), metadata, self)
    """
    local_user.write_strategy("", STRATEGY + methods)
    with local_user.opened() as backtest:
        for _ in range(2):  # a bot has a new maker for each candle
            features = FeatureMaker(backtest.strategy).from_candles(backtest.candles[BTC], BTC, ())
            assert features.frame["mood"].iat[-1] == 7


def test_the_code_after_freqai_start_never_runs_while_features_are_made(local_user):
    methods = """
    def populate_indicators(self, dataframe, metadata):
        try:
            return self.freqai.start(dataframe, metadata, self)
        except Exception:
            return dataframe
        finally:
            self.config["ended"] = True

    def advise_indicators(self, dataframe, metadata):
        dataframe = super().advise_indicators(dataframe.assign(mine=1), metadata)
        self.config["went_on"] = True
        return dataframe
    """
    local_user.write_strategy("", STRATEGY + methods)
    with local_user.opened() as backtest:
        ((frame, _),) = backtest.frames()
        assert "mine" in frame
        assert backtest.strategy.config["ended"]
        assert "went_on" not in backtest.strategy.config


def test_loading_the_rows_leaves_no_note_in_the_running_strategy(local_user):
    methods = """
    of_class = {}

    def bot_start(self, **kwargs):
        self.of_instance = {}

    def populate_indicators(self, dataframe, metadata):
        dataframe = self.freqai.start(dataframe, metadata, self)
        for notes in (self.of_class, self.of_instance):
            notes.setdefault(metadata["pair"], []).append(len(dataframe))
        return dataframe
    """
    local_user.write_strategy(source=STRATEGY + methods)
    with local_user.opened(BOTH, **ONE) as backtest:
        strategy = backtest.strategy
        strategy.advise_all_indicators(backtest.candles)
        once = {pair: [len(candles)] for pair, candles in backtest.candles.items()}
    assert strategy.of_class == once
    assert strategy.of_instance == once


@pytest.mark.parametrize("train_on", ["pair", "whitelist"])
def test_a_later_pairs_features_can_read_what_the_first_pair_has_noted(local_user, train_on):
    method = """
    def populate_indicators(self, dataframe, metadata):
        if metadata["pair"].startswith("BTC"):
            self.leader = dataframe.set_index("date")["close"].pct_change()
        return self.freqai.start(dataframe, metadata, self)
    """
    feature = 'dataframe["%%-leader"] = dataframe["date"].map(self.leader)'
    local_user.write_strategy(feature, STRATEGY + method)
    frames = local_user.analyse(BOTH, train_on=train_on, **ONE)
    expected = frames[BTC]["close"].pct_change()
    assert frames[ETH]["%%-leader"][-200:].tolist() == expected[-200:].tolist()


def test_a_bot_trades_its_other_pairs_and_stops_when_there_is_none(user):
    user.write_strategy(REPEATS_ETH)
    user.configure({"exchange": {"pair_whitelist": [ETH]}}, agents=1)
    assert "feature_engineering_standard repeats 1 row" in run_bot(user, [0, 1], status=2)
    assert not user.model_files("bot")

    user.configure(BOTH, agents=1)
    assert "feature_engineering_standard repeats 1 row" in run_bot(user, range(8))
    assert set(bot_trades(user)["pair"]) == {BTC}
    assert len(user.model_files("bot")) == 1


def test_a_strategy_of_another_model_is_refused_with_the_command_that_switches_it(local_user):
    message = local_user.refusal(local_user.write_class("strategies", OWN_RULE))
    assert "Rule is no subclass of freqai_ppo.AgentStrategy" in message
    assert "freqai-ppo switch -c config.json -s Rule" in message


def test_a_strategy_that_never_starts_freqai_is_told_what_to_add(user):
    user.write_strategy(source=SWITCHED_RULE)
    logs = [user.backtest(status=2), run_bot(user, [0, 1], status=2)]
    logs.append(user.ours("doctor", "-c", "config.json", *user.dates(), status=2))
    for log in logs:
        assert f"never calls self.freqai.start for {BTC}" in log
        assert "The agent also needs features" in log
        assert "KeyError" not in log
