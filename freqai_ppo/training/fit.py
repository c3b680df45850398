"""Training one agent."""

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

from freqai_ppo.market.ledger import candle_returns
from freqai_ppo.training.evaluation import BestAgentCallback, network_of
from freqai_ppo.training.job import Checkpoint, Job, Outcome, Progress
from freqai_ppo.training.plan import WARM_UP, Plan, plan
from freqai_ppo.training.tuned import ShrinkingPPO
from freqai_ppo.training.vec_env import VecMarketEnv, subprocess_env


def fit_agent(job: Job, report: Callable[[Progress], None]) -> Outcome:
    started = time.time()
    schedule = plan(job.learning, len(job.training.steps))
    callback = BestAgentCallback(
        job.validation,
        job.learning.eval_metrics,
        schedule.eval_steps,
        report,
        warm_up=WARM_UP * schedule.steps,
    )
    writers = [TensorBoardOutputFormat(str(job.tensorboard))] if job.tensorboard else []
    with (
        closing(_training_env(job, schedule.episodes)) as env,
        closing(Logger(None, [*writers])) as logger,
        np.errstate(all="ignore"),  # weights that overflow are caught at evaluation
    ):
        model = _new_ppo(ShrinkingPPO, env, job, schedule)
        model.set_logger(logger)
        try:
            model.learn(schedule.steps, callback)
        except ValueError:
            # torch refuses to sample from NaN. The checkpoints from before that still stand.
            if network_of(model.policy).is_finite:
                raise
    return Outcome(
        callback.best, callback.tried, callback.curve, model.num_timesteps, started, time.time()
    )


def stock_model(job: Job, checkpoint: Checkpoint) -> bytes:
    """The checkpoint as a zip file that `PPO.load` opens."""
    env = VecMarketEnv(job.training, job.learning.reward, np.zeros(1, int))
    model = _new_ppo(PPO, env, job, plan(job.learning, len(job.training.steps)))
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


def _new_ppo(kind: type[PPO], env: VecEnv, job: Job, schedule: Plan) -> PPO:
    policy_kwargs = {"net_arch": list(job.learning.net_arch), "activation_fn": torch.nn.ReLU}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You have specified a mini-batch size")
        return kind(
            "MlpPolicy",
            env,
            policy_kwargs=policy_kwargs,
            seed=job.seed,
            device="cpu",
            **schedule.ppo,
        )
