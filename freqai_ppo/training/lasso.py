"""PPO with a group lasso on its inputs, which stops it from memorising noise."""

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3 import PPO

from freqai_ppo.kernels.optimiser import shrink
from freqai_ppo.training.callbacks import actor_layers
from freqai_ppo.training.numpy_ppo import NumpyPPO
from freqai_ppo.training.plan import WARM_UP

STRENGTH = 0.35  # as a share of the longest step that Adam can give one input's weights
SIZED_STRENGTH = 0.25  # continuous actions defend their inputs more weakly
LAST_BIAS = 0.3
INITIAL_SCALE = 0.3  # of SB3's initial weights, which are noise too
DROP_BELOW = 0.08  # of the strongest input's weights
RECENT = 0.3  # the latest update's share in the length that is compared


class Shrinkage:
    """An input keeps its weights only while the gradient defends them.

    It works in place, on the first layers' weights: each (units, inputs), the states last.
    """

    def __init__(
        self, actor: NDArray, critic: NDArray, states: int, strength: float = STRENGTH
    ) -> None:
        self.strength, self._layers = strength, (actor, critic)
        self._features = actor[:, :-states], critic[:, :-states]
        self._usual = np.zeros(actor.shape[1] - states)  # the actor's recent lengths
        for weights in self._features:
            weights *= INITIAL_SCALE

    def after_step(self, step: float, relief: float = 0.0) -> None:
        """`relief` is the share of the penalty that the strongest input is spared."""
        shrink(*self._layers, len(self._usual), float(step), float(relief))

    def after_update(self) -> NDArray:
        """Whether each feature has stayed silent."""
        actor = self._features[0]
        self._usual += RECENT * (np.sqrt(np.einsum("ui,ui->i", actor, actor)) - self._usual)
        return self._usual < DROP_BELOW * self._usual.max()

    def silence(self, features: NDArray) -> None:
        for weights in self._features:
            weights[:, features] = 0


class ShrinkingPPO(NumpyPPO):
    """The learner: with a group lasso on its inputs, and a learning rate that falls to zero."""

    def _setup_model(self) -> None:
        super()._setup_model()
        states = len(self.actor.biases[-1])
        self._shrinkage = Shrinkage(self.actor.weights[0], self.critic.weights[0], states)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_shrinkage"]

    def train(self) -> None:
        super().train()
        heard = np.append(~self._shrinkage.after_update(), [True] * len(self.actor.biases[-1]))
        kept = self.actor.kept[heard[self.actor.kept]]
        # Inputs that stay silent are dropped for good, which also saves their arithmetic.
        warm = self.num_timesteps >= WARM_UP * self._total_timesteps
        if warm and len(kept) < len(self.actor.kept):
            self.actor.keep(kept)
            self.critic.keep(kept)
            self.adam.forget_zeros()

    def _step(self, _: float) -> None:
        before = self.num_timesteps - self.n_envs * self.n_steps
        rate, step, relief = self.schedule(before / self._total_timesteps)
        super()._step(rate)
        self._shrinkage.after_step(step, relief)

    def schedule(self, progress: float) -> tuple[float, float, float]:
        """The learning rate, the lasso's step, and its relief."""
        rate = self.lr_schedule(1 - progress) * (1 - progress)
        return rate, rate * self._shrinkage.strength, 0.0


class SizedPPO(PPO):
    """For sized positions: SB3's own loops, with the same group lasso and schedule."""

    def _setup_model(self) -> None:
        super()._setup_model()
        nets = (self.policy.mlp_extractor.policy_net, self.policy.mlp_extractor.value_net)
        actor, critic = (next(net.parameters()).detach().numpy() for net in nets)
        self._shrinkage = Shrinkage(actor, critic, 1, SIZED_STRENGTH)
        # gSDE scales its noise by the last layer, which shrinkage would else silence at the start.
        actor_layers(self.policy)[-2].bias.data.fill_(LAST_BIAS)
        self._dropped = np.zeros(0, int)
        self.policy.optimizer.register_step_post_hook(self._after_step)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_shrinkage", "_dropped"]

    def train(self) -> None:
        super().train()
        silent = self._shrinkage.after_update()
        if self.num_timesteps >= WARM_UP * self._total_timesteps:
            self._dropped = np.union1d(self._dropped, np.flatnonzero(silent))
            self._shrinkage.silence(self._dropped)

    def _update_learning_rate(self, optimizers: object) -> None:
        before = self.num_timesteps - self.n_envs * self.n_steps
        for group in self.policy.optimizer.param_groups:
            group["lr"] = self.lr_schedule(1.0) * (1 - before / self._total_timesteps)

    def _after_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        self._shrinkage.after_step(optimizer.param_groups[0]["lr"] * self._shrinkage.strength)
        self._shrinkage.silence(self._dropped)
