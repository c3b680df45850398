"""What can be said of the features before any agent has seen them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.data.columns import Column
from freqai_ppo.data.groups import correlations, sampled
from freqai_ppo.data.window import Panel
from freqai_ppo.text import count, listed, printable

LEVEL, COPY = 0.95, 0.98  # correlations: with the price, and with another indicator
LOST = 0.01  # the share of rows from which their loss is worth a line
# Between two pairs: the ratio of a feature's steps, and the gap of its means in standard deviations
SCALE, OFFSET = 2.0, 5.0
_ENOUGH = 100  # rows of a pair


def check_features(
    features: NDArray, opens: NDArray, columns: Sequence[Column], varying: NDArray | tuple = ()
) -> list[str]:
    """A line for each finding. `features` is (candles, columns). Those `varying` do elsewhere."""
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
        columns[column].name
        for column in np.setdiff1d(np.flatnonzero(alike.diagonal()[:-1] == 0), varying)
        if len(np.unique((values := features[:, column])[np.isfinite(values)])) == 1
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


def check_panel(panel: Panel, columns: Sequence[Column]) -> list[str]:
    """The findings on its longest pair, and the features that differ from one pair to another."""
    rows = [data.features[data.width - 1 :][data.usable] for data in panel]
    data = max(panel, key=lambda data: len(data.dates))
    features = data.features[data.width - 1 :]
    if len(rows := [own for own in rows if len(own) >= _ENOUGH]) < 2:
        return check_features(features, data.prices.opens, columns)
    # Steps from candle to candle give a scale even where a slow feature has hardly ranged.
    steps = np.array([list(map(_usual_step, np.abs(np.diff(own, axis=0)).T)) for own in rows])
    means = np.array([own.mean(axis=0, dtype=float) for own in rows])
    spread = np.median([own.std(axis=0, dtype=float) for own in rows], axis=0)
    apart = np.ptp(means, axis=0) > OFFSET * spread
    # What never moves within a pair is there to tell the pairs apart.
    differs = steps.any(axis=0) & (apart | (steps.max(axis=0) > SCALE * steps.min(axis=0)))
    varying = np.flatnonzero(steps.any(axis=0) | apart)
    lines = check_features(features, data.prices.opens, columns, varying)
    if names := [column.indicator for column, odd in zip(columns, differs, strict=True) if odd]:
        lines.append(
            f"Scale differs by pair, so the same reading means something else on each: "
            f"{_names(names)} ({count(len(names), 'column')}). Divide each by its own pair's "
            "volatility or mean."
        )
    return lines


def _usual_step(steps: NDArray) -> float:
    return float(np.median(steps[steps > 0])) if steps.any() else 0.0


def _names(indicators: Sequence[str] | NDArray) -> str:
    return listed(list(dict.fromkeys(map(str, indicators))), 8)
