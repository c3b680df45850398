"""Action tables of a policy without sizing, for checkpoints and importance, which need very many.

They may round otherwise than `MlpPolicy`, which alone decides what is traded.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.policy import MlpPolicy, summands_of
from freqai_ppo.compiling import kernel
from freqai_ppo.kernels.network import CHUNK, Network, chunk_of, forward, network_of
from freqai_ppo.kernels.products import product
from freqai_ppo.kernels.rows import Rows
from freqai_ppo.market.candles import Inputs
from freqai_ppo.market.table import FLAT, LONG, SHORT, Table, settle

_CANDLES_AT_ONCE = 4000  # whose scaled inputs are held
_NO_BASE = np.zeros((0, 0), np.float32)
# A candle's code has two bits for the action from each position. By code, the settled actions:
_SETTLED = np.ascontiguousarray(settle(np.arange(64)[:, None] >> [0, 2, 4] & 3).T)  # (3, codes)


class CompiledPolicy:
    """`MlpPolicy.table` and `MlpPolicy.with_changes`, in compiled loops."""

    def __init__(self, policy: MlpPolicy) -> None:
        self._used = np.flatnonzero(policy.weights[0][: -policy.actions].any(axis=1))
        self._summands = [
            _Summand(
                network_of(each.weights, each.biases, self._used),
                each.weights[0][: -policy.actions],
            )
            for each in summands_of(policy)
        ]

    def table(self, inputs: Inputs) -> Table:
        """Return the settled action table. Only the features that have any weight are read."""
        candles = np.arange(len(inputs.usable))
        rows = Rows([inputs], [candles])
        table = np.empty((len(candles), 3), np.int8, "F")
        for first in range(0, len(candles), _CANDLES_AT_ONCE):
            part = slice(first, first + _CANDLES_AT_ONCE)
            seen = rows.take(candles[part], self._used)
            logits = [each.logits(self._used, seen, _NO_BASE) for each in self._summands]
            table[part] = _table(logits, inputs.usable[part])
        return table

    def with_changes(self, inputs: Inputs) -> Callable[[NDArray, NDArray], Table]:
        """Return a function from columns and what is added to their values, to the table.

        A few columns change the first layer by a low rank, so that layer is computed once. A member
        of a mean that has no weight on those columns is not run again.
        """
        candles = len(inputs.usable)
        lags = range(inputs.width)
        bases = [each.first_layer(inputs) for each in self._summands]
        no_features = np.zeros(0, int)
        unchanged = [
            each.logits(no_features, np.zeros((0, candles)), base)
            for each, base in zip(self._summands, bases, strict=True)
        ]

        def table(columns: NDArray, moved: NDArray) -> Table:
            changes = np.vstack([moved[lag : lag + candles].T for lag in lags])
            features = np.concatenate([columns + lag * inputs.columns for lag in lags])
            logits = [
                each.logits(features, changes, base) if each.weights[features].any() else before
                for each, base, before in zip(self._summands, bases, unchanged, strict=True)
            ]
            return _table(logits, inputs.usable)

        return table


class _Summand(NamedTuple):
    """One of the networks whose logits add up to a policy's."""

    network: Network
    weights: NDArray  # of its first layer: (features, units)

    def first_layer(self, inputs: Inputs) -> NDArray:
        """Return the features' part of its first layer: (units, candles)."""
        candles = len(inputs.usable)
        base = np.zeros((self.weights.shape[1], candles), np.float32)
        for lag, weights in enumerate(np.split(self.weights, inputs.width)):
            base += weights.T @ inputs.values[lag : lag + candles].T
        return base

    def logits(self, features: NDArray, values: NDArray, base: NDArray) -> NDArray:
        """Return `_logits` for the (features, candles) values of these features."""
        weights = np.ascontiguousarray(self.weights[features].T, np.float32)
        return _logits(self.network, weights, np.ascontiguousarray(values, np.float32), base)


def _table(logits: Sequence[NDArray], usable: NDArray) -> Table:
    """Return the settled table of the likeliest actions, by the sum of these logits."""
    codes = _action_codes(sum(logits[1:], logits[0]))
    return _SETTLED.take(codes * usable, axis=1).T


@kernel
def _logits(network: Network, weights: NDArray, inputs: NDArray, base: NDArray) -> NDArray:
    """Return a network's outputs: (actions, positions, candles).

    The features' part of its first layer is `weights @ inputs`, plus `base` unless that is empty.
    """
    candles = inputs.shape[1]
    logits = np.empty((network.positions, network.positions, candles), np.float32)
    for first in range(0, candles, CHUNK):
        rows = min(CHUNK, candles - first)
        shared = product(weights, chunk_of(inputs, first, rows))
        for unit in range(len(base)):
            unchanged = base[unit, first:]
            for row in range(rows):
                shared[unit, row] += unchanged[row]
        outputs = forward(network, shared, np.int64(FLAT))[-1]
        for action in range(len(outputs)):
            for position in range(network.positions):
                source = outputs[action, position * rows :]
                target = logits[action, position, first:]
                for row in range(rows):
                    target[row] = source[row]
    return logits


@kernel
def _action_codes(logits: NDArray) -> NDArray:
    """Return each candle's code for the likeliest actions."""
    _, positions, candles = logits.shape
    codes = np.zeros(candles, np.uint8)
    for position in range(positions):
        flat = logits[FLAT, position]
        long = logits[LONG, position]
        short = logits[-1, position]  # without shorts it is `long`, and cannot win
        for candle in range(candles):
            action = LONG if long[candle] > flat[candle] else FLAT
            action = SHORT if short[candle] > max(flat[candle], long[candle]) else action
            codes[candle] += action << 2 * position
    return codes
