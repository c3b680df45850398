import os
import re

import pytest

from freqai_ppo.errors import UserError
from freqai_ppo.settings import notes_on_unused, read_settings


@pytest.mark.parametrize(
    ("freqai", "message"),
    [
        (
            {"rl_config": {"eval_cyles": 2}},
            "rl_config.eval_cyles is not a setting. Did you mean eval_cycles?",
        ),
        (
            {"rl_config": {"agents": 0}},
            "rl_config.agents is 0. It must be a whole number, 1 or more.",
        ),
        ({"rl_config": {"agents": "4"}}, 'rl_config.agents is "4"'),
        ({"rl_config": {"agents": True}}, "rl_config.agents is true"),
        ({"rl_config": {"reward": "pnl"}}, '"per_candle" or "on_close"'),
        ({"rl_config": {"eval_metrics": []}}, "one or more"),
        ({"rl_config": {"eval_metrics": ["sortino"]}}, '"log_return" or "sharpe" or "drawdown"'),
        ({"rl_config": {"model_type": "DQN"}}, 'It must be "PPO"'),
        ({"rl_config": {"importance": {"repeat": 3}}}, "importance.repeat is not a setting"),
        ({"rl_config": {"importance": True}}, "a block"),
        (
            {"model_training_parameters": {"n_estimators": 800}},
            "n_estimators is not a setting. Remove",
        ),
        ({"model_training_parameters": {"gamma": 1.5}}, "gamma is 1.5"),
        ({"model_training_parameters": {"learning_rate": float("nan")}}, "learning_rate is NaN"),
        ({"model_training_parameters": {"policy_kwargs": {"net_arch": [8]}}}, "rl_config.net_arch"),
        ({"model_training_parameters": {"use_sde": True}}, "continuous actions"),
        ({"data_split_parameters": {"test_size": 0}}, "test_size is 0"),
        ({"feature_parameters": {"shuffle_after_split": True}}, "Set it to false"),
        ({"conv_width": 0}, "conv_width is 0"),
    ],
)
def test_a_wrong_setting_is_named_with_its_fix(freqai, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read_settings(freqai)


def test_no_setting_is_required():
    settings = read_settings({})
    assert settings.learning.agents > 1
    assert settings.trade_when == "promising"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_cpu_count_defaults_to_the_cores_that_the_process_may_use():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert read_settings({}).cpu_count == 1
    finally:
        os.sched_setaffinity(0, cores)


def test_stock_keys_that_do_nothing_are_accepted_with_a_line_each():
    freqai = {"rl_config": {"max_trade_duration_candles": 300, "add_state_info": False}}
    assert read_settings(freqai) == read_settings({})
    assert notes_on_unused(freqai) == [
        "rl_config.max_trade_duration_candles has no effect: the agent decides how long to hold."
    ]
