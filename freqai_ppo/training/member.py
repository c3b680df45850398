"""One PPO run, which is what a worker process does."""

import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3 import PPO
from stable_baselines3.common import callbacks as sb3
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat
from stable_baselines3.common.vec_env import VecEnv

from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.config.settings import TrainConfig
from freqai_ppo.market.candles import Markets
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.training.callbacks import BestModelCallback, Checkpoint, Status, actor_layers
from freqai_ppo.training.lasso import ShrinkingPPO, SizedPPO
from freqai_ppo.training.plan import WARM_UP, Plan, plan
from freqai_ppo.training.vec_env import make_env

# SB3's own that read an EvalCallback's results, and so must be its children
_AFTER_EVALUATION = (sb3.StopTrainingOnRewardThreshold, sb3.StopTrainingOnNoModelImprovement)


@dataclass(frozen=True)
class Job:
    training: Markets
    validation: Markets
    config: TrainConfig
    reward: RewardSpec = field(default_factory=RewardSpec)
    callbacks: Sequence[sb3.BaseCallback] = ()  # the user's
    start: MlpPolicy | None = None  # the policy to go on from, in this job's scaling
    tensorboard: Path | None = None
    seed: int = 0
    name: str = ""  # sets its files apart from those of other pairs, windows and members


@dataclass(frozen=True)
class Member:
    best: Checkpoint | None  # None if every checkpoint held NaN
    best_model: bytes  # that checkpoint, as SB3 saved it
    tried: list[NDArray]  # each checkpoint's exposure on the validation rows
    curve: list[tuple[int, float]]  # steps and validation log return, at each evaluation
    steps: int
    started: float  # Unix time
    ended: float


def train_member(job: Job, report: Callable[[Status], None]) -> Member:
    started, config, own = time.time(), job.config, deepcopy(list(job.callbacks))
    schedule = plan(config, job.training.steps)
    for callback in (each for each in own if isinstance(each, sb3.CheckpointCallback)):
        callback.name_prefix += f"_{job.name}"
    children = [callback for callback in own if isinstance(callback, _AFTER_EVALUATION)]
    evaluation = BestModelCallback(
        make_env(job.validation, config, RewardSpec(), 1, 0),
        job.validation,
        config.eval_metrics,
        report,
        warm_up=0 if config.learner == "sb3" else WARM_UP * schedule.steps,
        eval_freq=schedule.eval_steps,
        callback_after_eval=sb3.CallbackList([*children]),
    )
    callbacks = sb3.CallbackList([*(c for c in own if c not in children), evaluation])
    writers = [TensorBoardOutputFormat(str(job.tensorboard / job.name))] if job.tensorboard else []
    with (
        closing(make_env(job.training, config, job.reward, schedule.episodes, job.seed)) as env,
        closing(Logger(None, [*writers])) as logger,
        np.errstate(all="ignore"),  # weights that overflow are caught at evaluation
    ):
        model = _learner(env, job, schedule)
        model.set_logger(logger)
        try:
            model.learn(schedule.steps, callbacks)
        except ValueError:
            # torch refuses to sample from NaN. The checkpoints from before that still stand.
            if np.isfinite(model.policy.parameters_to_vector()).all():
                raise
            callbacks.on_training_end()
    found = evaluation.best, evaluation.best_model, evaluation.tried, evaluation.curve
    return Member(*found, model.num_timesteps, started, time.time())


def _learner(env: VecEnv, job: Job, schedule: Plan) -> PPO:
    sizing, policy = job.config.sizing, schedule.policy | {"activation_fn": torch.nn.ReLU}
    kind = PPO if job.config.learner == "sb3" else SizedPPO if sizing else ShrinkingPPO
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You have specified a mini-batch size")
        model = kind("MlpPolicy", env, policy_kwargs=policy, seed=job.seed, **schedule.ppo)
    if sizing:
        model.policy.log_std.requires_grad_(sizing.learn_noise)
    if start := job.start:
        layers = zip(actor_layers(model.policy), start.weights, start.biases, strict=True)
        for layer, weights, bias in layers:
            layer.weight.detach().numpy()[:], layer.bias.detach().numpy()[:] = weights.T, bias
    return model
