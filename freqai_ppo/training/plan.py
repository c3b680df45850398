"""Fitting PPO's rollouts and budget to the rows at hand."""

import math
from dataclasses import dataclass
from typing import Any

from freqai_ppo.config.settings import TrainConfig
from freqai_ppo.text import count

# Less entropy lets an agent settle on flat before it has found a weak signal. And it then meets
# some positions so seldom that their column of the action table goes untrained.
PPO_DEFAULTS = {"n_epochs": 2, "gamma": 0.9, "gae_lambda": 0.8, "ent_coef": 0.15}
SIZED_DEFAULTS = {"ent_coef": 0.0}
# gSDE's noise is a sum over the last layer, and at SB3's 0 it saturates the tanh.
SDE_LOG_STD, GAUSSIAN_LOG_STD = -2.0, -1.0
LEARNING_RATE = 0.007  # for layers of 32 units; wider ones get less
ROLLOUT_RANGE = (1024, 8192)  # steps; within it, half of the rows
BATCHED_STEPS = 8  # of each episode, in one rollout
SIZED_STEPS = 16  # SB3 redraws gSDE's noise at each rollout, and each draw costs a fee
SUBPROCESSES = 8  # fixed, so that no result depends on the number of cores
BATCHES = 4  # in a rollout
DEFAULT_CYCLES = 20
MIN_UPDATES = 40  # of the default budget
DEFAULT_EVALUATIONS = 10
WARM_UP = 0.5  # the share of a run before inputs are dropped and checkpoints may win


@dataclass(frozen=True)
class Plan:
    episodes: int  # stepped side by side
    updates: int
    eval_steps: int  # between evaluations
    ppo: dict[str, Any]  # keyword arguments
    policy: dict[str, Any]  # those of its policy

    @property
    def rollout(self) -> int:
        return self.episodes * self.ppo["n_steps"]

    @property
    def steps(self) -> int:
        return self.updates * self.rollout

    @property
    def reach(self) -> float:
        """How far the optimiser can move a weight."""
        batches = math.ceil(self.rollout / self.ppo["batch_size"])
        return self.updates * self.ppo["n_epochs"] * batches * self.ppo["learning_rate"]


def plan(learning: TrainConfig, rows: int) -> Plan:
    least, most = ROLLOUT_RANGE
    rollout = min(max(rows // 2, least), most)
    if learning.rollouts == "subprocess":
        episodes = SUBPROCESSES
        n_steps = learning.ppo.get("n_steps", math.ceil(rollout / episodes))
    else:
        n_steps = learning.ppo.get("n_steps", SIZED_STEPS if learning.sizing else BATCHED_STEPS)
        episodes = math.ceil(rollout / n_steps)
    rollout = episodes * n_steps

    updates = math.ceil((learning.train_cycles or DEFAULT_CYCLES) * rows / rollout)
    if learning.train_cycles is None:
        updates = max(updates, MIN_UPDATES)
    if learning.eval_cycles is None:
        eval_steps = math.ceil(updates / DEFAULT_EVALUATIONS) * rollout
    else:
        eval_steps = math.ceil(learning.eval_cycles * rows)

    fitted: dict[str, Any] = {
        "n_steps": n_steps,
        "batch_size": math.ceil(rollout / BATCHES),
        "learning_rate": LEARNING_RATE * math.sqrt(32 / max(learning.net_arch)),
    }
    policy: dict[str, Any] = {}
    if sizing := learning.sizing:
        fitted |= SIZED_DEFAULTS | {"use_sde": sizing.use_sde}
        fitted["sde_sample_freq"] = sizing.sde_sample_freq
        usual = SDE_LOG_STD if sizing.use_sde else GAUSSIAN_LOG_STD
        policy["log_std_init"] = usual if sizing.log_std_init is None else sizing.log_std_init
        if sizing.use_sde:
            policy |= {"squash_output": True, "full_std": sizing.full_std}
    return Plan(episodes, updates, eval_steps, PPO_DEFAULTS | fitted | dict(learning.ppo), policy)


def starvation(learning: TrainConfig, rows: int) -> str | None:
    """A warning, if the user's settings leave an agent far less training than the defaults."""
    own, usual = (
        plan(learning, rows),
        plan(TrainConfig(net_arch=learning.net_arch, sizing=learning.sizing), rows),
    )
    if learning.train_cycles and own.updates < MIN_UPDATES / 2:
        enough = math.ceil(MIN_UPDATES * own.rollout / rows)
        return (
            f"rl_config.train_cycles {learning.train_cycles} gives an agent only "
            f"{count(own.updates, 'update')} on {rows} rows, so it may learn little. Remove it, or "
            f"raise it to {enough}."
        )
    if own.reach < usual.reach / 4:
        return (
            f"model_training_parameters leave an agent {own.reach / usual.reach:.0%} of its usual "
            "training, so it may learn little. Remove learning_rate, batch_size and n_epochs."
        )
    return None
