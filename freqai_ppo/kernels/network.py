"""A ReLU network's forward and backward pass, for every position on each row at once.

The network's inputs are the features and then the position, one-hot. So the first layer's product
with the features is computed once for a row, and each position only adds its column of weights.
Above that, an array is (units, positions * rows): each position's rows in turn.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from freqai_ppo.compiling import inner, kernel
from freqai_ppo.kernels.products import product, product_with_transpose

# Rows that pass through at once. With more, a layer's activations outgrow the processor's cache.
CHUNK = 128


class Network(NamedTuple):
    """Dense layers whose parameters lie in one flat array.

    Networks of any depth then have one type, and share the compiled code. A network's gradient is a
    `Network` of the same layout.
    """

    parameters: NDArray  # (parameters,), float32. It may hold other networks' too.
    # (layers, 3): where each begins, its outputs and its inputs. Its biases follow its weights.
    layout: NDArray
    features: NDArray  # the inputs that are computed with. The other features' weights are zero.
    positions: int


def network_of(weights: Sequence[NDArray], biases: Sequence[NDArray], features: NDArray) -> Network:
    """Return a copy of an actor, from its (inputs, outputs) matrices."""
    parts = []
    layout = []
    start = 0
    for matrix, bias in zip(weights, biases, strict=True):
        parts += [matrix.T.ravel(), bias]
        layout.append((start, len(bias), len(matrix)))
        start += matrix.size + bias.size
    parameters = np.concatenate(parts, dtype=np.float32)
    return Network(parameters, np.array(layout), features, len(biases[-1]))


@kernel
def outputs_of(network: Network, inputs: NDArray, first_position: int) -> NDArray:
    """Return (outputs, positions, rows) for inputs of (features, rows).

    The positions before `first_position` get zeros.
    """
    rows = inputs.shape[1]
    outputs = np.zeros((network.layout[-1, 1], network.positions, rows), np.float32)
    weights = feature_weights(network)
    for start in range(0, rows, CHUNK):
        count = min(CHUNK, rows - start)
        shared = product(weights, chunk_of(inputs, start, count))
        last = forward(network, shared, first_position)[-1]
        for output in range(len(outputs)):
            for position in range(first_position, network.positions):
                source = last[output, (position - first_position) * count :]
                target = outputs[output, position, start:]
                for row in range(count):
                    target[row] = source[row]
    return outputs


@inner
def chunk_of(inputs: NDArray, start: int, count: int) -> NDArray:
    """Return a contiguous copy of `inputs[:, start : start + count]`, as `product` needs it."""
    chunk = np.empty((len(inputs), count), np.float32)
    for feature in range(len(inputs)):
        source = inputs[feature, start:]
        for row in range(count):
            chunk[feature, row] = source[row]
    return chunk


@inner
def feature_weights(network: Network) -> NDArray:
    """Return a copy of the first layer's weights for the network's features: (units, features)."""
    weights, _ = _layer(network, np.int64(0))
    chosen = np.empty((len(weights), len(network.features)), np.float32)
    for unit in range(len(weights)):
        for index, feature in enumerate(network.features):
            chosen[unit, index] = weights[unit, feature]
    return chosen


@inner
def forward(network: Network, shared: NDArray, first_position: int) -> list[NDArray]:
    """Return each layer's activations, for the positions from `first_position` on.

    `shared` is the first layer's product with the features: (units, rows). The last activations are
    the network's outputs, and have no ReLU.
    """
    weights, biases = _layer(network, np.int64(0))
    units, rows = shared.shape
    positions = network.positions - first_position
    first = np.empty((units, positions * rows), np.float32)
    for unit in range(units):
        for index in range(positions):
            # The positions are the last inputs, so their weights count from the end.
            offset = biases[unit] + weights[unit, index - positions]
            target = first[unit, index * rows :]
            for row in range(rows):
                target[row] = max(shared[unit, row] + offset, float32(0))

    activations = [first]
    layers = len(network.layout)
    for depth in range(1, layers):
        weights, biases = _layer(network, depth)
        sums = product(weights, activations[-1])
        floor = float32(0 if depth < layers - 1 else -np.inf)
        for unit in range(len(sums)):
            bias = biases[unit]
            for row in range(sums.shape[1]):
                sums[unit, row] = max(sums[unit, row] + bias, floor)
        activations.append(sums)
    return activations


@inner
def backward(
    network: Network, gradient: Network, inputs: NDArray, activations: list[NDArray], error: NDArray
) -> None:
    """Add to the gradient, by backpropagation.

    `activations` are what `forward` gave for these `inputs`, and `error` is the loss's derivative
    in the outputs.
    """
    for depth in range(len(network.layout) - 1, 0, -1):
        weights, _ = _layer(network, depth)
        weight_gradient, bias_gradient = _layer(gradient, depth)
        below = activations[depth - 1]
        products = product_with_transpose(error, below)
        for unit in range(len(error)):
            bias_gradient[unit] += _total(error[unit])
            for source in range(len(below)):
                weight_gradient[unit, source] += products[unit, source]
        error = product(weights.T, error)
        for unit in range(len(error)):
            for row in range(error.shape[1]):
                error[unit, row] = error[unit, row] if below[unit, row] > 0 else float32(0)

    # In the first layer each position has its own weight, and they share those of the features.
    weight_gradient, bias_gradient = _layer(gradient, np.int64(0))
    rows = inputs.shape[1]
    positions = error.shape[1] // rows
    shared_error = np.zeros((len(error), rows), np.float32)
    for unit in range(len(error)):
        for index in range(positions):
            part = error[unit, index * rows :]
            total = float32(0)
            for row in range(rows):
                shared_error[unit, row] += part[row]
                total += part[row]
            weight_gradient[unit, index - positions] += total
            bias_gradient[unit] += total
    products = product_with_transpose(shared_error, inputs)
    for unit in range(len(error)):
        for index, feature in enumerate(network.features):
            weight_gradient[unit, feature] += products[unit, index]


@inner
def _layer(network: Network, depth: int) -> tuple[NDArray, NDArray]:
    """Return views of a layer's weights, (outputs, inputs), and of its biases."""
    start = network.layout[depth, 0]
    outputs = network.layout[depth, 1]
    inputs = network.layout[depth, 2]
    middle = start + outputs * inputs
    weights = network.parameters[start:middle].reshape(outputs, inputs)
    return weights, network.parameters[middle : middle + outputs]


@inner
def _total(values: NDArray) -> float32:
    """Return the sum. Numba's own adds in order, and so only one value at a time."""
    total = float32(0)
    for index in range(len(values)):
        total += values[index]
    return total
