"""A trained policy in NumPy, so that scoring and trading need no torch."""

import math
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
    holdable,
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
        """The number of sides that it can take: 3, or 2 where there is no shorting."""
        return len(self.biases[-1])

    @property
    def state_inputs(self) -> int:
        """The number of inputs that tell it its position."""
        return self.actions

    @property
    def is_finite(self) -> bool:
        """Whether no weight is NaN or infinite."""
        return all(np.isfinite(array).all() for array in self.weights + self.biases)

    @property
    def key(self) -> str:
        """A digest of its weights."""
        return digest(*self.weights, *self.biases)

    def table(self, inputs: Inputs) -> Table:
        """Return its settled action table. A candle that is not usable is flat."""
        return self._table(self._first_layer(inputs), inputs.usable)

    def decide(self, inputs: Inputs) -> tuple[Table, NDArray, NDArray]:
        """Return its action table, and the confidence and the conviction of each row."""
        first = self._first_layer(inputs)
        table = self._table(first, inputs.usable)
        confidence, conviction = self._strength_if_flat(first, table[:, FLAT])
        would_enter = table[:, FLAT] != FLAT
        return table, np.where(inputs.usable, confidence, 0), np.where(would_enter, conviction, 0)

    def layers(self, first: NDArray) -> list[NDArray]:
        """Run the network on from its first layer, and return every layer before its ReLU.

        Each is (units, candles). The first is the one given, and the last holds the outputs.
        """
        layers = [first]
        for weights, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            layers.append(weights.T @ np.maximum(layers[-1], 0) + bias[:, None])
        return layers

    def observations(self, stacked: NDArray, position: NDArray | int) -> NDArray:
        """Return the network's whole input, for these stacked features and this position."""
        return observe(stacked, position, self.actions, self.levels)

    def lead(self, outputs: NDArray, held: NDArray, actions: NDArray) -> NDArray:
        """Return the weights of the outputs that give an action's lead over its rival.

        A change is weighed against staying, a kept trade against flat, and flat against an entry.
        Both `outputs` and the result are (candles, outputs).
        """
        entry = LONG + outputs[:, LONG:].argmax(axis=1)
        rivals = np.where(actions != held, held, np.where(held == FLAT, entry, FLAT))
        one_hot = np.eye(self.actions, dtype=np.float32)
        return one_hot[actions] - one_hot[rivals]

    def with_changes(self, inputs: Inputs) -> Callable[[NDArray, NDArray], Table]:
        """Return a function from columns, and what is added to their values, to the new table.

        A few columns change the first layer by a low rank, so that layer is computed once.
        """
        first = self._first_layer(inputs)
        by_column = self._feature_weights(inputs.width)
        candles = len(inputs.usable)

        def table(columns: NDArray, moved: NDArray) -> Table:
            layer = first
            for lag, weights in enumerate(by_column[:, columns]):
                layer = layer + np.dot(weights.T, moved.T[:, lag : lag + candles])
            return self._table(layer, inputs.usable)

        return table

    def active(self, width: int) -> NDArray:
        """Return the columns that have any weight."""
        return np.flatnonzero(self._feature_weights(width).any(axis=(0, 2)))

    def only(self, columns: NDArray, width: int) -> Self:
        """Return the same policy, for inputs that have these columns alone."""
        return self._with_features(self._feature_weights(width)[:, columns])

    def behind(self, components: NDArray, width: int) -> Self:
        """Return the same policy, with a projection of its features folded into the first layer."""
        return self._with_features(components @ self._feature_weights(width))

    def rescaled(self, old: Scaling, new: Scaling, width: int) -> Self:
        """Return the same policy, clipping aside, for inputs that are standardised another way."""
        weights = self._feature_weights(width)
        ratio = np.divide(old.gain, new.gain, np.zeros_like(old.gain), where=new.gain > 0)
        bias = self.biases[0] + ((new.mean - old.mean) * old.gain @ weights).sum(axis=0)
        policy = self._with_features((weights * ratio[:, None]).astype(np.float32))
        return replace(policy, biases=(bias.astype(np.float32), *self.biases[1:]))

    @property
    def _states(self) -> NDArray:
        """What each position adds to the first layer: (positions, units)."""
        return self.weights[0][-self.actions :]

    def _with_features(self, weights: NDArray) -> Self:
        """Return a policy with these as its `_feature_weights`."""
        first = np.concatenate([*weights, self.weights[0][-self.state_inputs :]])
        return replace(self, weights=(first, *self.weights[1:]))

    def _feature_weights(self, width: int) -> NDArray:
        """Return the first layer's weights of the features: (width, columns, units)."""
        weights = self.weights[0][: -self.state_inputs]
        return weights.reshape(width, len(weights) // width, weights.shape[1])

    def _first_layer(self, inputs: Inputs) -> NDArray:
        """Return the first layer without the position's part: (units, candles)."""
        candles = len(inputs.usable)
        first = np.repeat(self.biases[0][:, None], candles, axis=1)
        for lag, weights in enumerate(self._feature_weights(inputs.width)):
            first += weights.T @ inputs.values[lag : lag + candles].T
        return first

    def _outputs(self, first: NDArray, state: NDArray) -> NDArray:
        """Return (outputs, candles), given what the position adds to the first layer."""
        return self.layers(first + state[:, None])[-1]

    def _table(self, first: NDArray, usable: NDArray) -> Table:
        """Return the settled table of the most likely actions. A tie goes to flat, then to long."""
        table = np.zeros((3, len(usable)), np.int8)
        for position, state in enumerate(self._states):
            logits = self._outputs(first, state)
            table[position] = logits[LONG] > logits[FLAT]
            if self.actions > SHORT:
                table[position, logits[SHORT] > np.maximum(logits[FLAT], logits[LONG])] = SHORT
        table[:, ~usable] = FLAT
        return settle(table.T)

    def _strength_if_flat(self, first: NDArray, actions: NDArray) -> tuple[NDArray, NDArray]:
        """Return the probability p of these actions if flat, and -log(1 - p).

        The second ranks them alike, and still tells them apart where p rounds to 1.
        """
        logits = self._outputs(first, self._states[FLAT])
        is_chosen = np.arange(len(logits))[:, None] == actions
        every = np.logaddexp.reduce(logits)
        others = np.logaddexp.reduce(np.where(is_chosen, -np.inf, logits))
        return np.exp(logits[actions, np.arange(len(actions))] - every), every - others


@dataclass(frozen=True)
class SizedMlpPolicy(MlpPolicy):
    """A policy whose last input is its exposure, and whose one output is its target exposure."""

    shorts: bool = True  # whether it may go short
    squashed: bool = True  # by tanh, as with gSDE; else clipped

    @property
    def actions(self) -> int:
        """The number of sides that it can take: 3, or 2 where there is no shorting."""
        return 3 if self.shorts else 2

    @property
    def state_inputs(self) -> int:
        """The number of inputs that tell it its position."""
        return 1

    def _strength_if_flat(self, first: NDArray, actions: NDArray) -> tuple[NDArray, NDArray]:
        """Return the size of these entries, and its output before that is bounded and rounded."""
        (output,) = self._outputs(first, np.zeros(len(first), np.float32))
        return np.abs(exposures(self.levels)[actions]), np.abs(output)

    def lead(self, outputs: NDArray, held: NDArray, actions: NDArray) -> NDArray:
        """Return 1 where a higher output favours the action, and -1 where a lower one does."""
        old = exposures(self.levels)[held]
        new = exposures(self.levels)[actions]
        entry = outputs[:, 0] if self.shorts else 1
        way = np.where(new != old, new - old, np.where(old == 0, -entry, old))
        return np.sign(way).astype(np.float32)[:, None]

    def _table(self, first: NDArray, usable: NDArray) -> Table:
        """Return the settled table of the targets, each rounded to a step of size."""
        held = exposures(self.levels).astype(np.float32)
        table = np.zeros((len(usable), len(held)), np.int8)
        for position in holdable(self.levels, self.actions):
            (output,) = self._outputs(first, held[position] * self.weights[0][-1])
            output = np.tanh(output) if self.squashed else output
            target = np.clip(output, -1 if self.shorts else 0, 1)
            table[:, position] = positions_of(np.rint(target * self.levels).astype(int))
        table[~usable] = FLAT
        return settle(table, self.levels)


def mean_of(members: Sequence[MlpPolicy]) -> MlpPolicy:
    """Return the policy whose outputs are the mean of the members'.

    It is one wider network, in which their units lie side by side.
    """
    first, *middle, last = zip(*(member.weights for member in members), strict=True)
    *hidden_biases, output_biases = zip(*(member.biases for member in members), strict=True)
    weights = (
        np.hstack(first),
        *(block_diag(*layer) for layer in middle),
        np.vstack(last) / len(members),
    )
    biases = (*(np.concatenate(layer) for layer in hidden_biases), np.mean(output_biases, axis=0))
    return replace(members[0], weights=weights, biases=biases)


def summands_of(policy: MlpPolicy) -> list[MlpPolicy]:
    """Return narrow policies whose outputs add up to this one's: for a mean, one for each member.

    They spare the products with the zeros between its members. Any other policy is returned alone.
    """
    first, *middle, last = policy.weights
    *hidden_biases, output_biases = policy.biases
    most = math.gcd(*map(len, hidden_biases)) if middle else 1
    count = next(
        count
        for count in range(most, 0, -1)
        if most % count == 0 and all(_is_block_diagonal(layer, count) for layer in middle)
    )
    weights = [np.hsplit(first, count), *(_blocks(layer, count) for layer in middle)]
    weights.append(np.vsplit(last, count))
    biases = [np.split(layer, count) for layer in hidden_biases]
    biases.append([output_biases / count] * count)
    by_member = zip(zip(*weights, strict=True), zip(*biases, strict=True), strict=True)
    return [replace(policy, weights=layers, biases=offsets) for layers, offsets in by_member]


def _blocks(matrix: NDArray, count: int) -> list[NDArray]:
    """Return so many equal blocks along a matrix's diagonal."""
    bands = np.vsplit(matrix, count)
    return [np.hsplit(band, count)[number] for number, band in enumerate(bands)]


def _is_block_diagonal(matrix: NDArray, count: int) -> bool:
    if count > 1 and matrix[0, -1]:  # which settles it for most
        return False
    return sum(map(np.count_nonzero, _blocks(matrix, count))) == np.count_nonzero(matrix)
