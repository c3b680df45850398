"""Training one agent: stock PPO on one thread."""

import io
import time
import warnings
from collections.abc import Callable
from contextlib import closing

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat
from stable_baselines3.common.vec_env import VecEnv

from freqai_ppo.market.candles import Market
from freqai_ppo.market.ledger import candle_returns
from freqai_ppo.training.evaluation import BestAgentCallback, network_of
from freqai_ppo.training.job import Checkpoint, Job, Outcome, Progress
from freqai_ppo.training.plan import Plan, plan
from freqai_ppo.training.vec_env import VecMarketEnv, subprocess_env

SHRINKAGE = 5.0  # learning rates, off the length of each input's weights at each step


def fit_agent(job: Job, report: Callable[[Progress], None]) -> Outcome:
    started = time.time()
    schedule = plan(job.learning, len(job.training.steps))
    callback = BestAgentCallback(
        job.validation, job.learning.eval_metrics, schedule.eval_steps, report
    )
    writers = [TensorBoardOutputFormat(str(job.tensorboard))] if job.tensorboard else []
    with (
        closing(_training_env(job, schedule.episodes)) as env,
        closing(Logger(None, [*writers])) as logger,
    ):
        model = _new_ppo(env, job, schedule)
        model.set_logger(logger)
        _shrink_inputs(model, job.training)
        try:
            model.learn(schedule.steps, callback)
        except (ValueError, RuntimeError):
            # torch refuses to sample from NaN. The checkpoints from before that still stand.
            if network_of(model.policy).is_finite:
                raise
    return Outcome(callback.best, callback.tried, model.num_timesteps, started, time.time())


def stock_model(job: Job, checkpoint: Checkpoint) -> bytes:
    """The checkpoint as a zip file that `PPO.load` opens."""
    env = VecMarketEnv(job.training, job.learning.reward, np.zeros(1, int))
    model = _new_ppo(env, job, plan(job.learning, len(job.training.steps)))
    model.policy.load_state_dict({k: torch.from_numpy(v) for k, v in checkpoint.state.items()})
    model.num_timesteps = checkpoint.steps
    content = io.BytesIO()
    model.save(content)
    return content.getvalue()


def _training_env(job: Job, episodes: int) -> VecEnv:
    market = job.training
    # Evenly spread episodes visit every row equally often.
    rows = len(market.steps)
    starts = (np.arange(episodes) * rows // episodes + job.seed) % rows
    # PPO learns nothing from rewards as small as candle returns.
    gain = 1 / (candle_returns(market.opens)[market.steps].std() or 1.0)
    make = subprocess_env if job.learning.rollouts == "subprocess" else VecMarketEnv
    return make(market, job.learning.reward, starts, gain)


def _new_ppo(env: VecEnv, job: Job, schedule: Plan) -> PPO:
    policy_kwargs = {
        "net_arch": list(job.learning.net_arch),
        "activation_fn": torch.nn.ReLU,
        # Any optimizer_kwargs drop SB3's own eps.
        "optimizer_kwargs": {"eps": 1e-5, "fused": True},
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You have specified a mini-batch size")
        return PPO(
            "MlpPolicy",
            env,
            policy_kwargs=policy_kwargs,
            seed=job.seed,
            device="cpu",
            **schedule.ppo,
        )


def _shrink_inputs(model: PPO, market: Market) -> None:
    """Group lasso: an input keeps its first-layer weights only while the gradient defends them.

    This is what stops the agent from memorising noise. The position is exempt.
    """
    extractor = model.policy.mlp_extractor
    layers = [extractor.policy_net[0], extractor.value_net[0]]
    features = [layer.get_parameter("weight").detach()[:, : -market.actions] for layer in layers]

    def shrink(optimizer: torch.optim.Optimizer, *_: object) -> None:
        threshold = SHRINKAGE * optimizer.param_groups[0]["lr"]
        for weights in features:
            lengths = weights.square().sum(dim=0).sqrt().clamp(min=threshold)
            weights *= 1 - threshold / lengths

    model.policy.optimizer.register_step_post_hook(shrink)
