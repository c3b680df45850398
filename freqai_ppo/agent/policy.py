"""A trained policy in NumPy, so that scoring and trading need no torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from freqai_ppo.data.scaling import Scaling
from freqai_ppo.hashing import digest
from freqai_ppo.market.candles import Inputs, observe
from freqai_ppo.market.table import (
    FLAT,
    LONG,
    SHORT,
    Table,
    exposures,
    positions_of,
    settle,
)


@dataclass(frozen=True)
class MlpPolicy:
    """Dense layers with ReLU between them. The first takes stacked features, then the position."""

    weights: tuple[NDArray, ...]  # each (inputs, outputs), float32
    biases: tuple[NDArray, ...]  # each (outputs,)
    levels: int = 0  # steps of size on each side, where positions are sized

    @property
    def actions(self) -> int:
        return len(self.biases[-1])

    @property
    def state_inputs(self) -> int:
        return self.actions

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.weights + self.biases)

    @property
    def key(self) -> str:
        return digest(*self.weights, *self.biases)

    def table(self, inputs: Inputs) -> Table:
        return self._table(self._first_layer(inputs), inputs.usable)

    def decide(self, inputs: Inputs) -> tuple[Table, NDArray]:
        """Its table, and the confidence of each row."""
        first = self._first_layer(inputs)
        table = self._table(first, inputs.usable)
        return table, inputs.usable * self._confidence(first, table)

    def _confidence(self, first: NDArray, table: Table) -> NDArray:
        """The probability that the policy gives to the table's action if flat."""
        logits = self._outputs(first, self._states[FLAT])
        odds = np.exp(logits - logits.max(axis=0))
        return odds[table[:, FLAT], np.arange(len(table))] / odds.sum(axis=0)

    def observations(self, stacked: NDArray, position: NDArray | int) -> NDArray:
        return observe(stacked, position, self.actions)

    def lead(self, outputs: NDArray, held: NDArray, actions: NDArray) -> NDArray:
        """(candles, outputs): the weights that give an action's lead over its rival.

        A change is weighed against staying, a kept trade against flat, and flat against an entry.
        """
        entry = LONG + outputs[:, LONG:].argmax(axis=1)
        rivals = np.where(actions != held, held, np.where(held == FLAT, entry, FLAT))
        each = np.eye(self.actions, dtype=np.float32)
        return each[actions] - each[rivals]

    def with_changes(self, inputs: Inputs) -> Callable[[NDArray, NDArray], Table]:
        """A function from columns and what is added to their values, to the table that results.

        A few columns change the first layer by a low rank, so that layer is computed once.
        """
        first = self._first_layer(inputs)
        by_column = self._feature_weights(inputs.width)
        candles = len(inputs.usable)

        def table(columns: NDArray, moved: NDArray) -> Table:
            layer, change = first, moved.T
            for lag, weights in enumerate(by_column[:, columns]):
                layer = layer + np.dot(weights.T, change[:, lag : lag + candles])
            return self._table(layer, inputs.usable)

        return table

    def active(self, width: int) -> NDArray:
        """The columns that have any weight."""
        return np.flatnonzero(self._feature_weights(width).any(axis=(0, 2)))

    def only(self, columns: NDArray, width: int) -> Self:
        """The same policy, given these columns alone."""
        return self._with_features(self._feature_weights(width)[:, columns])

    def behind(self, components: NDArray, width: int) -> Self:
        """The same policy, with a projection of its features folded into the first layer."""
        return self._with_features(components @ self._feature_weights(width))

    def rescaled(self, old: Scaling, new: Scaling, width: int) -> Self:
        """The same policy, clipping aside, for inputs that are standardised another way."""
        weights = self._feature_weights(width)
        ratio = np.divide(old.gain, new.gain, np.zeros_like(old.gain), where=new.gain > 0)
        bias = self.biases[0] + ((new.mean - old.mean) * old.gain @ weights).sum(axis=0)
        policy = self._with_features((weights * ratio[:, None]).astype(np.float32))
        return replace(policy, biases=(bias.astype(np.float32), *self.biases[1:]))

    @property
    def _states(self) -> NDArray:  # (positions, units), what each adds to the first layer
        return self.weights[0][-self.actions :]

    def _with_features(self, weights: NDArray) -> Self:
        first = np.concatenate([*weights, self.weights[0][-self.state_inputs :]])
        return replace(self, weights=(first, *self.weights[1:]))

    def _feature_weights(self, width: int) -> NDArray:  # (width, columns, units)
        weights = self.weights[0][: -self.state_inputs]
        return weights.reshape(width, len(weights) // width, weights.shape[1])

    def _first_layer(self, inputs: Inputs) -> NDArray:  # (units, candles), without the position
        candles = len(inputs.usable)
        first = np.repeat(self.biases[0][:, None], candles, axis=1)
        for lag, weights in enumerate(self._feature_weights(inputs.width)):
            first += weights.T @ inputs.values[lag : lag + candles].T
        return first

    def _outputs(self, first: NDArray, state: NDArray) -> NDArray:  # (outputs, candles)
        # max(x + b, 0) is max(x, -b) + b, and that b can join the next layer's bias. It saves a
        # pass over each layer.
        layer, bias = first, state
        for weights, own in zip(self.weights[1:], self.biases[1:], strict=True):
            layer, bias = weights.T @ np.maximum(layer, -bias[:, None]), own + bias @ weights
        return layer + bias[:, None]

    def _table(self, first: NDArray, usable: NDArray) -> Table:
        table = np.zeros((3, len(usable)), np.int8)
        for position, state in enumerate(self._states):
            logits = self._outputs(first, state)
            table[position] = logits[LONG] > logits[FLAT]
            if self.actions > SHORT:
                table[position, logits[SHORT] > np.maximum(logits[FLAT], logits[LONG])] = SHORT
        table *= usable
        return settle(table.T)


@dataclass(frozen=True)
class SizedMlpPolicy(MlpPolicy):
    shorts: bool = True
    squashed: bool = True  # by tanh, as with gSDE; else clipped

    @property
    def actions(self) -> int:
        return 3 if self.shorts else 2

    @property
    def state_inputs(self) -> int:
        return 1

    def _confidence(self, first: NDArray, table: Table) -> NDArray:
        """The size of the entry that it would make."""
        return np.abs(exposures(self.levels)[table[:, FLAT]])

    def observations(self, stacked: NDArray, position: NDArray | int) -> NDArray:
        exposure = np.full(len(stacked), exposures(self.levels)[position], np.float32)
        return np.column_stack([stacked, exposure])

    def lead(self, outputs: NDArray, held: NDArray, actions: NDArray) -> NDArray:
        old, new = (exposures(self.levels)[each] for each in (held, actions))
        entry = outputs[:, 0] if self.shorts else 1
        way = np.where(new != old, new - old, np.where(old == 0, -entry, old))
        return np.sign(way).astype(np.float32)[:, None]

    def _table(self, first: NDArray, usable: NDArray) -> Table:
        held = exposures(self.levels).astype(np.float32)
        table = np.zeros((len(usable), len(held)), np.int8)
        for position in np.flatnonzero(self.shorts | (held >= 0)):
            (output,) = self._outputs(first, held[position] * self.weights[0][-1])
            output = np.tanh(output) if self.squashed else output
            target = np.clip(output, -1 if self.shorts else 0, 1)
            table[:, position] = positions_of(np.rint(target * self.levels).astype(int)) * usable
        return settle(table, self.levels)


def mean_of(members: Sequence[MlpPolicy]) -> MlpPolicy:
    """The mean of their outputs is one wider network, in which their units lie side by side."""
    first, *middle, last = zip(*(member.weights for member in members), strict=True)
    *hidden, output = zip(*(member.biases for member in members), strict=True)
    weights = np.hstack(first), *(block_diag(*m) for m in middle), np.vstack(last) / len(members)
    biases = *map(np.concatenate, hidden), np.mean(output, axis=0)
    return replace(members[0], weights=weights, biases=biases)
