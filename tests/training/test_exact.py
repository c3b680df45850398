"""Exact rollouts, against sampled ones and against torch's gradients."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import CallbackList
from stable_baselines3.common.logger import Logger

from freqai_ppo import differential_sharpe, drawdown_penalty, holding_cost
from freqai_ppo.errors import UserError
from freqai_ppo.market.batched import BatchedEnv
from freqai_ppo.market.candles import Markets, observe
from freqai_ppo.market.exact import reward_table
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.training.exact_ppo import ExactPPO
from freqai_ppo.training.segments import Stretches, unproven_drift
from freqai_ppo.training.vec_env import VecMarketEnv
from tests.markets import panel_of, random_market

STEPS, EPISODES = 8, 100_000


def prepared(market, reward=None, **ppo):
    """With weights that are large enough for every action and position to differ."""
    env = VecMarketEnv([(BatchedEnv(market, "per_candle", np.arange(4), None), 1)])
    policy = {"net_arch": [8, 8], "activation_fn": torch.nn.ReLU}
    ppo = {"n_steps": STEPS, "batch_size": 32, "gamma": 0.95, "gae_lambda": 0.7} | ppo
    model = ExactPPO("MlpPolicy", env, policy_kwargs=policy, seed=0, device="cpu", **ppo)
    model.adam.values[:] = np.random.default_rng(0).normal(0, 0.3, len(model.adam.values))
    stretches = Stretches(panel_of(market), RewardSpec(), STEPS, 0)
    stretches.rewards = (100 * reward_table(market, reward)).astype(np.float32)
    model.use(stretches, 0, 1000)
    model.set_logger(Logger(None, []))
    return model, model._setup_learn(1000, CallbackList([]))[1]


@pytest.mark.parametrize(("actions", "reward"), [(3, None), (2, holding_cost(0.002))])
def test_advantages_are_the_mean_of_very_many_sampled_rollouts(actions, reward):
    market = random_market(0, actions=actions, volatility=0.002, holes=0.1, funding=0.002)
    assert market.episode_ends[: STEPS - 1].any()
    model, _ = prepared(market, reward)
    exact = model.expected(np.arange(STEPS + 1)[:, None])

    def values(observations):
        seen = torch.from_numpy(observations)
        return model.policy.predict_values(seen) * (1 - seen[:, [-actions]])  # none when flat

    env, held = BatchedEnv(market, "per_candle", np.zeros(EPISODES, int), reward), []
    spaces = model.observation_space, model.action_space
    buffer = RolloutBuffer(STEPS, *spaces, "cpu", model.gae_lambda, model.gamma, EPISODES)
    seen, done = env.reset(), np.ones(EPISODES, bool)
    with torch.no_grad():
        for _ in range(STEPS):
            chosen, _, odds = model.policy(torch.from_numpy(seen))
            later, earned, ended = env.step(chosen.numpy())
            buffer.add(seen, chosen.numpy(), 100 * earned, done, values(seen), odds)
            held.append(seen[:, -actions:].argmax(axis=1))
            seen, done = later, ended
        buffer.compute_returns_and_advantage(values(seen), done)

    compared = 0
    for step, position in np.ndindex(STEPS, actions):
        if (own := held[step] == position).any():
            found, chosen = buffer.advantages[step, own], buffer.actions[step, own, 0]
            means = np.array([found[chosen == action].mean() for action in range(actions)])
            means -= means @ exact.policy[:, position, step]
            np.testing.assert_allclose(exact.advantages[:, position, step], means, atol=0.025)
            compared += 1
    assert compared > 5 * actions
    assert np.abs(exact.advantages).mean() > 0.1


def test_gradients_are_torchs_of_the_clipped_objective_over_every_position_and_action():
    model, callback = prepared(
        random_market(0), ent_coef=0.1, clip_range=0.1, normalize_advantage=False
    )
    model.collect_rollouts(model.env, callback, model.rollout_buffer, STEPS)
    model.adam.values += np.random.default_rng(1).normal(0, 0.05, len(model.adam.values))
    model._gradients(np.s_[0 : (rows := 4 * STEPS)])

    inputs, *rest = model._rollout
    old, _, advantages, _, returns = map(torch.from_numpy, rest)
    inputs, returns = inputs[:rows, : model.observation_space.shape[0] - 3], returns[1:]
    seen = torch.from_numpy(np.concatenate([observe(inputs, position, 3) for position in range(3)]))
    policy = model.policy.get_distribution(seen).distribution
    ratio = policy.probs.T.reshape(old.shape) / old
    assert 0.1 < ((ratio - 1).abs() > 0.1).float().mean() < 0.9
    gains = torch.minimum(ratio * advantages, ratio.clamp(0.9, 1.1) * advantages)
    misses = model.policy.predict_values(seen).reshape(3, -1)[1:] - returns
    loss = (
        0.5 * misses.square().mean() - (old * gains).sum(0).mean() - 0.1 * policy.entropy().mean()
    )
    loss.backward()
    theirs = np.concatenate([p.grad.numpy().ravel() for p in model.policy.parameters()])
    np.testing.assert_allclose(model.adam.gradient, theirs, atol=1e-6)


def test_a_pass_visits_each_row_once_and_keeps_the_pairs_of_a_date_together():
    markets = Markets((random_market(0, 66), random_market(1, 66)), np.tile(np.arange(64), 2))
    steps = Stretches(markets, RewardSpec(), 8, 0).draw(16)[:-1]
    assert sorted(steps.ravel()) == list(range(128))
    np.testing.assert_array_equal(steps[0, 1::2] - steps[0, ::2], 64)


def test_a_wild_pair_and_a_calm_one_have_rewards_of_one_size():
    each = tuple(random_market(n, 2002, volatility=v) for n, v in enumerate((0.002, 0.05)))
    stretches = Stretches(Markets(each, np.tile(np.arange(2000), 2)), RewardSpec(), 8, 0)
    np.testing.assert_allclose(stretches.rewards[1, 1].reshape(2, -1).std(axis=1), 1, atol=0.05)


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
