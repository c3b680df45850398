"""PPO with a group lasso on its inputs, which stops it from memorising noise."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3 import PPO

from freqai_ppo.training.callbacks import actor_layers
from freqai_ppo.training.numpy_ppo import NumpyPPO
from freqai_ppo.training.plan import WARM_UP

STRENGTH = 0.35  # as a share of the longest step that Adam can give one input's weights
SIZED_STRENGTH = 0.25  # continuous actions defend their inputs more weakly
LAST_BIAS = 0.3
INITIAL_SCALE = 0.3  # of SB3's initial weights, which are noise too
DROP_BELOW = 0.08  # of the strongest input's weights


class Shrinkage:
    """An input keeps its weights only while the gradient defends them.

    It works in place, on the first layers' weights for the features: each (units, features).
    """

    def __init__(self, actor: NDArray, critic: NDArray, strength: float = STRENGTH) -> None:
        self.strength = strength
        self._features = actor, critic
        self._usual = np.zeros(actor.shape[1])  # the actor's recent lengths
        for weights in self._features:
            weights *= INITIAL_SCALE

    def after_step(self, rate: float, relief: float = 0.0) -> None:
        """`relief` is the share of the penalty that the strongest input is spared."""
        strength: Any = self.strength
        if relief:
            lengths = _lengths(self._features[0])
            strength *= 1 - relief * lengths / (lengths.max() or 1)
        for weights in self._features:
            threshold = strength * rate * math.sqrt(len(weights))
            weights *= 1 - threshold / np.maximum(_lengths(weights), threshold)

    def after_update(self) -> NDArray:
        """The inputs that have stayed silent."""
        self._usual += 0.3 * (_lengths(self._features[0]) - self._usual)
        return np.flatnonzero(self._usual < DROP_BELOW * self._usual.max())


def _lengths(weights: NDArray) -> NDArray:
    return np.sqrt(np.einsum("ui,ui->i", weights, weights))


class ShrinkingPPO(NumpyPPO):
    """The learner: with a group lasso on its inputs, and a learning rate that falls to zero."""

    def _setup_model(self) -> None:
        super()._setup_model()
        features = np.s_[:, : -len(self.actor.biases[-1])]
        actor, critic = self.actor.weights[0][features], self.critic.weights[0][features]
        self._shrinkage = Shrinkage(actor, critic)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_shrinkage"]

    def train(self) -> None:
        super().train()
        kept = np.setdiff1d(self.actor.kept, self._shrinkage.after_update())
        # Inputs that stay silent are dropped for good, which also saves their arithmetic.
        warm = self.num_timesteps >= WARM_UP * self._total_timesteps
        if warm and len(kept) < len(self.actor.kept):
            self.actor.keep(kept)
            self.critic.keep(kept)
            self.adam.forget_zeros()

    def _step(self, rate: float) -> None:
        before = self.num_timesteps - self.n_envs * self.n_steps
        rate *= 1 - before / self._total_timesteps
        super()._step(rate)
        self._shrink(rate, before / self._total_timesteps)

    def _shrink(self, rate: float, progress: float) -> None:
        self._shrinkage.after_step(rate)


class SizedPPO(PPO):
    """For sized positions: SB3's own loops, with the same group lasso and schedule."""

    def _setup_model(self) -> None:
        super()._setup_model()
        nets = (self.policy.mlp_extractor.policy_net, self.policy.mlp_extractor.value_net)
        self._features = [next(net.parameters()).detach().numpy()[:, :-1] for net in nets]
        self._shrinkage = Shrinkage(self._features[0], self._features[1], SIZED_STRENGTH)
        # gSDE scales its noise by the last layer, which shrinkage would else silence at the start.
        actor_layers(self.policy)[-2].bias.data.fill_(LAST_BIAS)
        self._dropped = np.zeros(0, int)
        self.policy.optimizer.register_step_post_hook(self._after_step)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_features", "_shrinkage", "_dropped"]

    def train(self) -> None:
        super().train()
        silent = self._shrinkage.after_update()
        if self.num_timesteps >= WARM_UP * self._total_timesteps:
            self._dropped = np.union1d(self._dropped, silent)
            self._silence()

    def _update_learning_rate(self, optimizers: object) -> None:
        before = self.num_timesteps - self.n_envs * self.n_steps
        for group in self.policy.optimizer.param_groups:
            group["lr"] = self.lr_schedule(1.0) * (1 - before / self._total_timesteps)

    def _after_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        self._shrinkage.after_step(optimizer.param_groups[0]["lr"])
        self._silence()

    def _silence(self) -> None:
        for weights in self._features:
            weights[:, self._dropped] = 0
