"""What can be said of the features before any agent has seen them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.data.columns import Column
from freqai_ppo.data.groups import correlations, sampled
from freqai_ppo.text import count, listed, printable

LEVEL, COPY = 0.95, 0.98  # correlations: with the price, and with another indicator
LOST = 0.01  # the share of rows from which their loss is worth a line


def check_features(features: NDArray, opens: NDArray, columns: Sequence[Column]) -> list[str]:
    """A line for each finding. `features` is (candles, columns)."""
    indicators = np.array([column.indicator for column in columns])
    alike = np.abs(correlations(np.column_stack([sampled(features), sampled(opens)])))
    lines = []

    levels = np.isin(indicators, indicators[alike[-1, :-1] > LEVEL])
    if levels.any():
        lines.append(
            "Price levels, which mean something else in every window: "
            f"{_names(indicators[levels])} ({count(levels.sum(), 'column')}). Divide them by the "
            "price, or delete them."
        )
    copied = (alike[:-1, :-1] > COPY) & (indicators[:, None] != indicators) & ~levels
    if couples := sorted({tuple(sorted(indicators[[a, b]])) for a, b in np.argwhere(copied)}):
        names = listed([f"{first} = {second}" for first, second in couples])
        lines.append(f"Near-copies: {names}. One of each would do.")
    constant = [
        column.name
        for column, varies, values in zip(columns, alike.diagonal(), features.T, strict=False)
        if not varies and len(np.unique(values[np.isfinite(values)])) == 1
    ]
    if constant:
        lines.append(f"Constant, so ignored: {listed(constant)}.")
    missing = ~np.isfinite(sampled(features))
    if (lost := missing.any(axis=1).mean()) >= LOST:
        worst = printable(columns[missing.sum(axis=0).argmax()].name)
        lines.append(f"{lost:.0%} of the rows are lost to NaN, most of all in {worst}.")
    if strays := indicators[[not column.name.startswith("%") for column in columns]].tolist():
        lines.append(f'Features by accident, since their names hold a "%": {_names(strays)}.')
    return lines


def _names(indicators: Sequence[str] | NDArray) -> str:
    return listed(list(dict.fromkeys(map(str, indicators))), 8)
