"""Reading and writing the layers of SB3's torch policy."""

import torch
from stable_baselines3.common.policies import BasePolicy

from freqai_ppo.agent.policy import MlpPolicy, SizedMlpPolicy
from freqai_ppo.market.candles import Market


def actor_layers(policy: BasePolicy) -> list[torch.nn.Linear]:
    """Return the layers from an observation to the actions' logits, in order."""
    return _layers(policy, "mlp_extractor.policy_net", "action_net")


def critic_layers(policy: BasePolicy) -> list[torch.nn.Linear]:
    """Return the layers from an observation to its value, in order."""
    return _layers(policy, "mlp_extractor.value_net", "value_net")


def policy_of(policy: BasePolicy, market: Market) -> MlpPolicy:
    """Return a NumPy copy of the actor, as it trades in such a market."""
    layers = actor_layers(policy)
    weights = tuple(layer.weight.detach().numpy().T.copy() for layer in layers)
    biases = tuple(layer.bias.detach().numpy().copy() for layer in layers)
    if market.levels:
        shorts = market.actions > 2
        return SizedMlpPolicy(weights, biases, market.levels, shorts, policy.squash_output)
    return MlpPolicy(weights, biases)


def set_actor(policy: BasePolicy, source: MlpPolicy) -> None:
    """Overwrite the actor's weights and biases, in place."""
    layers = zip(actor_layers(policy), source.weights, source.biases, strict=True)
    for layer, weights, bias in layers:
        layer.weight.detach().numpy()[:] = weights.T
        layer.bias.detach().numpy()[:] = bias


def _layers(policy: BasePolicy, hidden: str, last: str) -> list[torch.nn.Linear]:
    modules = [*policy.get_submodule(hidden).children(), policy.get_submodule(last)]
    return [module for module in modules if isinstance(module, torch.nn.Linear)]
