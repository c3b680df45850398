"""Reliance and value: what changes when a feature no longer lines up with the candles."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.candles import Market
from freqai_ppo.market.table import Table


def column_scores(
    table_with: Callable[[int, NDArray], Table], market: Market, *, repeats: int, seed: int
) -> tuple[NDArray, NDArray]:
    """Each column's reliance and value, as the mean over `repeats` circular shifts.

    `table_with(column, values)` is the policy's action table with one column replaced. A shift
    keeps the series' rhythm, where a shuffle would make the policy churn and fees pass for value.
    """
    inputs = market.inputs
    complete = np.flatnonzero(inputs.complete)
    # One shift from each of equal stretches, none so short that the series still fits.
    shares = (
        0.1 + 0.8 * (np.arange(repeats) + np.random.default_rng(seed).random(repeats)) / repeats
    )
    orders = [np.roll(complete, round(share * len(complete))) for share in shares]

    table = table_with(0, inputs.values[:, 0])
    earned = market.play(table).log_return
    entries = market.actions * inputs.usable.sum()
    reliance, value = np.zeros((2, inputs.values.shape[1], repeats))
    for column in range(inputs.values.shape[1]):
        values = inputs.values[:, column].copy()
        for repeat, order in enumerate(orders):
            values[complete] = inputs.values[order, column]
            other = table_with(column, values)
            if changed := np.count_nonzero((other != table)[:, : market.actions]):
                reliance[column, repeat] = changed / entries
                value[column, repeat] = earned - market.play(other).log_return
    return reliance.mean(axis=1), value.mean(axis=1)
