"""Whether features fit in float32, or vary too little beside their level to survive it."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

_LEAST_STEPS = 256  # of float32, that a column's usual deviation must span
_SAMPLE = 256  # rows, on which columns are picked for a closer look


def needs_float64(rounded: NDArray, exact_column: Callable[[int], NDArray]) -> bool:
    """Tell whether rounding to float32 has blurred a column, as it does to 1e9 plus an RSI.

    `rounded` is (rows, columns) in float32. `exact_column` reads one of its columns in float64.
    """
    sample = rounded[:: max(len(rounded) // _SAMPLE, 1)]
    sample = sample[np.isfinite(sample).all(axis=1)].astype(float)
    if not len(sample):
        return False
    levels = np.median(sample, axis=0)
    deviations = np.median(np.abs(sample - levels), axis=0)
    suspects = np.flatnonzero(deviations < 2 * _least_deviation(levels))
    return any(_is_blurred(exact_column(int(column))) for column in suspects)


def rounding_noise(level: NDArray | np.floating) -> NDArray:
    """Return the deviation that float64 arithmetic can leave on a constant of this level.

    Ratios get more room: a rolling correlation that should be 1 loses several more digits.
    """
    size = np.abs(level)
    return np.maximum(1e-13 * size, 1e-8 * np.minimum(size, 1))


def _is_blurred(values: NDArray) -> bool:
    """Tell whether a column's usual deviation spans too few steps of float32."""
    values = values[np.isfinite(values)]
    level = np.median(values)
    deviations = np.abs(values - level)
    deviations = deviations[deviations > rounding_noise(level)]
    return bool(len(deviations) and np.median(deviations) < _least_deviation(level))


def _least_deviation(level: NDArray | np.floating) -> NDArray:
    """Return the smallest deviation that float32 keeps well enough at this level."""
    return _LEAST_STEPS * np.finfo(np.float32).eps * np.abs(level)
