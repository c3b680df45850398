"""A user's own reward, environment, hooks and rules. The examples are those of the docs."""

import re

import pandas as pd
import pytest

from freqai_ppo import load_agent
from freqai_ppo.replay.folder import write_pair
from harness.user_dir import BTC, STRATEGY, generate
from tests.docs import example

ONE = {"timerange": "20240310-20240320", "agents": 1}


@pytest.fixture(scope="module")
def first(tmp_path_factory, new_user):
    user = new_user(tmp_path_factory.mktemp("first"))
    user.backtest(flags=("--export", "signals"), **ONE)
    return user


def test_an_edited_reward_retrains_and_nothing_is_deleted(user):
    user.write_strategy('dataframe["risk"] = np.log(dataframe["close"]).diff().rolling(24).std()')
    text = example("vectorised")
    user.backtest(user.write_class("freqaimodels", text), **ONE)
    (before,) = user.model_files()
    (record,) = user.records()
    assert record["validation"]["verdict"] == "edge"

    assert "0 trained, 1 reused" in user.backtest(
        user.write_class("freqaimodels", f"# A note\n{text}"), **ONE
    )
    log = user.backtest(user.write_class("freqaimodels", text.replace("0.02", "0.15")), **ONE)
    assert "retraining, since the reward changed." in log
    assert before in user.model_files()
    assert user.records()[0]["validation"]["long"] < record["validation"]["long"]

    text = user.ours("compare", "ppo~1", "ppo")
    earned = float(re.search(r"B  ppo@2 +(\S+)%", text)[1])
    assert earned == pytest.approx(100 * user.result()["profit_total"], abs=0.06)
    assert "needs 40 after 2 trials" in " ".join(log.split())


def test_a_shipped_reward_is_one_line_and_changes_what_is_learnt(first, user):
    user.backtest(user.write_class("freqaimodels", example("shipped")), **ONE)
    (plain,) = first.model_files()
    (careful,) = user.model_files()
    assert load_agent(plain).policy.key != load_agent(careful).policy.key  # from the same seed
    assert user.records()[0]["validation"]["verdict"] == "edge"


def test_a_stock_model_is_moved_as_the_guide_says(user, local_user):
    stock_model = example("stock model")
    half_moved = stock_model.replace("(ReinforcementLearner)", "(PPOModel)")
    model = user.write_class("freqaimodels", f"from freqai_ppo import PPOModel\n{half_moved}")
    message = local_user.refusal(model)
    assert "Make it a subclass of freqai_ppo.MarketEnv" in message
    assert re.search(r"MyModel.py:\d+: class MyRLEnv\(Base5ActionRLEnv\)", message)

    model = user.write_class("freqaimodels", example("new model"))
    stock_keys = {"max_trade_duration_candles": 300, "model_reward_parameters": {"rr": 2}}
    outliers = {
        "freqai": {"feature_parameters": {"DI_threshold": 0.9, "use_SVM_to_remove_outliers": True}}
    }
    log = user.backtest(model, outliers, train_cycles=23, **stock_keys, **ONE)
    assert "MyRLEnv steps one candle at a time" in log
    assert log.count("has no effect") == 4
    assert "WARNING" not in log
    assert user.records()[0]["settings"]["rollouts"] == "subprocess"
    assert len(user.trades()) > 5


def test_an_entry_filter_a_stop_loss_and_a_stake_on_top(user):
    log = user.backtest(user.write_class("strategies", example("own rules")), **ONE)
    trades = user.trades()
    assert (trades["open_date"] - pd.Timedelta(hours=1)).dt.day_of_week.max() == 4
    assert set(trades["stop_loss_ratio"]) == {-0.03}
    assert set(trades["stake_amount"].round()) == {500}
    assert user.records()[0]["costs"]["stoploss"] == -0.03
    assert "WARNING" not in log


def test_rules_that_the_agent_cannot_know_get_one_warning(local_user, caplog):
    rules = {"minimal_roi": {"0": 0.01}, "exit_profit_only": True, "position_stacking": True}
    local_user.analyse(rules, **ONE)
    assert caplog.text.count("validated without exit_profit_only, position_stacking.") == 1


def test_hooks_from_the_config_and_a_subclass_get_the_agent_frames_and_record(user, local_user):
    (user.user_data / "my_hooks.py").write_text(example("hook"))
    body = """
    def __init__(self, **kwargs):
        self.hooks = [lambda training: 1 / 0, self.tell]
        super().__init__(**kwargs)

    def tell(self, training):
        print("told", training.reused, len(training.training_frame))
    """
    model = user.write_model(body)
    log = user.backtest(model, hooks=["my_hooks.py:save_actions"], **ONE)
    assert "the hook <lambda> failed" in log
    assert "told False 900" in log
    saved = pd.read_csv(user.model_files()[0].with_name("actions.csv"))
    assert (len(saved), set(saved["if_flat"]) >= {1, 2}) == (300, True)

    assert "has no function missing" in local_user.refusal(hooks=["my_hooks.py:missing"])


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        ("step.log_return / step.position", "The reward is NaN or infinite"),
        ("step.profit", "has no attribute 'profit'"),
        ("0.0", "It must be (16,), like step.log_return"),
    ],
)
def test_a_broken_reward_is_named_before_any_training(local_user, reward, message):
    model = local_user.write_model(f"    def reward(step):\n        return {reward}")
    refusal = local_user.refusal(model)
    assert "Your reward fails on a" in refusal
    assert message in refusal


def test_an_environment_that_fails_in_its_worker_shows_its_own_traceback(user):
    body = """
    class MyRLEnv(freqai_ppo.MarketEnv):
        def calculate_reward(self, action):
            return 1 / (os.getpid() == COMMAND)
    """
    model = user.write_model(body, "import os\nCOMMAND = os.getpid()")
    log = user.backtest(model, status=2, **ONE)
    assert re.search(r"(?s)Own.py.*in calculate_reward.*ZeroDivisionError", log)


def test_continual_learning_goes_on_in_order(user):
    continual = {"freqai": {"continual_learning": True}}
    user.backtest(continual, agents=1, cpu_count=2)
    first, second = user.records()
    assert second["agents"][0]["curve"][0][1] > 0.7 * second["validation"]["log_return"] > 0
    assert first["fingerprint_parts"]["previous"] != second["fingerprint_parts"]["previous"]


def test_hyperopt_runs_on_two_jobs(user):
    knob = """
    from freqtrade.strategy import DecimalParameter
    least = DecimalParameter(0.3, 0.5, default=0.4, space="buy")  # each value leaves some trades

    def populate_entry_trend(self, dataframe, metadata):
        dataframe = super().populate_entry_trend(dataframe, metadata)
        unsure = dataframe["&-confidence"] < self.least.value
        dataframe.loc[unsure, ["enter_long", "enter_short"]] = 0
        return dataframe
    """
    user.write_strategy(source=STRATEGY + knob)
    user.configure(agents=1)
    flags = ("-j", 2, "-e", 1, "--spaces", "buy", "--random-state", 1)
    flags += ("--hyperopt-loss", "OnlyProfitHyperOptLoss")
    log = user.freqtrade("hyperopt", *user.dates(ONE["timerange"]), *flags)
    assert log.count("Feature importance  BTC") == 1
    assert '"least":' in log


def test_freqtrades_listing_and_analysis_work(again):
    analysis = again.freqtrade("backtesting-analysis", "--analysis-groups", 1)
    assert re.search(r"edge +│ +\d+", analysis)
    assert re.search(r"PPOMultiproc.* OK", again.freqtrade("list-freqaimodels"))


def test_a_detail_timeframe_changes_no_trade(user):
    user.datadir = generate(user.folder / "detail", [BTC], "15m", 4 * 2000)
    fine = pd.read_feather(user.datadir / "futures" / "BTC_USDT_USDT-15m-futures.feather")
    how = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}
    write_pair(user.datadir, BTC, "1h", fine.resample("1h", on="date").agg(how).reset_index())
    user.write_strategy(source=STRATEGY.replace("diff(12)", "diff(2)"))
    user.backtest(**ONE)
    plain = user.trades()
    assert len(plain) > 5
    user.backtest(flags=("--timeframe-detail", "15m"), **ONE)
    columns = ["open_date", "close_date", "profit_ratio"]
    pd.testing.assert_frame_equal(user.trades()[columns], plain[columns])


def test_a_config_with_comments_trailing_commas_and_windows_line_ends_is_the_same_config(again):
    path = again.folder / "config.json"
    text = path.read_text().replace('"agents": 1,', '"agents": 1, // one is enough')
    path.write_bytes(text.replace("\n}", ",\n}").replace("\n", "\r\n").encode())
    assert b"enough\r\n" in path.read_bytes()
    assert "0 trained, 1 reused" in again.freqtrade("backtesting", *again.dates(ONE["timerange"]))
