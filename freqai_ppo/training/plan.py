"""Fitting PPO's rollouts and budget to the rows at hand."""

import math
from dataclasses import dataclass, replace
from typing import Any

from freqai_ppo.config import keys
from freqai_ppo.config.settings import NOT_FOR_PPO, TrainConfig
from freqai_ppo.text import count

# Steps of a rollout. Within these bounds it is half of the rows.
SHORTEST_ROLLOUT = 1024
LONGEST_SAMPLED = 8192
LONGEST_EXACT = 4096
MOST_SHARED = 2_000_000  # steps of a default run that samples actions on several pairs
PLAIN_EPISODES = 8  # of subprocess rollouts, or two for each pair
WARM_UP = 0.5  # the share of a run before features are dropped and checkpoints may win
# An exact run's earlier checkpoints are worse, by less than validation rows can tell.
EXACT_WARM_UP = 0.85


@dataclass(frozen=True)
class Plan:
    """The size of one PPO run, and the arguments that SB3 gets for it."""

    episodes: int  # stepped side by side
    updates: int
    eval_steps: int  # between evaluations
    ppo: dict[str, Any]  # keyword arguments
    policy: dict[str, Any]  # those of its policy

    @property
    def rollout(self) -> int:
        """The steps that one update learns from."""
        return self.episodes * self.ppo["n_steps"]

    @property
    def steps(self) -> int:
        """The steps of the whole run."""
        return self.updates * self.rollout

    @property
    def reach(self) -> float:
        """How far the optimiser can move a weight."""
        batches = math.ceil(self.rollout / self.ppo["batch_size"])
        return self.updates * self.ppo["n_epochs"] * batches * self.ppo["learning_rate"]


def plan(config: TrainConfig, rows: int, pairs: int = 1) -> Plan:
    """Return the plan for so many training rows: the user's settings, and defaults that fit."""
    parameters = keys.PPOParameters(**config.ppo)
    sizing = config.sizing
    exact = config.rollouts == "exact"
    ppo = {
        key: parameters.value(key, sizing=sizing, sampled_actions=not exact)
        for key, _ in parameters
        if key not in NOT_FOR_PPO
    }
    ppo["device"] = "cpu"

    longest = LONGEST_EXACT if exact else LONGEST_SAMPLED
    wanted_rollout = min(max(rows // 2, SHORTEST_ROLLOUT), longest)
    if config.rollouts == "subprocess":
        episodes = max(PLAIN_EPISODES, 2 * pairs)
        ppo["n_steps"] = config.ppo.get("n_steps", math.ceil(wanted_rollout / episodes))
    else:
        episodes = math.ceil(wanted_rollout / ppo["n_steps"])
    rollout = episodes * ppo["n_steps"]

    ppo["batch_size"] = parameters.batch_size or math.ceil(rollout / keys.BATCHES)
    if ppo["ent_coef"] is None:
        # A policy that stays unsure goes on learning from every row, as a regression does.
        least_entropy, most_entropy = keys.ENTROPY_RANGE
        ppo["ent_coef"] = min(max(keys.ENTROPY / math.sqrt(rows), least_entropy), most_entropy)
    narrowness = math.sqrt(keys.LEARNING_RATE_UNITS / max(config.net_arch))
    ppo["learning_rate"] = parameters.learning_rate or keys.LEARNING_RATE * narrowness

    updates = _updates(config, rows, pairs, rollout)
    if config.eval_cycles is None:
        eval_steps = math.ceil(updates / keys.EVALUATIONS) * rollout
    else:
        eval_steps = math.ceil(config.eval_cycles * rows)

    policy: dict[str, Any] = {"net_arch": list(config.net_arch)}
    if sizing:
        ppo |= {"use_sde": sizing.use_sde, "sde_sample_freq": sizing.sde_sample_freq}
        policy["log_std_init"] = sizing.value("log_std_init", gaussian_noise=not sizing.use_sde)
        policy["squash_output"] = sizing.use_sde
    return Plan(episodes, updates, eval_steps, ppo, policy)


def undertraining(config: TrainConfig, rows: int) -> str | None:
    """Return a warning if the user's settings leave an agent far less training than usual."""
    chosen = plan(config, rows)
    usual = plan(replace(config, ppo={}, train_cycles=None), rows)
    if config.train_cycles and chosen.updates < keys.MIN_UPDATES / 2:
        enough = math.ceil(keys.MIN_UPDATES * chosen.rollout / rows)
        return (
            f"rl_config.train_cycles {config.train_cycles} gives an agent only "
            f"{count(chosen.updates, 'update')} on {rows} rows, so it may learn little. Remove it, "
            f"or raise it to {enough}."
        )
    if chosen.reach < usual.reach / 4:
        return (
            f"model_training_parameters leave an agent {chosen.reach / usual.reach:.0%} of its "
            "usual training, so it may learn little. Remove learning_rate, batch_size and n_epochs."
        )
    return None


def _updates(config: TrainConfig, rows: int, pairs: int, rollout: int) -> int:
    """Return the number of updates: those of `train_cycles` passes, or a default within bounds."""
    if config.train_cycles is not None:
        return math.ceil(config.train_cycles * rows / rollout)
    updates = math.ceil(keys.CYCLES * rows / rollout)
    if config.rollouts == "exact":
        fewest, most = keys.EXACT_UPDATES
        return max(min(updates, most), fewest, math.ceil(keys.LEAST_CYCLES * rows / rollout))
    if pairs > 1:
        updates = min(updates, MOST_SHARED // rollout)
    return max(updates, keys.MIN_UPDATES)
