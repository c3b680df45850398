"""What retrains an agent, what does not, and what the log says of it."""

import json
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

from freqai_ppo.config.settings import TrainConfig, read_settings
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.storage import formats
from freqai_ppo.storage.fingerprint import (
    changes,
    differing,
    is_same_training,
    setup_changes,
    window_parts,
)
from harness.arrays import data_from, window_from

V1 = Path(__file__).parents[1] / "formats" / "v1"
RECORD = next(V1.glob("reports/*/*.json")).read_text()
FEATURES = np.arange(800).reshape(400, 2) % 7
OPENS = 100.0 + np.arange(400) % 5
# For each field of TrainConfig but the seed, a block that changes it
EDITS = {
    "train_on": {"rl_config": {"train_on": "whitelist", "refit": False}},
    "history_days": {"rl_config": {"history_days": "all", "refit": False}},
    "agents": {"rl_config": {"agents": 2}},
    "combine": {"rl_config": {"combine": "mean"}},
    "refit": {"rl_config": {"refit": True}},
    "learner": {"rl_config": {"learner": "sb3"}},
    "rollouts": {"rl_config": {"rollouts": "batched"}},
    "reward": {"rl_config": {"reward": "on_close"}},
    "train_cycles": {"rl_config": {"train_cycles": 5}},
    "eval_cycles": {"rl_config": {"eval_cycles": 5}},
    "eval_metrics": {"rl_config": {"eval_metrics": ["sharpe"]}},
    "net_arch": {"rl_config": {"net_arch": [8]}},
    "conv_width": {"conv_width": 2},
    "test_size": {"data_split_parameters": {"test_size": 0.3}},
    "pca": {"feature_parameters": {"principal_component_analysis": True}},
    "continual": {"continual_learning": True},
    "ppo": {"model_training_parameters": {"gamma": 0.5}},
    "tuned": {"rl_config": {"tuned": {"trials": 2}}},
    "sizing": {"rl_config": {"sizing": {}}},
    "voters": {"rl_config": {"voters": ["lightgbm"]}},
    "categorical": {"rl_config": {"voters": ["lightgbm"], "categorical_features": ["hour"]}},
}


def window_of(freqai=None, features=FEATURES, opens=OPENS, **spec):
    config = read_settings(freqai or {}).training
    return window_from(data_from(features, opens, levels=config.levels, **spec), 300, config)


def parts_of(*arguments, reward=None, code="", before=None, **options):
    return window_parts(window_of(*arguments, **options), reward or RewardSpec(), code, before)


def record_with(parts, **others):
    return replace(formats.read_record(RECORD), fingerprint_parts=parts, **others)


def test_every_training_setting_retrains():
    assert {*EDITS, "seed"} == {field.name for field in fields(TrainConfig)}
    digests = {parts_of(freqai)["settings"] for freqai in ({}, *EDITS.values())}
    assert len(digests) == len(EDITS) + 1


def test_the_noise_that_is_used_counts_and_not_whether_it_was_written():
    def sized(**sizing):
        return parts_of({"rl_config": {"sizing": {"use_sde": False, **sizing}}})

    assert sized() == sized(log_std_init=-1)
    assert sized() != sized(log_std_init=-2)


def test_what_changes_no_agent_retrains_nothing():
    def block(one, **ppo):
        return {
            "rl_config": {"eval_cycles": one},
            "model_training_parameters": {"gamma": one, **ppo},
        }

    other = block(1.0, target_kl=None, device="cuda", verbose=1)
    other["rl_config"] |= {"trade_when": "edge", "cpu_count": 3, "importance": {"top": 3}}
    assert parts_of(other) == parts_of(block(1))


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ({"freqai": EDITS["agents"]}, "the settings"),
        ({"freqai": {"model_training_parameters": {"seed": 1}}, "fee": 0}, "the fee and the seed"),
        ({"actions": 2}, "the market"),
        ({"names": ["%-a", "%-b"]}, "the feature list"),
        ({"features": FEATURES + 1}, "the feature values"),
        ({"opens": OPENS + 1}, "the candles"),
        ({"reward": RewardSpec(source="edited")}, "the reward"),
        ({"code": "edited"}, "the model's fit or callbacks"),
        ({"before": "an agent"}, "the agent before"),
    ],
)
def test_the_log_names_what_changed(edit, said):
    assert changes(parts_of(), parts_of(**edit)) == said
    assert changes(parts_of(**edit), parts_of()) == said


@pytest.mark.parametrize(
    "case", json.loads((V1 / "setups.json").read_text()), ids=lambda case: case["name"]
)
def test_a_releases_agent_differs_from_todays_in_nothing_but_the_release(case):
    stored = {key: case[key] for key in ("settings", "fingerprint_parts")}
    old = formats.read_record(json.dumps(json.loads(RECORD) | stored))
    new = record_with(parts_of(case["freqai"]))
    assert differing(old.fingerprint_parts, new.fingerprint_parts) == ["learner"]
    assert is_same_training(old, new)
    assert setup_changes(old, new) == ""


def test_across_releases_the_log_blames_no_setting():
    old = formats.read_record(RECORD).fingerprint_parts  # whose default rollouts were "batched"
    assert "settings" in differing(old, parts_of())
    assert changes(old, parts_of()) == "the release of freqai-ppo"


def test_an_agent_that_went_on_from_another_is_not_one_that_began_afresh():
    afresh, after_a, after_b = (record_with(parts_of(before=name)) for name in (None, "a", "b"))
    assert is_same_training(after_a, after_b)
    assert not is_same_training(afresh, after_a)


def test_a_bots_setup_is_compared_with_another_pairs_without_what_is_the_pairs():
    backtest = record_with(parts_of())
    parts = parts_of(pair="B/X", fee=0, opens=OPENS + 1)
    assert setup_changes(backtest, record_with(parts, pair="B/X")) == "the fee"
    assert setup_changes(backtest, record_with(parts)) == "the market and the fee"


def test_members_are_seeded_as_in_the_releases():
    for case in json.loads((V1 / "fingerprints.json").read_text()):
        assert window_of(case["freqai"]).seed(0) == case["seed"]
