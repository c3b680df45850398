"""A ReLU network on one tile of rows, forward and back, within the processor's first cache.

Activations are (rows, units). The positions share the first layer, to which each adds its state.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from freqai_ppo.compiling import inner, kernel
from freqai_ppo.kernels.lanes import (
    WIDTH,
    add,
    load,
    multiply_add,
    spread,
    store,
    total,
    where_positive,
    zeros,
)

TILE = 32  # rows
BLOCK = 4  # rows of a product that are summed side by side
_SET, _ADD, _FORWARD, _BACK = range(4)  # what becomes of a product
_LINE = 64  # bytes of a cache line


class Layers(NamedTuple):
    """A network's parameters, or their gradients. Zeros pad every row to the same stride."""

    first: NDArray  # (features, stride)
    states: NDArray  # (positions + 1, stride); the last is the first layer's bias
    hidden: NDArray  # (later layers, inputs + 1, stride); the bias follows the inputs
    transposed: NDArray  # (later layers, units, stride)
    last: NDArray  # (BLOCK + 1, stride): each output's weights, and then the biases
    widths: NDArray  # (layers,), the padded units of each


def aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray:
    """Zeros that begin on a cache line, since a vector across two lines takes two loads."""
    size, each = math.prod(shape), np.dtype(dtype).itemsize
    spare = np.zeros(size + _LINE // each, dtype)
    return spare[-spare.ctypes.data % _LINE // each :][:size].reshape(shape)


def rounded(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def laid_out(
    weights: Sequence[NDArray],
    biases: Sequence[NDArray],
    positions: int,
    dtype: DTypeLike = np.float32,
) -> tuple[Layers, NDArray]:
    """From (inputs, outputs) matrices. Also the one array of which the layers are views."""
    widths = np.array([rounded(len(bias), WIDTH) for bias in biases[:-1]])
    most, later, features = int(widths.max()), len(widths) - 1, len(weights[0]) - positions
    stride = most + WIDTH * (most > 64)  # long rows of 2^n values would share few cache sets
    sizes = [rounded(features, BLOCK), positions + 1, later * (most + 1), later * most, BLOCK + 1]
    whole = aligned((sum(sizes), stride), dtype)
    first, states, hidden, transposed, last = np.split(whole, np.cumsum(sizes)[:-1])
    hidden = hidden.reshape(later, most + 1, stride)
    transposed = transposed.reshape(later, most, stride)

    def put(place: NDArray, values: NDArray) -> None:
        place[: len(values), : values.shape[1]] = values

    put(first, weights[0][:features])
    put(states, np.vstack([weights[0][features:], biases[0]]))
    for layer, (own, bias) in enumerate(zip(weights[1:-1], biases[1:-1], strict=True)):
        put(hidden[layer], own)
        put(hidden[layer, widths[layer] :], bias[None])
        put(transposed[layer], own.T)
    put(last, weights[-1].T)
    put(last[BLOCK:], biases[-1][None])
    return Layers(first, states, hidden, transposed, last, widths), whole


def workspace(layers: Layers) -> NDArray:
    """A tile for each layer, one for what the positions share, and one for its error."""
    return aligned((len(layers.widths) + 2, TILE, layers.first.shape[1]))


@inner
def _product(
    out: NDArray, a: NDArray, steps: tuple, b: NDArray, sizes: tuple[int, int, int], mode: int
) -> None:
    """a @ b. `steps` lead through `a` to its next row and column, so it may be transposed."""
    (down, across), (rows, depth, width), stride = steps, sizes, b.shape[1]
    for column in range(0, width, WIDTH):
        for row in range(0, rows, BLOCK):
            at, own = row * stride + column, row * down
            s0 = s1 = s2 = s3 = load(b, depth * stride + column) if mode == _FORWARD else zeros()
            for k in range(depth):
                lanes, first = load(b, k * stride + column), own + k * across
                s0 = multiply_add(spread(a, first), lanes, s0)
                s1 = multiply_add(spread(a, first + down), lanes, s1)
                s2 = multiply_add(spread(a, first + 2 * down), lanes, s2)
                s3 = multiply_add(spread(a, first + 3 * down), lanes, s3)
            _finish(out, at, s0, mode)
            _finish(out, at + stride, s1, mode)
            _finish(out, at + 2 * stride, s2, mode)
            _finish(out, at + 3 * stride, s3, mode)


@inner
def _finish(out: NDArray, at: int, sums: object, mode: int) -> None:
    if mode == _ADD:
        sums = add(load(out, at), sums)
    elif mode == _FORWARD:
        sums = where_positive(sums, sums)
    elif mode == _BACK:  # the error takes the place of the activation that gates it
        sums = where_positive(load(out, at), sums)
    store(out, at, sums)


@inner
def shared_layer(layers: Layers, inputs: NDArray, work: NDArray) -> None:
    """`inputs` begin with the tile's rows."""
    features = inputs.shape[1]
    sizes = TILE, features, layers.widths[0]
    _product(work[-2], inputs, (features, 1), layers.first, sizes, np.int64(_SET))


@inner
def forward(layers: Layers, position: int, work: NDArray, outputs: NDArray, count: int) -> None:
    """From the shared layer to the first `count` rows of `outputs`, (BLOCK, TILE)."""
    widths, stride, shared = layers.widths, work.shape[2], work[-2]
    for column in range(0, widths[0], WIDTH):
        bias = load(layers.states, (len(layers.states) - 1) * stride + column)
        state = add(bias, load(layers.states, position * stride + column))
        for at in range(column, TILE * stride, stride):
            sums = add(load(shared, at), state)
            store(work, at, where_positive(sums, sums))
    for n in range(len(widths) - 1):
        sizes = TILE, widths[n], widths[n + 1]
        _product(work[n + 1], work[n], (stride, 1), layers.hidden[n], sizes, np.int64(_FORWARD))
    top, last, width = work[len(widths) - 1], layers.last, widths[-1]
    for output in range(count):
        bias = last[BLOCK, output]
        for row in range(0, TILE, BLOCK):
            s0 = s1 = s2 = s3 = zeros()
            for column in range(0, width, WIDTH):
                lanes, at = load(last, output * stride + column), row * stride + column
                s0 = multiply_add(load(top, at), lanes, s0)
                s1 = multiply_add(load(top, at + stride), lanes, s1)
                s2 = multiply_add(load(top, at + 2 * stride), lanes, s2)
                s3 = multiply_add(load(top, at + 3 * stride), lanes, s3)
            outputs[output, row] = bias + total(s0)
            outputs[output, row + 1] = bias + total(s1)
            outputs[output, row + 2] = bias + total(s2)
            outputs[output, row + 3] = bias + total(s3)


@inner
def _add_sums(out: NDArray, row: int, error: NDArray, width: int) -> None:
    stride = error.shape[1]
    for column in range(0, width, WIDTH):
        even = odd = zeros()
        for at in range(column, TILE * stride, 2 * stride):
            even, odd = add(even, load(error, at)), add(odd, load(error, at + stride))
        at = row * stride + column
        store(out, at, add(load(out, at), add(even, odd)))


@inner
def backward(
    layers: Layers, slopes: Layers, position: int, work: NDArray, error: NDArray, count: int
) -> None:
    """Add to the gradients, from the loss's slope in the outputs of the last `forward`."""
    widths, stride, adding, back = layers.widths, work.shape[2], np.int64(_ADD), np.int64(_BACK)
    top = work[len(widths) - 1]
    _product(slopes.last, error, (TILE, 1), top, (BLOCK, TILE, widths[-1]), adding)
    for output in range(count):
        for row in range(TILE):
            slopes.last[BLOCK, output] += error[output, row]
    _product(top, error, (1, TILE), layers.last, (TILE, count, widths[-1]), back)
    for n in range(len(widths) - 2, -1, -1):
        below, above, own = work[n], work[n + 1], slopes.hidden[n]
        _product(own, below, (1, stride), above, (widths[n], TILE, widths[n + 1]), adding)
        _add_sums(own, widths[n], above, widths[n + 1])
        sizes = TILE, widths[n + 1], widths[n]
        _product(below, above, (stride, 1), layers.transposed[n], sizes, back)
    _add_sums(slopes.states, position, work[0], widths[0])
    shared = work[-1]
    for at in range(0, TILE * stride, WIDTH):
        store(shared, at, add(load(shared, at), load(work, at)))


@inner
def shared_slopes(slopes: Layers, inputs: NDArray, work: NDArray) -> None:
    """After every position's `backward`."""
    features, width, shared = inputs.shape[1], slopes.widths[0], work[-1]
    _product(slopes.first, inputs, (1, features), shared, (features, TILE, width), np.int64(_ADD))
    _add_sums(slopes.states, len(slopes.states) - 1, shared, width)
    for at in range(0, shared.size, WIDTH):
        store(shared, at, zeros())


@kernel
def outputs_of(layers: Layers, work: NDArray, inputs: NDArray, least: int, out: NDArray) -> None:
    """`out` is (outputs, positions, rows), and is filled from position `least` on.

    `inputs` go on for a tile past those rows.
    """
    count, positions, rows = out.shape
    outputs = np.empty((BLOCK, TILE), np.float32)
    for first in range(0, rows, TILE):
        shared_layer(layers, inputs[first:], work)
        for position in range(least, positions):
            forward(layers, position, work, outputs, count)
            for output in range(count):
                own = out[output, position, first:]
                for row in range(min(TILE, rows - first)):
                    own[row] = outputs[output, row]
