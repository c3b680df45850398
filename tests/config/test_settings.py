import json
import os
import re
from pathlib import Path

import jsonschema
import pytest
from freqtrade.config_schema import CONF_SCHEMA

from freqai_ppo.cli.example import example_config
from freqai_ppo.config import schema
from freqai_ppo.config.catalogue import BLOCKS, HONOURED, NO_EFFECT, SCRAMBLING
from freqai_ppo.config.settings import notes_on_unused, read_settings
from freqai_ppo.errors import UserError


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
        ({"data_split_parameters": {"shuffle": True}}, "data_split_parameters.shuffle is true"),
        ({"feature_parameters": {"reverse_train_test_order": True}}, "Set it to false"),
        ({"rl_config": {"trade_when": "Edge"}}, '"always" or "promising" or "edge"'),
        ({"rl_config": {"slippage": "0.001"}}, 'slippage is "0.001"'),
        ({"rl_config": {"exclude_features": "rsi"}}, "a list"),
        ({"rl_config": {"tuned": {"until": "30.6.2024"}}}, "2024-06-30"),
        ({"rl_config": {"sizing": {}, "rollouts": "subprocess"}}, "Remove one of the two"),
        ({"rl_config": {"policy_type": "CnnPolicy"}}, '"MlpPolicy"'),
        (
            {
                "continual_learning": True,
                "feature_parameters": {"principal_component_analysis": True},
            },
            "Turn one of them off",
        ),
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


@pytest.mark.parametrize("path", NO_EFFECT)
def test_a_stock_key_that_does_nothing_is_accepted_with_one_line(path):
    freqai = path != "save_backtest_models"
    for key in reversed(path.split(".")):
        freqai = {key: freqai}
    assert read_settings(freqai) == read_settings({})
    (note,) = notes_on_unused(freqai)
    assert note.startswith(f"{path} has no effect: ")
    assert notes_on_unused({}) == []


def test_every_key_of_freqtrades_schema_is_accounted_for():
    known = {*HONOURED, *NO_EFFECT, *SCRAMBLING, "model_training_parameters"}
    known |= {f"rl_config.{name}" for name in BLOCKS["rl_config"]}

    def unknown(block, prefix):
        for name, rule in block["properties"].items():
            if prefix + name not in known:
                yield from unknown(rule, f"{prefix}{name}.") if "properties" in rule else [name]

    assert list(unknown(CONF_SCHEMA["definitions"]["freqai"], "")) == []


@pytest.mark.parametrize(
    ("freqai", "hours", "keep"),
    [
        ({"backtest_period_days": 30}, 720, 2),
        ({"backtest_period_days": 30, "expiration_hours": 10, "purge_old_models": False}, 5, 0),
        ({"live_retrain_hours": 0, "purge_old_models": 5}, 0, 5),
    ],
)
def test_a_bot_retrains_as_often_as_its_backtest_unless_told(freqai, hours, keep):
    bot = read_settings(freqai).bot
    assert (bot.retrain_hours, bot.keep) == (hours, keep)


def test_the_schema_takes_the_example_and_refuses_a_typo():
    config, rules = example_config(), json.loads(schema.json_schema())
    jsonschema.validate(config, rules)
    config["freqai"]["rl_config"]["agnets"] = 2
    with pytest.raises(jsonschema.ValidationError, match="agnets"):
        jsonschema.validate(config, rules)


def test_the_published_schema_and_settings_page_are_current():
    docs = Path(__file__).parents[2] / "docs"
    assert (docs / "config.schema.json").read_text("utf-8") == schema.json_schema(), "make docs"
    assert (docs / "settings.md").read_text("utf-8") == schema.settings_page(), "make docs"
