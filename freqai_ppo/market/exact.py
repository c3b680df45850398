"""Every position and action's reward on each candle.

Our orders do not move prices, so no action has to be tried to know what it earns.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import Series

from freqai_ppo.errors import UserError
from freqai_ppo.market.candles import Market
from freqai_ppo.market.ledger import candle_returns, hold, log_worth, opened, profit_ratio
from freqai_ppo.market.prices import Costs
from freqai_ppo.market.rewards import Reward, Step, checked
from freqai_ppo.market.table import EXPOSURE

RECENT = 100  # candles: the half-life of the volatility that rewards are measured in
_FLOOR = 0.3  # of the usual volatility, so that a market that stood still gets no huge weight
_SINGLES = 7  # steps whose reward is also computed with no other step beside them


class _LoneStep(Step):
    def __getattribute__(self, name: str) -> Any:
        if name in ("duration", "memory"):
            raise UserError(
                f"The reward reads step.{name}, which exact rollouts do not have. Set "
                'rl_config.rollouts to "batched".'
            )
        return super().__getattribute__(name)


def lone_rewards(
    reward: Reward, earned: NDArray, side: NDArray, turnover: NDArray, columns: dict[str, NDArray]
) -> NDArray:
    """Return the rewards of steps that know nothing of each other, or of those before them.

    Each array has an entry for each step. Raises `UserError` if a step's reward changes with the
    steps beside it, or from one call to the next: a table of such rewards would look ahead.
    """

    def rewards_of(rows: NDArray) -> NDArray:
        values = {name: column[rows] for name, column in columns.items()}
        step = _LoneStep(earned[rows], side[rows], turnover[rows], np.zeros(0), values, {})
        return np.array(reward(step), float)

    rows = np.arange(len(earned))
    rewards = rewards_of(rows)
    if rewards.shape != rows.shape:
        return rewards  # `checked` names that fault
    # From the worst step to the best, each alone
    singles = np.argsort(earned)[np.linspace(0, len(rows) - 1, _SINGLES, dtype=int), None]
    rounding = 1e-9 * np.abs(rewards).max(initial=0, where=np.isfinite(rewards))
    for part in (rows[::2], *singles):
        if not np.allclose(rewards_of(part), rewards[part], 1e-6, rounding, equal_nan=True):
            raise UserError(
                "The reward compares steps with each other, or keeps a state, which exact "
                'rollouts cannot do. Set rl_config.rollouts to "batched".'
            )
    return rewards


def reward_table(market: Market, own: Reward | None = None, drift: NDArray | float = 0) -> NDArray:
    """Log return after costs: (positions, actions, steps).

    Each candle is booked as if its trade began there. A stop-loss and a short's compounding depend
    on the true entry price, so this is close to the ledger, and not equal to it. `drift` is a part
    of each step's return that is left out.
    """
    costs, candle, sides = market.costs, market.steps, EXPOSURE[: market.actions, None]
    trade = opened(sides, candle + 1, market.prices, costs)
    # What is due at this very open has been paid by the candle before.
    trade = trade._replace(funded=market.prices.paid_through[candle + 1])
    growth, carried, forced = hold(trade, candle + 1, market.prices, costs)
    held = log_worth(profit_ratio(trade, growth, carried, Costs(0, 0, costs.leverage), False))
    turnover = np.abs(sides - sides[:, None])
    orders = turnover + np.abs(sides) * (market.episode_ends | forced)
    # freqtrade charges the funding that falls on an open to a trade that begins there, too.
    charged = (turnover > 0) * market.prices.funding[candle + 1, 1] / trade.entry
    earned = held - costs.leverage * (costs.per_order * orders + sides * (drift + charged))
    if not own:
        return earned
    columns = {name: values[candle] for name, values in market.columns.items()}
    for before, action in np.ndindex(earned.shape[:2]):
        side, turned = (
            np.repeat(a, len(candle)) for a in (sides[action], turnover[before, action])
        )
        rewards = lone_rewards(own, earned[before, action], side, turned, columns)
        earned[before, action] = checked(rewards, candle.shape)
    return earned


def turbulence(market: Market) -> NDArray:
    """The volatility before each step, over the market's usual one: (steps,)."""
    squares = np.square(candle_returns(market.prices.opens)[market.steps])
    usual = squares.mean() or 1.0
    earlier = Series(np.append(1.0, squares[:-1] / usual))
    return np.maximum(np.sqrt(earlier.ewm(halflife=RECENT, adjust=False).mean().to_numpy()), _FLOOR)
