"""PPO on sampled actions, for sized positions and for rewards that depend on earlier steps."""

import torch
from gymnasium import spaces
from stable_baselines3 import PPO

from freqai_ppo.training.lasso import GroupLasso
from freqai_ppo.training.layers import actor_layers

# The lasso's strength, as a share of the longest step that Adam can give one feature's weights
STRENGTH = 0.35
SIZED_STRENGTH = 0.25  # the gradient of a continuous action is noisier
SIZED_LAST_BIAS = 0.3


class SampledPPO(PPO):
    """SB3's own rollouts and update, with a group lasso and a learning rate that falls to zero."""

    def train(self) -> None:
        """Update the policy from the last rollout, and drop the features that it does not use."""
        super().train()
        self._lasso.after_update(self.num_timesteps / self._total_timesteps)

    def _setup_model(self) -> None:
        super()._setup_model()
        if isinstance(self.action_space, spaces.Discrete):
            self._lasso = GroupLasso(self.policy, states=int(self.action_space.n))
            self._strength = STRENGTH
        else:
            self._lasso = GroupLasso(self.policy, states=1)
            self._strength = SIZED_STRENGTH
            # gSDE scales its noise by the last hidden layer, which the lasso would else silence.
            actor_layers(self.policy)[-2].bias.data.fill_(SIZED_LAST_BIAS)
        self.policy.optimizer.register_step_post_hook(self._after_step)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_lasso", "_strength"]

    def _update_learning_rate(self, optimizers: object) -> None:
        steps_before = self.num_timesteps - self.n_envs * self.n_steps
        for group in self.policy.optimizer.param_groups:
            group["lr"] = self.lr_schedule(1.0) * (1 - steps_before / self._total_timesteps)

    def _after_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        self._lasso.after_step(optimizer.param_groups[0]["lr"] * self._strength)
        self._lasso.zero_dropped()
