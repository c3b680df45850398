"""Batched episodes whose actions are target exposures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.candles import Market
from freqai_ppo.market.ledger import (
    Trade,
    candle_returns,
    hold,
    log_worth,
    opened,
    resized,
    sized_ratio,
)
from freqai_ppo.market.rewards import Reward, Step, checked


class SizedEnv:
    """As `BatchedEnv`, with trades that grow and shrink. The last input is the exposure."""

    def __init__(
        self,
        market: Market,
        starts: NDArray,
        risk_aversion: float,
        own_reward: Reward | None = None,
    ) -> None:
        self.market = market
        self.starts = starts
        self._stacked = market.inputs.stacked
        self._own_reward = own_reward
        usual = market.costs.leverage * candle_returns(market.prices.opens)[market.steps].std()
        self._penalty = risk_aversion / (usual or 1.0)
        self.reset()

    def reset(self) -> NDArray:
        self._step = self.starts
        self._size = np.zeros(len(self.starts), int)
        self._trades = np.ones((len(Trade._fields), len(self.starts)))
        # What those trades would be worth if closed, what they have been paid, and their candles
        self._if_closed, self._paid, self._duration = np.zeros((3, len(self.starts)))
        self._memory: dict[str, Any] = {}
        return self._observe()

    def step(self, exposures: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        market, prices, costs = self.market, self.market.prices, self.market.costs
        candle, done = market.steps[self._step] + 1, market.episode_ends[self._step]
        # Spot keeps the whole range, and reads below zero as flat. An untrained agent would else
        # hold half the stake, whose noise drowns the signal.
        least = -1 if market.actions > 2 else 0
        target = np.rint(np.maximum(exposures.ravel(), least) * market.levels).astype(int)

        new = target * self._size <= 0
        side, stake = np.sign(target), np.abs(target) / market.levels
        for field, value in zip(
            self._trades, opened(side, candle, prices, costs, stake), strict=True
        ):
            np.copyto(field, value, where=new)
        more = ~new & (target != self._size)
        self._trades[:, more] = resized(
            Trade(*self._trades[:, more]), stake[more], candle[more], prices, costs
        )
        self._duration = self._duration * ~new + (side != 0)

        trade = Trade(*self._trades)
        growth, carried, forced = hold(trade, candle, prices, costs)
        closed = done | forced
        worth = log_worth(sized_ratio(trade, growth, carried, costs, closed))
        rewards = self._if_closed * new + worth - self._paid
        penalty = self._penalty * rewards**2
        if self._own_reward:
            columns = {name: values[candle - 1] for name, values in market.columns.items()}
            position, turnover = target / market.levels, np.abs(target - self._size) / market.levels
            step = Step(rewards, position, turnover, self._duration, columns, self._memory)
            rewards = checked(self._own_reward(step), rewards.shape)

        self._paid = worth * ~closed
        self._if_closed = log_worth(sized_ratio(trade, growth, carried, costs, True)) * ~closed
        self._size = target * ~closed
        self._step = (self._step + 1) % len(market.steps)
        return self._observe(), rewards - penalty, done

    def _observe(self) -> NDArray:
        features = self._stacked[self.market.steps[self._step]]
        return np.column_stack([features, (self._size / self.market.levels).astype(np.float32)])
