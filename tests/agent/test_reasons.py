from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from freqai_ppo.agent.policy import MlpPolicy, SizedMlpPolicy
from freqai_ppo.agent.reasons import Explainer
from freqai_ppo.data.scaling import Scaling
from freqai_ppo.errors import UserError
from freqai_ppo.walkforward.dictionary import dictionary_of
from harness.arrays import config_of, data_from, trained, window_from
from harness.planted import planted_market
from tests.markets import random_market, random_policy
from tests.rules import fit_follower

NAMES = ["%-a", "%-b", "%-idle"]
UNSCALED = Scaling(np.zeros(3), np.ones(3))


def summing(last, kind=MlpPolicy, states=3, **options):
    """An agent whose signal is 3a - b."""
    first = np.zeros((3 + states, 2), np.float32)
    first[:2] = [[3, -3], [-1, 1]]
    last = np.array(last, np.float32)
    policy = kind((first, last), (np.zeros(2, np.float32), 0 * last[0]), **options)
    data = data_from(np.random.default_rng(0).standard_normal((400, 3)), np.arange(1.0, 401), NAMES)
    agent = fit_follower(dictionary_of(window_from(data, 400, config_of())))
    return replace(agent, policy=policy, scaling=UNSCALED)


THREE = summing([[0, 1, 0], [0, 0, 1]])
SIZED = summing([[1], [-1]], SizedMlpPolicy, 1, levels=1)


@pytest.mark.parametrize("agent", [THREE, SIZED], ids=["three actions", "sized"])
def test_shares_are_each_terms_part_of_a_linear_signal(agent):
    frame = pd.DataFrame([[1, -1, 9], [-0.1, 2.7, 9], [1, 1, 9]], list("xyy"), NAMES)
    why = agent.explain(frame.assign(date=[1, 2, 3]), position=0)
    assert list(why["action"].items()) == [("x", 1), ("y", 2), ("y", 1)]
    assert why["feature_1"].tolist() == ["%-a", "%-b", "%-a"]
    assert why["reading_1"].tolist() == pytest.approx([1, 2.7, 1])
    assert why["share_1"].tolist() == pytest.approx([0.75, 0.9, 1])
    assert why["feature_2"].fillna("").tolist() == ["%-b", "%-a", ""]  # b pushes against the last
    assert why[["feature_3", "reading_3", "share_3"]].isna().all(axis=None)


def test_it_follows_its_own_positions_and_a_row_without_features_has_no_reason():
    frame = pd.DataFrame({"%-a": [1, 1, -1, np.nan], "%-b": 0.0, "%-idle": 0.0})
    why = THREE.explain(frame)
    assert why[["held", "action"]].to_numpy().tolist() == [[0, 1], [1, 1], [1, 2], [2, 0]]
    assert why["feature_1"].notna().tolist() == [True, True, True, False]
    with pytest.raises(UserError, match=r"position is -1. This agent's are \[0, 1, 2\]"):
        THREE.explain(frame, position=-1)


@pytest.mark.parametrize(("width", "pca"), [(1, False), (3, True)])
def test_the_pushes_of_any_network_add_up_to_the_change_in_its_lead(width, pca):
    market = random_market(0, columns=3, width=width)
    policy = random_policy(0, market)
    features = market.inputs.values
    scaling = replace(
        UNSCALED, components=np.float32([[1, 2, 0], [0, 1, 1], [1, 0, 3]]) if pca else None
    )

    def lead(rows):  # of short over long, while long
        layer = policy.observations(scaling.inputs(rows, width).stacked, 1)
        for weights, bias in zip(policy.weights, policy.biases, strict=True):
            logits = layer @ weights + bias
            layer = np.maximum(logits, 0)
        return logits[:, 2] - logits[:, 1]

    rows = np.arange(300)
    change = lead(features) - lead(0 * features)
    pushes = Explainer(policy, scaling, width).pushes(features, rows, 0 * rows + 1, 0 * rows + 2)
    assert np.abs(pushes.sum(axis=1) - change).mean() < 0.06 * np.abs(change).mean()


def test_most_entries_name_the_strongest_planted_feature_and_none_one_without_weight(pool):
    market = planted_market(0, candles=8000, columns=16)
    data = data_from(market.features, market.opens)
    agent = trained(pool, window_from(data, 6000, config_of(agents=1)))
    why = agent.explain(data.cut(6000, 8000).frame())
    entries = why[(why["action"] != why["held"]) & (why["action"] > 0)]
    assert (entries["feature_1"] == data.names[market.planted[0]]).mean() > 0.5
    weighted = {
        data.names[column] for column in np.flatnonzero(agent.policy.weights[0][:16].any(1))
    }
    assert set(why.filter(like="feature").stack().dropna()) <= weighted < set(data.names)
