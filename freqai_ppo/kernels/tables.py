"""Action tables of a policy without sizing, for checkpoints and importance, which need very many.

They may round otherwise than `MlpPolicy`, which alone decides what is traded.
"""

from collections.abc import Callable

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
        self._weights = policy.weights[0][: -policy.actions]  # (features, units)
        used = np.flatnonzero(self._weights.any(axis=1))
        networks = [network_of(each.weights, each.biases, used) for each in summands_of(policy)]
        self._network = networks[0]  # the others differ only in their parameters
        self._parameters = np.stack([network.parameters for network in networks])

    def table(self, inputs: Inputs) -> Table:
        """Return the settled action table. Only the features that have any weight are read."""
        candles = np.arange(len(inputs.usable))
        rows = Rows([inputs], [candles])
        used = self._network.features
        table = np.empty((len(candles), 3), np.int8, "F")
        for first in range(0, len(candles), _CANDLES_AT_ONCE):
            part = slice(first, first + _CANDLES_AT_ONCE)
            seen = rows.take(candles[part], used)
            table[part] = self._table(self._weights[used], seen, _NO_BASE, inputs.usable[part])
        return table

    def with_changes(self, inputs: Inputs) -> Callable[[NDArray, NDArray], Table]:
        """Return a function from columns and what is added to their values, to the table.

        A few columns change the first layer by a low rank, so that layer is computed once.
        """
        candles = len(inputs.usable)
        units = self._weights.shape[1]
        by_lag = self._weights.reshape(inputs.width, inputs.columns, units)
        base = np.zeros((units, candles), np.float32)
        for lag, weights in enumerate(by_lag):
            base += weights.T @ inputs.values[lag : lag + candles].T

        def table(columns: NDArray, moved: NDArray) -> Table:
            changes = np.vstack([moved[lag : lag + candles].T for lag in range(inputs.width)])
            weights = by_lag[:, columns].reshape(len(changes), units)
            return self._table(weights, changes, base, inputs.usable)

        return table

    def _table(self, weights: NDArray, inputs: NDArray, base: NDArray, usable: NDArray) -> Table:
        """Return the table, from (features, units) weights and (features, candles) inputs."""
        codes = _action_codes(
            self._network,
            self._parameters,
            np.ascontiguousarray(weights.T, np.float32),
            np.ascontiguousarray(inputs, np.float32),
            base,
        )
        return _SETTLED.take(codes * usable, axis=1).T


@kernel
def _action_codes(
    network: Network, parameters: NDArray, weights: NDArray, inputs: NDArray, base: NDArray
) -> NDArray:
    """Return each candle's code for the likeliest actions.

    The logits are the sum of `network`'s with each row of `parameters`. The features' part of
    their first layers is `weights @ inputs`, plus `base` unless that is empty.
    """
    candles = inputs.shape[1]
    codes = np.zeros(candles, np.uint8)
    for first in range(0, candles, CHUNK):
        rows = min(CHUNK, candles - first)
        shared = product(weights, chunk_of(inputs, first, rows))
        for unit in range(len(base)):
            unchanged = base[unit, first:]
            for row in range(rows):
                shared[unit, row] += unchanged[row]
        units = len(shared) // len(parameters)
        logits = forward(network, shared[:units], np.int64(FLAT))[-1]
        for number in range(1, len(parameters)):
            other = Network(parameters[number], network.layout, network.features, network.positions)
            its_units = shared[number * units : (number + 1) * units]
            logits += forward(other, its_units, np.int64(FLAT))[-1]
        chunk_codes = codes[first:]
        for position in range(network.positions):
            flat = logits[FLAT, position * rows :]
            long = logits[LONG, position * rows :]
            short = logits[-1, position * rows :]  # without shorts it is `long`, and cannot win
            for row in range(rows):
                action = LONG if long[row] > flat[row] else FLAT
                action = SHORT if short[row] > max(flat[row], long[row]) else action
                chunk_codes[row] += action << 2 * position
    return codes
