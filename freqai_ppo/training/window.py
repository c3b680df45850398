"""A pair's feature frame as arrays, and the window of it that one training uses."""

import math
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.errors import UserError
from freqai_ppo.market.candles import Market, usable_candles
from freqai_ppo.settings import Learning
from freqai_ppo.training.scaling import Scaling

MIN_TRAINING = 100  # usable candles
MIN_VALIDATION = 20


class TooEarlyError(UserError):
    """The pair's history has not begun, or has only just. That is no fault of the config."""


@dataclass(frozen=True)
class Rows:
    """Consecutive candles, with the features of the `width - 1` rows before them."""

    names: tuple[str, ...]
    features: NDArray  # (width - 1 + candles, columns), float32, unscaled, NaN where missing
    dates: pd.DatetimeIndex  # (candles,), when each opens
    opens: NDArray  # (candles,), quote currency

    @property
    def width(self) -> int:
        return len(self.features) - len(self.dates) + 1

    @cached_property
    def usable(self) -> NDArray:
        if not len(self.dates):
            return np.zeros(0, bool)
        return usable_candles(np.isfinite(self.features).all(axis=1), self.width)

    def cut(self, first: int, stop: int) -> "Rows":
        features = self.features[first : stop + self.width - 1]
        return Rows(self.names, features, self.dates[first:stop], self.opens[first:stop])

    def between(self, start: datetime, end: datetime) -> "Rows":
        return self.cut(int((self.dates < start).sum()), int((self.dates < end).sum()))


def rows_of(frame: DataFrame, names: tuple[str, ...], width: int) -> Rows:
    dates = pd.DatetimeIndex(frame["date"]).as_unit("s")
    return Rows(names, feature_array(frame, names, width), dates, frame["open"].to_numpy(float))


def feature_array(frame: DataFrame, names: tuple[str, ...], width: int) -> NDArray:
    """The named columns, behind `width - 1` rows of NaN."""
    features = np.full((width - 1 + len(frame), len(names)), np.nan, np.float32)
    with np.errstate(over="ignore"):
        for column, name in enumerate(names):
            try:
                features[width - 1 :, column] = frame[name].to_numpy(np.float32, na_value=np.nan)
            except (TypeError, ValueError) as error:
                raise UserError(
                    f"The feature {name} is not one column of numbers ({error}). Encode it as "
                    'numbers, or take the "%" out of its name.'
                ) from error
    return features


@dataclass(frozen=True)
class Terms:
    """How a pair is traded."""

    pair: str
    timeframe: str
    trading_mode: str
    fee: float
    actions: int

    def market(self, rows: Rows, scaling: Scaling) -> Market:
        return Market(scaling.inputs(rows.features, rows.width), rows.opens, self.fee, self.actions)


@dataclass(frozen=True)
class Window:
    terms: Terms
    start: datetime
    end: datetime  # where trading begins
    training: Rows
    validation: Rows


def make_window(
    rows: Rows, start: datetime, end: datetime, terms: Terms, learning: Learning
) -> Window:
    inside = rows.between(start, end)
    candles = len(inside.dates)
    first = int(inside.usable.argmax()) if candles else 0
    size = learning.test_size
    held_out = math.ceil(size * (candles - first)) if size < 1 else int(size)
    split = max(candles - held_out, first)
    window = Window(terms, start, end, inside.cut(first, split), inside.cut(split, candles))
    if (
        window.training.usable.sum() < MIN_TRAINING
        or window.validation.usable.sum() < MIN_VALIDATION
    ):
        raise _too_few(rows, inside, window)
    if not (inside.opens > 0).all():
        day = inside.dates[np.argmin(inside.opens > 0)]
        raise UserError(f"{terms.pair} has no opening price at {day}. Download its candles again.")
    values = window.training.features[np.isfinite(window.training.features).all(axis=1)]
    if (values == values[0]).all():
        raise UserError(
            f"Every feature of {terms.pair} is constant from {start:%Y-%m-%d} to {end:%Y-%m-%d}. "
            "Add one that varies, in a feature_engineering_* method."
        )
    return window


def _too_few(rows: Rows, inside: Rows, window: Window) -> UserError:
    problem = (
        f"{window.terms.pair} has {window.training.usable.sum()} usable candles to train on and "
        f"{window.validation.usable.sum()} to validate on from {window.start:%Y-%m-%d} to "
        f"{window.end:%Y-%m-%d}, and needs {MIN_TRAINING} and {MIN_VALIDATION}."
    )
    usable_dates = rows.dates[rows.usable]
    if not len(inside.dates) or (len(usable_dates) and usable_dates[0] > window.start):
        return TooEarlyError(f"{problem} Download earlier candles, or raise train_period_days.")
    missing = (~np.isfinite(inside.features[inside.width - 1 :])).mean(axis=0)
    if missing.max() > 0:
        return UserError(
            f"{problem} {rows.names[missing.argmax()]} is NaN or infinite on {missing.max():.0%} "
            "of them. Mend or delete that feature, or raise startup_candle_count."
        )
    return UserError(f"{problem} Raise train_period_days, or change test_size.")
