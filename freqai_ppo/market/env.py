"""The plain Gymnasium environment: one episode, and the reference for the batched one."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from freqai_ppo.market.candles import Market, observe
from freqai_ppo.market.ledger import hold, log_worth, opened, profit_ratio
from freqai_ppo.market.rewards import Step, checked
from freqai_ppo.market.table import EXPOSURE, FLAT


def observation_space(market: Market) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (market.observation_size,), np.float32)


class MarketEnv(gymnasium.Env):
    """Actions are target positions, and the reward is log return after fees.

    An episode runs until a hole in the features or the end of the candles. The next one takes up
    after it, going round to the first candle. A seeded reset goes back to step `start`.
    """

    latest: Step  # the step that is being rewarded, with one number in place of each array

    def __init__(self, market: Market, reward: str = "per_candle", start: int = 0) -> None:
        self.market = market
        self.observation_space = observation_space(market)
        self.action_space = spaces.Discrete(market.actions)
        self._per_candle = reward == "per_candle"
        self._start = self._step = start
        self._position = FLAT
        self._entered = 0  # the candle that the open trade began on
        self._paid = 0.0  # its rewards so far
        self._memory: dict[str, Any] = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._step = self._start
        self._position, self._paid = FLAT, 0.0
        return self._observe(), {}

    def step(self, action: int) -> tuple[NDArray, float, bool, bool, dict[str, Any]]:
        market, before = self.market, self._position
        candle = market.steps[self._step]
        done = bool(market.episode_ends[self._step])

        earned = 0.0
        if action != before:
            earned += self._hold_through(candle, closing=True)
            self._position, self._entered = int(action), candle + 1
        earned += self._hold_through(candle + 1, closing=done)

        side = EXPOSURE[action]
        self.latest = Step(
            log_return=np.asarray(earned),
            position=side,
            turnover=abs(side - EXPOSURE[before]),
            duration=(candle + 2 - self._entered) * (action != FLAT),
            columns={name: values[candle] for name, values in market.columns.items()},
            memory=self._memory,
        )
        reward = float(checked(self.calculate_reward(int(action)), ()))
        self._step = (self._step + 1) % len(market.steps)
        return self._observe(), reward, done, False, {}

    def calculate_reward(self, action: int) -> float:
        """For a subclass to override. The action has been carried out: see `self.latest`."""
        return float(self.latest.log_return)

    def _hold_through(self, candle: int, *, closing: bool) -> float:
        if self._position == FLAT:
            return 0.0
        prices, costs = self.market.prices, self.market.costs
        trade = opened(EXPOSURE[self._position], self._entered, prices, costs)
        growth, carried, forced = hold(trade, candle, prices, costs)
        closed = closing or bool(forced)
        if not (closed or self._per_candle):
            return 0.0
        worth = float(log_worth(profit_ratio(trade, growth, carried, costs, closed)))
        earned, self._paid = worth - self._paid, worth
        if closed:
            self._position, self._paid = FLAT, 0.0
        return earned

    def _observe(self) -> NDArray:
        candle = self.market.steps[self._step]
        return observe(self.market.inputs.seen(candle), self._position, self.market.actions)
