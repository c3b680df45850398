"""Reading a network's inputs from the unscaled features, so that no scaled copy is needed."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.compiling import kernel
from freqai_ppo.data.scaling import CLIP, Deferred
from freqai_ppo.kernels.lanes import value_at
from freqai_ppo.kernels.tiles import BLOCK, TILE, aligned, rounded
from freqai_ppo.market.candles import Inputs


class Rows:
    """Of inputs with one scaling. Their candles are numbered through all of them in turn."""

    def __init__(self, each: Sequence[Inputs], candles: Sequence[NDArray]) -> None:
        arrays = (own.features if isinstance(own, Deferred) else own.values for own in each)
        self._arrays = [np.ascontiguousarray(own, np.float32) for own in arrays]  # kept alive
        parts = zip(self._arrays, candles, strict=True)
        self._addresses = np.concatenate(
            [own.ctypes.data + own.shape[1] * own.itemsize * np.int64(at) for own, at in parts]
        )
        first = each[0]
        self._mean, self._gain, self._clip = np.zeros(first.size), np.ones(first.size), np.inf
        if isinstance(first, Deferred):
            own = first.scaling.mean, first.scaling.gain
            self._mean[:], self._gain[:] = np.tile(own, first.width)
            self._clip = CLIP

    def take(self, rows: NDArray | slice, columns: NDArray) -> NDArray:
        """As in `Inputs.stacked`. Zeros follow, for a tile of rows and up to a block of columns."""
        addresses = self._addresses[rows]
        found = aligned((len(addresses) + TILE, rounded(len(columns), BLOCK)))
        _gather(addresses, columns, self._mean[columns], self._gain[columns], self._clip, found)
        return found


@kernel
def _gather(
    rows: NDArray, columns: NDArray, mean: NDArray, gain: NDArray, clip: float, out: NDArray
) -> None:
    """A column past a row's end is one of the rows that follow."""
    for first in range(0, len(rows), TILE):
        for row in range(first, min(first + TILE, len(rows))):
            own = np.uint64(row)
            for at in range(len(columns)):
                out[own, at] = value_at(rows[own], columns[at])
        # Apart, so that several rows are on their way from memory, and this loop has vectors.
        for row in range(first, min(first + TILE, len(rows))):
            own = np.uint64(row)
            for at in range(len(columns)):
                out[own, at] = min(max((out[own, at] - mean[at]) * gain[at], -clip), clip)
