"""One PPO run, which is what a worker process does."""

import io
import time
import warnings
from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common import callbacks as sb3
from stable_baselines3.common.logger import KVWriter, Logger, TensorBoardOutputFormat
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecEnv

from freqai_ppo.market.candles import Markets
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.training.callbacks import BestModelCallback
from freqai_ppo.training.exact_ppo import ExactPPO
from freqai_ppo.training.job import Job, Member, MemberStatus
from freqai_ppo.training.layers import set_actor
from freqai_ppo.training.plan import EXACT_WARM_UP, WARM_UP, Plan
from freqai_ppo.training.sampled_ppo import SampledPPO
from freqai_ppo.training.segments import Segments
from freqai_ppo.training.vec_env import make_env

AnyPPO = TypeVar("AnyPPO", bound=PPO)
Report = Callable[[MemberStatus], None]

# SB3's own that read an EvalCallback's results, and so must be its children
_AFTER_EVALUATION = (sb3.StopTrainingOnRewardThreshold, sb3.StopTrainingOnNoModelImprovement)


def train_member(job: Job, report: Report) -> Member:
    """Run PPO with the `EvalCallback`, and return its checkpoints. `report` hears of each."""
    started = time.time()
    plan = job.plan
    with (
        closing(_environment(job, plan.episodes)) as env,
        closing(_logger(job)) as logger,
        np.errstate(all="ignore"),  # weights that overflow are caught at evaluation
    ):
        model = _learner(job, env)
        model.set_logger(logger)
        callbacks, evaluation = _callbacks(job, env, report)
        # Curves are written at each evaluation. More often would slow a run by a tenth.
        log_interval = 1 if job.callbacks else plan.updates + 1
        try:
            model.learn(plan.steps, callbacks, log_interval=log_interval)
        except ValueError:
            # torch refuses to sample from NaN. The checkpoints from before that still stand.
            if np.isfinite(model.policy.parameters_to_vector()).all():
                raise
            callbacks.on_training_end()
    return Member(
        best=evaluation.best,
        best_model=evaluation.best_model,
        tried=evaluation.tried,
        curve=evaluation.curve,
        steps=model.num_timesteps,
        started=started,
        ended=time.time(),
        number=job.member,
    )


def sb3_zip(task: tuple[Job, bytes], _: object) -> bytes:
    """Return SB3's file of the job's `start`, a mean of members, with one member's critic.

    The task holds the job and that member's file.
    """
    job, member_file = task
    assert job.start
    units = {"pi": [len(bias) for bias in job.start.biases[:-1]], "vf": list(job.config.net_arch)}
    plan = replace(job.plan, policy=job.plan.policy | {"net_arch": units})
    model = _new(PPO, _environment(job, 1), plan, job.seed)
    set_actor(model.policy, job.start)
    saved: Any = load_from_zip_file(io.BytesIO(member_file), load_data=False, device="cpu")[1]
    critic = {name: values for name, values in saved["policy"].items() if "value_net" in name}
    model.policy.load_state_dict(critic, strict=False)
    content = io.BytesIO()
    model.save(content)
    return content.getvalue()


def _environment(job: Job, episodes: int) -> VecEnv:
    """Return the environment to train in."""
    if job.config.rollouts == "exact":
        # Exact rollouts never step it, but SB3 takes the spaces from it and resets it.
        return make_env(Markets(job.training.each[:1]), job.config, RewardSpec(), episodes, 0)
    return make_env(job.training, job.config, job.reward, episodes, job.seed)


def _logger(job: Job) -> Logger:
    """Return an SB3 logger that writes the member's curves, if they are wanted, and no text."""
    writers: list[KVWriter] = []
    if job.tensorboard:
        writers.append(TensorBoardOutputFormat(str(job.tensorboard / job.name)))
    return Logger(None, writers)


def _learner(job: Job, env: VecEnv) -> PPO:
    """Return the PPO that the settings ask for, with the job's first weights."""
    config = job.config
    plan = job.plan
    model: PPO
    if config.learner == "sb3":
        model = _new(PPO, env, plan, job.seed)
    elif config.rollouts == "exact":
        model = _new(ExactPPO, env, plan, job.seed)
        segments = Segments(job.training, job.reward, model.n_steps, job.seed)
        model.use(segments, job.member, plan.steps, watched=bool(job.callbacks))
    else:
        model = _new(SampledPPO, env, plan, job.seed)
    if config.sizing:
        model.policy.log_std.requires_grad_(config.sizing.learn_noise)
    if job.start:
        set_actor(model.policy, job.start)
    return model


def _new(kind: type[AnyPPO], env: VecEnv, plan: Plan, seed: int) -> AnyPPO:
    policy = plan.policy | {"activation_fn": torch.nn.ReLU}
    with warnings.catch_warnings():
        # A last batch that is shorter than the others does no harm.
        warnings.filterwarnings("ignore", "You have specified a mini-batch size")
        return kind("MlpPolicy", env, policy_kwargs=policy, seed=seed, **plan.ppo)


def _callbacks(job: Job, env: VecEnv, report: Report) -> tuple[sb3.CallbackList, BestModelCallback]:
    """Return all of a run's callbacks, and the `EvalCallback` among them.

    The user's are copied, so that no member sees another's state.
    """
    on_steps: list[sb3.BaseCallback] = []
    after_evaluations: list[sb3.BaseCallback] = []
    for callback in deepcopy(list(job.callbacks)):
        if isinstance(callback, sb3.CheckpointCallback):
            callback.name_prefix += f"_{job.name}"
        if isinstance(callback, _AFTER_EVALUATION):
            after_evaluations.append(callback)
        else:
            on_steps.append(callback)

    if job.config.learner == "sb3":
        warm_up = 0.0
    elif job.config.rollouts == "exact" and not after_evaluations:
        warm_up = EXACT_WARM_UP
    else:  # a callback can stop a run only at an evaluation that may win, so those begin earlier
        warm_up = WARM_UP
    evaluation = BestModelCallback(
        env,
        job.validation,
        job.config.eval_metrics,
        report,
        warm_up=warm_up * job.plan.steps,
        eval_freq=job.plan.eval_steps,
        callback_after_eval=sb3.CallbackList(after_evaluations),
    )
    return sb3.CallbackList([*on_steps, evaluation]), evaluation
