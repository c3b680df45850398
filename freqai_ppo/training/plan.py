"""Fitting PPO's rollouts and budget to the rows at hand."""

import math
from dataclasses import dataclass, replace
from typing import Any

from freqai_ppo.config import keys
from freqai_ppo.config.limits import Cost
from freqai_ppo.config.settings import NOT_FOR_PPO, TrainConfig
from freqai_ppo.text import count

ROLLOUT_RANGE = (1024, 8192)  # steps; within it, half of the rows
LONGEST_EXACT = 4096  # rows of an exact rollout
MOST_SHARED = 2_000_000  # steps of a default run that samples actions on several pairs
PLAIN_EPISODES = 8  # of subprocess rollouts, or two for each pair
WARM_UP = 0.5  # the share of a run before inputs are dropped and checkpoints may win
# An exact run's earlier checkpoints are worse, by less than validation rows can tell.
EXACT_WARM_UP = 0.85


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

    def evaluates_after(self, updates: int) -> bool:
        due = updates * self.rollout % self.eval_steps < self.rollout
        return updates == self.updates or (due and updates < self.updates)

    @property
    def reach(self) -> float:
        """How far the optimiser can move a weight."""
        batches = math.ceil(self.rollout / self.ppo["batch_size"])
        return self.updates * self.ppo["n_epochs"] * batches * self.ppo["learning_rate"]


def plan(config: TrainConfig, rows: int, pairs: int = 1) -> Plan:
    parameters, sizing = keys.PPOParameters(**config.ppo), config.sizing
    exact = config.rollouts == "exact"
    setup = {"sizing": sizing, "sampled_actions": not exact}
    ppo = {k: parameters.value(k, **setup) for k, _ in parameters if k not in NOT_FOR_PPO}
    least, most = ROLLOUT_RANGE
    rollout = min(max(rows // 2, least), LONGEST_EXACT if exact else most)
    episodes = math.ceil(rollout / ppo["n_steps"])
    if config.rollouts == "subprocess":
        episodes = max(PLAIN_EPISODES, 2 * pairs)
        ppo["n_steps"] = config.ppo.get("n_steps", math.ceil(rollout / episodes))
    rollout = episodes * ppo["n_steps"]
    ppo["batch_size"] = parameters.batch_size or math.ceil(rollout / keys.BATCHES)
    if ppo["ent_coef"] is None:
        # A policy that stays unsure goes on learning from every row, as a regression does.
        least_entropy, most_entropy = keys.ENTROPY_RANGE
        ppo["ent_coef"] = min(max(keys.ENTROPY / math.sqrt(rows), least_entropy), most_entropy)
    narrow = math.sqrt(keys.LEARNING_RATE_UNITS / max(config.net_arch))
    ppo["learning_rate"] = parameters.learning_rate or keys.LEARNING_RATE * narrow

    updates = math.ceil((config.train_cycles or keys.CYCLES) * rows / rollout)
    if config.train_cycles is None and exact:
        fewest, most = keys.EXACT_UPDATES
        updates = max(min(updates, most), fewest, math.ceil(keys.LEAST_CYCLES * rows / rollout))
    elif config.train_cycles is None:
        updates = max(
            min(updates, MOST_SHARED // rollout) if pairs > 1 else updates, keys.MIN_UPDATES
        )
    if config.eval_cycles is None:
        eval_steps = math.ceil(updates / keys.EVALUATIONS) * rollout
    else:
        eval_steps = math.ceil(config.eval_cycles * rows)

    policy: dict[str, Any] = {"net_arch": list(config.net_arch)}
    if sizing:
        ppo |= {"use_sde": sizing.use_sde, "sde_sample_freq": sizing.sde_sample_freq}
        policy["log_std_init"] = sizing.value("log_std_init", gaussian_noise=not sizing.use_sde)
        policy["squash_output"] = sizing.use_sde
    return Plan(episodes, updates, eval_steps, ppo | {"device": "cpu"}, policy)


def cost_of(config: TrainConfig, repeats: int, rows: int, columns: int) -> Cost:
    own = plan(config, rows)
    return Cost(
        rows,
        columns,
        config.conv_width,
        config.net_arch,
        config.agents,
        train_cycles=own.steps / rows,
        n_epochs=own.ppo["n_epochs"],
        n_steps=own.rollout,
        repeats=repeats,
        mean=config.combine == "mean",
    )


def starvation(config: TrainConfig, rows: int) -> str | None:
    """A warning, if the user's settings leave an agent far less training than the defaults."""
    own, usual = plan(config, rows), plan(replace(config, ppo={}, train_cycles=None), rows)
    if config.train_cycles and own.updates < keys.MIN_UPDATES / 2:
        enough = math.ceil(keys.MIN_UPDATES * own.rollout / rows)
        return (
            f"rl_config.train_cycles {config.train_cycles} gives an agent only "
            f"{count(own.updates, 'update')} on {rows} rows, so it may learn little. Remove it, or "
            f"raise it to {enough}."
        )
    if own.reach < usual.reach / 4:
        return (
            f"model_training_parameters leave an agent {own.reach / usual.reach:.0%} of its usual "
            "training, so it may learn little. Remove learning_rate, batch_size and n_epochs."
        )
    return None
