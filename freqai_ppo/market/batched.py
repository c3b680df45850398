"""Hundreds of `MarketEnv` episodes, stepped together in a few NumPy calls."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.candles import Market, observe
from freqai_ppo.market.ledger import hold, log_worth, opened, profit_ratio
from freqai_ppo.market.rewards import Reward, Step, checked
from freqai_ppo.market.table import EXPOSURE, FLAT


class BatchedEnv:
    """One episode for each entry of `starts`. A finished episode restarts by itself."""

    def __init__(
        self, market: Market, reward: str, starts: NDArray, own_reward: Reward | None = None
    ) -> None:
        self.market = market
        self._per_candle = reward == "per_candle"
        self._own_reward = own_reward
        self._stacked = market.inputs.stacked
        self.starts = starts
        self.reset()

    def reset(self) -> NDArray:
        self._step = self.starts
        self._position = np.full(len(self.starts), FLAT)
        self._entered = np.zeros(len(self.starts), int)  # the candles that open trades began on
        # What those trades would be worth if closed, and what they have been paid so far
        self._if_closed, self._paid = np.zeros((2, len(self.starts)))
        self._memory: dict[str, Any] = {}
        return self._observe()

    def step(self, actions: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Return observations, rewards, and which episodes ended."""
        market, costs = self.market, self.market.costs
        candle = market.steps[self._step]
        done = market.episode_ends[self._step]

        changed = actions != self._position
        rewards = (self._if_closed - self._paid) * changed
        self._entered = np.where(changed, candle + 1, self._entered)

        side = EXPOSURE[actions]
        trade = opened(side, self._entered, market.prices, costs)
        growth, carried, forced = hold(trade, candle + 1, market.prices, costs)
        closed = done | forced
        earned = log_worth(profit_ratio(trade, growth, carried, costs, closed))
        if not self._per_candle:
            earned *= closed
        rewards += earned - self._paid * ~changed
        if self._own_reward:
            step = Step(
                log_return=rewards,
                position=side,
                turnover=np.abs(side - EXPOSURE[self._position]),
                duration=(candle + 2 - self._entered) * (actions != FLAT),
                columns={name: values[candle] for name, values in market.columns.items()},
                memory=self._memory,
            )
            rewards = checked(self._own_reward(step), rewards.shape)

        self._if_closed = log_worth(profit_ratio(trade, growth, carried, costs, True)) * ~closed
        self._paid = earned * ~closed
        self._position = np.where(closed, FLAT, actions)
        self._step = (self._step + 1) % len(market.steps)
        return self._observe(), rewards, done

    def _observe(self) -> NDArray:
        candle = self.market.steps[self._step]
        return observe(self._stacked[candle], self._position, self.market.actions)
