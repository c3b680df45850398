"""Hundreds of episodes, stepped together in a few NumPy calls."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market import ledger
from freqai_ppo.market.candles import Market, observe
from freqai_ppo.market.ledger import Trade, candle_returns, hold, log_worth, opened, profit_ratio
from freqai_ppo.market.rewards import Reward, Step, checked
from freqai_ppo.market.table import EXPOSURE, FLAT


class Episodes:
    """One episode for each entry of `starts`. A finished episode restarts by itself."""

    def __init__(self, market: Market, starts: NDArray, own_reward: Reward | None) -> None:
        self.market, self.starts, self._own_reward = market, starts, own_reward
        self.reset()

    def reset(self) -> NDArray:
        self._step, episodes = self.starts, len(self.starts)
        self._position = np.full(episodes, FLAT)  # with sizing, signed steps of size
        self._entered = np.zeros(episodes, int)  # the candles that open trades began on
        # What those trades would be worth if closed, and what they have been paid so far
        self._if_closed, self._paid = np.zeros((2, episodes))
        self._memory: dict[str, Any] = {}
        return self._observe()

    def _shaped(self, earned: NDArray, held: NDArray, before: NDArray, candle: NDArray) -> NDArray:
        """The user's reward for going from one exposure to another."""
        if not self._own_reward:
            return earned
        columns = {name: values[candle] for name, values in self.market.columns.items()}
        duration = (candle + 2 - self._entered) * (held != 0)
        step = Step(earned, held, np.abs(held - before), duration, columns, self._memory)
        return checked(self._own_reward(step), earned.shape)

    def _observe(self) -> NDArray:
        candle = self.market.steps[self._step]
        return observe(self.market.inputs.seen(candle), self._position, self.market.actions)


class BatchedEnv(Episodes):
    def __init__(
        self, market: Market, reward: str, starts: NDArray, own_reward: Reward | None = None
    ) -> None:
        super().__init__(market, starts, own_reward)
        self._per_candle = reward == "per_candle"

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
        rewards = self._shaped(rewards, side, EXPOSURE[self._position], candle)

        self._if_closed = log_worth(profit_ratio(trade, growth, carried, costs, True)) * ~closed
        self._paid = earned * ~closed
        self._position = np.where(closed, FLAT, actions)
        self._step = (self._step + 1) % len(market.steps)
        return self._observe(), rewards, done


class SizedEnv(Episodes):
    """Its actions are target exposures, and its last input is the exposure."""

    def __init__(
        self, market: Market, starts: NDArray, aversion: float, own_reward: Reward | None = None
    ) -> None:
        super().__init__(market, starts, own_reward)
        usual = market.costs.leverage * candle_returns(market.prices.opens)[market.steps].std()
        self._penalty = aversion / (usual or 1.0)
        self._trades = np.ones((len(Trade._fields), len(starts)))

    def step(self, exposures: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        market, prices, costs = self.market, self.market.prices, self.market.costs
        candle, done = market.steps[self._step] + 1, market.episode_ends[self._step]
        # Spot keeps the whole range, and reads below zero as flat. An untrained agent would else
        # hold half the stake, whose noise drowns the signal.
        least = -1 if market.actions > 2 else 0
        target = np.rint(np.maximum(exposures.ravel(), least) * market.levels).astype(int)
        new, held = target * self._position <= 0, target / market.levels
        self._entered = np.where(new, candle, self._entered)
        entries = opened(np.sign(target), candle, prices, costs, np.abs(held))
        for field, value in zip(self._trades, entries, strict=True):
            np.copyto(field, value, where=new)
        more = ~new & (target != self._position)
        kept = Trade(*self._trades[:, more])
        self._trades[:, more] = ledger.resized(kept, abs(held[more]), candle[more], prices, costs)

        trade = Trade(*self._trades)
        growth, carried, forced = hold(trade, candle, prices, costs)
        closed, ratio = done | forced, partial(ledger.sized_ratio, trade, growth, carried, costs)
        worth = log_worth(ratio(closed))
        earned = self._if_closed * new + worth - self._paid
        rewards = self._shaped(earned, held, self._position / market.levels, candle - 1)

        self._paid, self._position = worth * ~closed, target * ~closed
        self._if_closed = log_worth(ratio(True)) * ~closed
        self._step = (self._step + 1) % len(market.steps)
        return self._observe(), rewards - self._penalty * earned**2, done

    def _observe(self) -> NDArray:
        held = (self._position / self.market.levels).astype(np.float32)
        return np.column_stack([self.market.inputs.seen(self.market.steps[self._step]), held])
