"""One PPO run, which is what a worker process does."""

import io
import time
import warnings
from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common import callbacks as sb3
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecEnv

from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.market.candles import Markets
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.training.callbacks import BestModelCallback, actor_layers
from freqai_ppo.training.exact_ppo import ExactPPO
from freqai_ppo.training.job import Job, Member, Status
from freqai_ppo.training.lasso import ShrinkingPPO, SizedPPO
from freqai_ppo.training.plan import EXACT_WARM_UP, WARM_UP, Plan
from freqai_ppo.training.segments import Stretches
from freqai_ppo.training.vec_env import make_env

# SB3's own that read an EvalCallback's results, and so must be its children
_AFTER_EVALUATION = (sb3.StopTrainingOnRewardThreshold, sb3.StopTrainingOnNoModelImprovement)


def train_member(job: Job, report: Callable[[Status], None]) -> Member:
    started = time.time()
    config, schedule, own = job.config, job.plan, deepcopy(list(job.callbacks))
    for callback in (each for each in own if isinstance(each, sb3.CheckpointCallback)):
        callback.name_prefix += f"_{job.name}"
    children = [callback for callback in own if isinstance(callback, _AFTER_EVALUATION)]
    # Those children can only stop a run at evaluations that may win.
    warm_up = EXACT_WARM_UP if config.rollouts == "exact" and not children else WARM_UP
    evaluation = BestModelCallback(
        make_env(job.validation, config, RewardSpec(), 1, 0),
        job.validation,
        config.eval_metrics,
        report,
        warm_up=0 if config.learner == "sb3" else warm_up * schedule.steps,
        eval_freq=schedule.eval_steps,
        callback_after_eval=sb3.CallbackList([*children]),
    )
    callbacks = sb3.CallbackList([*(c for c in own if c not in children), evaluation])
    writers = [TensorBoardOutputFormat(str(job.tensorboard / job.name))] if job.tensorboard else []
    with (
        closing(_env(job, schedule.episodes)) as env,
        closing(Logger(None, [*writers])) as logger,
        np.errstate(all="ignore"),  # weights that overflow are caught at evaluation
    ):
        model = _learner(env, job, schedule)
        model.set_logger(logger)
        try:
            # Curves are written at each evaluation. More often would slow a run by a tenth.
            model.learn(schedule.steps, callbacks, log_interval=1 if own else schedule.updates + 1)
        except ValueError:
            # torch refuses to sample from NaN. The checkpoints from before that still stand.
            if np.isfinite(model.policy.parameters_to_vector()).all():
                raise
            callbacks.on_training_end()
    found = evaluation.best, evaluation.best_model, evaluation.tried, evaluation.curve
    return Member(*found, model.num_timesteps, started, time.time(), job.member)


def load(*_: object) -> None:
    """Importing this module is the work."""


def stock_model(task: tuple[Job, MlpPolicy, bytes], _: object) -> bytes:
    """SB3's file of a policy that is wider than a member, with the critic of that member's file."""
    job, policy, member = task
    network = {"pi": [len(bias) for bias in policy.biases[:-1]], "vf": list(job.config.net_arch)}
    schedule = replace(job.plan, policy=job.plan.policy | {"net_arch": network})
    model = _built(PPO, _env(job, 1), schedule, job.seed)
    _set_actor(model, policy)
    saved: Any = load_from_zip_file(io.BytesIO(member), load_data=False, device="cpu")[1]["policy"]
    model.policy.load_state_dict({k: v for k, v in saved.items() if "value_net" in k}, strict=False)
    model.save(content := io.BytesIO())
    return content.getvalue()


def _env(job: Job, episodes: int) -> VecEnv:
    if job.config.rollouts == "exact":  # it is never stepped
        return make_env(Markets(job.training.each[:1]), job.config, RewardSpec(), episodes, 0)
    return make_env(job.training, job.config, job.reward, episodes, job.seed)


def _learner(env: VecEnv, job: Job, schedule: Plan) -> PPO:
    config = job.config
    ours = SizedPPO if config.sizing else ExactPPO if config.rollouts == "exact" else ShrinkingPPO
    kind = PPO if config.learner == "sb3" else ours
    model = _built(kind, env, schedule, job.seed)
    if isinstance(model, ExactPPO):
        rows = Stretches(job.training, job.reward, model.n_steps, job.seed)
        model.use(rows, job.member, schedule.steps)
        model.watched = bool(job.callbacks)
    if config.sizing:
        model.policy.log_std.requires_grad_(config.sizing.learn_noise)
    if job.start:
        _set_actor(model, job.start)
    return model


def _built(kind: type[PPO], env: VecEnv, schedule: Plan, seed: int) -> PPO:
    policy = schedule.policy | {"activation_fn": torch.nn.ReLU}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You have specified a mini-batch size")
        return kind("MlpPolicy", env, policy_kwargs=policy, seed=seed, **schedule.ppo)


def _set_actor(model: PPO, policy: MlpPolicy) -> None:
    layers = zip(actor_layers(model.policy), policy.weights, policy.biases, strict=True)
    for layer, weights, bias in layers:
        layer.weight.detach().numpy()[:], layer.bias.detach().numpy()[:] = weights.T, bias
