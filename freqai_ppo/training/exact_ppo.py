"""PPO on expected advantages: every position and action on each candle, none sampled."""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from freqai_ppo.kernels import ppo
from freqai_ppo.kernels.tiles import outputs_of
from freqai_ppo.market.table import FLAT
from freqai_ppo.training.lasso import ShrinkingPPO
from freqai_ppo.training.packed import Packed
from freqai_ppo.training.segments import Stretches

# By member: the standard errors that an input's gradient needs to keep its weights, and the share
# of a run over which the lasso grows to that. Two inputs that only work together need a slow start.
LASSOS = ((1.8, 0.3), (2.0, 0.05), (2.5, 0.3), (1.6, 0.1))
# By the end, the strongest input is spared this much of it. Else the policy would trade too late.
RELIEF = 0.8


class Rollout(NamedTuple):
    """Rows come stretch by stretch. Inputs and values go on with the row after each stretch."""

    inputs: NDArray  # (rows, kept features), padded
    policy: NDArray  # (actions, positions, rows), the probabilities before the update
    logs: NDArray  # likewise, their logarithms
    advantages: NDArray  # likewise
    values: NDArray  # (positions, rows), over that of being flat
    returns: NDArray  # likewise


class ExactPPO(ShrinkingPPO):
    """Its environment only gives the spaces, and the number of stretches in a rollout."""

    watched = True  # whether a callback needs to hear of every step

    def use(self, stretches: Stretches, member: int, steps: int) -> None:
        """Learn from these rows, with a lasso that fits how many there are."""
        self.stretches = stretches
        # Adam divides by a batch's root mean square, in which the mean has a part too.
        seen = min(len(stretches.done), steps)
        hurdle, self._ramp = LASSOS[member % len(LASSOS)]
        hurdle *= math.sqrt(min(self.batch_size / seen, 1))
        self._shrinkage.strength = hurdle / math.hypot(1, hurdle)

    def schedule(self, progress: float) -> tuple[float, float, float]:
        rate, step, _ = super().schedule(progress)
        return rate, step * min(progress / self._ramp, 1), RELIEF * progress

    def _setup_model(self) -> None:
        super()._setup_model()
        self._packed = Packed(self.adam, self.actor, self.critic)

    def _excluded_save_params(self) -> list[str]:
        own = ["watched", "stretches", "_ramp", "_packed", "_rollout"]
        return [*super()._excluded_save_params(), *own]

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        rollout_buffer: RolloutBuffer,
        n_rollout_steps: int,
    ) -> bool:
        callback.on_rollout_start()
        steps = self.stretches.draw(env.num_envs)
        self._rollout = self.expected(steps)
        if not self.watched:
            self.num_timesteps += steps[:-1].size
            return True
        for n_steps, step in enumerate(steps[:-1]):
            self.num_timesteps += env.num_envs
            callback.update_locals(self._as_sampled(n_steps, step))
            if not callback.on_step():
                return False
        callback.on_rollout_end()
        return True

    def expected(self, steps: NDArray) -> Rollout:
        """For stretches of steps, as `Stretches.draw` gives them."""
        stretches, packed, rows = self.stretches, self._packed.current(), steps[:-1].size
        order, positions = np.append(steps[:-1].T, steps[-1]), len(stretches.rewards)
        inputs = stretches.rows.take(order, self.actor.kept[:-positions])
        policy, logs, found = np.empty((3, positions, positions, rows), float32)
        values = np.zeros((1, positions, len(order)), float32)
        outputs_of(packed.actor, packed.work, inputs, FLAT, logs)
        outputs_of(packed.critic, packed.work, inputs, FLAT + 1, values)
        ppo.softmax(logs.reshape(positions, -1), policy.reshape(positions, -1))
        returns = np.empty((positions, rows), float32)
        ppo.advantages(
            *(stretches.rewards, stretches.done, order, policy, values[0]),
            *(float32(self.gamma), float32(self.gae_lambda), found, returns),
        )
        return Rollout(inputs, policy, logs, found, values[0], returns)

    def _as_sampled(self, n_steps: int, step: NDArray) -> dict[str, object]:
        """For callbacks that read SB3's locals: the likeliest action from flat, and its reward."""
        actions = self._rollout.policy[:, FLAT, n_steps :: self.n_steps].argmax(axis=0)
        rewards, dones = self.stretches.rewards[FLAT, actions, step], self.stretches.done[step]
        return {
            "n_steps": n_steps,
            "actions": actions,
            "rewards": rewards,
            "dones": dones,
            "infos": [{}] * len(step),
        }

    def _batches(self) -> list[slice]:
        rows, size = self.n_envs * self.n_steps, self.batch_size
        return [np.s_[at : min(at + size, rows)] for at in range(0, rows, size)] * self.n_epochs

    def _gradients(self, batch: slice) -> tuple[float, float, float]:
        own, packed, gain = self._rollout, self._packed.current(), 1.0
        if self.normalize_advantage:
            squares = own.policy[..., batch] * np.square(own.advantages[..., batch])
            gain = 1 / (np.sqrt(squares.sum(axis=0).mean()) + 1e-8)
        clip_values = np.inf if self.clip_range_vf is None else self._now(self.clip_range_vf)
        divergence, entropy = ppo.actor_slopes(
            *(packed.actor, packed.actor_slopes, packed.work),
            *(own.inputs, own.policy, own.logs, own.advantages, batch.start, batch.stop),
            *(float32(gain), float32(self._now(self.clip_range)), float32(self.ent_coef)),
        )
        loss = ppo.critic_slopes(
            *(packed.critic, packed.critic_slopes, packed.work),
            *(own.inputs, own.values, own.returns, batch.start, batch.stop),
            *(float32(self.vf_coef), float32(clip_values)),
        )
        packed.hand_over()
        return divergence, -entropy, loss
