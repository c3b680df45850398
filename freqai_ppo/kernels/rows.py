"""Reading a network's inputs from the unscaled features, so that no scaled copy is needed."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.compiling import kernel
from freqai_ppo.data.scaling import CLIP, Deferred
from freqai_ppo.market.candles import Inputs


class Rows:
    """Chosen candles of several pairs with one scaling, numbered through all pairs in turn."""

    def __init__(self, each: Sequence[Inputs], candles: Sequence[NDArray]) -> None:
        first = each[0]
        self._features = [_flat_features(inputs) for inputs in each]
        self._ends = np.cumsum([len(chosen) for chosen in candles])  # of each pair's rows
        # (rows,): where each begins in its pair's flat features
        self._offsets = np.concatenate(candles, dtype=np.int64) * first.columns
        if isinstance(first, Deferred):
            self._mean = np.tile(first.scaling.mean, first.width).astype(float)
            self._gain = np.tile(first.scaling.gain, first.width).astype(float)
            self._clip = CLIP
        else:  # they are scaled already
            self._mean = np.zeros(first.size)
            self._gain = np.ones(first.size)
            self._clip = np.inf

    def take(self, rows: NDArray, columns: NDArray) -> NDArray:
        """Return these columns of `Inputs.stacked` on these rows, as (columns, rows)."""
        taken = np.empty((len(columns), len(rows)), np.float32)
        offsets = self._offsets[rows]
        pairs = np.searchsorted(self._ends, rows, side="right")
        for pair, features in enumerate(self._features):
            _gather(features, offsets, np.flatnonzero(pairs == pair), columns, taken)
        _standardise(taken, self._mean[columns], self._gain[columns], self._clip)
        return taken


def _flat_features(inputs: Inputs) -> NDArray:
    """Return a pair's rows end to end, so that a candle's `width` rows are one run of values."""
    values = inputs.features if isinstance(inputs, Deferred) else inputs.values
    flat = np.ascontiguousarray(values, np.float32).reshape(-1)
    flat.flags.writeable = False  # as a mapped file is. To Numba, that is part of the type.
    return flat


@kernel
def _gather(
    features: NDArray, offsets: NDArray, places: NDArray, columns: NDArray, taken: NDArray
) -> None:
    """Fill those places of `taken` whose rows belong to the pair of these features."""
    for place in places:
        row = features[offsets[place] :]
        for index in range(len(columns)):
            # Unsigned, so that Numba need not test for an index that counts from the end.
            taken[index, np.uint64(place)] = row[np.uint64(columns[index])]


@kernel
def _standardise(values: NDArray, mean: NDArray, gain: NDArray, clip: float) -> None:
    """Scale and clip (columns, rows) in place, as `Scaling.standardised` does."""
    for column in range(len(values)):
        for row in range(values.shape[1]):
            scaled = (values[column, row] - mean[column]) * gain[column]
            values[column, row] = min(max(scaled, -clip), clip)
