"""Sizes past their maximum, keys that are not ours, and stock values that surprise."""

import re

import pytest
from pydantic import TypeAdapter

from freqai_ppo.config import schema
from freqai_ppo.config.notes import strangers_line, surprises
from freqai_ppo.config.overlay import Change, nested
from freqai_ppo.config.settings import read_settings
from freqai_ppo.errors import UserError

# These are no sizes, or only their being above zero matters.
FREE = {"seed", "learning_rate", "ent_coef", "clip_range", "clip_range_vf", "vf_coef"}
FREE |= {"max_grad_norm", "target_kl", "risk_aversion"}


def block(path, value):
    return nested([Change(path, None, value)])


def test_every_size_has_a_maximum():
    def is_unbounded(rule):
        is_number = rule.get("type") in ("integer", "number")
        inner = filter(None, [rule.get("items"), *rule.get("anyOf", [])])
        has_bound = {"maximum", "exclusiveMaximum"} & set(rule)
        return (is_number and not has_bound) or any(map(is_unbounded, inner))

    rules = {k.name: TypeAdapter(k.field.rebuild_annotation()) for k in schema.all_keys()}
    assert {name for name, rule in rules.items() if is_unbounded(rule.json_schema())} == FREE


@pytest.mark.parametrize(
    ("path", "most", "past", "wanted"),
    [
        ("rl_config.agents", 256, 257, "a whole number from 1 to 256"),
        ("rl_config.train_cycles", 100_000, 10**400, "a whole number from 1 to 100,000"),
        ("rl_config.net_arch", [4096], [4097], "each a whole number from 1 to 4096"),
        ("rl_config.net_arch", [8] * 16, [8] * 17, "a list of 1 to 16 entries"),
        ("backtest_period_days", 100_000, 10**400, "a number above 0, up to 100,000"),
        ("train_period_days", 15_000, 15_001, "a whole number from 1 to 15,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_size_is_taken_up_to_its_maximum_and_refused_past_it(path, most, past, wanted):
    read_settings(block(path, most))
    with pytest.raises(UserError, match=rf"^{path} is .*\. It must be .*{wanted}"):
        read_settings(block(path, past))


def test_keys_of_other_models_change_nothing_and_share_one_line():
    ours = {"n_envs": 8, "lr_schedule": False, "min_evals": 0, "_comment": "a\nb"}
    theirs = {"n_estimators": 800, "epochs": 45, "learning_starts": 100, "verbosity": -1}
    freqai = {"rl_config": ours, "model_training_parameters": theirs, "track_performance": True}
    assert read_settings(freqai) == read_settings({})
    line = strangers_line(freqai)
    assert re.findall(r"(\w+)(?: \(.*?\))?[,.](?: |$)", line.split(": ")[1]) == [
        *ours,
        *theirs,
        "track_performance",
    ]
    assert strangers_line({"rl_config": {"agents": 2, "add_state_info": True}}) is None


@pytest.mark.parametrize(
    ("path", "meant"),
    [
        ("trade_when", "freqai.rl_config.trade_when"),
        ("rl_config.learning_rate", "freqai.model_training_parameters.learning_rate"),
        ("model_training_parameters.epochs", "n_epochs"),
        ("rl_config.n_agents", "agents"),
        ("conv_widht", "conv_width"),  # it ran in a release, so it is no error
    ],
)
def test_a_key_that_is_ignored_says_which_it_looks_like(path, meant):
    assert read_settings(block(path, 2)) == read_settings({})
    assert f"{path} (did you mean {meant}?)" in strangers_line(block(path, 2))


def test_a_null_removes_even_a_misspelt_key():
    freqai = {"model_training_parameters": {"gama": None}}
    assert (read_settings(freqai), strangers_line(freqai)) == (read_settings({}), None)


@pytest.mark.parametrize(
    ("freqai", "said"),
    [
        ({"live_retrain_hours": 168, "expiration_hours": 400}, None),
        ({"live_retrain_hours": 0}, "after every candle, and its backtest every 168 hours"),
        ({"expiration_hours": 4}, "a bot retrains every 2 hours"),
        ({"live_retrain_hours": 168, "expiration_hours": 4}, "closes its trades"),
        ({"purge_old_models": False}, "keeps every agent"),
        ({"rl_config": {"cpu_count": 1000}}, "each worker starts"),
    ],
)
def test_a_stock_value_with_a_surprising_effect_is_named(freqai, said):
    lines = surprises(read_settings(freqai).freqai)
    assert [said in line for line in lines] == ([True] if said else [])
