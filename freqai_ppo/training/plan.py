"""Fitting PPO's rollouts and budget to the rows at hand."""

import math
from dataclasses import dataclass
from typing import Any

from freqai_ppo.settings import Learning

PPO_DEFAULTS = {
    "learning_rate": 1.5e-3,
    "n_epochs": 4,
    "gamma": 0.9,
    "gae_lambda": 0.8,
    "ent_coef": 0.01,
}
ROLLOUT_RANGE = (2048, 8192)  # steps
BATCHED_STEPS = 32  # of each episode, in one rollout
SUBPROCESSES = 8  # fixed, so that no result depends on the number of cores
BATCHES = 4  # in a rollout
DEFAULT_CYCLES = 20
MIN_UPDATES = 40  # of the default budget
DEFAULT_EVALUATIONS = 20


@dataclass(frozen=True)
class Plan:
    episodes: int  # stepped side by side
    steps: int  # in all, a whole number of rollouts
    eval_steps: int  # between evaluations
    ppo: dict[str, Any]  # keyword arguments


def plan(learning: Learning, rows: int) -> Plan:
    least, most = ROLLOUT_RANGE
    rollout = min(max(2 ** int(math.log2(rows)), least), most)
    if learning.rollouts == "subprocess":
        episodes = SUBPROCESSES
        n_steps = learning.ppo.get("n_steps", rollout // episodes)
    else:
        n_steps = learning.ppo.get("n_steps", BATCHED_STEPS)
        episodes = max(rollout // n_steps, 1)
    rollout = episodes * n_steps

    updates = math.ceil((learning.train_cycles or DEFAULT_CYCLES) * rows / rollout)
    if learning.train_cycles is None:
        updates = max(updates, MIN_UPDATES)
    if learning.eval_cycles is None:
        eval_steps = math.ceil(updates / DEFAULT_EVALUATIONS) * rollout
    else:
        eval_steps = math.ceil(learning.eval_cycles * rows)

    fitted = {"n_steps": n_steps, "batch_size": max(math.ceil(rollout / BATCHES), 2)}
    return Plan(episodes, updates * rollout, eval_steps, {**PPO_DEFAULTS, **fitted, **learning.ppo})
