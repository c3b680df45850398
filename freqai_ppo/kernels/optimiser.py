"""What follows each batch's gradient. In NumPy, the calls would take longer than the sums."""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from freqai_ppo.compiling import kernel

BETAS, EPSILON = (0.9, 0.999), 1e-5  # as in SB3's Adam
_FORGETTING = float32(1 - BETAS[0]), float32(1 - BETAS[1])


@kernel
def adam_step(state: NDArray, steps: int, rate: float, max_norm: float) -> None:
    """`state` holds the values, their gradient, and its two moments. The gradient is clipped."""
    squares = float32(0)
    for at in range(state.shape[1]):
        squares += state[1, at] * state[1, at]
    gain = float32(min(max_norm / (np.sqrt(squares) + 1e-6), 1.0))
    step, unbiased = float32(rate / (1 - BETAS[0] ** steps)), float32(1 / (1 - BETAS[1] ** steps))
    for at in range(state.shape[1]):
        gradient = gain * state[1, at]
        mean = state[2, at] + _FORGETTING[0] * (gradient - state[2, at])
        # A dead unit's mean decays into denormal numbers, which are very slow.
        state[2, at] = float32(0) if abs(mean) < float32(1e-25) else mean
        state[3, at] = square = state[3, at] + _FORGETTING[1] * (gradient * gradient - state[3, at])
        state[0, at] -= step * mean / (np.sqrt(square * unbiased) + float32(EPSILON))


@kernel
def shrink(actor: NDArray, critic: NDArray, features: int, step: float, relief: float) -> None:
    """The group lasso's proximal step, on the first columns of two (units, inputs) matrices."""
    lengths, spared = np.empty(features, np.float32), np.empty(features, np.float32)
    for network, weights in enumerate((actor, critic)):
        for column in range(features):
            lengths[column] = 0
        for unit in range(len(weights)):
            for column in range(features):
                lengths[column] += weights[unit, column] * weights[unit, column]
        longest = float32(1e-30)
        for column in range(features):
            lengths[column] = np.sqrt(lengths[column])
            longest = max(longest, lengths[column])
        for column in range(features):
            if network == 0:
                spared[column] = relief * lengths[column] / longest
            threshold = step * np.sqrt(len(weights)) * (1 - spared[column])
            lengths[column] = 0 if lengths[column] <= threshold else 1 - threshold / lengths[column]
        for unit in range(len(weights)):
            for column in range(features):
                weights[unit, column] *= lengths[column]


@kernel
def move(source: NDArray, sources: NDArray, target: NDArray, targets: NDArray) -> None:
    """target[targets] = source[sources]"""
    for at in range(len(sources)):
        target[targets[at]] = source[sources[at]]
