"""What a user's own reward sees, and three such rewards."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Step:
    """What a reward is given: one step of many episodes, with an entry for each in every array."""

    log_return: NDArray  # the built-in reward: after fees, slippage, funding and stops
    position: NDArray  # held over the step: 1 long, -1 short, 0 flat; with sizing, the exposure
    turnover: NDArray  # the change of position: 1 for an entry or an exit, 2 for a reversal
    duration: NDArray  # candles that the position has been held, this one included; 0 if flat
    columns: Mapping[str, NDArray]  # the model's `reward_columns`, on the candle that decided
    memory: dict[str, Any]  # a dict for the reward's own use, kept from one step to the next


Reward = Callable[[Step], NDArray]


def checked(rewards: Any, shape: tuple[int, ...]) -> NDArray:
    """Return a user's rewards as floats, or refuse them if they are misshapen or not finite."""
    values = np.asarray(rewards, float)
    if values.shape != shape:
        raise ValueError(
            f"The reward has the shape {values.shape}. It must be {shape}, like step.log_return."
        )
    if not np.isfinite(values).all():
        raise ValueError(
            "The reward is NaN or infinite. Look for a division by zero, or for NaN in its columns."
        )
    return values


def holding_cost(per_candle: float = 0.00005) -> Reward:
    """Return a reward that charges rent on an open position, for each candle."""

    def reward(step: Step) -> NDArray:
        return step.log_return - per_candle * np.abs(step.position)

    return reward


def drawdown_penalty(weight: float = 0.2) -> Reward:
    """Return a reward in which a loss that deepens a drawdown counts `1 + weight` times."""

    def reward(step: Step) -> NDArray:
        depth = np.maximum(step.memory.get("depth", 0.0) - step.log_return, 0)
        deepest = np.where(depth > 0, step.memory.get("deepest", 0.0), 0.0)
        step.memory.update(depth=depth, deepest=np.maximum(deepest, depth))
        return step.log_return - weight * np.maximum(depth - deepest, 0)

    return reward


def differential_sharpe(rate: float = 0.01) -> Reward:
    """Return a reward of what each step adds to a moving Sharpe ratio.

    `rate` is how quickly that ratio forgets. The formula is by Moody and Saffell (1998).
    """

    def reward(step: Step) -> NDArray:
        earned = step.log_return
        mean = step.memory.get("mean", 0.0)
        square = step.memory.get("square", np.square(earned).mean())
        step.memory["mean"] = mean + rate * (earned - mean)
        step.memory["square"] = square + rate * (earned**2 - square)
        # The floor keeps a long time flat from making the next step's reward enormous.
        variance = np.maximum(square - mean**2, 1e-6)
        return (variance * (earned - mean) - 0.5 * mean * (earned**2 - square)) / variance**1.5

    return reward
