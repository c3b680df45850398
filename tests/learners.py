"""Small learners that are ready for their first rollout."""

import numpy as np
import torch
from stable_baselines3.common.callbacks import CallbackList
from stable_baselines3.common.logger import Logger

from freqai_ppo.market.batched import BatchedEnv
from freqai_ppo.market.exact import reward_table
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.training.exact_ppo import ExactPPO
from freqai_ppo.training.segments import Segments
from freqai_ppo.training.vec_env import VecMarketEnv
from tests.markets import panel_of

STEPS = 8  # of a segment
REWARD_SCALE = 100


def exact_learner(market, reward=None, net_arch=(8, 8), segments=4, **ppo):
    """Its weights are large enough for every action and position to differ."""
    env = VecMarketEnv([(BatchedEnv(market, "per_candle", np.arange(segments), None), 1)])
    policy = {"net_arch": list(net_arch), "activation_fn": torch.nn.ReLU}
    ppo = {"n_steps": STEPS, "batch_size": STEPS, "gamma": 0.95, "gae_lambda": 0.7} | ppo
    model = ExactPPO("MlpPolicy", env, policy_kwargs=policy, seed=0, device="cpu", **ppo)
    model.adam.values[:] = np.random.default_rng(0).normal(0, 0.3, len(model.adam.values))
    rows = Segments(panel_of(market), RewardSpec(), STEPS, 0)
    rows.rewards = (REWARD_SCALE * reward_table(market, reward)).astype(np.float32)
    model.use(rows, 0, 1000)
    model.set_logger(Logger(None, []))
    model._setup_learn(1000, CallbackList([]))
    return model
