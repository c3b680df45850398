"""The sign-flip test, which the verdict, the screen and the leak check share.

With nothing to find, what a bet gained on a date could as well have been lost. So giving each
date's gain a random sign shows what luck alone would make. All candidates share a date's sign,
which keeps their correlation: the best of them is then corrected for just as many as they are.

Pairs move together, so callers add their gains up by date first.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

DRAWS = 2000  # of random signs. A multiple of eight, since they are drawn as bytes.
ROUNDING = 1e-9  # totals that differ by less count as equal
POWER_Z = 0.842  # the normal's quantile at 80%: what is detectable is found four times in five
_CHUNK = 2048  # dates whose signs are held at once


def best_by_luck(gains: NDArray, *, seed: int, two_sided: bool = False) -> NDArray:
    """Return the best candidate's total in each draw of random signs, in rising order.

    `gains` is (..., candidates, dates), and the result (..., DRAWS). In a two-sided test, the best
    total is the one that is farthest from zero.
    """
    rng = np.random.default_rng(seed)
    rows = gains.reshape(-1, gains.shape[-1])
    totals = np.zeros((len(rows), DRAWS), gains.dtype)
    for first in range(0, rows.shape[1], _CHUNK):
        chunk = rows[:, first : first + _CHUNK]
        coins = rng.integers(0, 256, (chunk.shape[1], DRAWS // 8), np.uint8)
        signs = 2 * np.unpackbits(coins, axis=1).view(np.int8) - 1  # (dates, DRAWS)
        totals += chunk @ signs.astype(gains.dtype)
    if two_sided:
        totals = np.abs(totals)
    best = totals.reshape(*gains.shape[:-1], DRAWS).max(axis=-2)
    return np.sort(best).astype(float)


def p_value(observed: ArrayLike, luck: NDArray) -> NDArray:
    """Return the chance that luck reaches each observed total.

    `luck` is (DRAWS,), from `best_by_luck`. What was observed counts as one more draw, so the
    result is never zero.
    """
    below = np.searchsorted(luck, np.asarray(observed) - ROUNDING)
    return (1 + len(luck) - below) / (1 + len(luck))


def z_score(total: float, sum_of_squares: float) -> float:
    """Return a total of gains in standard errors of the same test, or zero if all were zero.

    Under random signs, the total's variance is the gains' sum of squares. This normal
    approximation needs no draws, and reaches chances far below one in DRAWS.
    """
    if not sum_of_squares:
        return 0.0
    return float(total / math.sqrt(sum_of_squares))
