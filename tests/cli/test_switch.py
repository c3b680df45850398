"""`switch`, and then the commands that it prints."""

import json
import re

import pytest

from freqai_ppo.files import write_config
from harness.bots import bot_trades, run_bot
from harness.stock import RL_CONFIG, RL_STRATEGY, TEMPLATES, stock_config, switch
from harness.user_dir import BTC, STRATEGY

QUICK = {"freqai": {"rl_config": {"agents": 1, "trade_when": "always", "cpu_count": 1}}}
DATES = ("--timerange", "20240310-20240317")
REGRESSOR = """
import numpy as np
from freqtrade.strategy import DecimalParameter, IStrategy

LABEL = "&-s_close"


class Theirs(IStrategy):
    stoploss = -0.3
    use_custom_stoploss = True
    use_exit_signal = False
    least = DecimalParameter(0.001, 0.1, default=0.1, space="sell")

    def feature_engineering_expand_all(self, dataframe, period, **kwargs):
        dataframe["%-roc"] = dataframe["close"].pct_change(period)
        return dataframe

    def set_freqai_targets(self, dataframe, **kwargs):
        dataframe[LABEL] = dataframe["close"].pct_change(5).shift(-5)
        return dataframe

    def populate_indicators(self, dataframe, metadata):
        dataframe = self.freqai.start(dataframe, metadata, self)
        spread = dataframe[f"{LABEL}_std"] * (dataframe["DI_values"] < 1)
        dataframe["aim"] = dataframe[f"{LABEL}_mean"] + spread
        dataframe["span"] = 0.004
        return dataframe

    def populate_entry_trend(self, dataframe, metadata):
        dataframe["wider"] = 1.5 * dataframe["span"]
        dataframe.loc[dataframe[LABEL] > dataframe["aim"], ["enter_long", "enter_tag"]] = 1, "up"
        return dataframe

    def populate_exit_trend(self, dataframe, metadata):
        dataframe.loc[dataframe[LABEL] < 0, "exit_long"] = 1
        return dataframe

    def last(self, pair):
        return self.dp.get_analyzed_dataframe(pair, self.timeframe)[0].iloc[-1]

    def custom_stoploss(self, pair, **kwargs):
        return -max(self.last(pair).get("wider", 0), self.least.value)

    def confirm_trade_entry(self, pair, **kwargs):
        return self.last(pair)["aim"] > 0

    def leverage(self, entry_tag, **kwargs):
        return 3 if entry_tag == "up" else 2
"""
TIRED = """
    def custom_exit(self, **kwargs):
        return "tired"
"""
LIGHTGBM = {"n_estimators": 800, "learning_rate": 0.5, "gamma": 5, "device": "gpu", "seeds": 3}


def files_of(folder):
    skipped = ("output.log", "__pycache__")
    paths = (p for p in folder.rglob("*") if p.is_file() and not set(p.parts) & set(skipped))
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def backtest(user, result):
    user.launch("freqtrade", *result["commands"]["backtesting"])
    return user.wait()


@pytest.mark.parametrize(
    ("name", "freqai"),
    [
        ("FreqaiExampleStrategy", {}),
        ("FreqaiExampleHybridStrategy", {"data_split_parameters": {"test_size": 0}}),
        ("FiveActions", {"rl_config": RL_CONFIG}),
    ],
)
def test_freqtrades_examples_are_switched_and_trade(user, name, freqai):
    user.write_class("strategies", RL_STRATEGY)
    config = stock_config(user.exchange.config, {"freqai": freqai}, QUICK)
    write_config(user.folder / "config.json", config)
    result = switch(user, "-s", name, "--strategy-path", TEMPLATES, "-d", user.datadir, *DATES)
    conditions = ["Your entry conditions on bb_middleband, rsi, tema, volume"] * ("Hybrid" in name)
    assert [entry.partition(", which")[0] for entry in result["lost"]] == conditions
    assert result["exits"][0] == f"minimal_roi. To get it back, delete its line in {name}PPO.py."
    assert "1 trained" in backtest(user, result)
    assert "roi" not in set(user.trades()["exit_reason"])
    assert set(user.trades()["stop_loss_ratio"]) == {-0.05}
    assert set(user.trades()["is_short"]) == {False, True}
    if name == "FiveActions":
        stock = {"strategy": name, "freqaimodel": "PPOMultiproc"}
        assert "freqai-ppo switch" in run_bot(user, range(2), status=2, config=stock)
        log = run_bot(user, range(12), config_file=result["commands"]["trade"][2])
        assert log.count("Feature importance") == 1
        assert len(bot_trades(user)) > 0


@pytest.mark.parametrize("place", ["class", "config", "parameters"])
def test_the_old_exits_are_off_wherever_they_were_set_and_come_back_as_it_says(user, place):
    exits = {"minimal_roi": {"0": 0.004, "120": 0}, "trailing_stop": True}
    source = REGRESSOR.replace("use_custom_stoploss = True", "") + TIRED
    if place == "class":
        source += "".join(f"    {name} = {value}\n" for name, value in exits.items())
    user.write_class("strategies", source)
    if place == "parameters":
        spaces = {"roi": exits["minimal_roi"], "trailing": {"trailing_stop": True}}
        tuned = json.dumps({"strategy_name": "Theirs", "params": spaces})
        (user.user_data / "strategies" / "Theirs.json").write_text(tuned)
    config = stock_config(user.exchange.config, exits if place == "config" else {}, QUICK)
    write_config(user.folder / "config.json", config)
    result = switch(user, "-s", "Theirs", "-d", user.datadir, *DATES)
    names = [entry.partition(".")[0] for entry in result["exits"]]
    assert names == ["minimal_roi", "trailing_stop", "custom_exit"]
    assert "closed" not in backtest(user, result).partition("Summary")[2].partition("Next")[0]
    assert set(user.trades()["exit_reason"]) <= {"agent_flat", "force_exit"}
    assert (user.result()["trailing_stop"], user.result()["stoploss"]) == (False, -0.3)

    subclass, overlay, *others = (user.folder / name for name in result["wrote"])
    if place == "class":
        assert result["exits"][0].endswith("delete its line in TheirsPPO.py.")
        subclass.write_text(subclass.read_text().replace("    minimal_roi = {}\n", ""))
    elif place == "config":
        assert result["exits"][0].endswith("delete that key from config-TheirsPPO.json.")
        keys = json.loads(overlay.read_text())
        del keys["minimal_roi"]
        overlay.write_text(json.dumps(keys))
    else:
        assert result["exits"][0].endswith('"roi" from your parameter file to TheirsPPO.json.')
        copied = {"strategy_name": "TheirsPPO", "params": {"roi": spaces["roi"]}}
        others[0].write_text(json.dumps(copied))
    log = backtest(user, result)
    reasons = user.trades()["exit_reason"]
    assert f"ROI closed {reasons.eq('roi').sum()} of {len(reasons)} trades. Without them" in log


@pytest.fixture(scope="module")
def first(tmp_path_factory, new_user):
    """A strategy in a folder and a file that Python would not import, with tuned parameters."""
    user = new_user(tmp_path_factory.mktemp("switched"))
    folder = user.folder / "my stratégies"
    folder.mkdir()
    (folder / "theirs-v2.py").write_text(REGRESSOR)
    tuned = {"strategy_name": "Theirs", "params": {"sell": {"least": 0.002}}}
    (folder / "theirs-v2.json").write_text(json.dumps(tuned))
    freqai = {"model_training_parameters": LIGHTGBM, "data_split_parameters": {"shuffle": True}}
    changes = {"strategy_path": folder.name, "use_exit_signal": False, "freqai": freqai}
    write_config(user.folder / "config.json", stock_config(user.exchange.config, changes, QUICK))
    user.before = files_of(user.folder)
    user.switched = switch(user, "-s", "Theirs", "-d", user.datadir)
    return user


def test_it_adds_its_files_and_changes_none(first):
    after = files_of(first.folder)
    assert {name: after.pop(name) for name in first.before} == first.before
    assert set(after) == set(first.switched["wrote"])
    assert len(after) == 4


def test_the_other_models_parameters_do_not_reach_ppo(first):
    overlay = json.loads((first.user_data / "config-TheirsPPO.json").read_text())
    parameters = overlay["freqai"]["model_training_parameters"]
    assert [parameters[name] for name in ("learning_rate", "gamma")] == [None, None]


def test_what_cannot_be_carried_over_is_named_by_file_and_line(first):
    lines = REGRESSOR.splitlines()
    named = [
        (entry.split()[0], lines[int(re.search(r"theirs-v2.py:(\d+)", entry)[1]) - 1].strip())
        for entry in first.switched["lost"]
    ]
    assert named == [
        ("confirm_trade_entry", 'return self.last(pair)["aim"] > 0'),
        ("leverage", 'return 3 if entry_tag == "up" else 2'),
    ]
    assert [entry.split()[0] for entry in first.switched["unknown"]] == ["custom_stoploss"]


def test_its_stop_leverage_and_sides_stay_and_the_agent_makes_the_signals(first, again):
    log = backtest(again, first.switched)
    trades = again.trades()
    assert " - INFO - " in log
    assert " - ERROR - " not in log  # freqtrade logs a callback that fails, and goes on
    assert not trades["is_short"].any()
    assert set(trades["leverage"]) == {2}
    assert set(trades["stop_loss_ratio"]) == {-0.006}  # made beside the old signals
    assert {"agent_flat", "trailing_stop_loss"} <= set(trades["exit_reason"])
    assert set(trades["pair"]) == {BTC}
    assert [path.name for path in again.models.parent.iterdir()] == ["unique-id-TheirsPPO"]


def test_it_may_run_twice_and_overwrites_no_edit_unasked(first, again):
    command = ("switch", "-c", "config.json", "-s", "Theirs")
    again.env = {"FREQTRADE__FREQAI__LIVE_RETRAIN_HOURS": "0"}
    text = again.ours(*command)
    assert "First unset FREQTRADE__FREQAI__LIVE_RETRAIN_HOURS." in text
    assert "freqtrade download-data -c user_data/config-TheirsPPO.json -t 1h --timerange" in text
    subclass = again.user_data / "strategies" / "TheirsPPO.py"
    subclass.write_text("# edited")
    assert "Nothing was written" in again.ours(*command, status=2)
    assert subclass.read_text() == "# edited"
    again.ours(*command, "--force")
    assert "class TheirsPPO(Theirs, AgentStrategy)" in subclass.read_text()


def test_an_agent_strategy_keeps_its_own_rules_and_our_settings(user):
    user.configure({"freqai": {"model_training_parameters": {"gamma": 0.9}}}, net_arch=[8])
    user.write_strategy(source=STRATEGY)
    assert [entry.split(":")[0] for entry in switch(user)["replaced"]] == ["freqai.identifier"]
