"""PPO on expected advantages: every position and action on each candle, none sampled."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from freqai_ppo.market.exact import advantages
from freqai_ppo.market.table import FLAT
from freqai_ppo.training.dense import EveryPosition
from freqai_ppo.training.lasso import ShrinkingPPO
from freqai_ppo.training.numpy_ppo import log_softmax
from freqai_ppo.training.stretches import Stretches

# By member: the standard errors that an input's gradient needs to keep its weights, and the share
# of a run over which the lasso grows to that. Two inputs that only work together need a slow start.
LASSOS = ((1.8, 0.3), (2.0, 0.05), (2.5, 0.3), (1.6, 0.1))
# By the end, the strongest input is spared this much of it. Else the policy would trade too late.
RELIEF = 0.8
_CHUNK = 1024  # rows whose layers stay in the processor's cache


class Rollout(NamedTuple):
    """Rows come stretch by stretch."""

    inputs: NDArray  # (rows, kept features)
    policy: NDArray  # (actions, positions, rows), the probabilities before the update
    advantages: NDArray  # likewise
    values: NDArray  # (positions - 1, rows), over that of being flat
    returns: NDArray  # likewise


class ExactPPO(ShrinkingPPO):
    """Its environment only gives the spaces, and the number of stretches in a rollout."""

    def use(self, stretches: Stretches, member: int, steps: int) -> None:
        """Learn from these rows, with a lasso that fits how many there are."""
        self._stretches = stretches
        # Adam divides by a batch's root mean square, in which the mean has a part too.
        seen = min(len(stretches.done), steps)
        hurdle, self._ramp = LASSOS[member % len(LASSOS)]
        hurdle *= math.sqrt(min(self.batch_size / seen, 1))
        self._shrinkage.strength = hurdle / math.hypot(1, hurdle)

    def _setup_model(self) -> None:
        super()._setup_model()
        self._positions = positions = len(self.actor.biases[-1])
        self._actor = EveryPosition(self.actor, positions)
        self._critic = EveryPosition(self.critic, positions, first=1)

    def _excluded_save_params(self) -> list[str]:
        own = ["_stretches", "_ramp", "_positions", "_actor", "_critic", "_rollout"]
        return [*super()._excluded_save_params(), *own]

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        rollout_buffer: RolloutBuffer,
        n_rollout_steps: int,
    ) -> bool:
        callback.on_rollout_start()
        steps = self._stretches.draw(env.num_envs)
        self._rollout = self.expected(steps)
        for n_steps, step in enumerate(steps[:-1]):
            self.num_timesteps += env.num_envs
            callback.update_locals(self._as_sampled(n_steps, step))
            if not callback.on_step():
                return False
        callback.on_rollout_end()
        return True

    def expected(self, steps: NDArray) -> Rollout:
        """For stretches of steps, as `Stretches.draw` gives them."""
        stretches, own = self._stretches, steps[:-1]
        inputs = stretches.inputs(steps, self.actor.kept[: -self._positions])
        policy = np.exp(log_softmax(_outputs(self._actor, inputs[:-1])))
        values = np.zeros((self._positions, *steps.shape), np.float32)
        values[1:] = _outputs(self._critic, inputs)[0]
        about = (values[:, 1:], stretches.done[own], self.gamma, self.gae_lambda)
        found, returns = advantages(stretches.rewards[..., own], policy.swapaxes(0, 1), *about)
        arrays = (policy, found.swapaxes(0, 1), values[1:, :-1], returns[1:])
        rows = (a.swapaxes(-1, -2).reshape(*a.shape[:-2], -1) for a in arrays)
        return Rollout(inputs[:-1].swapaxes(0, 1).reshape(own.size, -1), *rows)

    def _as_sampled(self, n_steps: int, step: NDArray) -> dict[str, object]:
        """For callbacks that read SB3's locals: the likeliest action from flat, and its reward."""
        actions = self._rollout.policy[:, FLAT, n_steps :: self.n_steps].argmax(axis=0)
        rewards, dones = self._stretches.rewards[FLAT, actions, step], self._stretches.done[step]
        return {
            "n_steps": n_steps,
            "actions": actions,
            "rewards": rewards,
            "dones": dones,
            "infos": [{}] * len(step),
        }

    def _batches(self) -> list[slice]:
        starts = range(0, self.n_envs * self.n_steps, self.batch_size)
        return [np.s_[first : first + self.batch_size] for first in starts] * self.n_epochs

    def _gradients(self, batch: slice) -> tuple[float, float, float]:
        inputs = self._rollout.inputs[batch]
        old, found, values, returns = (array[..., batch] for array in self._rollout[1:])
        if self.normalize_advantage:
            found = found / (np.sqrt((old * np.square(found)).sum(axis=0).mean()) + 1e-8)
        log_probs = log_softmax(self._actor.forward(inputs))
        probs = np.exp(log_probs)
        entropy = -(probs * log_probs).sum(axis=0)
        # The clipped objective, summed over actions with the old policy's weights
        pull = found * probs * (np.sign(found) * (probs - old) <= self._now(self.clip_range) * old)
        error = probs * (pull.sum(axis=0) + self.ent_coef * (log_probs + entropy)) - pull
        self._actor.backward(error / entropy.size)
        divergence = (old * (np.log(old + 1e-30) - log_probs)).sum() / entropy.size
        error, loss = self._value_error(self._critic.forward(inputs), values, returns)
        self._critic.backward(error)
        return float(divergence), -float(entropy.mean()), loss

    def _shrink(self, rate: float, progress: float) -> None:
        if progress:
            self._shrinkage.after_step(rate * min(progress / self._ramp, 1), RELIEF * progress)


def _outputs(network: EveryPosition, inputs: NDArray) -> NDArray:
    """(steps, stretches, features) to (outputs, positions, steps, stretches)."""
    rows = inputs.reshape(-1, inputs.shape[2])
    parts = [network.forward(rows[first : first + _CHUNK]) for first in range(0, len(rows), _CHUNK)]
    return np.concatenate(parts, axis=2).reshape(*parts[0].shape[:2], *inputs.shape[:2])
