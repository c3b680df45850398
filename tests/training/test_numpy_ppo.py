import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CallbackList
from stable_baselines3.common.logger import Logger

from freqai_ppo.market.batched import BatchedEnv
from freqai_ppo.training.numpy_ppo import NumpyPPO
from freqai_ppo.training.vec_env import VecMarketEnv
from tests.markets import random_market


def prepared(kind, actions=3, net_arch=(16, 8), **ppo):
    market = random_market(0, actions=actions, holes=0.05)
    env = VecMarketEnv([(BatchedEnv(market, "per_candle", np.arange(16) * 15), 100)])
    policy = {"net_arch": list(net_arch), "activation_fn": torch.nn.ReLU}
    ppo = {"n_steps": 8, "batch_size": 32, "n_epochs": 3, "learning_rate": 0.01} | ppo
    model = kind("MlpPolicy", env, policy_kwargs=policy, seed=1, device="cpu", **ppo)
    model.set_logger(Logger(None, []))
    _, callback = model._setup_learn(1000, CallbackList([]))
    return model, callback


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ent_coef": 0.05, "actions": 2, "net_arch": (8,)},
        {"clip_range": 0.02, "clip_range_vf": 0.05, "max_grad_norm": 100.0},
        {"normalize_advantage": False, "vf_coef": 2.0, "net_arch": (8, 8, 8)},
        {"target_kl": 1e-4},
    ],
)
def test_updates_equal_sb3s_own_to_rounding(options):
    (stock, callback), (fast, _) = prepared(PPO, **options), prepared(NumpyPPO, **options)
    before = stock.policy.parameters_to_vector()
    for update in range(3):
        stock.collect_rollouts(stock.env, callback, stock.rollout_buffer, stock.n_steps)
        fast.rollout_buffer = stock.rollout_buffer
        for model in (fast, stock):  # SB3 reorders the buffer, so it goes last
            np.random.seed(update)  # noqa: NPY002
            model.train()
    after = stock.policy.parameters_to_vector()
    assert np.abs(after - before).max() > 0.01
    np.testing.assert_allclose(fast.policy.parameters_to_vector(), after, atol=5e-5)
    ours, theirs = (model.policy.optimizer.state_dict()["state"] for model in (fast, stock))
    for index, moments in theirs.items():
        assert ours[index]["step"] == moments["step"]
        np.testing.assert_allclose(ours[index]["exp_avg"], moments["exp_avg"], atol=1e-4)


def test_rollout_holds_what_sb3_collects_from_the_same_actions():
    (stock, stock_callback), (fast, callback) = prepared(PPO), prepared(NumpyPPO)
    for _ in range(3):
        fast.collect_rollouts(fast.env, callback, fast.rollout_buffer, fast.n_steps)
        taken = iter(torch.from_numpy(fast.rollout_buffer.actions[..., 0]).long())
        stock.policy.action_dist.sample = taken.__next__
        stock.collect_rollouts(stock.env, stock_callback, stock.rollout_buffer, stock.n_steps)
        for name in (
            "observations",
            "rewards",
            "episode_starts",
            "log_probs",
            "advantages",
            "returns",
        ):
            ours, theirs = (getattr(model.rollout_buffer, name) for model in (fast, stock))
            np.testing.assert_allclose(ours, theirs, atol=1e-5, err_msg=name)
    assert fast.num_timesteps == stock.num_timesteps


def test_actions_are_drawn_with_the_policys_probabilities():
    model, callback = prepared(NumpyPPO, n_steps=512)
    model.actor.weights[-1][:] = 0
    model.actor.biases[-1][:] = np.log([0.6, 0.3, 0.1])
    model.collect_rollouts(model.env, callback, model.rollout_buffer, model.n_steps)
    shares = np.bincount(model.rollout_buffer.actions.astype(int).ravel()) / (512 * 16)
    np.testing.assert_allclose(shares, [0.6, 0.3, 0.1], atol=0.02)
