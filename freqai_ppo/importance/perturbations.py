"""What stands in for a feature while its importance is measured."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

# From a group's values, (rows, columns), to what stands in for them.
Perturbation = Callable[[NDArray, np.random.Generator], NDArray]

_LEAST = 0.1  # of the rows: after a shorter shift, a slow series still fits


def circular_shift(values: NDArray, rng: np.random.Generator) -> NDArray:
    """Roll the rows by a random share of their number.

    That keeps the series' rhythm, where a shuffle makes a policy churn and fees pass for value.
    """
    return np.roll(values, round(len(values) * rng.uniform(_LEAST, 1 - _LEAST)), axis=0)


def block_shuffle(values: NDArray, rng: np.random.Generator) -> NDArray:
    """Shuffle blocks of consecutive rows, each about the square root of their number long."""
    blocks = np.array_split(values, max(round(len(values) ** 0.5), 1))
    return np.concatenate([blocks[index] for index in rng.permutation(len(blocks))])


def shuffle(values: NDArray, rng: np.random.Generator) -> NDArray:
    """Shuffle the rows one by one."""
    return rng.permutation(values)


BY_NAME = {kind.__name__: kind for kind in (circular_shift, block_shuffle, shuffle)}


def shifts(rows: int, earlier: int, repeats: int, seed: int) -> list[Perturbation]:
    """Return evenly spread shifts of this many rows, whose results leave out the `earlier` ones.

    With no earlier rows, the shifts are circular. With some, they are lags into them: a circular
    shift shows the policy later prices, and over many windows that passes for value.
    """
    shares = (np.arange(repeats) + np.random.default_rng(seed).random(repeats)) / repeats
    if earlier:
        lags = [max(round(earlier * (_LEAST + (1 - _LEAST) * share)), 1) for share in shares]
    else:
        lags = [round(rows * (_LEAST + (1 - 2 * _LEAST) * share)) for share in shares]
    return [partial(_shifted, lag, earlier) for lag in lags]


def _shifted(lag: int, earlier: int, values: NDArray, _: np.random.Generator) -> NDArray:
    """Return for each row the one `lag` before it: an earlier row, or else from round the end."""
    if earlier:
        return values[earlier - lag : -lag]
    return np.concatenate([values[-lag:], values[:-lag]])
