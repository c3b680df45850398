"""What follows each batch's gradient: Adam's step, and the group lasso's."""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from freqai_ppo.compiling import inner, kernel

# As in SB3's Adam
BETAS = (0.9, 0.999)
EPSILON = 1e-5

_MEAN_RATE = float32(1 - BETAS[0])
_SQUARE_RATE = float32(1 - BETAS[1])
_TINY = float32(1e-25)


@kernel
def adam_step(
    values: NDArray,
    gradient: NDArray,
    means: NDArray,
    squares: NDArray,
    steps: int,
    rate: float,
    max_norm: float,
) -> None:
    """Move the values by one step of Adam, with the gradient's length clipped to `max_norm`.

    `means` and `squares` are the gradient's two moments, and `steps` counts this step too.
    """
    squared_norm = float32(0)
    for index in range(len(values)):
        squared_norm += gradient[index] * gradient[index]
    clipping = float32(min(max_norm / (np.sqrt(squared_norm) + 1e-6), 1.0))
    step = float32(rate / (1 - BETAS[0] ** steps))
    square_correction = float32(1 / (1 - BETAS[1] ** steps))
    for index in range(len(values)):
        clipped = clipping * gradient[index]
        mean = means[index] + _MEAN_RATE * (clipped - means[index])
        square = squares[index] + _SQUARE_RATE * (clipped * clipped - squares[index])
        # A dead unit's mean would decay into denormal numbers, which are very slow.
        means[index] = float32(0) if abs(mean) < _TINY else mean
        squares[index] = square
        values[index] -= step * mean / (np.sqrt(square * square_correction) + float32(EPSILON))


@kernel
def shrink(actor: NDArray, critic: NDArray, features: int, step: float, relief: float) -> None:
    """Shorten the first `features` columns of two (units, inputs) matrices, or zero them.

    A column loses `step` times the root of the units. The actor's longest column is spared the
    share `relief` of that, in both matrices, and the others in proportion to their length.
    """
    factors = np.empty(features, np.float32)
    actor_lengths = _column_lengths(actor, features)
    longest = float32(1e-30)
    for length in actor_lengths:
        longest = max(longest, length)
    for weights in (actor, critic):
        lengths = _column_lengths(weights, features)
        for column in range(features):
            spared = relief * actor_lengths[column] / longest
            loss = step * np.sqrt(len(weights)) * (1 - spared)
            factors[column] = 0 if lengths[column] <= loss else 1 - loss / lengths[column]
        for unit in range(len(weights)):
            for column in range(features):
                weights[unit, column] *= factors[column]


@inner
def _column_lengths(weights: NDArray, columns: int) -> NDArray:
    """Return the Euclidean lengths of the first columns."""
    lengths = np.zeros(columns, np.float32)
    for unit in range(len(weights)):
        for column in range(columns):
            lengths[column] += weights[unit, column] * weights[unit, column]
    for column in range(columns):
        lengths[column] = np.sqrt(lengths[column])
    return lengths
