"""The environments, as stable-baselines3 wants them."""

import multiprocessing
import pickle
import traceback
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from freqai_ppo.market.batched import BatchedEnv
from freqai_ppo.market.candles import Market
from freqai_ppo.market.env import observation_space
from freqai_ppo.market.rewards import Reward
from freqai_ppo.market.sized_env import SizedEnv
from freqai_ppo.training.reward_spec import RewardSpec
from freqai_ppo.workers.sharing import dumps


class VecMarketEnv(VecEnv):
    """Batched episodes behind the `VecEnv` interface, with their rewards multiplied by `gain`."""

    render_mode = None

    def __init__(
        self,
        market: Market,
        reward: str,
        starts: NDArray,
        gain: float = 1.0,
        own_reward: Reward | None = None,
        risk_aversion: float = 0.0,
    ) -> None:
        self._episodes: BatchedEnv | SizedEnv
        actions: spaces.Space
        if market.levels:
            self._episodes = SizedEnv(market, starts, risk_aversion, own_reward)
            actions = spaces.Box(-1.0, 1.0, (1,), np.float32)
        else:
            self._episodes = BatchedEnv(market, reward, starts, own_reward)
            actions = spaces.Discrete(market.actions)
        super().__init__(len(starts), observation_space(market), actions)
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


class PlainVecEnv(SubprocVecEnv):
    """One plain environment in a process of its own for each entry of `starts`."""

    def __init__(
        self, market: Market, reward: str, starts: NDArray, gain: float, shaping: RewardSpec
    ) -> None:
        if "forkserver" in multiprocessing.get_all_start_methods():
            # Else each process of each window would spend seconds importing torch.
            multiprocessing.set_forkserver_preload([__name__])
        packed = dumps((shaping, market))
        super().__init__([partial(_Episode, packed, reward, start, gain) for start in starts])

    def step_wait(self) -> VecEnvStepReturn:
        result = super().step_wait()
        for info in result[3]:
            if "error" in info:
                raise RuntimeError(f"The environment raised an error:\n{info['error']}")
        return result


class _Episode(gymnasium.Wrapper):
    """Scales rewards, and hands errors on: a process that died of one leaves only EOFError."""

    def __init__(self, packed: bytes, reward: str, start: int, gain: float) -> None:
        shaping, market = pickle.loads(packed)
        super().__init__(shaping.plain(market, reward, start))
        self._gain = gain

    def step(self, action: int) -> tuple[NDArray, float, bool, bool, dict[str, Any]]:
        try:
            observation, reward, ended, cut, info = self.env.step(action)
        except Exception:
            return self.env.reset()[0], 0.0, False, False, {"error": traceback.format_exc()}
        return observation, float(reward) * self._gain, ended, cut, info
