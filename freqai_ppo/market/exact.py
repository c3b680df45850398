"""The reward of every action from every position, on each candle.

Our orders do not move prices, so no action has to be tried to know what it earns.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray
from pandas import Series

from freqai_ppo.compiling import exact_kernel
from freqai_ppo.errors import UserError
from freqai_ppo.market.candles import Market
from freqai_ppo.market.ledger import candle_returns
from freqai_ppo.market.rewards import Reward, Step, checked
from freqai_ppo.market.table import EXPOSURE
from freqai_ppo.market.trade import (
    TRADE,
    candle_records,
    fill,
    hold,
    profit_ratio,
    terms_record,
    worth_of,
)

RECENT = 100  # candles: the half-life of the volatility that rewards are measured in
_FLOOR = 0.3  # of the usual volatility, so that a market that stood still gets no huge weight
_SINGLES = 7  # steps whose reward is also computed with no other step beside them


class _LoneStep(Step):
    """Steps that have no past, and so neither a duration nor a memory."""

    def __init__(
        self,
        log_return: NDArray,
        position: NDArray,
        turnover: NDArray,
        columns: Mapping[str, NDArray],
    ) -> None:
        # A `Step` is frozen, so its fields cannot be assigned.
        vars(self).update(
            log_return=log_return, position=position, turnover=turnover, columns=columns
        )

    @property
    def duration(self) -> NoReturn:
        raise _needs_sampling("reads step.duration, which exact rollouts do not have")

    @property
    def memory(self) -> NoReturn:
        raise _needs_sampling("reads step.memory, which exact rollouts do not have")


def _needs_sampling(reason: str) -> UserError:
    return UserError(f'The reward {reason}. Set rl_config.rollouts to "batched".')


def lone_rewards(
    reward: Reward, earned: NDArray, side: NDArray, turnover: NDArray, columns: dict[str, NDArray]
) -> NDArray:
    """Return the rewards of steps that know nothing of each other, or of those before them.

    Each array has an entry for each step. Raises `UserError` if a step's reward changes with the
    steps beside it, or from one call to the next: a table of such rewards would look ahead.
    """

    def rewards_of(rows: NDArray) -> NDArray:
        values = {name: column[rows] for name, column in columns.items()}
        step = _LoneStep(earned[rows], side[rows], turnover[rows], values)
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
            raise _needs_sampling(
                "compares steps with each other, or keeps a state, which exact rollouts cannot do"
            )
    return rewards


def reward_table(
    market: Market, function: Reward | None = None, drift: NDArray | float = 0
) -> NDArray:
    """Return the log return after costs, or the user's reward: (positions, actions, steps).

    Each candle is booked as if its trade began there. A stop-loss and a short's compounding depend
    on the true entry price, so this is close to the ledger, and not equal to it. `drift` is a part
    of each step's return that is left out.
    """
    costs = market.costs
    prices = market.prices
    filled = market.steps + 1  # the candle at whose open each step's order fills
    sides = EXPOSURE[: market.actions, None]
    held, forced = _held_without_fees(market)

    turnover = np.abs(sides - sides[:, None])
    orders = turnover + np.abs(sides) * (market.episode_ends | forced)
    # freqtrade charges the funding that falls on an open to a trade that begins there, too.
    charged = np.where(turnover > 0, prices.funding[filled, 1] / prices.opens[filled], 0)
    rewards = held - costs.leverage * (costs.per_order * orders + sides * (drift + charged))
    if function is None:
        return rewards

    steps = len(market.steps)
    columns = {name: values[market.steps] for name, values in market.columns.items()}
    for before, action in np.ndindex(rewards.shape[:2]):
        side = np.repeat(sides[action], steps)
        turned = np.repeat(turnover[before, action], steps)
        shaped = lone_rewards(function, rewards[before, action], side, turned, columns)
        rewards[before, action] = checked(shaped, (steps,))
    return rewards


def relative_volatility(market: Market) -> NDArray:
    """Return the volatility before each step, over the market's usual one: (steps,)."""
    squares = np.square(candle_returns(market.prices.opens)[market.steps])
    usual = squares.mean() or 1.0
    earlier = Series(np.append(1.0, squares[:-1] / usual))
    variance = earlier.ewm(halflife=RECENT, adjust=False).mean().to_numpy()
    return np.maximum(np.sqrt(variance), _FLOOR)


def _held_without_fees(market: Market) -> tuple[NDArray, NDArray]:
    """Return the log return of a trade of one candle, and whether it is forced out.

    Both are (actions, steps).
    """
    candles = candle_records(market.prices)
    # What is due at a candle's very open has been paid by the candle before.
    candles["paid_before"] = candles["paid_through"]
    # An ROI table and a trailing stop mean nothing to a trade that is new on every candle.
    terms = terms_record(replace(market.costs, fee=0.0, slippage=0.0, exits=None), sized=False)
    worth = np.ones((market.actions, len(market.steps)))
    forced = np.zeros(worth.shape, bool)
    _hold_each_candle(market.steps, candles, terms, worth, forced)
    return np.log(worth, out=worth), forced


@exact_kernel
def _hold_each_candle(
    steps: NDArray, candles: NDArray, terms_by_market: NDArray, worth: NDArray, forced: NDArray
) -> None:
    """Fill `worth` and `forced` for each action but flat, with a new trade on each step."""
    terms = terms_by_market[0]
    trades = np.zeros(1, TRADE)
    trade = trades[0]
    for action in range(1, len(worth)):
        for step in range(len(steps)):
            candle = steps[step] + 1
            trade.side = 0.0
            fill(trade, EXPOSURE[action], candles[candle], terms)
            hold(trade, candles[candle], candles[candle + 1], terms, False)
            worth[action, step] = worth_of(profit_ratio(trade, terms, False))
            forced[action, step] = trade.forced > 0
