"""Exact PPO: a rollout over every position and action, and the gradient of the loss on a batch.

A rollout's rows come segment by segment. The critic learns only how much more a long or a short is
worth than being flat, since no decision depends on the level. So flat's value is zero.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from freqai_ppo.compiling import inner, kernel
from freqai_ppo.kernels.network import (
    CHUNK,
    Network,
    backward,
    chunk_of,
    feature_weights,
    forward,
    outputs_of,
)
from freqai_ppo.kernels.products import product
from freqai_ppo.market.table import FLAT, LONG

_ZERO = float32(0)
_NEVER = float32(-40)  # a log probability. Products of less would be denormal, and very slow.


class Rollout(NamedTuple):
    """What the policy before an update makes of some segments.

    All but the advantages and returns go on with one more row for each segment: that after its end.
    """

    inputs: NDArray  # (features, rows)
    policy: NDArray  # (actions, positions, rows), the probabilities
    log_policy: NDArray  # likewise
    values: NDArray  # (positions, rows)
    advantages: NDArray  # (actions, positions, rows)
    returns: NDArray  # (positions, rows), the critic's targets


class Objective(NamedTuple):
    """The settings of PPO's loss, under SB3's names."""

    clip_range: float
    clip_range_vf: float  # infinite for no clipping
    ent_coef: float
    vf_coef: float
    normalize_advantage: bool


class Losses(NamedTuple):
    """Means over a batch's rows and positions, under the names of SB3's curves."""

    approx_kl: float  # the divergence from the rollout's policy
    entropy_loss: float
    value_loss: float


def rollout_of(
    actor: Network,
    critic: Network,
    inputs: NDArray,
    rewards: NDArray,
    discounts: NDArray,
    gae_lambda: float,
) -> Rollout:
    """Return the advantage of every action from every position, on some segments of one length.

    `rewards` are (positions, actions, rows). `discounts` are (rows,): gamma, or zero where an
    episode ends. `inputs` are as in `Rollout`.
    """
    logits = outputs_of(actor, inputs, FLAT)
    logits -= logits.max(axis=0)
    log_policy = logits - np.log(np.exp(logits).sum(axis=0))
    policy = np.exp(np.maximum(log_policy, _NEVER))
    (values,) = outputs_of(critic, inputs, LONG)
    advantages, returns = _advantages(rewards, discounts, policy, values, float32(gae_lambda))
    return Rollout(inputs, policy, log_policy, values, advantages, returns)


def set_gradient(
    gradient: NDArray,
    actor: Network,
    critic: Network,
    rollout: Rollout,
    batch: slice,
    objective: Objective,
) -> Losses:
    """Fill `gradient` with that of PPO's loss on a batch of the rollout's rows.

    It is laid out as the one array that holds the parameters of both networks.
    """
    advantage_scale = 1.0
    if objective.normalize_advantage:
        # Under the policy the advantages' mean is zero, so this is their variance.
        squares = rollout.policy[..., batch] * np.square(rollout.advantages[..., batch])
        advantage_scale = 1 / (np.sqrt(squares.sum(axis=0).mean()) + 1e-8)
    gradient[:] = 0
    divergence, entropy = _add_actor_gradient(
        actor,
        actor._replace(parameters=gradient),
        rollout,
        batch.start,
        batch.stop,
        float32(advantage_scale),
        float32(objective.clip_range),
        float32(objective.ent_coef),
    )
    squared_error = _add_critic_gradient(
        critic,
        critic._replace(parameters=gradient),
        rollout,
        batch.start,
        batch.stop,
        float32(objective.clip_range_vf),
        float32(objective.vf_coef),
    )
    return Losses(divergence, -entropy, squared_error)


@kernel
def _advantages(
    rewards: NDArray, discounts: NDArray, policy: NDArray, values: NDArray, gae_lambda: float32
) -> tuple[NDArray, NDArray]:
    """Return the advantages and the returns: generalised advantage estimation, in expectation.

    An action is the position to hold next, so it is worth its reward and what that position is
    worth on the next row.
    """
    positions, _, rows = rewards.shape
    segments = values.shape[1] - rows
    length = rows // segments
    advantages = np.empty((positions, positions, rows), np.float32)
    returns = np.empty((positions, rows), np.float32)
    later = np.empty(positions, np.float32)  # what each position is worth on the next row
    means = np.empty(positions, np.float32)
    for segment in range(segments):
        for position in range(positions):
            later[position] = values[position, rows + segment]
        for row in range((segment + 1) * length - 1, segment * length - 1, -1):
            discount = discounts[row]
            for position in range(positions):
                # The mean under the policy: a maximum would learn from foresight.
                mean = _ZERO
                for action in range(positions):
                    worth = rewards[position, action, row] + discount * later[action]
                    mean += policy[action, position, row] * worth
                for action in range(positions):
                    worth = rewards[position, action, row] + discount * later[action]
                    advantages[action, position, row] = worth - mean
                means[position] = mean
            for position in range(positions):
                target = means[position] - means[FLAT]
                value = values[position, row]
                returns[position, row] = target
                later[position] = value + gae_lambda * (target - value)
    return advantages, returns


@kernel
def _add_actor_gradient(
    actor: Network,
    gradient: Network,
    rollout: Rollout,
    start: int,
    stop: int,
    advantage_scale: float32,
    clip_range: float32,
    ent_coef: float32,
) -> tuple[float32, float32]:
    """Add the gradient of the clipped objective and of the entropy bonus.

    Returns the mean divergence from the rollout's policy, and the mean entropy.
    """
    positions = actor.positions
    share = float32(1 / (positions * (stop - start)))  # of one row and position in the mean
    weights = feature_weights(actor)
    divergence = _ZERO
    entropy = _ZERO
    for first in range(start, stop, CHUNK):
        rows = min(CHUNK, stop - first)
        inputs = chunk_of(rollout.inputs, first, rows)
        activations = forward(actor, product(weights, inputs), np.int64(FLAT))
        policy, log_policy = _softmax(activations[-1])

        # The loss's derivative in each action's log probability
        error = np.empty_like(policy)
        for action in range(positions):
            for position in range(positions):
                old = rollout.policy[action, position, first:]
                old_logs = rollout.log_policy[action, position, first:]
                advantages = rollout.advantages[action, position, first:]
                new = policy[action, position * rows :]
                new_logs = log_policy[action, position * rows :]
                errors = error[action, position * rows :]
                for row in range(rows):
                    # The ratio is never formed, since the old probability may be next to zero.
                    moved = new[row] - old[row] if advantages[row] > 0 else old[row] - new[row]
                    is_clipped = moved > clip_range * old[row]
                    advantage = _ZERO if is_clipped else advantage_scale * advantages[row]
                    errors[row] = share * new[row] * (ent_coef * new_logs[row] - advantage)
                    divergence += old[row] * (old_logs[row] - new_logs[row])
                    entropy -= new[row] * new_logs[row]
        _back_through_softmax(error, policy)
        backward(actor, gradient, inputs, activations, error)
    return divergence * share, entropy * share


@kernel
def _add_critic_gradient(
    critic: Network,
    gradient: Network,
    rollout: Rollout,
    start: int,
    stop: int,
    clip_range: float32,
    vf_coef: float32,
) -> float32:
    """Add the gradient of `vf_coef` times the mean squared error, and return that error."""
    share = float32(1 / ((critic.positions - LONG) * (stop - start)))
    weights = feature_weights(critic)
    squares = _ZERO
    for first in range(start, stop, CHUNK):
        rows = min(CHUNK, stop - first)
        inputs = chunk_of(rollout.inputs, first, rows)
        activations = forward(critic, product(weights, inputs), np.int64(LONG))

        error = np.empty_like(activations[-1])
        for position in range(LONG, critic.positions):
            old = rollout.values[position, first:]
            returns = rollout.returns[position, first:]
            new = activations[-1][0, (position - LONG) * rows :]
            errors = error[0, (position - LONG) * rows :]
            for row in range(rows):
                moved = new[row] - old[row]
                miss = old[row] + min(max(moved, -clip_range), clip_range) - returns[row]
                is_clipped = abs(moved) > clip_range
                errors[row] = _ZERO if is_clipped else float32(2) * vf_coef * share * miss
                squares += miss * miss
        backward(critic, gradient, inputs, activations, error)
    return squares * share


@inner
def _softmax(logits: NDArray) -> tuple[NDArray, NDArray]:
    """Return the probabilities and their logarithms. All three are (actions, rows)."""
    actions, rows = logits.shape
    policy = np.empty_like(logits)
    log_policy = np.empty_like(logits)
    for row in range(rows):
        top = logits[0, row]
        for action in range(1, actions):
            top = max(top, logits[action, row])
        total = _ZERO
        for action in range(actions):
            policy[action, row] = np.exp(max(logits[action, row] - top, _NEVER))
            total += policy[action, row]
        log_total = top + np.log(total)
        for action in range(actions):
            policy[action, row] /= total
            log_policy[action, row] = logits[action, row] - log_total
    return policy, log_policy


@inner
def _back_through_softmax(error: NDArray, policy: NDArray) -> None:
    """Turn derivatives in the log probabilities into those in the logits, in place."""
    actions, rows = error.shape
    totals = np.zeros(rows, np.float32)
    for action in range(actions):
        for row in range(rows):
            totals[row] += error[action, row]
    for action in range(actions):
        for row in range(rows):
            error[action, row] -= policy[action, row] * totals[row]
