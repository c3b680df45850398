"""Hundreds of `MarketEnv` episodes, stepped together in a few NumPy calls."""

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.candles import Market, observe
from freqai_ppo.market.ledger import is_liquidated, worth
from freqai_ppo.market.table import FLAT


class BatchedEnv:
    """One episode for each entry of `starts`. A finished episode restarts by itself."""

    def __init__(self, market: Market, reward: str, starts: NDArray) -> None:
        self.market = market
        self._per_candle = reward == "per_candle"
        self._stacked = market.inputs.stacked
        self._starts = starts
        self.reset()

    def reset(self) -> NDArray:
        self._step = self._starts
        self._position = np.full(len(self._starts), FLAT)
        self._entry = np.ones(len(self._starts))  # the open trades' prices
        self._paid = np.zeros(len(self._starts))  # their rewards so far
        return self._observe()

    def step(self, actions: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Return observations, rewards, and which episodes ended."""
        market = self.market
        candle = market.steps[self._step]
        fill, mark = market.opens[candle + 1], market.opens[candle + 2]
        done = market.episode_ends[self._step]

        changed = actions != self._position
        at_fill = np.log(worth(self._position, fill / self._entry, market.fee, closed=True))
        rewards = np.where(changed, at_fill - self._paid, 0.0)
        paid = np.where(changed, 0.0, self._paid)
        self._entry = np.where(changed, fill, self._entry)

        growth = mark / self._entry
        closed = done | is_liquidated(actions, growth, market.fee)
        earned = np.log(worth(actions, growth, market.fee, closed))
        if not self._per_candle:
            earned *= closed
        rewards += earned - paid

        self._paid = np.where(closed, 0.0, earned)
        self._position = np.where(closed, FLAT, actions)
        self._step = (self._step + 1) % len(market.steps)
        return self._observe(), rewards, done

    def _observe(self) -> NDArray:
        candle = self.market.steps[self._step]
        return observe(self._stacked[candle], self._position, self.market.actions)
