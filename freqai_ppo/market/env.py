"""The Gymnasium environment that users can subclass: one episode of the batched one."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from freqai_ppo.market.batched import BatchedEnv
from freqai_ppo.market.candles import Market
from freqai_ppo.market.rewards import Step, checked


def observation_space(market: Market) -> spaces.Box:
    """Return the space of the stacked features, followed by the position."""
    return spaces.Box(-np.inf, np.inf, (market.observation_size,), np.float32)


class MarketEnv(gymnasium.Env):
    """An environment whose actions are target positions, and whose reward is log return.

    An episode runs until a hole in the features or the end of the candles. The next one takes up
    after it, going round to the first candle. A seeded reset goes back to step `start`.
    """

    latest: Step  # the step that is being rewarded, with one number in place of each array

    def __init__(self, market: Market, reward: str = "per_candle", start: int = 0) -> None:
        self.market = market
        self.observation_space = observation_space(market)
        self.action_space = spaces.Discrete(market.actions)
        self._batch_of_one = BatchedEnv(market, reward, np.array([start]))
        self._memory: dict[str, Any] = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray, dict[str, Any]]:
        """Begin an episode with no position, and return its first observation and an empty dict."""
        super().reset(seed=seed)
        if seed is None:
            self._batch_of_one.drop_trades()
        else:
            self._batch_of_one.reset()
        return self._batch_of_one.observations()[0], {}

    def step(self, action: int) -> tuple[NDArray, float, bool, bool, dict[str, Any]]:
        """Take a position at the next open, hold it for a candle, and return Gymnasium's tuple."""
        step, done = self._batch_of_one.advance(np.array([int(action)]))
        self.latest = Step(
            log_return=step.log_return[0],
            position=step.position[0],
            turnover=step.turnover[0],
            duration=step.duration[0],
            columns={name: values[0] for name, values in step.columns.items()},
            memory=self._memory,
        )
        reward = float(checked(self.calculate_reward(int(action)), ()))
        return self._batch_of_one.observations()[0], reward, bool(done[0]), False, {}

    def calculate_reward(self, action: int) -> float:
        """Return the reward for an action that has just been carried out.

        This one is the log return after costs. A subclass overrides it, and reads `self.latest`.
        """
        return float(self.latest.log_return)
