import json
import os
import re
from contextlib import suppress
from dataclasses import replace

import jsonschema
import pytest
from freqtrade.config_schema import CONF_SCHEMA
from hypothesis import example, given
from hypothesis import strategies as st

from freqai_ppo.cli.example import example_config
from freqai_ppo.config import schema
from freqai_ppo.config.fields import merged
from freqai_ppo.config.keys import NO_EFFECT, SCRAMBLING, notes_on_unused
from freqai_ppo.config.settings import CustomCode, read_settings
from freqai_ppo.errors import UserError
from freqai_ppo.training.plan import plan
from tests.docs import DOCS


@pytest.mark.parametrize(
    ("freqai", "message"),
    [
        (
            {"rl_config": {"eval_cyles": 2}},
            "rl_config.eval_cyles is not a setting. Did you mean eval_cycles?",
        ),
        (
            {"rl_config": {"agents": 0}},
            "rl_config.agents is 0. It must be a whole number from 1 to 256.",
        ),
        ({"rl_config": {"agents": "4"}}, 'rl_config.agents is "4"'),
        ({"rl_config": {"agents": True}}, "rl_config.agents is true"),
        ({"rl_config": {"reward": "pnl"}}, '"per_candle" or "on_close"'),
        ({"rl_config": {"eval_metrics": []}}, "one or more"),
        ({"rl_config": {"eval_metrics": ["sortino"]}}, '"log_return" or "sharpe" or "drawdown"'),
        ({"rl_config": {"model_type": "DQN"}}, 'It must be "PPO"'),
        ({"rl_config": {"importance": {"repeat": 3}}}, "importance.repeat is not a setting"),
        ({"rl_config": {"importance": True}}, "a block"),
        ({"model_training_parameters": {"Learning-Rate": 0.1}}, "Did you mean learning_rate?"),
        ({"model_training_parameters": {"lerning_rat": 0.1}}, "Did you mean learning_rate?"),
        ({"model_training_parameters": {"gamma": 1.5}}, "gamma is 1.5"),
        ({"model_training_parameters": {"learning_rate": float("nan")}}, "learning_rate is NaN"),
        ({"model_training_parameters": {"policy_kwargs": {"net_arch": [8]}}}, "rl_config.net_arch"),
        ({"rl_config": {"train_cylce": 5}}, "Did you mean train_cycles?"),
        ({"model_training_parameters": {"gama": 0.9}}, "Did you mean gamma?"),
        ({"data_split_parameters": {"test_size": 1}}, "test_size is 1"),
        ({"data_split_parameters": {"test_size": 2.5}}, "test_size is 2.5"),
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


def test_every_mistake_is_listed_at_once():
    rl_config = {"agnets": 2, "net_arch": [0, "a"], "sizing": {"levels": 99}, "reward": "on_close"}
    with pytest.raises(UserError) as error:
        read_settings({"rl_config": rl_config, "conv_width": 0})
    heading, *lines = str(error.value).split("\n  ")
    assert heading == "The freqai settings have 5 mistakes:"
    assert [line.split(". ")[0] for line in lines] == [
        'rl_config.net_arch is [0, "a"]',
        "rl_config.sizing.levels is 99",
        "conv_width is 0",
        "rl_config.agnets is not a setting",
        'rl_config.sizing cannot be used with reward "on_close"',
    ]


def nested(path, value):
    for key in reversed(path.split(".")):
        value = {key: value}
    return value


def published_defaults():
    """From the page that users read: each key's path, and the default that it states."""
    page = (DOCS / "settings.md").read_text("utf-8").split("## Limits")[0]
    block = ""
    for line in page.splitlines():
        row = re.match(r"\| `(\S+)` \| .*? \| (.*?)[;|]", line)
        if line.startswith("## "):
            block = f"{line[4:-1]}." if "`" in line else ""
        elif row:
            with suppress(json.JSONDecodeError):
                yield block + row[1], json.loads(row[2])


@pytest.mark.parametrize(("path", "default"), list(published_defaults()))
def test_writing_out_a_published_default_changes_nothing(path, default):
    def effect(freqai):
        settings = read_settings(
            merged({"rl_config": {"sizing": {}}} if "sizing" in path else {}, freqai)
        )
        training = replace(settings.training, ppo={}, sizing=None, tuned=None)
        return settings.freqai.model_dump(), training, plan(settings.training, 5000)

    assert effect(nested(path, default)) == effect({})


BLOCKS = ["rl_config", "rl_config.sizing", "rl_config.importance", "model_training_parameters"]
PATHS = [*(key.path for key in schema.all_keys()), *NO_EFFECT, *SCRAMBLING]
CHOICES = {  # that change the defaults of others
    "rl_config.sizing.use_sde": False,
    "rl_config.sizing.levels": 2,
    "rl_config.train_on": "whitelist",
    "rl_config.learner": "sb3",
    "model_training_parameters.gamma": 0.5,
    "expiration_hours": 10,
}


@given(st.sets(st.sampled_from([*BLOCKS, *PATHS])), st.sets(st.sampled_from(list(CHOICES))))
@example(set(PATHS), set())
@example(set(PATHS) - set(CHOICES), set(CHOICES))
def test_a_null_is_the_same_as_an_absent_key(nulls, chosen):
    def without_nulls(block):
        return {
            key: without_nulls(value) if isinstance(value, dict) else value
            for key, value in block.items()
            if value is not None
        }

    freqai = merged(
        {},
        *(nested(path, CHOICES[path]) for path in sorted(chosen)),
        *(nested(path, None) for path in sorted(nulls, reverse=True)),
    )
    absent = without_nulls(freqai)
    assert read_settings(freqai) == read_settings(absent)
    assert read_settings(freqai).training.ppo.keys() <= {"gamma"}
    assert notes_on_unused(freqai) == []


def test_batched_rollouts_keep_the_defaults_that_were_released():
    settings = read_settings({"rl_config": {"rollouts": "batched"}})
    assert len(list(published_defaults())) > 40
    assert (settings.rl.trade_when, settings.rl.slippage, settings.rl.importance.repeats) == (
        "record",
        0,
        5,
    )
    schedule = plan(settings.training, 4096)
    expected = {"n_steps": 8, "batch_size": 512, "n_epochs": 2, "learning_rate": 0.007}
    expected |= {"gamma": 0.9, "gae_lambda": 0.8, "ent_coef": 0.15, "clip_range": 0.2}
    assert expected.items() <= schedule.ppo.items()
    assert (schedule.episodes, schedule.updates, schedule.eval_steps) == (256, 40, 8192)
    sized = read_settings({"rl_config": {"sizing": {"use_sde": False}}}).training
    schedule = plan(sized, 4096)
    assert (sized.eval_metrics, schedule.policy["log_std_init"]) == (("sharpe",), -1)
    assert (schedule.ppo["n_steps"], schedule.ppo["ent_coef"]) == (16, 0)
    assert read_settings({}, CustomCode(env=True)).training.agents == 1


@pytest.mark.parametrize(
    ("rl_config", "code"),
    [
        ({"sizing": {}}, CustomCode()),
        ({"reward": "on_close"}, CustomCode()),
        ({"learner": "sb3"}, CustomCode()),
        ({}, CustomCode(timed_reward=True)),
    ],
)
def test_what_cannot_be_exact_is_sampled_with_a_line_that_says_why(rl_config, code):
    usual, asked = (
        read_settings({"rl_config": rl_config | more}, code) for more in ({}, {"rollouts": "exact"})
    )
    assert usual == replace(asked, freqai=usual.freqai)
    assert usual.training.rollouts == "batched"
    (note,) = usual.notes
    assert note.startswith('Rollouts are "batched", not "exact", since ')


def test_an_environment_of_ones_own_changes_the_rollouts_with_a_line_that_says_so():
    settings = read_settings({}, CustomCode(env=True))
    assert settings.training.rollouts == "subprocess"
    assert settings.notes == (
        'Rollouts are "subprocess", not "exact", since the model has a MyRLEnv.',
    )


def test_an_agent_is_refitted_by_default_only_on_a_whitelist_or_a_history():
    def refits(**rl_config):
        return read_settings({"rl_config": rl_config}).training.refit

    assert all([refits(train_on="whitelist"), refits(history_days="all"), refits(refit=True)])
    assert not any([refits(), refits(history_days=9, refit=False)])


@pytest.mark.parametrize("code", [CustomCode(timed_reward=True), CustomCode(env=True)])
def test_the_log_says_when_a_reward_turns_the_refit_off(code):
    settings = read_settings({"rl_config": {"train_on": "whitelist"}}, code)
    assert not settings.training.refit
    assert settings.notes[-1].startswith("There is no refit with ")
    chosen = read_settings({"rl_config": {"train_on": "whitelist", "refit": False}}, code)
    assert chosen.notes == settings.notes[:-1]


@pytest.mark.parametrize(
    ("days", "fix"), [(30, "less than train_period_days"), ("ALL", 'or "all"')]
)
def test_a_history_that_makes_no_sense_is_refused(days, fix):
    with pytest.raises(UserError, match=fix):
        read_settings({"train_period_days": 60, "rl_config": {"history_days": days}})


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
    base = {"rl_config": {"sizing": {}}}
    freqai = merged(base, nested(path, not path.endswith(("save_backtest_models", "full_std"))))
    assert read_settings(freqai) == read_settings(base)
    (note,) = notes_on_unused(freqai)
    assert note.startswith(f"{path} has no effect: ")
    assert notes_on_unused({}) == []


@pytest.mark.parametrize(
    ("key", "value", "lines"),
    [("device", "cpu", 0), ("device", "cuda", 1), ("verbose", 0, 0), ("use_sde", False, 1)],
)
def test_a_key_without_effect_draws_a_line_only_if_it_asks_in_vain(key, value, lines):
    assert len(notes_on_unused({"model_training_parameters": {key: value}})) == lines


def test_every_key_of_freqtrades_schema_is_accounted_for():
    known = {*NO_EFFECT, *SCRAMBLING, "model_training_parameters"}
    known |= {key.path for key in schema.all_keys()}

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
    settings = read_settings(freqai)
    assert (settings.retrain_hours, settings.kept_agents) == (hours, keep)


def test_the_schema_takes_the_example_and_refuses_a_typo():
    config = example_config()
    rules = json.loads(schema.json_schema())
    jsonschema.validate(config, rules)
    config["freqai"]["rl_config"]["agnets"] = 2
    with pytest.raises(jsonschema.ValidationError, match="agnets"):
        jsonschema.validate(config, rules)


def test_the_published_schema_and_settings_page_are_current():
    assert (DOCS / "config.schema.json").read_text("utf-8") == schema.json_schema(), "make docs"
    assert (DOCS / "settings.md").read_text("utf-8") == schema.settings_page(), "make docs"
