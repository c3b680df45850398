"""The environments, as stable-baselines3 wants them."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import mul
from typing import Any

import numpy as np
from gymnasium import Env, spaces
from gymnasium.wrappers import TransformReward
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from freqai_ppo.config.settings import TrainConfig
from freqai_ppo.market.batched import BatchedEnv
from freqai_ppo.market.candles import Market, Markets
from freqai_ppo.market.env import observation_space
from freqai_ppo.market.reward_spec import RewardSpec


def make_env(
    markets: Markets, config: TrainConfig, reward: RewardSpec, episodes: int, seed: int
) -> VecEnv:
    """Return the training environment, with its rewards brought to a size of about one.

    Its episodes are evenly spread, so that they visit every row of every pair equally often.
    """
    starts = (np.arange(episodes) * markets.steps // episodes + seed) % markets.steps
    parts = []
    for market in markets.each:
        inside = starts[(starts >= 0) & (starts < len(market.steps))]
        if len(inside):
            parts.append((market, inside, reward.gain(market, config.reward)))
        starts = starts - len(market.steps)

    def plain(market: Market, start: int, gain: float) -> Env:
        return TransformReward(reward.plain(market, config.reward, start), partial(mul, gain))

    def batched(market: Market, starts: NDArray) -> BatchedEnv:
        risk_aversion = config.sizing.risk_aversion if config.sizing else 0.0
        return BatchedEnv(market, config.reward, starts, reward.function, risk_aversion)

    if config.rollouts == "subprocess":
        # The worker is the subprocess: a step is too quick to pay for a further process's pipe.
        makers: list[Callable[[], Env]] = []
        for market, inside, gain in parts:
            makers += [partial(plain, market, start, gain) for start in inside]
        return DummyVecEnv(makers)
    return VecMarketEnv([(batched(market, inside), gain) for market, inside, gain in parts])


class VecMarketEnv(VecEnv):
    """Each market's batched episodes behind one `VecEnv`, with their rewards times their gain."""

    render_mode = None

    def __init__(self, parts: Sequence[tuple[BatchedEnv, float]]) -> None:
        market = parts[0][0].market
        self._parts = parts
        self._ends = np.cumsum([len(episodes.starts) for episodes, _ in parts]).tolist()
        sized = spaces.Box(-1.0, 1.0, (1,), np.float32)
        actions = sized if market.levels else spaces.Discrete(market.actions)
        super().__init__(self._ends[-1], observation_space(market), actions)
        self._infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]

    def reset(self) -> NDArray:
        """Put every episode back at its start, and return the observations."""
        return np.concatenate([episodes.reset() for episodes, _ in self._parts])

    def step_async(self, actions: NDArray) -> None:
        """Keep the actions for `step_wait`."""
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        """Step every episode, and return observations, rewards, endings and empty infos."""
        results = []
        for (episodes, gain), end in zip(self._parts, self._ends, strict=True):
            actions = self._actions[end - len(episodes.starts) : end]
            observations, rewards, done = episodes.step(actions)
            results.append((observations, (rewards * gain).astype(np.float32), done))
        observations, rewards, done = map(np.concatenate, zip(*results, strict=True))
        return observations, rewards, done, self._infos

    def close(self) -> None:
        """Do nothing, since there is nothing to release."""

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Return this object's attribute once for each episode."""
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Refuse, since an episode is no object."""
        raise NotImplementedError("Batched episodes have no attributes of their own.")

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Refuse, since an episode is no object."""
        raise NotImplementedError("Batched episodes have no methods of their own.")

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        """Return False for each episode."""
        return [False for _ in self._get_indices(indices)]
