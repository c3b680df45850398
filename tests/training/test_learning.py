"""Default settings on markets whose best policy is known, through the real pool."""

import numpy as np
import pytest

from freqai_ppo.config.settings import read_settings
from freqai_ppo.data.scaling import fit_scaling
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.market.rewards import holding_cost
from freqai_ppo.training.boosting import fit_booster
from freqai_ppo.training.plan import undertraining
from harness.arrays import (
    config_of,
    data_from,
    hour,
    ledger_of,
    trained,
    window_from,
    with_importance,
)
from harness.planted import planted_market
from tests.markets import random_market, random_policy

UNSEEN = 10_000
pytestmark = pytest.mark.slow


def learn(pool, seed, rows, columns, freqai=None, **options):
    config = read_settings(freqai or {}).training
    market = planted_market(seed, candles=rows + UNSEEN, columns=columns)
    data = data_from(market.features, market.opens, width=config.conv_width, levels=config.levels)
    window = window_from(data, rows, config)
    agent = with_importance(trained(pool, window, **options), window)
    share = market.share_of_best(ledger_of(agent, data.cut(rows, rows + UNSEEN)).exposure, rows)
    ranked = [entry.feature for entry in agent.record.importance]
    ranks = [ranked.index(f"%-f{column}") for column in market.planted]
    return share, ranks, agent


def test_it_learns_the_64_feature_market_and_names_its_features(pool):
    share, ranks, agent = learn(pool, 0, 20_000, 64)
    assert share >= 0.85
    assert sorted(ranks[:2]) == [0, 1]
    assert ranks[2] < 5
    assert agent.record.validation.verdict == "edge"
    for entry in agent.record.importance[:2]:
        assert (entry.significant, entry.agreement) == (True, 1)
        assert 0 < entry.value_low < entry.value < entry.value_high
        assert entry.direction > 0.9
    assert agent.record.responses[0].exposure == sorted(agent.record.responses[0].exposure)
    assert sum(entry.reliance == 0 for entry in agent.record.importance) > 50


def test_sb3s_own_ppo_learns_too(pool):
    stock = {"rl_config": {"learner": "sb3", "agents": 1}}
    share, ranks, _ = learn(pool, 0, 8000, 6, stock)
    assert share > 0.5
    assert ranks[0] == 0


def test_sampled_rollouts_learn_and_their_lasso_drops_the_noise(pool):
    sampled = {"rl_config": {"rollouts": "batched", "agents": 1}}
    share, ranks, agent = learn(pool, 0, 8000, 16, sampled)
    assert share > 0.7
    assert ranks[0] == 0
    assert len(agent.policy.active(1)) <= 8


def test_a_panel_learns_from_pairs_that_are_each_too_short(pool):
    market = planted_market(0, candles=4800 + UNSEEN, columns=16)
    config = config_of(agents=2)
    # The same signal drives each pair, on rows of its own.
    parts = (np.s_[first : first + 400] for first in range(0, 4800, 400))
    pairs = [data_from(market.features[p], market.opens[p], pair=f"P{p.start}/X") for p in parts]
    later = data_from(market.features[4800:], market.opens[4800:])
    shares = []
    for panel in (Panel(pairs[0]), Panel(*pairs)):
        agent = trained(pool, panel.window(Split(hour(0), hour(400)), config))
        shares.append(market.share_of_best(ledger_of(agent, later).exposure, 4800))
    assert shares[0] + 0.2 < shares[1] > 0.75
    assert agent.record.validation.verdict == "edge"


def test_it_learns_from_2000_rows(pool):
    assert sum(learn(pool, seed, 2000, 16)[0] for seed in range(5)) / 5 >= 0.65


def test_importance_names_the_users_columns_behind_pca_and_conv_width(pool):
    pca = {"principal_component_analysis": True}
    _, ranks, _ = learn(pool, 0, 8000, 6, {"conv_width": 2, "feature_parameters": pca})
    assert sorted(ranks[:2]) == [0, 1]


@pytest.mark.parametrize(
    ("config", "rows", "advice"),
    [
        (config_of(train_cycles=5), 1000, "only 5 updates on 1000 rows"),
        (config_of(ppo={"learning_rate": 0.00025}), 5000, "Remove learning_rate"),
    ],
)
def test_settings_that_undertrain_the_agent_draw_a_warning(config, rows, advice):
    assert advice in undertraining(config, rows)
    assert undertraining(config_of(), rows) is None


def test_a_users_reward_changes_the_policy_but_not_what_it_is_judged_by(pool):
    one = {"rl_config": {"agents": 1}}
    plain = learn(pool, 0, 4000, 8, one)[2].record.validation
    scaled = learn(pool, 0, 4000, 8, one, reward=RewardSpec(lambda step: 1024 * step.log_return))
    renting = learn(pool, 0, 4000, 8, one, reward=RewardSpec(holding_cost(0.0003)))[
        2
    ].record.validation
    assert scaled[2].record.validation == plain
    assert 0 < renting.long + renting.short < plain.long + plain.short - 0.1


def test_a_warm_start_keeps_what_was_learnt(pool):
    share, _, agent = learn(pool, 0, 4000, 8, {"rl_config": {"agents": 1}})
    barely = {
        "data_split_parameters": {"test_size": 0.6},
        "rl_config": {"train_cycles": 1},
        "model_training_parameters": {"learning_rate": 1e-7},
    }
    assert learn(pool, 0, 4000, 8, barely, previous=agent)[0] == pytest.approx(share, abs=0.02)
    assert learn(pool, 0, 4000, 8, barely)[0] < 0.3


def test_a_rescaled_network_is_the_same_policy():
    market = random_market(0, width=3)
    policy = random_policy(0, market)
    features = 10 + market.inputs.values * [1, 50, 0.01, 3]
    old = fit_scaling(features[:100], pca=False)
    new = fit_scaling(features[50:] * 1.001, pca=False)
    moved = policy.rescaled(old, new, 3).table(new.inputs(features, 3))
    np.testing.assert_array_equal(moved, policy.table(old.inputs(features, 3)))
    assert (moved != policy.table(new.inputs(features, 3))).any()


@pytest.mark.parametrize("use_sde", [True, False])
def test_a_sized_agent_learns_and_takes_part_positions(pool, use_sde):
    sizing = {"rl_config": {"agents": 1, "sizing": {"use_sde": use_sde}}}
    share, ranks, agent = learn(pool, 0, 6000, 8, sizing)
    assert share > 0.3  # of what the full stake could earn
    assert ranks[0] == 0
    inputs = agent.inputs(planted_market(1, candles=500, columns=8).features)
    assert len(np.unique(agent.policy.table(inputs)[:, 0])) >= 5


def test_the_baseline_finds_the_planted_features_and_sees_only_training_rows():
    market = planted_market(0, candles=8000 + UNSEEN, columns=16)
    rows = data_from(market.features, market.opens)
    window = window_from(rows, 8000, config_of())
    model = fit_booster(window.training)
    gains = model.booster.feature_importance("gain")
    assert set(np.argsort(-gains)[:2]) == set(market.planted[:2])
    assert (
        market.share_of_best(model.simulate(Panel(rows.cut(8000, 8000 + UNSEEN))).exposure, 8000)
        > 0.6
    )

    rows.features[6000:] = 0
    market.opens[6000:] = 1
    again = fit_booster(window_from(rows, 8000, config_of()).training)
    assert again.booster.model_to_string() == model.booster.model_to_string()
    assert again.full_side == model.full_side
