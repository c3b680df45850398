"""Batched episodes whose actions are target exposures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.candles import Market
from freqai_ppo.market.ledger import candle_returns, log_worth
from freqai_ppo.market.rewards import Reward, Step, checked


class SizedEnv:
    """As `BatchedEnv`, with `play_sized`'s accounts. The last input is the exposure."""

    def __init__(
        self,
        market: Market,
        starts: NDArray,
        risk_aversion: float,
        own_reward: Reward | None = None,
    ) -> None:
        self.market = market
        self._starts = starts
        self._stacked = market.inputs.stacked
        self._own_reward = own_reward
        usual = market.costs.leverage * candle_returns(market.prices.opens)[market.steps].std()
        self._penalty = risk_aversion / (usual or 1.0)
        self.reset()

    def reset(self) -> NDArray:
        self._step = self._starts
        self._size = np.zeros(len(self._starts), int)
        # Each open trade's coins, mean price, stop, balance, funding mark, rewards and candles
        self._trades = np.zeros((7, len(self._starts)))
        self._if_closed = np.zeros(len(self._starts))
        self._memory: dict[str, Any] = {}
        return self._observe()

    def step(self, exposures: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        market, prices, costs = self.market, self.market.prices, self.market.costs
        candle, done = market.steps[self._step] + 1, market.episode_ends[self._step]
        # Spot keeps the whole range, and reads below zero as flat. An untrained agent would else
        # hold half the stake, whose noise drowns the signal.
        least = -1 if market.actions > 2 else 0
        target = np.rint(np.maximum(exposures.ravel(), least) * market.levels).astype(int)
        coins, entry, stop, balance, funded_to, paid, duration = self._trades

        new = target * self._size <= 0
        rewards = (self._if_closed - paid) * new
        self._trades *= ~new
        size, side, price = np.abs(self._size) * ~new, np.sign(target), prices.opens[candle]

        more = np.abs(target) - size
        each = np.where(
            more > 0, costs.leverage / market.levels / price, coins / np.maximum(size, 1)
        )
        ordered, bought = more * each, np.maximum(more, 0) * each
        balance -= side * coins * (prices.paid_through[candle] - funded_to) * (more != 0)
        balance -= (side * ordered + costs.per_order * np.abs(ordered)) * price
        funded_to[:] = np.where(more != 0, prices.paid_before[candle], funded_to)
        entry[:] = (entry * coins + price * bought) / np.maximum(coins + bought, 1e-300)
        coins += ordered
        duration += side != 0
        own = entry * (1 - side * min(costs.stop, 1e9))
        stop[:] = np.where(new, own, side * np.maximum(side * stop, side * own))

        worst = np.where(side > 0, prices.lows[candle], prices.highs[candle])
        best = np.where(side > 0, prices.highs[candle], prices.lows[candle])
        liquidation = entry * (1 - side * np.where(side > 0, *costs.liquidation))
        level = np.where(side * (stop - worst) >= 0, stop, liquidation)
        forced = (side * (level - worst) >= 0) & (side != 0)
        level = np.where(side * (level - best) > 0, price, level)
        mark = np.where(forced, level, prices.opens[candle + 1])

        owed = prices.paid_through[candle + ~forced] - funded_to
        profit, exit_fee = balance + side * coins * (mark - owed), costs.per_order * coins * mark
        closed = done | forced
        worth = log_worth(profit - exit_fee * closed)
        rewards += worth - paid
        penalty = self._penalty * rewards**2
        if self._own_reward:
            columns = {name: values[candle - 1] for name, values in market.columns.items()}
            position, turnover = target / market.levels, np.abs(target - self._size) / market.levels
            step = Step(rewards, position, turnover, duration.copy(), columns, self._memory)
            rewards = checked(self._own_reward(step), rewards.shape)

        paid[:] = worth
        self._trades *= ~closed
        self._if_closed = log_worth(profit - exit_fee) * ~closed
        self._size = target * ~closed
        self._step = (self._step + 1) % len(market.steps)
        return self._observe(), rewards - penalty, done

    def _observe(self) -> NDArray:
        features = self._stacked[self.market.steps[self._step]]
        return np.column_stack([features, (self._size / self.market.levels).astype(np.float32)])
