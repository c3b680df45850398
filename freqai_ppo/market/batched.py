"""Hundreds of episodes on one market, stepped together by the ledger's rules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.compiling import exact_kernel
from freqai_ppo.market.candles import Market, observe
from freqai_ppo.market.rewards import Reward, Step, checked
from freqai_ppo.market.table import FLAT, exposures, positions_of
from freqai_ppo.market.trade import TRADE, fill, hold, is_kept, profit_ratio, terms_record, worth_of


class BatchedEnv:
    """One episode for each step of the market in `starts`. A finished one restarts by itself.

    Actions are target positions. In a sized market they are target exposures, from -1 to 1.

    reward: "per_candle", or "on_close" to pay a trade's log return only when it ends.
    function: the user's reward, in place of the log return.
    risk_aversion: the weight of a penalty on the squared log return.
    """

    def __init__(
        self,
        market: Market,
        reward: str,
        starts: NDArray,
        function: Reward | None = None,
        risk_aversion: float = 0.0,
    ) -> None:
        self.market = market
        self.starts = starts
        self._function = function
        self._per_candle = reward == "per_candle" or market.levels > 0
        self._penalty = risk_aversion / (market.volatility or 1.0)
        self._terms = terms_record(market.costs, sized=market.levels > 0)
        self.reset()

    def reset(self) -> NDArray:
        """Put every episode back at its start, and return the observations."""
        self._steps = self.starts
        self._memory: dict[str, Any] = {}
        self.drop_trades()
        return self.observations()

    def drop_trades(self) -> None:
        """Make every episode flat where it stands, without booking anything."""
        episodes = len(self.starts)
        self._positions = np.full(episodes, FLAT)
        self._trades = np.zeros(episodes, TRADE)
        self._rewarded = np.zeros(episodes)  # the log return that each open trade has been paid

    def observations(self) -> NDArray:
        """Return what each episode sees now: (episodes, observation size)."""
        market = self.market
        features = market.inputs.seen(market.steps[self._steps])
        return observe(features, self._positions, market.actions, market.levels)

    def step(self, actions: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Carry out the actions, and return observations, rewards, and which episodes ended."""
        step, done = self.advance(actions)
        penalty = self._penalty * step.log_return**2
        rewards = step.log_return
        if self._function is not None:
            rewards = checked(self._function(step), done.shape)
        return self.observations(), rewards - penalty, done

    def advance(self, actions: NDArray) -> tuple[Step, NDArray]:
        """Carry out the actions, and return what a reward sees, and which episodes ended."""
        market = self.market
        decided = market.steps[self._steps]
        done = market.episode_ends[self._steps]
        positions = self._targets(actions).reshape(done.shape)
        before = exposures(market.levels)[self._positions]
        exposure = exposures(market.levels)[positions]

        trades = self._trades
        earned = np.zeros(len(trades))
        _trade_candle(
            trades,
            self._rewarded,
            exposure,
            decided,
            done,
            market.candles,
            self._terms,
            self._per_candle,
            earned,
        )
        self._positions = np.where(trades["side"] == 0, FLAT, positions)
        self._steps = (self._steps + 1) % len(market.steps)
        step = Step(
            log_return=earned,
            position=exposure,
            turnover=np.abs(exposure - before),
            duration=np.where(exposure == 0, 0, trades["age"]),
            columns={name: values[decided] for name, values in market.columns.items()},
            memory=self._memory,
        )
        return step, done

    def _targets(self, actions: NDArray) -> NDArray:
        """Return the position that each action asks for."""
        if not self.market.levels:
            return actions
        # Spot keeps the whole range, and reads below zero as flat. An untrained agent would else
        # hold half the stake, whose noise drowns the signal.
        least = -1 if self.market.actions > 2 else 0
        steps = np.rint(np.maximum(actions, least) * self.market.levels)
        return positions_of(steps.astype(int))


@exact_kernel
def _trade_candle(
    trades: NDArray,
    rewarded: NDArray,
    exposure: NDArray,
    decided: NDArray,
    done: NDArray,
    candles: NDArray,
    terms_by_market: NDArray,
    per_candle: bool,
    earned: NDArray,
) -> None:
    """Take each episode's trade through the candle after `decided`, and add to what it `earned`.

    Unlike the ledger, an episode cannot see the next action. So an exit's fee is paid by the step
    that exits, and not by the trade's last one.
    """
    terms = terms_by_market[0]
    for episode in range(len(trades)):
        trade = trades[episode]
        if trade.side != 0 and not is_kept(trade, exposure[episode]):
            log_return = np.log(worth_of(profit_ratio(trade, terms, True)))
            earned[episode] += log_return - rewarded[episode]
            rewarded[episode] = 0.0
            trade.side = 0.0
        if exposure[episode] == 0:
            continue

        candle = decided[episode] + 1
        fill(trade, exposure[episode], candles[candle], terms)
        hold(trade, candles[candle], candles[candle + 1], terms, True)
        ends = trade.forced > 0 or done[episode]
        if ends or per_candle:
            log_return = np.log(worth_of(profit_ratio(trade, terms, ends)))
            earned[episode] += log_return - rewarded[episode]
            rewarded[episode] = log_return
        if ends:
            rewarded[episode] = 0.0
            trade.side = 0.0
