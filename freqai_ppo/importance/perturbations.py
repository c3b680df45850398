"""Ways to take a feature out of step with the candles."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

# From a group's values, (rows, columns), to what stands in for them.
Perturbation = Callable[[NDArray, np.random.Generator], NDArray]

_LEAST = 0.1  # of the rows: after a shorter shift, a slow series still fits


def circular_shift(values: NDArray, rng: np.random.Generator) -> NDArray:
    """It keeps the series' rhythm, where a shuffle makes a policy churn and fees pass for value."""
    return np.roll(values, round(len(values) * rng.uniform(_LEAST, 1 - _LEAST)), axis=0)


def block_shuffle(values: NDArray, rng: np.random.Generator) -> NDArray:
    blocks = np.array_split(values, max(round(len(values) ** 0.5), 1))
    return np.concatenate([blocks[index] for index in rng.permutation(len(blocks))])


def shuffle(values: NDArray, rng: np.random.Generator) -> NDArray:
    return rng.permutation(values)


BY_NAME: dict[str, Perturbation] = {
    "circular_shift": circular_shift,
    "block_shuffle": block_shuffle,
    "shuffle": shuffle,
}


def shifted_rows(complete: NDArray, past: int, repeats: int, seed: int) -> list[NDArray]:
    """For each repeat, the row that stands in for each row after the first `past`.

    With no past, that is a circular shift. With one, it is a lag into it: a circular shift shows
    the policy later prices, and over many windows that passes for value.
    """
    shares = (np.arange(repeats) + np.random.default_rng(seed).random(repeats)) / repeats
    rows = np.flatnonzero(complete)
    earlier = int(complete[:past].sum())
    orders = []
    for share in shares:
        order = np.arange(len(complete))
        if earlier:
            lag = max(round(earlier * (_LEAST + (1 - _LEAST) * share)), 1)
        else:
            lag = round(len(rows) * (_LEAST + (1 - 2 * _LEAST) * share))
        order[rows] = np.roll(rows, lag)
        orders.append(order[past:])
    return orders
