"""A three-action policy's tables, for checkpoints and importance, which need very many.

They round otherwise than `MlpPolicy`, which alone decides what is traded.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.compiling import kernel
from freqai_ppo.kernels.lanes import WIDTH, add, load, store
from freqai_ppo.kernels.rows import Rows
from freqai_ppo.kernels.tiles import (
    BLOCK,
    TILE,
    Layers,
    aligned,
    forward,
    laid_out,
    shared_layer,
    workspace,
)
from freqai_ppo.market.candles import Inputs
from freqai_ppo.market.table import FLAT, LONG, SHORT, Table, settle

_CHUNK = 4096  # candles whose inputs are held at once
_NOTHING = np.zeros((0, 0), np.float32)
# By a candle's code, which has two bits for the action from each position
_SETTLED = np.ascontiguousarray(settle(np.arange(64)[:, None] >> [0, 2, 4] & 3).T)


class CompiledPolicy:
    """The methods are as `MlpPolicy`'s."""

    def __init__(self, policy: MlpPolicy) -> None:
        self._actions, (first, *later) = policy.actions, policy.weights
        self._features = first[: -policy.actions]
        self._used = np.flatnonzero(self._features.any(axis=1))
        first = np.vstack([self._features[self._used], first[-policy.actions :]])
        self._layers = laid_out([first, *later], policy.biases, policy.actions)[0]

    def table(self, inputs: Inputs) -> Table:
        candles = len(inputs.usable)
        rows, found = Rows([inputs], [np.arange(candles)]), np.empty((candles, 3), np.int8, "F")
        for part in (np.s_[first : first + _CHUNK] for first in range(0, candles, _CHUNK)):
            seen = rows.take(part, self._used)
            found[part] = self._chosen(self._layers, _NOTHING, seen, inputs.usable[part])
        return found

    def with_changes(self, inputs: Inputs) -> Callable[[NDArray, NDArray], Table]:
        candles, units = len(inputs.usable), self._features.shape[1]
        by_column = np.zeros(
            (inputs.width, inputs.columns, self._layers.first.shape[1]), np.float32
        )
        by_column[..., :units] = self._features.reshape(*by_column.shape[:2], units)
        first = aligned((candles + TILE, by_column.shape[2]))
        np.matmul(inputs.values[:candles], by_column[0], out=first[:candles])
        for lag in range(1, inputs.width):
            first[:candles] += inputs.values[lag : lag + candles] @ by_column[lag]

        def table(columns: NDArray, moved: NDArray) -> Table:
            change = np.zeros((candles + TILE, inputs.width, len(columns)), np.float32)
            for lag in range(inputs.width):
                change[:candles, lag] = moved[lag : lag + candles]
            weights = by_column.take(columns, axis=1).reshape(-1, first.shape[1])
            layers = self._layers._replace(first=weights)
            stacked = change.reshape(len(change), len(weights))
            return self._chosen(layers, first, stacked, inputs.usable)

        return table

    def _chosen(self, layers: Layers, base: NDArray, inputs: NDArray, usable: NDArray) -> Table:
        codes = np.zeros(len(inputs), np.uint8)
        _choose(layers, workspace(layers), base, inputs, self._actions, codes)
        return _SETTLED.take(codes[:-TILE] * usable, axis=1).T


@kernel
def _choose(
    layers: Layers, work: NDArray, base: NDArray, inputs: NDArray, actions: int, codes: NDArray
) -> None:
    """`base`, unless it is empty, is added to the first layer. All arrays end in a spare tile."""
    logits, shared = np.empty((BLOCK, TILE), np.float32), work[-2]
    logits[SHORT] = -np.inf
    for first in range(0, len(inputs) - TILE, TILE):
        shared_layer(layers, inputs[first:], work)
        for at in range(0, shared.size if len(base) else 0, WIDTH):
            store(shared, at, add(load(shared, at), load(base, first * base.shape[1] + at)))
        for position in range(actions):
            forward(layers, position, work, logits, actions)
            for row in range(TILE):
                flat, long, short = logits[FLAT, row], logits[LONG, row], logits[SHORT, row]
                best = SHORT if short > max(flat, long) else LONG if long > flat else FLAT
                codes[np.uint64(first + row)] += best << 2 * position
