"""Training one agent."""

import io
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import TypeVar

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat
from stable_baselines3.common.vec_env import VecEnv

from freqai_ppo.training.callbacks import BestModelCallback, policy_of
from freqai_ppo.training.dense import BETAS, EPSILON
from freqai_ppo.training.job import Checkpoint, Job, Outcome, Progress
from freqai_ppo.training.numpy_ppo import ShrinkingPPO
from freqai_ppo.training.plan import WARM_UP, Plan, plan
from freqai_ppo.training.sized_ppo import SizedPPO
from freqai_ppo.training.vec_env import PlainVecEnv, VecMarketEnv

Model = TypeVar("Model", bound=PPO)


def train_member(job: Job, report: Callable[[Progress], None]) -> Outcome:
    started = time.time()
    schedule = plan(job.learning, len(job.training.steps))
    callback = BestModelCallback(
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
        model = _learner(env, job, schedule)
        if job.start:
            model.go_on_from(job.start)
        model.set_logger(logger)
        try:
            model.learn(schedule.steps, callback)
        except ValueError:
            # torch refuses to sample from NaN. The checkpoints from before that still stand.
            if policy_of(model.policy, job.training).is_finite:
                raise
    return Outcome(
        callback.best, callback.tried, callback.curve, model.num_timesteps, started, time.time()
    )


def stock_model(job: Job, checkpoint: Checkpoint) -> bytes:
    """The checkpoint as a zip file that `PPO.load` opens."""
    env = VecMarketEnv(job.training, job.learning.reward, np.zeros(1, int))
    schedule = plan(job.learning, len(job.training.steps))
    model = _new_ppo(PPO, env, job, schedule, optimizer_class=_UnusedAdam)
    del model.policy_kwargs["optimizer_class"]  # else it would be pickled into the file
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
    reward, shaping = job.learning.reward, job.shaping
    gain = shaping.gain(market, reward)
    if job.learning.rollouts == "subprocess":
        return PlainVecEnv(market, reward, starts, gain, shaping)
    aversion = job.learning.sizing.risk_aversion if job.learning.sizing else 0.0
    return VecMarketEnv(market, reward, starts, gain, shaping.function, aversion)


def _learner(env: VecEnv, job: Job, schedule: Plan) -> ShrinkingPPO | SizedPPO:
    if not job.learning.sizing:
        return _new_ppo(ShrinkingPPO, env, job, schedule, optimizer_class=_UnusedAdam)
    model = _new_ppo(SizedPPO, env, job, schedule)
    model.policy.log_std.requires_grad_(job.learning.sizing.learn_noise)
    return model


class _UnusedAdam:
    """The state of torch's Adam before its first step. The real one takes seconds to import."""

    def __init__(self, parameters: Iterable[torch.Tensor], lr: float) -> None:
        self._group = {"lr": lr, "betas": BETAS, "eps": EPSILON, "weight_decay": 0}
        self._count = len(list(parameters))

    def state_dict(self) -> dict[str, object]:
        return {"state": {}, "param_groups": [self._group | {"params": list(range(self._count))}]}


def _new_ppo(kind: type[Model], env: VecEnv, job: Job, schedule: Plan, **policy: object) -> Model:
    policy_kwargs = {"net_arch": list(job.learning.net_arch), "activation_fn": torch.nn.ReLU}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You have specified a mini-batch size")
        return kind(
            "MlpPolicy",
            env,
            policy_kwargs=policy_kwargs | schedule.policy | policy,
            seed=job.seed,
            device="cpu",
            **schedule.ppo,
        )
