"""The plain Gymnasium environment: one episode, and the reference for the batched one."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from freqai_ppo.market.candles import Market, observe
from freqai_ppo.market.ledger import is_liquidated, worth
from freqai_ppo.market.table import FLAT


def observation_space(market: Market) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (market.observation_size,), np.float32)


class MarketEnv(gymnasium.Env):
    """Actions are target positions, and the reward is log return after fees.

    An episode runs until a hole in the features or the end of the candles. The next one takes up
    after it, going round to the first candle. A seeded reset goes back to step `start`.
    """

    def __init__(self, market: Market, reward: str = "per_candle", start: int = 0) -> None:
        self.market = market
        self.observation_space = observation_space(market)
        self.action_space = spaces.Discrete(market.actions)
        self._per_candle = reward == "per_candle"
        self._stacked = market.inputs.stacked
        self._start = self._step = start
        self._position = FLAT
        self._entry = 1.0  # the open trade's price
        self._paid = 0.0  # its rewards so far

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._step = self._start
        self._position, self._paid = FLAT, 0.0
        return self._observe(), {}

    def step(self, action: int) -> tuple[NDArray, float, bool, bool, dict[str, Any]]:
        candle = self.market.steps[self._step]
        fill, mark = self.market.opens[candle + 1 : candle + 3]
        done = bool(self.market.episode_ends[self._step])

        reward = 0.0
        if action != self._position:
            reward += self._close(fill)
            self._position, self._entry = int(action), fill
        if done or is_liquidated(self._position, mark / self._entry, self.market.fee):
            reward += self._close(mark)
        elif self._per_candle:
            reward += self._pay(mark, closed=False)

        self._step = (self._step + 1) % len(self.market.steps)
        return self._observe(), reward, done, False, {}

    def _pay(self, price: float, closed: bool) -> float:
        earned = math.log(worth(self._position, price / self._entry, self.market.fee, closed))
        reward, self._paid = earned - self._paid, earned
        return reward

    def _close(self, price: float) -> float:
        reward = self._pay(price, closed=True)
        self._position, self._paid = FLAT, 0.0
        return reward

    def _observe(self) -> NDArray:
        candle = self.market.steps[self._step]
        return observe(self._stacked[candle], self._position, self.market.actions)
