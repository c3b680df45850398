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
_named: tuple[object, tuple[str, ...]] = None, ()  # the columns that were last asked for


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
        return len(self.features) - len(self.dates) + 1

    @property
    def market_closes(self) -> bool:
        """Whether nights or weekends lie between its candles. Missing ones have rows."""
        return bool((np.diff(self.dates.asi8) > self.spec.candle_seconds).any())

    @property
    def candles_a_year(self) -> float:
        """How many there are at this rate: fewer in a market that closes."""
        times = self.dates.asi8
        return YEAR * len(times) / int(times[-1] - times[0] + self.spec.candle_seconds)

    @cached_property
    def complete(self) -> NDArray:
        """Whether each row has every feature."""
        return complete_rows(self.features)

    @cached_property
    def usable(self) -> NDArray:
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
        """Their rows have no features, so an episode ends before each, and none is learnt from."""
        if not self.holes:
            return self
        features = self.features.copy()
        for first, stop in self.holes:
            features[first + self.width - 1 : stop + self.width - 1] = np.nan
        return replace(self, features=features)

    def cut(self, first: int, stop: int) -> "PairData":
        features = self.features[first : stop + self.width - 1]
        columns = {name: values[first:stop] for name, values in self.columns.items()}
        dates, prices = self.dates[first:stop], self.prices[first:stop]
        part = PairData(self.spec, self.names, features, dates, prices, columns, self.gaps)
        vars(part)["complete"] = self.complete[first : stop + self.width - 1]
        return part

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

    def at_costs(self, costs: Costs) -> "PairData":
        return replace(self, spec=replace(self.spec, costs=costs))

    def market(self, scaling: Scaling) -> Market:
        spec, inputs = self.spec, scaling.inputs(self.features, self.width, self.complete)
        return Market(inputs, self.prices, spec.costs, spec.actions, self.columns, spec.levels)

    def frame(self) -> DataFrame:
        """As users know it: the date, the prices and the features."""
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
    if missing := [name for name in reward_columns if name not in frame]:
        raise UserError(
            f"reward_columns names {missing[0]}, which the strategy does not make. Add it in "
            "feature_engineering_standard, where names get no suffix."
        )
    columns = {name: _compact_array(frame, (name,), 1)[:, 0] for name in reward_columns}
    dates = pd.DatetimeIndex(frame["date"]).as_unit("s")
    features = _compact_array(frame, names, width)
    return PairData(spec, names, features, dates, prices_of(frame, funding), columns)


def prices_of(frame: DataFrame, funding: Series | None = None) -> Prices:
    """`funding` is what a long pays for each coin, by date."""
    # Copies, since a view of one column would keep all the frame's features alive.
    plain = Prices.from_opens(frame["open"].to_numpy(float, copy=True))
    paid = plain.funding
    if funding is not None and len(funding):
        candles, times = (
            pd.DatetimeIndex(d).as_unit("s").asi8 for d in (frame["date"], funding.index)
        )
        paid = funding_by_candle(candles, times, funding.to_numpy(float))
    if "high" not in frame or "low" not in frame:
        return Prices(plain.opens, plain.highs, plain.lows, paid)
    highs, lows = (frame[name].to_numpy(float, copy=True) for name in ("high", "low"))
    return Prices(plain.opens, highs, lows, paid)


def column_names(frame: DataFrame) -> tuple[str, ...]:
    """pandas keeps them in Arrow, and a bot asks several times for each candle's."""
    global _named
    if (known := _named)[0] is not frame.columns:
        known = _named = frame.columns, tuple(frame.columns.tolist())
    return known[1]


def feature_array(
    frame: DataFrame, names: tuple[str, ...], width: int, precision: str = "float64"
) -> NDArray:
    """Return the named columns, behind `width - 1` rows of NaN."""
    if frame.columns.has_duplicates:
        for name in frame.columns[frame.columns.duplicated()].intersection(names):
            raise UserError(f"The frame has two columns named {name}. Rename or delete one.")
    features = np.full((width - 1 + len(frame), len(names)), np.nan, precision)
    size = max(_CHUNK // max(len(frame), 1), 1)
    for first in range(0, len(names), size):
        columns = np.s_[first : first + size]
        features[width - 1 :, columns] = _numbers(frame, names[columns], precision)
    return features


def within_range(values: NDArray) -> NDArray:
    """Make infinite what float32 cannot hold, so that the precision decides on no row's use."""
    return np.where(np.abs(values) > np.finfo(np.float32).max, np.inf, values)


def _compact_array(frame: DataFrame, names: tuple[str, ...], width: int) -> NDArray:
    """Return `feature_array` in float32, which halves the memory, unless that blurs a column."""
    rounded = feature_array(frame, names, width, "float32")
    if needs_float64(rounded, lambda column: feature_array(frame, (names[column],), 1)):
        return feature_array(frame, names, width)
    return rounded


def _numbers(frame: DataFrame, names: tuple[str, ...], precision: str) -> NDArray:
    try:
        with np.errstate(over="ignore"):
            if len(names) == 1:
                values = frame[names[0]].to_numpy(precision, na_value=np.nan)[:, None]
            else:
                values = frame[list(names)].to_numpy(precision)
        return values if precision == "float32" else within_range(values)
    except (TypeError, ValueError) as error:
        if len(names) > 1:
            return np.hstack([_numbers(frame, (name,), precision) for name in names])
        raise UserError(
            f"The feature {names[0]} is not one column of numbers ({error}). Encode it as "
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
    if candles * columns > MAX_VALUES:
        raise UserError(
            f"{pair} would have {candles:,} candles by {columns:,} features, which needs about "
            f"{candles * columns * BYTES_A_VALUE / 1e9:,.0f} GB of memory. The limit is "
            f"{MAX_VALUES:,} values. Shorten the timerange, train_period_days or history_days, "
            "or make fewer features."
        )
