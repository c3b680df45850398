"""The prediction columns that pass from the model to the strategy."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, Index, RangeIndex, concat

from freqai_ppo.config.keys import RECORD, TRADE_WHEN
from freqai_ppo.data.pair import column_names
from freqai_ppo.market.table import exposures, positions_of, sides_of, steps_of

ACTIONS = ["&-action_if_flat", "&-action_if_long", "&-action_if_short"]
CONFIDENCE = "&-confidence"
VERDICT = "&-verdict"
GATE = "&-gate"
DO_PREDICT = "do_predict"
EXPIRED = 2  # FreqAI's value of `do_predict`


def size_column(steps: int) -> str:
    """With sizing: the target exposure while this many steps are held, below zero if short."""
    side = "long" if steps > 0 else "short"
    return f"&-size_if_{side}_{abs(steps)}" if steps else "&-size_if_flat"


def size_columns(levels: int) -> list[str]:
    return [size_column(steps) for steps in steps_of(np.arange(2 * levels + 1))] if levels else []


def labels(levels: int) -> list[str]:
    return [*ACTIONS, CONFIDENCE, VERDICT, GATE, *size_columns(levels)]


def prediction_columns(levels: int) -> list[str]:
    return [*labels(levels), DO_PREDICT]


GATE_COLUMN = labels(0).index(GATE)


def values_of(table: NDArray, levels: int, *others: NDArray | float) -> NDArray:
    """The others are the confidence, the verdict and `do_predict`. The gate is closed."""
    values = np.zeros((len(table), len(prediction_columns(levels))))
    values[:, : len(ACTIONS)] = sides_of(table[:, :3])
    values[:, len(ACTIONS)], values[:, len(ACTIONS) + 1], values[:, -1] = others
    if levels:
        values[:, GATE_COLUMN + 1 : -1] = exposures(levels)[table]
    return values


def table_of(values: NDArray, levels: int) -> NDArray:
    if not levels:
        return values[:, : len(ACTIONS)].astype(np.int8)
    return positions_of(np.rint(values[:, len(labels(0)) : -1] * levels).astype(int))


def allowed(trade_when: str, column: Callable[[str], NDArray]) -> NDArray:
    """The candles on which this rule lets the agent trade."""
    if trade_when == RECORD:
        return column(GATE) == 1
    return column(VERDICT) >= TRADE_WHEN.index(trade_when)


def with_predictions(frame: DataFrame, values: NDArray, levels: int) -> DataFrame:
    """The frame without its features, as FreqAI would return it."""
    stays, names = _layout(column_names(frame), levels)
    unnamed = frame.set_axis(RangeIndex(frame.shape[1]), axis=1)  # whose columns are quick to pick
    parts = unnamed.take(stays, axis=1), DataFrame(values, frame.index)
    return concat(parts, axis=1, ignore_index=True).set_axis(names, axis=1)


@lru_cache(1024)
def _layout(columns: tuple[str, ...], levels: int) -> tuple[NDArray, Index]:
    own = prediction_columns(levels)
    stays = [at for at, n in enumerate(columns) if (n[0] != "%" or n[:2] == "%%") and n not in own]
    return np.array(stays, int), Index([*(columns[at] for at in stays), *own])
