"""A pair's feature frame as arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas import DataFrame, Series

from freqai_ppo.data.gaps import Gap, long_runs
from freqai_ppo.data.precision import needs_float64
from freqai_ppo.data.scaling import Scaling, complete_rows
from freqai_ppo.data.schedule import times_of
from freqai_ppo.errors import UserError
from freqai_ppo.market.candles import YEAR, Market, seconds_of, usable_candles
from freqai_ppo.market.prices import (
    PRICE_COLUMNS,
    Costs,
    Prices,
    first_bad_price,
    funding_by_candle,
)
from freqai_ppo.text import moment, printable

MAX_VALUES = 500_000_000  # candles times columns, for one pair
BYTES_A_VALUE = 40  # FreqAI's copies of the frame in float64, and ours in float32
_CHUNK = 2**21  # values that are converted at once


@dataclass(frozen=True)
class MarketSpec:
    """How a pair is traded."""

    pair: str
    timeframe: str
    trading_mode: str
    costs: Costs
    actions: int
    levels: int = 0  # steps of size on each side, where positions are sized

    @property
    def candle_seconds(self) -> int:
        """The length of one candle."""
        return seconds_of(self.timeframe)


@dataclass(frozen=True)
class PairData:
    """Consecutive candles, with the features of the `width - 1` rows before them."""

    spec: MarketSpec
    names: tuple[str, ...]
    # (width - 1 + candles, columns), unscaled, NaN where missing; float32 where that is enough
    features: NDArray
    dates: pd.DatetimeIndex  # (candles,), when each opens
    prices: Prices
    columns: Mapping[str, NDArray] = field(default_factory=dict)  # (candles,), for a user's reward
    gaps: tuple[Gap, ...] = ()  # of the other series that its features are made from

    @property
    def width(self) -> int:
        """The number of rows that each candle sees: FreqAI's `conv_width`."""
        return len(self.features) - len(self.dates) + 1

    @property
    def market_closes(self) -> bool:
        """Whether nights or weekends lie between its candles. Missing ones have rows."""
        return bool((np.diff(self.dates.asi8) > self.spec.candle_seconds).any())

    @property
    def candles_a_year(self) -> float:
        """The number of candles in a year at this rate: fewer in a market that closes."""
        times = self.dates.asi8
        return YEAR * len(times) / int(times[-1] - times[0] + self.spec.candle_seconds)

    @cached_property
    def complete(self) -> NDArray:
        """Whether each row has every feature."""
        return complete_rows(self.features)

    @cached_property
    def usable(self) -> NDArray:
        """Whether all the rows that each candle sees are complete: (candles,)."""
        if not len(self.dates):
            return np.zeros(0, bool)
        return usable_candles(self.complete, self.width)

    @cached_property
    def holes(self) -> list[tuple[int, int]]:
        """The rows, as slices, of long runs of the flat candles that freqtrade fills a gap with."""
        prices = self.prices
        runs = long_runs(prices.highs == prices.lows, self.spec.candle_seconds)
        return [(first, stop) for first, stop in runs if not np.ptp(prices.opens[first:stop])]

    @property
    def real_times(self) -> NDArray:
        """The Unix times of the candles outside its holes."""
        return np.delete(self.dates.asi8, [row for hole in self.holes for row in range(*hole)])

    def without_holes(self) -> "PairData":
        """Return it with no features in its holes, so that nothing is learnt from them.

        An episode then ends before each hole.
        """
        if not self.holes:
            return self
        features = self.features.copy()
        for first, stop in self.holes:
            features[first + self.width - 1 : stop + self.width - 1] = np.nan
        return replace(self, features=features)

    def cut(self, first: int, stop: int) -> "PairData":
        """Return the candles from `first` up to `stop`, with the rows that they look back on."""
        features = self.features[first : stop + self.width - 1]
        columns = {name: values[first:stop] for name, values in self.columns.items()}
        dates = self.dates[first:stop]
        prices = self.prices[first:stop]
        part = PairData(self.spec, self.names, features, dates, prices, columns, self.gaps)
        # Windows overlap, and would each read all their features again to find this.
        vars(part)["complete"] = self.complete[first : stop + self.width - 1]
        return part

    def before(self, moment: datetime) -> int:
        """Count the candles that open before this moment."""
        return int(np.searchsorted(self.dates.asi8, moment.timestamp()))

    def between(self, start: datetime, end: datetime) -> "PairData":
        """Return the candles that open from `start` on, and before `end`."""
        return self.cut(self.before(start), self.before(end))

    def in_order(self, names: tuple[str, ...]) -> "PairData":
        """Return it with its features in this order."""
        if names == self.names:
            return self
        index = {name: column for column, name in enumerate(self.names)}
        features = self.features[:, [index[name] for name in names]]
        return replace(self, names=names, features=features)

    def at_costs(self, costs: Costs) -> "PairData":
        """Return it with other costs."""
        return replace(self, spec=replace(self.spec, costs=costs))

    def market(self, scaling: Scaling) -> Market:
        """Return these candles as a policy meets them under this scaling."""
        spec = self.spec
        inputs = scaling.inputs(self.features, self.width, self.complete)
        return Market(inputs, self.prices, spec.costs, spec.actions, self.columns, spec.levels)

    def frame(self) -> DataFrame:
        """Return a frame of the date, the prices and the features, as users know it."""
        frame = DataFrame(self.features[self.width - 1 :], columns=list(self.names), copy=True)
        prices = {"open": self.prices.opens, "high": self.prices.highs, "low": self.prices.lows}
        return pd.concat([DataFrame({"date": self.dates, **prices}), frame], axis=1)


def pair_data(
    frame: DataFrame,
    spec: MarketSpec,
    names: tuple[str, ...],
    width: int,
    funding: Series | None = None,
    reward_columns: tuple[str, ...] = (),
) -> PairData:
    """Turn a pair's feature frame into arrays. The rows before its first candle are NaN.

    `names` are the features, and `width` is `conv_width`. `funding` is as in `prices_of`.
    """
    missing = [name for name in reward_columns if name not in frame]
    if missing:
        raise UserError(
            f"reward_columns names {missing[0]}, which the strategy does not make. Add it in "
            "feature_engineering_standard, where names get no suffix."
        )
    columns = {name: _compact_array(frame, (name,), 1)[:, 0] for name in reward_columns}
    dates = pd.DatetimeIndex(frame["date"]).as_unit("s")
    features = _compact_array(frame, names, width)
    return PairData(spec, names, features, dates, prices_of(frame, funding), columns)


def prices_of(frame: DataFrame, funding: Series | None = None) -> Prices:
    """Return a frame's prices. `funding` is what a long pays for each coin, by date."""
    # Copies, since a view of one column would keep all the frame's features alive.
    plain = Prices.from_opens(frame["open"].to_numpy(float, copy=True))
    paid = plain.funding
    if funding is not None and len(funding):
        candles = times_of(frame)
        times = pd.DatetimeIndex(funding.index).as_unit("s").asi8
        paid = funding_by_candle(candles, times, funding.to_numpy(float))
    if "high" not in frame or "low" not in frame:
        return Prices(plain.opens, plain.highs, plain.lows, paid)
    highs = frame["high"].to_numpy(float, copy=True)
    lows = frame["low"].to_numpy(float, copy=True)
    return Prices(plain.opens, highs, lows, paid)


def feature_array(
    frame: DataFrame, names: tuple[str, ...], width: int, precision: str = "float64"
) -> NDArray:
    """Return the named columns, behind `width - 1` rows of NaN."""
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()].intersection(names)
        if len(twice):
            raise UserError(f"The frame has two columns named {twice[0]}. Rename or delete one.")
    features = np.full((width - 1 + len(frame), len(names)), np.nan, precision)
    size = max(_CHUNK // max(len(frame), 1), 1)
    for first in range(0, len(names), size):
        columns = np.s_[first : first + size]
        features[width - 1 :, columns] = _numbers(frame[list(names[columns])], precision)
    return features


def _compact_array(frame: DataFrame, names: tuple[str, ...], width: int) -> NDArray:
    """Return `feature_array` in float32, which halves the memory, unless that blurs a column."""
    rounded = feature_array(frame, names, width, "float32")
    if needs_float64(rounded, lambda column: feature_array(frame, (names[column],), 1)):
        return feature_array(frame, names, width)
    return rounded


def _numbers(features: DataFrame, precision: str) -> NDArray:
    """Return the features as an array at this precision."""
    with np.errstate(over="ignore"):
        try:
            values = features.to_numpy(precision)
        except (TypeError, ValueError):  # a column holds pandas' NA, or something that is no number
            values = np.column_stack([_column(features[name], precision) for name in features])
    if precision == "float32":
        return values
    # What float32 cannot hold is infinite here too, so that the precision decides no row's use.
    return np.where(np.abs(values) > np.finfo(np.float32).max, np.inf, values)


def _column(feature: Series, precision: str) -> NDArray:
    """Return one feature with NaN for its missing values, or refuse it if it is not numbers."""
    try:
        return feature.to_numpy(precision, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"The feature {feature.name} is not one column of numbers ({error}). Encode it as "
            'numbers, or take the "%" out of its name.'
        ) from error


def refuse_bad_prices(candles: DataFrame, pair: str) -> None:
    """Refuse an exchange's candles if any of their prices is not positive and finite."""
    columns = {name: candles[name].to_numpy(float) for name in PRICE_COLUMNS if name in candles}
    bad = first_bad_price(columns)
    if bad:
        name, row = bad
        raise UserError(
            f"{printable(pair)} has the {name} {columns[name][row]:g} at "
            f"{moment(candles['date'].iloc[row])}. A price must be a number above zero. Download "
            "its candles again with --erase, or delete that candle from its file."
        )


def refuse_huge(candles: int, columns: int, pair: str) -> None:
    """Refuse a pair whose features would take too much memory."""
    if candles * columns > MAX_VALUES:
        raise UserError(
            f"{pair} would have {candles:,} candles by {columns:,} features, which needs about "
            f"{candles * columns * BYTES_A_VALUE / 1e9:,.0f} GB of memory. The limit is "
            f"{MAX_VALUES:,} values. Shorten the timerange, train_period_days or history_days, "
            "or make fewer features."
        )
