"""PPO on expected advantages: every position and action on each candle, none sampled.

Our orders do not move prices, so the reward of every action is known without trying it. SB3's
`learn` still runs the loop: it calls `collect_rollouts` and `train` in turn, and the callbacks.
"""

import math
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from freqai_ppo.kernels.network import Network
from freqai_ppo.kernels.ppo import Losses, Objective, Rollout, rollout_of, set_gradient
from freqai_ppo.market.table import FLAT
from freqai_ppo.training.adam import FlatAdam
from freqai_ppo.training.lasso import GroupLasso
from freqai_ppo.training.layers import actor_layers, critic_layers
from freqai_ppo.training.segments import Segments

# By member: the standard errors that a feature's gradient needs to keep its weights, and the share
# of a run over which the lasso grows to that. Features that only work together need a slow start.
LASSOS = ((1.8, 0.3), (2.0, 0.05), (2.5, 0.3), (1.6, 0.1))
# By the end, the strongest feature is spared this much of it. Else the policy would trade too late.
RELIEF = 0.8


class ExactPPO(PPO):
    """PPO with exact rollouts, a group lasso, and a learning rate that falls to zero.

    It is for discrete actions and a ReLU `MlpPolicy`. Its environment only gives the spaces, and
    the number of segments in a rollout. Call `use` before `learn`.
    """

    adam: FlatAdam
    actor: Network  # both are views of the torch policy's parameters
    critic: Network
    _lasso: GroupLasso

    def use(self, segments: Segments, member: int, steps: int, *, watched: bool = True) -> None:
        """Learn from these segments for so many steps, with a lasso that fits their number.

        `watched` says whether a callback needs to hear of every step.
        """
        self._segments = segments
        self._watched = watched
        standard_errors, self._ramp = LASSOS[member % len(LASSOS)]
        # The least mean gradient that keeps a feature, in standard deviations of a batch's
        rows_seen = min(len(segments.done), steps)
        hurdle = standard_errors * math.sqrt(min(self.batch_size / rows_seen, 1))
        # Adam divides by a batch's root mean square, in which the mean has a part too.
        self._strength = hurdle / math.hypot(1, hurdle)

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        rollout_buffer: RolloutBuffer,
        n_rollout_steps: int,
    ) -> bool:
        """Draw the next segments and compute their advantages. Return whether to go on."""
        callback.on_rollout_start()
        steps = self._segments.draw(env.num_envs)
        self._rollout = self.rollout_of(steps)
        if not self._watched:
            self.num_timesteps += env.num_envs * n_rollout_steps
            return True
        for index in range(n_rollout_steps):
            self.num_timesteps += env.num_envs
            callback.update_locals(self._as_if_sampled(index, steps[index]))
            if not callback.on_step():
                return False
        callback.on_rollout_end()
        return True

    def rollout_of(self, steps: NDArray) -> Rollout:
        """Return the present policy's rollout on segments, as `Segments.draw` gives them."""
        segments = self._segments
        within = steps[:-1].T.ravel()  # segment by segment
        inputs = segments.rows.take(np.append(within, steps[-1]), self.actor.features)
        rewards = segments.rewards.take(within, axis=2)
        discounts = np.where(segments.done[within], 0, self.gamma).astype(np.float32)
        return rollout_of(self.actor, self.critic, inputs, rewards, discounts, self.gae_lambda)

    def train(self) -> None:
        """Update both networks from the last rollout, and drop the features that go unused."""
        rollout_size = self.n_envs * self.n_steps
        progress = (self.num_timesteps - rollout_size) / self._total_timesteps
        rate = self.lr_schedule(1 - progress) * (1 - progress)
        lasso_step = rate * self._strength * min(progress / self._ramp, 1)
        objective = self._objective()
        batches = [
            slice(start, min(start + self.batch_size, rollout_size))
            for start in range(0, rollout_size, self.batch_size)
        ]

        losses = []
        for batch in batches * self.n_epochs:
            loss = set_gradient(
                self.adam.gradient, self.actor, self.critic, self._rollout, batch, objective
            )
            losses.append(loss)
            if self.target_kl is not None and loss.approx_kl > 1.5 * self.target_kl:
                break
            self.adam.step(rate, self.max_grad_norm)
            self._lasso.after_step(lasso_step, RELIEF * progress)
        self._n_updates += self.n_epochs
        for name, mean in zip(Losses._fields, np.mean(losses, axis=0), strict=True):
            self.logger.record(f"train/{name}", mean)

        if self._lasso.after_update(self.num_timesteps / self._total_timesteps):
            # Dropped features get no gradient from now on, which also saves their arithmetic.
            kept = np.flatnonzero(~self._lasso.dropped)
            self.actor = self.actor._replace(features=kept)
            self.critic = self.critic._replace(features=kept)
            self.adam.forget_zeros()

    def _setup_model(self) -> None:
        # `policy_kwargs` are saved. Without our optimiser in them, any `PPO.load` opens the file.
        stock = self.policy_kwargs
        self.policy_kwargs = stock | {"optimizer_class": FlatAdam}
        super()._setup_model()
        self.policy_kwargs = stock

        self.adam = cast(FlatAdam, self.policy.optimizer)
        actor = actor_layers(self.policy)
        critic = critic_layers(self.policy)
        positions = int(actor[-1].out_features)
        features = np.arange(actor[0].in_features - positions)
        self.actor = Network(self.adam.values, self.adam.layout(actor), features, positions)
        self.critic = Network(self.adam.values, self.adam.layout(critic), features, positions)
        self._lasso = GroupLasso(self.policy, states=positions)

    def _excluded_save_params(self) -> list[str]:
        public = ["adam", "actor", "critic"]
        private = ["_lasso", "_segments", "_watched", "_ramp", "_strength", "_rollout"]
        return [*super()._excluded_save_params(), *public, *private]

    def _objective(self) -> Objective:
        """Return the settings of the loss. SB3 has made schedules of both clipping ranges."""
        remaining = self._current_progress_remaining
        clip_range: Any = self.clip_range
        clip_range_vf: Any = self.clip_range_vf
        return Objective(
            clip_range(remaining),
            np.inf if clip_range_vf is None else clip_range_vf(remaining),
            self.ent_coef,
            self.vf_coef,
            self.normalize_advantage,
        )

    def _as_if_sampled(self, index: int, steps: NDArray) -> dict[str, object]:
        """Return SB3's locals for each segment's step of this index, as callbacks read them.

        The action is the likeliest from flat, and the reward is that action's.
        """
        rows = np.arange(len(steps)) * self.n_steps + index
        actions = self._rollout.policy[:, FLAT, rows].argmax(axis=0)
        return {
            "n_steps": index,
            "actions": actions,
            "rewards": self._segments.rewards[FLAT, actions, steps],
            "dones": self._segments.done[steps],
            "infos": [{}] * len(steps),
        }
