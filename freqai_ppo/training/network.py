"""A trained policy in NumPy, so that scoring and trading need no torch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from freqai_ppo.market.candles import Inputs
from freqai_ppo.market.table import FLAT, Table, settle


@dataclass(frozen=True)
class Network:
    """Dense layers with ReLU between them. The first takes stacked features, then the position."""

    weights: tuple[NDArray, ...]  # each (inputs, outputs), float32
    biases: tuple[NDArray, ...]  # each (outputs,)

    @property
    def actions(self) -> int:
        return len(self.biases[-1])

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.weights + self.biases)

    def table(self, inputs: Inputs) -> Table:
        return self.decide(inputs)[0]

    def decide(self, inputs: Inputs) -> tuple[Table, NDArray]:
        """The action table, and the probability that the policy gives to its action if flat."""
        logits = self._logits(self._first_layer(inputs))
        table = _table(logits, inputs.usable)
        odds = np.exp(logits[FLAT] - logits[FLAT].max(axis=0))
        chosen = odds[table[:, FLAT], np.arange(len(table))]
        return table, inputs.usable * chosen / odds.sum(axis=0)

    def with_column(self, inputs: Inputs) -> Callable[[int, NDArray], Table]:
        """A function from a column's index and other values for it, to the table that results.

        One column changes the first layer by a low rank, so that layer is computed once.
        """
        first = self._first_layer(inputs)
        unchanged = self.table(inputs)
        by_column = self._feature_weights(inputs.width)

        def table(column: int, values: NDArray) -> Table:
            weights = by_column[:, column]
            if not weights.any():
                return unchanged
            change = sliding_window_view(values - inputs.values[:, column], inputs.width)
            return _table(self._logits(first + np.dot(weights.T, change.T)), inputs.usable)

        return table

    def behind(self, components: NDArray, width: int) -> "Network":
        """The same policy, with a projection of its features folded into the first layer."""
        features = np.concatenate(components @ self._feature_weights(width))
        first = np.concatenate([features, self.weights[0][-self.actions :]])
        return Network((first, *self.weights[1:]), self.biases)

    def _feature_weights(self, width: int) -> NDArray:  # (width, columns, units)
        return self.weights[0][: -self.actions].reshape(width, -1, len(self.biases[0]))

    def _first_layer(self, inputs: Inputs) -> NDArray:  # (units, candles), without the position
        candles = len(inputs.usable)
        first = np.repeat(self.biases[0][:, None], candles, axis=1)
        for lag, weights in enumerate(self._feature_weights(inputs.width)):
            first += weights.T @ inputs.values[lag : lag + candles].T
        return first

    def _logits(self, first: NDArray) -> NDArray:  # (positions, actions, candles)
        logits = []
        for position_weights in self.weights[0][-self.actions :]:
            layer = first + position_weights[:, None]
            for weights, bias in zip(self.weights[1:], self.biases[1:], strict=True):
                layer = weights.T @ np.maximum(layer, 0, out=layer)
                layer += bias[:, None]
            logits.append(layer)
        return np.stack(logits)


def _table(logits: NDArray, usable: NDArray) -> Table:
    table = np.zeros((len(usable), 3), np.int8)
    table[:, : len(logits)] = logits.argmax(axis=1).T
    table[~usable] = FLAT
    return settle(table)
