"""A pair's feature frame as arrays, and the window of it that one training uses."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas import DataFrame, Series

from freqai_ppo.config.settings import TrainConfig
from freqai_ppo.data.scaling import Scaling, complete_rows
from freqai_ppo.errors import UserError
from freqai_ppo.market.candles import Market, usable_candles
from freqai_ppo.market.prices import Costs, Prices, funding_by_candle
from freqai_ppo.market.timeframes import seconds_of

MIN_TRAINING = 100  # usable candles
MIN_VALIDATION = 20
_CHUNK = 2**21  # values that are converted at once


class TooEarlyError(UserError):
    """The pair's history has not begun, or has only just. That is no fault of the config."""


@dataclass(frozen=True)
class PairData:
    """Consecutive candles, with the features of the `width - 1` rows before them."""

    names: tuple[str, ...]
    features: NDArray  # (width - 1 + candles, columns), float32, unscaled, NaN where missing
    dates: pd.DatetimeIndex  # (candles,), when each opens
    prices: Prices
    columns: Mapping[str, NDArray] = field(default_factory=dict)  # (candles,), for a user's reward

    @property
    def width(self) -> int:
        return len(self.features) - len(self.dates) + 1

    @cached_property
    def usable(self) -> NDArray:
        if not len(self.dates):
            return np.zeros(0, bool)
        return usable_candles(complete_rows(self.features), self.width)

    def cut(self, first: int, stop: int) -> "PairData":
        features = self.features[first : stop + self.width - 1]
        columns = {name: values[first:stop] for name, values in self.columns.items()}
        return PairData(
            self.names, features, self.dates[first:stop], self.prices[first:stop], columns
        )

    def before(self, moment: datetime) -> int:
        """How many candles open before this moment."""
        return int(np.searchsorted(self.dates.asi8, moment.timestamp()))

    def between(self, start: datetime, end: datetime) -> "PairData":
        return self.cut(self.before(start), self.before(end))

    def in_order(self, names: tuple[str, ...]) -> "PairData":
        """The same features, in an agent's own order."""
        if names == self.names:
            return self
        index = {name: column for column, name in enumerate(self.names)}
        return replace(self, names=names, features=self.features[:, [index[n] for n in names]])

    def frame(self) -> DataFrame:
        """As users know it: the date, the prices and the features."""
        frame = DataFrame(self.features[self.width - 1 :], columns=list(self.names), copy=True)
        prices = {"open": self.prices.opens, "high": self.prices.highs, "low": self.prices.lows}
        return pd.concat([DataFrame({"date": self.dates, **prices}), frame], axis=1)


def rows_of(
    frame: DataFrame,
    names: tuple[str, ...],
    width: int,
    funding: Series | None = None,
    reward_columns: tuple[str, ...] = (),
) -> PairData:
    if missing := [name for name in reward_columns if name not in frame]:
        raise UserError(
            f"reward_columns names {missing[0]}, which the strategy does not make. Add it in "
            "feature_engineering_standard, where names get no suffix."
        )
    columns = {name: feature_array(frame, (name,), 1)[:, 0] for name in reward_columns}
    dates = pd.DatetimeIndex(frame["date"]).as_unit("s")
    features = feature_array(frame, names, width)
    return PairData(names, features, dates, prices_of(frame, funding), columns)


def prices_of(frame: DataFrame, funding: Series | None = None) -> Prices:
    """`funding` is what a long pays for each coin, by date."""
    plain = Prices.from_opens(frame["open"].to_numpy(float))
    paid = plain.funding
    if funding is not None and len(funding):
        candles, times = (
            pd.DatetimeIndex(d).as_unit("s").asi8 for d in (frame["date"], funding.index)
        )
        paid = funding_by_candle(candles, times, funding.to_numpy(float))
    if "high" not in frame or "low" not in frame:
        return Prices(plain.opens, plain.highs, plain.lows, paid)
    return Prices(plain.opens, frame["high"].to_numpy(float), frame["low"].to_numpy(float), paid)


def feature_array(frame: DataFrame, names: tuple[str, ...], width: int) -> NDArray:
    """The named columns, behind `width - 1` rows of NaN."""
    if frame.columns.has_duplicates:
        for name in frame.columns[frame.columns.duplicated()].intersection(names):
            raise UserError(f"The frame has two columns named {name}. Rename or delete one.")
    features = np.full((width - 1 + len(frame), len(names)), np.nan, np.float32)
    size = max(_CHUNK // max(len(frame), 1), 1)
    for first in range(0, len(names), size):
        features[width - 1 :, first : first + size] = _numbers(frame, names[first : first + size])
    return features


def _numbers(frame: DataFrame, names: tuple[str, ...]) -> NDArray:
    try:
        with np.errstate(over="ignore"):
            if len(names) == 1:
                return frame[names[0]].to_numpy(np.float32, na_value=np.nan)[:, None]
            return frame[list(names)].to_numpy(np.float32)
    except (TypeError, ValueError) as error:
        if len(names) > 1:
            return np.hstack([_numbers(frame, (name,)) for name in names])
        raise UserError(
            f"The feature {names[0]} is not one column of numbers ({error}). Encode it as "
            'numbers, or take the "%" out of its name.'
        ) from error


@dataclass(frozen=True)
class MarketSpec:
    """How a pair is traded."""

    pair: str
    timeframe: str
    trading_mode: str
    costs: Costs
    actions: int
    levels: int = 0  # steps of size on each side, where positions are sized

    def market(self, rows: PairData, scaling: Scaling) -> Market:
        inputs = scaling.inputs(rows.features, rows.width)
        return Market(inputs, rows.prices, self.costs, self.actions, rows.columns, self.levels)

    @property
    def candle_seconds(self) -> int:
        return seconds_of(self.timeframe)


@dataclass(frozen=True)
class Window:
    spec: MarketSpec
    start: datetime
    end: datetime  # where trading begins
    training: PairData
    validation: PairData


def make_window(
    rows: PairData, start: datetime, end: datetime, spec: MarketSpec, learning: TrainConfig
) -> Window:
    inside = rows.between(start, end)
    candles = len(inside.dates)
    first = int(inside.usable.argmax()) if candles else 0
    size = learning.test_size
    held_out = math.ceil(size * (candles - first)) if size < 1 else int(size)
    split = max(candles - held_out, first)
    window = Window(spec, start, end, inside.cut(first, split), inside.cut(split, candles))
    if (
        window.training.usable.sum() < MIN_TRAINING
        or window.validation.usable.sum() < MIN_VALIDATION
    ):
        raise _too_few(rows, inside, window)
    if not (inside.prices.opens > 0).all():
        day = inside.dates[np.argmin(inside.prices.opens > 0)]
        raise UserError(f"{spec.pair} has no opening price at {day}. Download its candles again.")
    complete = complete_rows(window.training.features)
    if not any(np.ptp(column[complete]) for column in window.training.features.T):
        raise UserError(
            f"Every feature of {spec.pair} is constant from {start:%Y-%m-%d} to {end:%Y-%m-%d}. "
            "Add one that varies, in a feature_engineering_* method."
        )
    return window


def _too_few(rows: PairData, inside: PairData, window: Window) -> UserError:
    problem = (
        f"{window.spec.pair} has {window.training.usable.sum()} usable candles to train on and "
        f"{window.validation.usable.sum()} to validate on from {window.start:%Y-%m-%d} to "
        f"{window.end:%Y-%m-%d}, and needs {MIN_TRAINING} and {MIN_VALIDATION}."
    )
    usable_dates = rows.dates[rows.usable]
    begins = usable_dates if len(usable_dates) else rows.dates
    if not len(inside.dates) or begins[0] > window.start:
        return TooEarlyError(f"{problem} Download earlier candles, or raise train_period_days.")
    missing = (~np.isfinite(inside.features[inside.width - 1 :])).mean(axis=0)
    if missing.max() > 0:
        return UserError(
            f"{problem} {rows.names[missing.argmax()]} is NaN or infinite on {missing.max():.0%} "
            "of them. Mend or delete that feature, or raise startup_candle_count."
        )
    return UserError(f"{problem} Raise train_period_days, or change test_size.")
