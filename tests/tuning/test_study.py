"""A study holds the number of trials, so every release must find it again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from freqai_ppo.config.fields import merged
from freqai_ppo.config.settings import read_settings
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.tuning.search import Budget, Search
from freqai_ppo.tuning.study import study_name
from harness.arrays import data_from, hour, loop_of
from tests.rules import fit_follower

HERE = Path(__file__).parent
CASES = json.loads((HERE.parent / "formats/v1/fingerprints.json").read_text())


def rows(candles, levels=0):
    """Whole numbers, so that their digest is the same on every machine."""
    features = np.arange(2 * candles).reshape(candles, 2) % 7
    return data_from(features, 100.0 + np.arange(candles) % 5, levels=levels)


def name_of(freqai, code="", candles=400):
    settings = read_settings(merged({"rl_config": {"rollouts": "batched"}}, freqai))
    panel = Panel(rows(candles, settings.training.levels))
    return study_name([(panel, Split(hour(0), hour(300), hour(400)))], settings, code)


def search(pool, folder, trials):
    settings = read_settings({"model_training_parameters": {"ent_coef": 0}})
    panel = Panel(rows(700))
    folds = [(panel, Split(hour(0), hour(end), hour(end + 100))) for end in range(300, 700, 100)]
    return Search(loop_of(pool, settings), fit_follower).run(folds, folder, Budget(trials))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_study_has_its_version_1_name(case):
    freqai = case["freqai"]
    # These two count only under rl_config.sizing.
    ppo = freqai.get("model_training_parameters", {})
    if "use_sde" in ppo:
        freqai = merged({"rl_config": freqai["rl_config"]}, {"rl_config": {"sizing": ppo}})
    assert name_of(freqai) == case["study"]


def test_other_settings_code_or_candles_make_another_study():
    names = [
        name_of({}),
        name_of({"rl_config": {"train_on": "whitelist"}}),
        name_of({"rl_config": {"agents": 2}}),
        name_of({"model_training_parameters": {"gamma": 0.5}}),
        name_of({}, code="a reward"),
        name_of({}, candles=401),
    ]
    assert len(set(names)) == len(names)


def test_a_version_1_study_goes_on_with_its_trials(pool, tmp_path):
    (stored,) = HERE.glob("v1/*.log")  # of three trials
    copy = Path(shutil.copy(stored, tmp_path))
    result = search(pool, tmp_path, trials=4)
    assert list(tmp_path.iterdir()) == [copy]
    assert copy.read_bytes().startswith(stored.read_bytes())
    assert [trial.user_attrs.get("kind") for trial in result.trials] == [
        "your settings",
        "the defaults",
        None,
        None,
    ]
    assert result.fragment["freqai"]["rl_config"]["tuned"]["trials"] == 4
