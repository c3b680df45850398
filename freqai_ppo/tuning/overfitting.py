"""The probability of backtest overfitting, after Bailey, Borwein, López de Prado and Zhu."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

BLOCKS = 12


def overfitting(returns: NDArray) -> float | None:
    """How often the best trial on half of the blocks is in the worse half on the rest.

    `returns` is (trials, blocks). About 0.5 says that the choice is luck.
    """
    trials, blocks = returns.shape
    if trials < 2:
        return None
    halves = combinations(range(blocks), blocks // 2)
    inside = np.array([np.isin(np.arange(blocks), half) for half in halves])
    seen, unseen = inside @ returns.T, ~inside @ returns.T
    chosen = unseen[np.arange(len(inside)), seen.argmax(axis=1)][:, None]
    lead = np.sign(chosen - unseen).sum(axis=1)  # trials beaten, less those that beat it
    return float(((lead < 0) + 0.5 * (lead == 0)).mean())
