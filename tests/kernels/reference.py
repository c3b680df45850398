"""The exact PPO update in plain torch, on SB3's own policy: what the kernels are held to.

Tensors are (rows, positions, actions) or (rows, positions). Rows come segment by segment.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from freqai_ppo.market.table import FLAT


class Rollout(NamedTuple):
    features: Tensor  # (rows, features)
    log_policy: Tensor  # before the update
    values: Tensor
    advantages: Tensor
    returns: Tensor


def networks(policy, features):
    """Return the log policy and the values, from every position. Being flat has no value."""
    logs = []
    values = []
    for position, one_hot in enumerate(torch.eye(policy.action_space.n)):
        observations = torch.hstack([features, one_hot.expand(len(features), -1)])
        logs.append(policy.get_distribution(observations).distribution.logits)
        value = policy.predict_values(observations)[:, 0]
        values.append(torch.zeros_like(value) if position == FLAT else value)
    return torch.stack(logs, dim=1), torch.stack(values, dim=1)


@torch.no_grad()
def segment(policy, features, rewards, done, gamma, gae_lambda):
    """Return the rollout of one segment. `features` go on with the row after it."""
    log_policy, values = networks(policy, features)
    advantages = torch.zeros_like(log_policy)
    returns = values.clone()
    for row in reversed(range(len(rewards))):
        later = (1 - gae_lambda) * values[row + 1] + gae_lambda * returns[row + 1]
        # An action is the position to hold next.
        worth = rewards[row] + (0 if done[row] else gamma) * later
        expected = (log_policy[row].exp() * worth).sum(dim=1)
        advantages[row] = worth - expected[:, None]
        returns[row] = expected - expected[FLAT]
    return Rollout(features[:-1], log_policy[:-1], values[:-1], advantages[:-1], returns[:-1])


def loss(policy, old, objective):
    """Return PPO's loss on some rows of a rollout, and the three figures of its curves."""
    log_policy, values = networks(policy, old.features)
    old_policy = old.log_policy.exp()

    def expectation(terms, probabilities=old_policy):
        return (probabilities * terms).sum(dim=2).mean()

    advantages = old.advantages
    if objective.normalize_advantage:
        advantages = advantages / (expectation(advantages.square()).sqrt() + 1e-8)
    ratio = (log_policy - old.log_policy).exp()
    clipped = ratio.clamp(1 - objective.clip_range, 1 + objective.clip_range)
    surrogate = expectation(torch.minimum(ratio * advantages, clipped * advantages))
    entropy = -expectation(log_policy, log_policy.exp())

    limit = objective.clip_range_vf
    values = old.values + (values - old.values).clamp(-limit, limit)
    value_loss = (values - old.returns)[:, FLAT + 1 :].square().mean()

    total = objective.vf_coef * value_loss - surrogate - objective.ent_coef * entropy
    divergence = expectation(old.log_policy - log_policy)
    return total, [figure.item() for figure in (divergence, -entropy, value_loss)]


@torch.no_grad()
def shrink(actor, critic, step, relief):
    """Take the group lasso's proximal step on two (units, features) matrices, in place."""
    lengths = actor.norm(dim=0)
    threshold = step * len(actor) ** 0.5 * (1 - relief * lengths / lengths.max())
    for weights in (actor, critic):
        weights *= (1 - threshold / weights.norm(dim=0)).clamp(min=0)
