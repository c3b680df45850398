"""Sizes past their limit, keys that are not ours, and stock values that surprise."""

import re

import pytest
from pydantic import TypeAdapter

from freqai_ppo.config import schema
from freqai_ppo.config.limits import LIMITS
from freqai_ppo.config.notes import strangers_line, surprises
from freqai_ppo.config.overlay import Change, nested
from freqai_ppo.config.settings import read_settings
from freqai_ppo.errors import UserError

# These are no sizes, or only their being above zero matters.
FREE = ("seed", "verbose", "learning_rate", "ent_coef", "clip_range", "clip_range_vf", "vf_coef")
FREE += ("max_grad_norm", "target_kl", "risk_aversion")


def block(path, value):
    return nested([Change(path, None, value)])


def test_every_number_without_an_upper_bound_has_a_limit():
    def unbounded(rule):
        parts = [rule.get("items"), *rule.get("anyOf", [])]
        own = rule.get("type") in ("integer", "number") and not {"maximum", "le"} & set(rule)
        return own or any(map(unbounded, filter(None, parts)))

    paths = {
        f"{prefix}.{name}".lstrip(".")
        for prefix, name, field in schema.keys()  # noqa: SIM118
        if name not in FREE and unbounded(TypeAdapter(field.rebuild_annotation()).json_schema())
    }
    assert paths == set(LIMITS)


@pytest.mark.parametrize("path", LIMITS)
def test_a_size_is_taken_up_to_its_limit_and_refused_past_it(path):
    limit = LIMITS[path]
    shaped = (lambda n: [n]) if limit.entries else (lambda n: n)
    read_settings(block(path, shaped(limit.most)))
    for value in (limit.most + 1, 10**400):
        with pytest.raises(UserError, match=rf"{path} (is|has) .*the limit is {limit.most:,}\."):
            read_settings(block(path, shaped(value)))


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
        ("conv_widht", "conv_width"),  # it ran in a release, so it is no error
    ],
)
def test_a_key_that_is_ignored_says_which_it_looks_like(path, meant):
    assert read_settings(block(path, 2)) == read_settings({})
    assert f"{path} (did you mean {meant}?)" in strangers_line(block(path, 2))


def test_a_null_removes_a_key():
    nulls = dict.fromkeys(("learning_rate", "device", "policy_kwargs", "gama"))
    freqai = {"model_training_parameters": nulls, "rl_config": {"sizing": None}}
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
    assert [said in line for line in surprises(read_settings(freqai).freqai)] == [True] * bool(said)
