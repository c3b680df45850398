"""LightGBM's trees as plain arrays, so that an agent's file holds nothing that is run or parsed."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.compiling import exact_kernel

SPLITS = 7  # in each tree, which so has up to eight leaves
_CHUNK = 512  # candles, whose features stay in the processor's cache for all trees


@dataclass(frozen=True)
class Trees:
    """Small decision trees whose leaves add up to a forecast.

    Each split asks whether one column lies above `lows`, and at or below `highs`. A tree's answers
    are the bits of one number, by which its leaf is looked up.
    """

    columns: NDArray  # (trees, SPLITS), int64
    lows: NDArray  # (trees, SPLITS), in the feature's own unit
    highs: NDArray
    leaves: NDArray  # (trees, 2 ** SPLITS)

    def forecast(self, readings: NDArray) -> NDArray:
        """Return the sum of the trees on each candle. `readings` is (columns, candles)."""
        readings = np.require(readings, float, ["C", "W"])
        return _forecast(self.columns, self.lows, self.highs, self.leaves, readings)

    def using(self, columns: NDArray) -> "Trees":
        """Return the trees that read any of these columns."""
        chosen = np.isin(self.columns, columns).any(axis=1)
        return Trees(*(array[chosen] for array in vars(self).values()))

    def only(self, columns: NDArray) -> Self:
        """Return the same trees, for readings that have these rising columns alone."""
        return replace(self, columns=np.searchsorted(columns, self.columns))


@exact_kernel
def _forecast(
    columns: NDArray, lows: NDArray, highs: NDArray, leaves: NDArray, readings: NDArray
) -> NDArray:
    candles = readings.shape[1]
    sums = np.zeros(candles)
    for first in range(0, candles, _CHUNK):
        chunk_sums = sums[first : first + _CHUNK]
        answers = np.empty(len(chunk_sums), np.int64)
        for tree in range(len(columns)):
            answers[:] = 0
            for split in range(SPLITS):
                values = readings[columns[tree, split], first:]
                low = lows[tree, split]
                high = highs[tree, split]
                for row in range(len(answers)):
                    answers[row] |= ((low < values[row]) & (values[row] <= high)) << split
            for row in range(len(answers)):
                chunk_sums[row] += leaves[tree, answers[row]]
    return sums
