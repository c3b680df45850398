"""An exact rollout's advantages, and the gradients of PPO's losses on it.

`training/batched.py` has the same in torch, where it is easier to read. A test holds them together.
Arrays are (actions, positions, rows) or (positions, rows), and rows come stretch by stretch.
"""

import math

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from freqai_ppo.compiling import inner, kernel
from freqai_ppo.kernels.tiles import (
    BLOCK,
    TILE,
    Layers,
    backward,
    forward,
    shared_layer,
    shared_slopes,
)
from freqai_ppo.market.table import FLAT, LONG

_LN2, _ROOT3 = float32(math.log(2)), float32(math.sqrt(3))
_EXP_SERIES = tuple(float32(1 / math.factorial(n)) for n in range(6, -1, -1))
_LOG_SERIES = tuple(float32(2 / n) for n in range(11, 0, -2))
_ZERO, _HALF, _ONE = float32(0), float32(0.5), float32(1)
_NEVER = float32(-40)  # a log probability. Products of less would be denormal, and very slow.


@inner
def _exp(x: float32) -> float32:
    """For x from _NEVER to 0. A call of the C library would keep its loop from using vectors."""
    whole = np.floor(x / _LN2 + _HALF)
    rest, value = x - whole * _LN2, _ZERO
    for term in _EXP_SERIES:
        value = value * rest + term
    return value * np.int32((np.int32(whole) + 127) << 23).view(np.float32)


@inner
def _log(x: float32) -> float32:
    """For x from 1 to 3."""
    z, value = (x - _ROOT3) / (x + _ROOT3), _ZERO
    for term in _LOG_SERIES:
        value = value * z * z + term
    return z * value + float32(math.log(3) / 2)


@kernel
def softmax(logits: NDArray, policy: NDArray) -> None:
    """Both are (actions, rows). The logits become log probabilities."""
    actions, rows = policy.shape
    top, sums = np.empty(rows, np.float32), np.empty(rows, np.float32)
    for row in range(rows):
        top[row], sums[row] = logits[0, row], _ZERO
    for action in range(1, actions):
        for row in range(rows):
            top[row] = max(top[row], logits[action, row])
    for action in range(actions):
        for row in range(rows):
            policy[action, row] = odds = _exp(max(logits[action, row] - top[row], _NEVER))
            sums[row] += odds
    for row in range(rows):
        top[row] += _log(sums[row])
    for action in range(actions):
        for row in range(rows):
            policy[action, row] /= sums[row]
            logits[action, row] -= top[row]


@kernel
def advantages(
    rewards: NDArray,
    done: NDArray,
    steps: NDArray,
    policy: NDArray,
    values: NDArray,
    gamma: float32,
    decay: float32,
    found: NDArray,
    returns: NDArray,
) -> None:
    """Fill the last two. `values` go on with one row for each stretch: that after its end."""
    positions, rows = returns.shape
    stretches, short = values.shape[1] - rows, positions - 1
    length, shorts = rows // stretches, float32(short > LONG)
    later = np.zeros((positions, rows), np.float32)  # the discounted worth of each next position
    for position in range(positions):
        for row in range(rows):
            returns[position, row] = _ZERO
        for action in range(positions):
            for row in range(rows):
                found[action, position, row] = rewards[position, action, np.uint64(steps[row])]
            for row in range(rows):
                returns[position, row] += (
                    policy[action, position, row] * found[action, position, row]
                )
    for stretch in range(stretches):
        after = np.uint64(rows + stretch)
        if_long, if_short = values[LONG, after], values[short, after]
        for back in range(length):
            at = np.uint64((stretch + 1) * length - 1 - back)
            discount = _ZERO if done[np.uint64(steps[at])] else gamma
            if_long = discount * (decay * if_long + (_ONE - decay) * values[LONG, after])
            if_short = discount * (decay * if_short + (_ONE - decay) * values[short, after])
            later[LONG, at], later[short, at] = if_long, if_short
            # The mean under the policy: a maximum would learn from foresight.
            for position in range(positions):
                returns[position, at] += (
                    policy[LONG, position, at] * if_long
                    + policy[short, position, at] * if_short * shorts
                )
            if_long = returns[LONG, at] - returns[FLAT, at]
            if_short, after = returns[short, at] - returns[FLAT, at], at
    for position in range(short, -1, -1):
        for action in range(positions):
            for row in range(rows):
                found[action, position, row] += later[action, row] - returns[position, row]
        for row in range(rows):
            returns[position, row] -= returns[FLAT, row]


@kernel
def actor_slopes(
    layers: Layers,
    slopes: Layers,
    work: NDArray,
    inputs: NDArray,
    old: NDArray,
    old_logs: NDArray,
    found: NDArray,
    start: int,
    stop: int,
    gain: float32,
    clip: float32,
    bonus: float32,
) -> tuple[float, float]:
    """Of the clipped objective, with `gain` times the advantages, and of the entropy's `bonus`.

    Returns the mean divergence from the old policy, and the mean entropy.
    """
    actions, divergence, entropy = len(old), np.float64(0), np.float64(0)
    share = float32(1 / (actions * (stop - start)))
    logs, error = np.empty((BLOCK, TILE), np.float32), np.zeros((BLOCK, TILE), np.float32)
    policy, common = np.empty((actions, TILE), np.float32), np.empty(TILE, np.float32)
    for first in range(start, stop, TILE):
        rows = min(TILE, stop - first)
        shared_layer(layers, inputs[first:], work)
        for position in range(actions):
            forward(layers, position, work, logs, actions)
            softmax(logs, policy)
            moved = unsure = _ZERO
            for row in range(TILE):
                common[row] = _ZERO
            for action in range(actions):
                for row in range(rows):
                    at = action, position, np.uint64(first + row)
                    now, log, before = policy[action, row], logs[action, row], old[at]
                    change = now - before if found[at] > 0 else before - now
                    pull = gain * found[at] * now if change <= clip * before else _ZERO
                    error[action, row] = own = bonus * now * log - pull
                    common[row] += own
                    moved += before * (old_logs[at] - log)
                    unsure -= now * log
            for action in range(actions):
                for row in range(TILE):
                    own = error[action, row] - policy[action, row] * common[row]
                    error[action, row] = share * own if row < rows else _ZERO
            divergence, entropy = divergence + moved, entropy + unsure
            backward(layers, slopes, position, work, error, actions)
        shared_slopes(slopes, inputs[first:], work)
    return divergence * share, entropy * share


@kernel
def critic_slopes(
    layers: Layers,
    slopes: Layers,
    work: NDArray,
    inputs: NDArray,
    old: NDArray,
    returns: NDArray,
    start: int,
    stop: int,
    weight: float32,
    clip: float32,
) -> float:
    """Of `weight` times the mean squared error, which it returns. Being flat has no value."""
    positions, loss, one = len(returns), np.float64(0), np.int64(1)
    share = float32(1 / ((positions - 1) * (stop - start)))
    values, error = np.empty((BLOCK, TILE), np.float32), np.zeros((BLOCK, TILE), np.float32)
    for first in range(start, stop, TILE):
        rows = min(TILE, stop - first)
        shared_layer(layers, inputs[first:], work)
        for position in range(1, positions):
            forward(layers, position, work, values, one)
            squares = _ZERO
            for row in range(rows):
                at = position, np.uint64(first + row)
                change = values[0, row] - old[at]
                miss = old[at] + min(max(change, -clip), clip) - returns[at]
                error[0, row] = _ZERO if abs(change) > clip else (weight + weight) * share * miss
                squares += miss * miss
            for row in range(rows, TILE):
                error[0, row] = _ZERO
            loss += squares
            backward(layers, slopes, position, work, error, one)
        shared_slopes(slopes, inputs[first:], work)
    return loss * share
