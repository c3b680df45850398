"""The environments, as stable-baselines3 wants them."""

import multiprocessing
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformReward
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from freqai_ppo.market.batched import BatchedEnv
from freqai_ppo.market.candles import Market
from freqai_ppo.market.env import MarketEnv, observation_space


class VecMarketEnv(VecEnv):
    """`BatchedEnv` behind the `VecEnv` interface, with its rewards multiplied by `gain`."""

    render_mode = None

    def __init__(self, market: Market, reward: str, starts: NDArray, gain: float = 1.0) -> None:
        super().__init__(len(starts), observation_space(market), spaces.Discrete(market.actions))
        self._episodes = BatchedEnv(market, reward, starts)
        self._gain = gain
        self._infos: list[dict[str, Any]] = [{} for _ in starts]

    def reset(self) -> NDArray:
        return self._episodes.reset()

    def step_async(self, actions: NDArray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        return *self.advance(self._actions), self._infos

    def advance(self, actions: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        observations, rewards, done = self._episodes.step(actions)
        return observations, (rewards * self._gain).astype(np.float32), done

    def close(self) -> None:
        """There is nothing to release."""

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise NotImplementedError("Batched episodes have no attributes of their own.")

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> list[Any]:
        raise NotImplementedError("Batched episodes have no methods of their own.")

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


def subprocess_env(market: Market, reward: str, starts: NDArray, gain: float) -> VecEnv:
    """One plain environment in a process of its own for each entry of `starts`."""
    if "forkserver" in multiprocessing.get_all_start_methods():
        # Else each process of each window would spend seconds importing torch.
        multiprocessing.set_forkserver_preload([__name__])
    return SubprocVecEnv([partial(_plain_env, market, reward, start, gain) for start in starts])


def _plain_env(market: Market, reward: str, start: int, gain: float) -> gymnasium.Env:
    return TransformReward(MarketEnv(market, reward, start), lambda value: float(value) * gain)
