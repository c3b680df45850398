"""SB3's PPO with its two inner loops in NumPy. A test holds them to SB3's own."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import FloatSchedule
from stable_baselines3.common.vec_env import VecEnv
from torch import from_numpy

from freqai_ppo.training.dense import Adam, Dense
from freqai_ppo.training.vec_env import VecMarketEnv


class NumpyPPO(PPO):
    """For discrete actions and a ReLU `MlpPolicy`, on the CPU."""

    def _setup_model(self) -> None:
        stock = self.policy_kwargs  # what is saved, so that any PPO.load opens the model
        self.policy_kwargs = stock | {"optimizer_class": Adam}
        super()._setup_model()
        self.policy_kwargs, policy = stock, self.policy
        self.adam = cast(Adam, policy.optimizer)
        self.actor = Dense([*policy.mlp_extractor.policy_net, policy.action_net], self.adam)
        self.critic = Dense([*policy.mlp_extractor.value_net, policy.value_net], self.adam)
        self._rng = np.random.default_rng(self.seed)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "adam", "actor", "critic", "_rng"]

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        rollout_buffer: RolloutBuffer,
        n_rollout_steps: int,
    ) -> bool:
        if not isinstance(env, VecMarketEnv):
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        callback.on_rollout_start()
        buffer, episodes = rollout_buffer, np.arange(env.num_envs)
        new_obs, dones = np.asarray(self._last_obs), np.asarray(self._last_episode_starts)
        for n_steps, chance in enumerate(self._rng.random((n_rollout_steps, env.num_envs))):
            seen = self._kept(new_obs)
            odds = log_softmax(self.actor.forward(seen))
            buffer.observations[n_steps], buffer.episode_starts[n_steps] = new_obs, dones
            actions = (np.exp(odds[:-1]).cumsum(axis=0) < chance).sum(axis=0)
            buffer.actions[n_steps, :, 0] = actions
            buffer.log_probs[n_steps] = log_probs = odds[actions, episodes]
            buffer.values[n_steps] = values = self.critic.forward(seen)[0]
            new_obs, rewards, dones, infos = env.step(actions)  # type: ignore[assignment]
            self.num_timesteps += env.num_envs
            callback.update_locals(locals())  # under SB3's own names
            if not callback.on_step():
                return False
            buffer.rewards[n_steps] = rewards
            self._last_obs, self._last_episode_starts = new_obs, dones
        buffer.full = True
        last_values = from_numpy(self.critic.forward(self._kept(new_obs)))
        buffer.compute_returns_and_advantage(last_values, dones)
        callback.on_rollout_end()
        return True

    def train(self) -> None:
        figures = []
        for batch in self._batches():
            figures.append(self._gradients(batch))
            if self.target_kl is not None and figures[-1][0] > 1.5 * self.target_kl:
                break
            self._step(self.lr_schedule(self._current_progress_remaining))
        self._n_updates += self.n_epochs
        names = ("approx_kl", "entropy_loss", "value_loss")
        for name, value in zip(names, np.mean(figures, axis=0), strict=True):
            self.logger.record(f"train/{name}", value)

    def _batches(self) -> Iterable[Any]:
        buffer = self.rollout_buffer
        size = buffer.buffer_size * buffer.n_envs
        # SB3 numbers a rollout's steps episode by episode.
        steps = np.arange(size).reshape(buffer.buffer_size, -1).T.ravel()
        orders = (steps[np.random.permutation(size)] for _ in range(self.n_epochs))  # noqa: NPY002
        starts = range(0, size, self.batch_size)
        seen = self._kept(buffer.observations.reshape(size, -1))
        for rows in (order[i : i + self.batch_size] for order in orders for i in starts):
            yield seen.take(rows, axis=0), rows

    def _gradients(self, batch: Any) -> tuple[float, float, float]:
        """Set them. Returns the divergence, and the losses of the entropy and the values."""
        (observations, rows), buffer = batch, self.rollout_buffer
        divergence, entropy = self._actor_gradients(observations, rows)
        old, returns = buffer.values.ravel()[rows], buffer.returns.ravel()[rows]
        error, loss = self._value_error(self.critic.forward(observations), old, returns)
        self.critic.backward(error)
        return divergence, -entropy, loss

    def _step(self, rate: float) -> None:
        self.adam.step(rate, self.max_grad_norm)

    def _actor_gradients(self, observations: NDArray, batch: NDArray) -> tuple[float, float]:
        """Of the clipped objective and the entropy bonus. Returns the divergence and entropy."""
        buffer, rows = self.rollout_buffer, np.arange(len(batch))
        actions = buffer.actions.ravel()[batch].astype(np.intp)
        advantages = buffer.advantages.ravel()[batch]
        if self.normalize_advantage and len(batch) > 1:
            advantages -= _mean(advantages)
            advantages /= np.sqrt(np.square(advantages).sum() / (len(batch) - 1)) + 1e-8
        log_probs = log_softmax(self.actor.forward(observations))
        probs = np.exp(log_probs)
        entropy = -(probs * log_probs).sum(axis=0)
        log_ratio = log_probs[actions, rows] - buffer.log_probs.ravel()[batch]
        ratio = np.exp(log_ratio)
        unclipped = np.sign(advantages) * (ratio - 1) <= self._now(self.clip_range)
        pull = advantages * ratio * unclipped
        error = probs * (pull + self.ent_coef * (log_probs + entropy))
        error[actions, rows] -= pull
        self.actor.backward(error / len(batch))
        return float(_mean(ratio - 1 - log_ratio)), float(_mean(entropy))

    def _value_error(
        self, values: NDArray, old: NDArray, returns: NDArray
    ) -> tuple[NDArray, float]:
        """The slope of the value loss in these values, and their mean squared error."""
        error = miss = values - returns
        if self.clip_range_vf is not None:
            limit, change = self._now(self.clip_range_vf), values - old
            miss = miss - change + np.clip(change, -limit, limit)
            error = miss * (np.abs(change) <= limit)
        return error * (2 * self.vf_coef / error.size), float(_mean(np.square(miss)))

    def _kept(self, rows: NDArray) -> NDArray:
        kept = self.actor.kept
        return rows if len(kept) == rows.shape[1] else rows.take(kept, axis=1)

    def _now(self, schedule: object) -> float:
        assert isinstance(schedule, FloatSchedule)
        return schedule(self._current_progress_remaining)


def _mean(values: NDArray) -> NDArray:
    return values.sum() / values.size  # at these sizes, most of `mean` is overhead


def log_softmax(logits: NDArray) -> NDArray:
    logits -= logits.max(axis=0)
    return logits - np.log(np.exp(logits).sum(axis=0))
