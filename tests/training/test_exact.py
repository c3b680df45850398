"""Exact rollouts, against sampled ones."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from stable_baselines3.common.buffers import RolloutBuffer

from freqai_ppo import differential_sharpe, drawdown_penalty, holding_cost
from freqai_ppo.errors import UserError
from freqai_ppo.market.batched import BatchedEnv
from freqai_ppo.market.candles import Markets
from freqai_ppo.market.exact import reward_table
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.training.segments import Segments, unproven_drift
from tests.learners import REWARD_SCALE, STEPS, exact_learner
from tests.markets import random_market

EPISODES = 100_000


@pytest.mark.parametrize(("actions", "reward"), [(3, None), (2, holding_cost(0.002))])
def test_advantages_are_the_mean_of_very_many_sampled_rollouts(actions, reward):
    market = random_market(0, actions=actions, volatility=0.002, holes=0.1, funding=0.002)
    assert market.episode_ends[: STEPS - 1].any()
    model = exact_learner(market, reward)
    exact = model.rollout_of(np.arange(STEPS + 1)[:, None])

    def values(observations):
        seen = torch.from_numpy(observations)
        return model.policy.predict_values(seen) * (1 - seen[:, [-actions]])  # none when flat

    env = BatchedEnv(market, "per_candle", np.zeros(EPISODES, int), reward)
    held = []
    spaces = model.observation_space, model.action_space
    buffer = RolloutBuffer(STEPS, *spaces, "cpu", model.gae_lambda, model.gamma, EPISODES)
    seen = env.reset()
    done = np.ones(EPISODES, bool)
    with torch.no_grad():
        for _ in range(STEPS):
            chosen, _, odds = model.policy(torch.from_numpy(seen))
            later, earned, ended = env.step(chosen.numpy())
            buffer.add(seen, chosen.numpy(), REWARD_SCALE * earned, done, values(seen), odds)
            held.append(seen[:, -actions:].argmax(axis=1))
            seen = later
            done = ended
        buffer.compute_returns_and_advantage(values(seen), done)

    compared = 0
    for step, position in np.ndindex(STEPS, actions):
        episodes = held[step] == position
        if episodes.any():
            sampled = buffer.advantages[step, episodes]
            chosen = buffer.actions[step, episodes, 0]
            means = np.array([sampled[chosen == action].mean() for action in range(actions)])
            means -= means @ exact.policy[:, position, step]
            np.testing.assert_allclose(exact.advantages[:, position, step], means, atol=0.025)
            compared += 1
    assert compared > 5 * actions
    assert np.abs(exact.advantages).mean() > 0.1


@pytest.mark.parametrize(("target_kl", "steps"), [(None, 8), (1e-5, 1)])
def test_an_update_steps_once_a_batch_until_the_policy_has_moved_too_far(target_kl, steps):
    model = exact_learner(random_market(0), n_epochs=2, learning_rate=0.05, target_kl=target_kl)
    model.learn(4 * STEPS)
    assert model.adam.steps == steps


def test_a_pass_visits_each_row_once_and_keeps_the_pairs_of_a_date_together():
    markets = Markets((random_market(0, 66), random_market(1, 66)), np.tile(np.arange(64), 2))
    steps = Segments(markets, RewardSpec(), 8, 0).draw(16)[:-1]
    assert sorted(steps.ravel()) == list(range(128))
    np.testing.assert_array_equal(steps[0, 1::2] - steps[0, ::2], 64)


def test_a_wild_pair_and_a_calm_one_have_rewards_of_one_size():
    each = tuple(random_market(n, 2002, volatility=v) for n, v in enumerate((0.002, 0.05)))
    segments = Segments(Markets(each, np.tile(np.arange(2000), 2)), RewardSpec(), 8, 0)
    np.testing.assert_allclose(segments.rewards[1, 1].reshape(2, -1).std(axis=1), 1, atol=0.05)


def test_a_mean_return_within_luck_is_left_out_however_many_pairs_share_it():
    moves = np.tile([1.0, -1.0], 200)  # the standard error of its mean is 0.05
    assert unproven_drift(np.tile(moves + 0.08, 9), np.tile(np.arange(400), 9)) == pytest.approx(
        0.08
    )
    assert unproven_drift(moves + 0.5, np.arange(400)) == pytest.approx(0.5 * 4 * 1.25 / 100)


def remembering():
    last = [0.0]

    def reward(step):
        last[0] = 0.5 * last[0] + step.log_return.mean()
        return step.log_return - last[0]

    return reward


def after(loss, penalty):
    """A reward that looks at `penalty` only when a step has lost this much."""

    def reward(step):
        lost = step.log_return < loss
        return step.log_return - lost * penalty(step) if lost.any() else step.log_return

    return reward


@pytest.mark.parametrize(
    ("reward", "timed"),
    [
        (None, False),
        (holding_cost(), False),
        (lambda step: step.log_return / step.columns["atr"] - 0.001 * step.turnover, False),
        (drawdown_penalty(), True),
        (differential_sharpe(), True),
        (lambda step: step.log_return - 0.001 * (step.duration > 50), True),
        (lambda step: replace(step, turnover=0).duration, True),
        (lambda step: step.log_return / step.log_return.std(), True),
        (remembering(), True),
        (after(-0.05, lambda step: step.log_return.mean()), True),
        (after(-1, lambda step: step.memory.get("losses", 0)), True),
        (lambda step: step.log_return - 0.01 * (step.log_return.min() < -0.2), True),
        (lambda step: step.log_return - step.log_return.max() * (step.turnover == 2), True),
        (after(-0.05, lambda step: step.turnover), False),
        (lambda step: np.log1p(step.log_return.astype(np.float32)), False),
        (lambda step: np.subtract(step.log_return, 0.001, out=step.log_return), False),
    ],
)
def test_a_reward_that_needs_more_than_one_step_keeps_sampling(reward, timed):
    assert RewardSpec(reward, columns=("atr",)).is_timed() is timed


def test_a_reward_that_compares_steps_only_on_the_real_rows_gets_no_table():
    def reward(step):
        return step.log_return - (step.columns["rsi"] > 70) * step.log_return.mean()

    market = random_market(0)
    calm, hot = (
        replace(market, columns={"rsi": np.full(len(market.prices.opens), rsi)}) for rsi in (50, 80)
    )
    assert not RewardSpec(reward, columns=("rsi",)).is_timed()
    np.testing.assert_array_equal(reward_table(calm, reward), reward_table(calm))
    with pytest.raises(UserError, match=r'compares steps .* rl_config\.rollouts to "batched"'):
        reward_table(hot, reward)
