"""What can be said of the features before any agent has seen them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.data.columns import Column
from freqai_ppo.data.groups import correlations, sampled
from freqai_ppo.data.window import Panel
from freqai_ppo.text import count, listed, printable

LEVEL = 0.95  # the correlation with the price from which a feature is a price level
COPY = 0.98  # the correlation with another indicator from which it is a near-copy
LOST = 0.01  # the share of rows from which their loss is worth a line
# From these on, a feature differs between two pairs
SCALE = 2.0  # the ratio of its usual steps
OFFSET = 5.0  # the gap of its means, in standard deviations
_ENOUGH = 100  # usable rows, for a pair to be compared with others


def check_features(
    features: NDArray, opens: NDArray, columns: Sequence[Column], varying: NDArray | tuple = ()
) -> list[str]:
    """Return a line for each kind of fault in one pair's features, (candles, columns).

    `varying` are the columns that vary in other pairs, and so are not called constant.
    """
    indicators = np.array([column.indicator for column in columns])
    alike = np.abs(correlations(np.column_stack([sampled(features), sampled(opens)])))
    with_price = alike[-1, :-1]
    with_features = alike[:-1, :-1]
    lines = []

    is_level = np.isin(indicators, indicators[with_price > LEVEL])
    if is_level.any():
        lines.append(
            "Price levels, which mean something else in every window: "
            f"{_names(indicators[is_level])} ({count(is_level.sum(), 'column')}). Divide them by "
            "the price, or delete them."
        )

    is_copy = (with_features > COPY) & (indicators[:, None] != indicators) & ~is_level
    couples = sorted({tuple(sorted(indicators[couple])) for couple in np.argwhere(is_copy)})
    if couples:
        names = listed([f"{first} = {second}" for first, second in couples])
        lines.append(f"Near-copies: {names}. One of each would do.")

    # `correlations` gives zero for a column that is constant in its sample.
    suspects = np.setdiff1d(np.flatnonzero(with_features.diagonal() == 0), varying)
    constant = [columns[column].name for column in suspects if _is_constant(features[:, column])]
    if constant:
        lines.append(f"Constant, so ignored: {listed(constant)}.")

    missing = ~np.isfinite(sampled(features))
    lost = missing.any(axis=1).mean()
    if lost >= LOST:
        worst = printable(columns[missing.sum(axis=0).argmax()].name)
        lines.append(f"{lost:.0%} of the rows are lost to NaN, most of all in {worst}.")

    strays = [column.indicator for column in columns if not column.name.startswith("%")]
    if strays:
        lines.append(f'Features by accident, since their names hold a "%": {_names(strays)}.')
    return lines


def check_panel(panel: Panel, columns: Sequence[Column]) -> list[str]:
    """Return the faults of the longest pair's features, and name those that differ by pair."""
    longest = max(panel, key=lambda data: len(data.dates))
    features = longest.features[longest.width - 1 :]
    by_pair = [data.features[data.width - 1 :][data.usable] for data in panel]
    by_pair = [rows for rows in by_pair if len(rows) >= _ENOUGH]
    if len(by_pair) < 2:
        return check_features(features, longest.prices.opens, columns)

    # Steps from candle to candle give a scale even where a slow feature has hardly ranged.
    steps = np.array([_usual_steps(rows) for rows in by_pair])
    means = np.array([rows.mean(axis=0, dtype=float) for rows in by_pair])
    spread = np.median([rows.std(axis=0, dtype=float) for rows in by_pair], axis=0)
    moves = steps.any(axis=0)
    means_differ = np.ptp(means, axis=0) > OFFSET * spread
    steps_differ = steps.max(axis=0) > SCALE * steps.min(axis=0)

    varying = np.flatnonzero(moves | means_differ)
    lines = check_features(features, longest.prices.opens, columns, varying)
    # What never moves within a pair is there to tell the pairs apart.
    differing = np.flatnonzero(moves & (means_differ | steps_differ)).tolist()
    names = [columns[column].indicator for column in differing]
    if names:
        lines.append(
            f"Scale differs by pair, so the same reading means something else on each: "
            f"{_names(names)} ({count(len(names), 'column')}). Divide each by its own pair's "
            "volatility or mean."
        )
    return lines


def _is_constant(values: NDArray) -> bool:
    return len(np.unique(values[np.isfinite(values)])) == 1


def _usual_steps(rows: NDArray) -> list[float]:
    """Return each column's median change from one row to the next, where it changes at all."""
    by_column = np.abs(np.diff(rows, axis=0)).T
    return [float(np.median(steps[steps > 0])) if steps.any() else 0.0 for steps in by_column]


def _names(indicators: Sequence[str] | NDArray) -> str:
    """List the indicators, each once."""
    return listed(list(dict.fromkeys(map(str, indicators))), 8)
