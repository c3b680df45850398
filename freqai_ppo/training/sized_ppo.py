"""The learner for sized positions: SB3's own loops, with the same shrinkage and schedule."""

import numpy as np
import torch
from stable_baselines3 import PPO

from freqai_ppo.training.callbacks import actor_layers
from freqai_ppo.training.plan import WARM_UP
from freqai_ppo.training.shrinkage import Shrinkage

STRENGTH = 0.25  # continuous actions defend their inputs more weakly
LAST_BIAS = 0.3


class SizedPPO(PPO):
    def _setup_model(self) -> None:
        super()._setup_model()
        nets = (self.policy.mlp_extractor.policy_net, self.policy.mlp_extractor.value_net)
        self._features = [next(net.parameters()).detach().numpy()[:, :-1] for net in nets]
        self._shrinkage = Shrinkage(self._features[0], self._features[1], STRENGTH)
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
