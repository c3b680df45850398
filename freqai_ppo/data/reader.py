"""Reading a user's DataFrame into each pair's rows, in order of time.

Every public function that takes a frame reads it here, so that all of them read it alike.
"""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas import DataFrame, Series
from pandas.api.types import is_numeric_dtype

from freqai_ppo.data.schedule import Schedule, consecutive, schedule_of
from freqai_ppo.errors import UserError
from freqai_ppo.market.prices import PRICE_COLUMNS, Prices, first_bad_price, funding_by_candle
from freqai_ppo.text import listed, moment, printable

KEYS = ("date", "pair")  # they say which candle a row is of
# What a long pays for each coin: since the open before, and at this very open
FUNDING = ("funding_before_open", "funding_at_open")


@dataclass(frozen=True)
class PairRows:
    """One pair's rows of a user's frame, in order of time."""

    pair: str | None  # None where nothing names it
    frame: DataFrame  # with the user's own index and columns
    quotes: DataFrame  # its prices and funding, under our names
    places: NDArray  # (rows,), where each lies in the user's frame
    dates: pd.Index | None  # (rows,), in UTC, or the numbers that stand for dates
    schedule: Schedule

    @property
    def name(self) -> str:
        """What an error calls them."""
        return "The frame" if self.pair is None else printable(self.pair)

    def where(self, row: int) -> str:
        """Say how the user can find this row."""
        if self.dates is None:
            return f"in row {self.frame.index[row]}"
        return f"at {_text(self.dates[row])}"

    def last(self, count: int) -> Self:
        """Return the last rows alone."""
        first = len(self.frame) - count
        return replace(
            self,
            frame=self.frame.iloc[first:],
            quotes=self.quotes.iloc[first:],
            places=self.places[first:],
            dates=None if self.dates is None else self.dates[first:],
            schedule=self.schedule.from_row(first),
        )

    def prices(self) -> Prices:
        """Return each candle's prices and funding. A missing candle is flat, as in freqtrade."""
        quotes = self._numbers()
        spread = self.schedule.spread
        last_price = Series(spread(quotes.get("close", quotes["open"]), np.nan)).ffill()

        def by_candle(name: str) -> NDArray:
            return Series(spread(quotes[name], np.nan)).fillna(last_price).to_numpy(copy=True)

        prices = Prices.from_opens(by_candle("open"))
        funding = np.zeros((len(self.frame), len(FUNDING)))
        for column, name in enumerate(FUNDING):
            funding[:, column] = np.nan_to_num(quotes.get(name, 0.0))
        return Prices(
            prices.opens,
            by_candle("high") if "high" in quotes else prices.highs,
            by_candle("low") if "low" in quotes else prices.lows,
            spread(funding, 0.0),
        )

    def funding_from(self, payments: Series) -> NDArray:
        """Return `Prices.funding`, from what a long pays for each coin, by date."""
        if not isinstance(self.dates, pd.DatetimeIndex):
            raise UserError(f"{self.name} needs dates, by which its funding is matched.")
        if isinstance(payments, Series) and payments.empty:
            return np.zeros((len(self.schedule.times), len(FUNDING)))
        is_dated = isinstance(payments, Series) and not is_numeric_dtype(payments.index)
        if not (is_dated and np.isfinite(_floats(payments)).all()):
            raise UserError("funding must be a Series of finite numbers, indexed by their dates.")
        times = _read_dates(payments.index, payments.to_frame(), "funding").as_unit("s").asi8
        return funding_by_candle(self.instants(), times, _floats(payments))

    def instants(self) -> NDArray:
        """Return the Unix time of each candle's open. The schedule moves daily ones to midnight."""
        assert self.dates is not None
        schedule = self.schedule
        shifts = self.dates.as_unit("s").asi8 - schedule.times[schedule.candles]
        latest_row = np.searchsorted(schedule.candles, np.arange(len(schedule.times)), "right") - 1
        return schedule.times + shifts[latest_row]

    def _numbers(self) -> dict[str, NDArray]:
        """Return the quotes by name, or refuse one that cannot be booked."""
        if "open" not in self.quotes:
            raise UserError(f"{self.name} needs an `open` column, with each candle's first price.")
        quotes = {name: _floats(self.quotes[name]) for name in self.quotes}
        bad = first_bad_price(quotes)
        if bad:
            raise self._refusal(*bad, "a number above zero")
        for name in self.quotes.columns.intersection(FUNDING):
            unreadable = ~np.isfinite(quotes[name]) & self.quotes[name].notna().to_numpy()
            if unreadable.any():
                raise self._refusal(name, int(unreadable.argmax()), "a finite number")
        return quotes

    def _refusal(self, name: str, row: int, rule: str) -> UserError:
        value = printable(str(self.quotes[name].iloc[row]))
        return UserError(
            f"{self.name} has the {name} {value} {self.where(row)}. It must be {rule}: mend that "
            "row, or drop it."
        )


def read_frame(
    frame: DataFrame, pair: str | None = None, prices: Any = None, *, closes: bool = False
) -> list[PairRows]:
    """Split a frame by pair, and put each pair's rows in order of time. Pairs come by name.

    pair: what to call the rows, which must then be of one pair.
    prices: opening prices, or a frame with `open`, to read in place of the frame's own. Its dates
        and pairs serve where the frame has none.
    closes: the market is known to close, so that its rows are consecutive candles.
    """
    if not isinstance(frame, DataFrame):
        raise UserError(f"The frame is a {type(frame).__name__}. Pass a pandas DataFrame.")
    name = "The frame" if pair is None else printable(pair)
    given_dates = _given_dates(frame)
    dates = None if given_dates is None else _read_dates(given_dates, frame, name)
    table = frame if prices is None else _matched_prices(prices, frame, dates)
    if given_dates is None:
        given_dates = _given_dates(table)
        dates = None if given_dates is None else _read_dates(given_dates, table, "prices")
    groups = _places_by_pair(table if _key("pair", frame) is None else frame, name)
    if pair is not None:
        if len(groups) > 1:
            raise UserError(
                f"{name} has rows of several pairs: {listed(list(map(str, groups)))}. Pass that "
                "frame alone, or a dict with one frame for each pair."
            )
        groups = {pair: np.arange(len(frame))}
    quotes = _quotes(table)

    pairs = []
    for label, places in groups.items():
        schedule = consecutive(np.arange(len(places)))
        if dates is not None and given_dates is not None:
            places = places[dates[places].argsort()]
            _refuse_repeats(dates[places], label)
            schedule = _schedule(dates[places], given_dates[places[:1]], closes)
        in_order = np.array_equal(places, np.arange(len(frame)))
        rows = np.s_[:] if in_order else places  # a slice copies nothing
        pair_dates = None if dates is None else dates[rows]
        pairs.append(
            PairRows(label, frame.iloc[rows], quotes.iloc[rows], places, pair_dates, schedule)
        )
    return pairs


def label_of(name: str, labels: Iterable[Any]) -> Any:
    """Return the label that spells this name, such as "High" for "high", or None."""
    alike = [label for label in labels if isinstance(label, str) and label.strip().lower() == name]
    matches = [label for label in alike if label == name] or alike
    if len(matches) > 1:
        raise UserError(
            f"The frame has {len(matches)} columns for its {name}: {listed(matches)}. Rename or "
            "delete all but one."
        )
    return matches[0] if matches else None


def without_keys(labels: Sequence[Any]) -> list[Any]:
    """Return the labels but for those of the date and the pair."""
    keys = [label_of(key, labels) for key in KEYS]
    return [label for label in labels if label not in keys]


def in_order_of(index: pd.Index, values: Series | DataFrame) -> Series | DataFrame:
    """Return the values in the order of this index, if theirs has the same labels in another."""
    labels = values.index
    if labels.equals(index) or len(labels) != len(index):
        return values
    if not (labels.is_unique and index.is_unique):
        return values
    places = labels.get_indexer(index)
    return values if (places < 0).any() else values.iloc[places]


def _key(name: str, frame: DataFrame) -> pd.Index | None:
    """Return the column of this name, or else that level of the index."""
    column = label_of(name, frame.columns)
    if column is not None:
        return pd.Index(frame[column])
    level = label_of(name, frame.index.names)
    return None if level is None else frame.index.get_level_values(level)


def _given_dates(frame: DataFrame) -> pd.Index | None:
    """Return the `date` column, or else an index of dates, or else the only column of dates."""
    dates = _key("date", frame)
    if dates is not None:
        return dates
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        if isinstance(level, pd.DatetimeIndex) or _begins_with_date(level):
            return level
    dated = frame.select_dtypes(["datetime", "datetimetz"])
    if dated.shape[1] > 1:
        raise UserError(
            f"The frame has dates in {listed(list(map(str, dated)))}. Name the column `date` "
            "that says when each candle opens."
        )
    return pd.Index(dated.iloc[:, 0]) if dated.shape[1] else None


def _begins_with_date(labels: pd.Index) -> bool:
    """Tell whether the first label reads as a date."""
    # pandas would take a number for nanoseconds, and a name such as "MAR" for a month.
    if not len(labels) or is_numeric_dtype(labels) or str(labels[0]).isalpha():
        return False
    try:
        return not _in_utc(labels[:1]).hasnans
    except (TypeError, ValueError):
        return False


def _in_utc(dates: pd.Index) -> pd.Index:
    if isinstance(dates, pd.PeriodIndex):
        dates = dates.to_timestamp()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Could not infer format")
        return pd.DatetimeIndex(pd.to_datetime(dates, utc=True))


def _read_dates(given: pd.Index, frame: DataFrame, name: str) -> pd.Index:
    """Return the dates in UTC, or refuse one that is missing or unreadable. Numbers stay so."""
    try:
        dates = given if is_numeric_dtype(given) else _in_utc(given)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"{name} has dates that cannot be read. Convert them with pandas.to_datetime. {error}"
        ) from error
    if dates.hasnans:
        row = frame.index[dates.isna().argmax()]
        raise UserError(f"{name} has no date in row {row}. Give it one, or drop it.")
    return dates


def _places_by_pair(frame: DataFrame, name: str) -> dict[str | None, NDArray]:
    """Return the places of each pair's rows, with the pairs in order of name."""
    pairs = _key("pair", frame)
    if pairs is None or not len(frame):
        return {None: np.arange(len(frame))}
    unnamed = pairs.isna() | (pairs.astype(str) == "")
    if unnamed.any():
        raise UserError(
            f"{name} has no pair in {unnamed.sum():,} of its rows, the first of which is row "
            f"{frame.index[unnamed.argmax()]}. Name their pair, or drop them."
        )
    numbers, labels = pairs.astype(str).factorize(sort=True)
    return {label: np.flatnonzero(numbers == number) for number, label in enumerate(labels)}


def _refuse_repeats(dates: pd.Index, pair: str | None) -> None:
    if not dates.has_duplicates:
        return
    date = _text(dates[dates.duplicated()][0])
    if pair is None:
        raise UserError(
            f"The frame has the date {date} twice. Drop one of those rows, or name each "
            "row's pair in a `pair` column."
        )
    raise UserError(f"{printable(pair)} has the date {date} twice. Drop one of those rows.")


def _schedule(dates: pd.Index, first_as_given: pd.Index, closes: bool) -> Schedule:
    """Return the schedule of one pair's dates. Its first, as given, has the time zone."""
    if not (isinstance(dates, pd.DatetimeIndex) and len(dates)):
        return consecutive(dates.to_numpy())
    first = first_as_given[0]
    local = first.start_time if isinstance(first, pd.Period) else pd.Timestamp(first)
    # Alone, a text such as 01/02/2024 may be read in another way than among the rest.
    first_day = local.date() if local.tzinfo else dates[0].date()
    return schedule_of(dates.as_unit("s").asi8, first_day, closes=closes)


def _quotes(frame: DataFrame) -> DataFrame:
    """Return the frame's prices and funding, under our names."""
    labels = {name: label_of(name, frame.columns) for name in (*PRICE_COLUMNS, *FUNDING)}
    present = {name: label for name, label in labels.items() if label is not None}
    return frame[list(present.values())].set_axis(list(present), axis=1)


def _matched_prices(prices: Any, frame: DataFrame, dates: pd.Index | None) -> DataFrame:
    """Return a row of prices for each of the frame's: by date, by label, or by position."""
    if not isinstance(prices, DataFrame):
        opens = prices if isinstance(prices, Series) else Series(np.ravel(prices))
        table = opens.to_frame("open")
        is_labelled = isinstance(prices, Series)
    else:
        table = prices
        is_labelled = True

    given_dates = _given_dates(table)
    if dates is not None and given_dates is not None:
        return _by_date(table, _read_dates(given_dates, table, "prices"), frame, dates)
    if len(table) != len(frame):
        raise UserError(f"prices must hold a price above zero for each of the {len(frame)} rows.")
    if is_labelled:
        table = in_order_of(frame.index, table)
        counted = pd.RangeIndex(len(frame))
        # An index that only counts the rows says no more than an array does.
        by_position = table.index.equals(counted) or frame.index.equals(counted)
        in_time = given_dates is None or table.index.is_monotonic_increasing
        if not (table.index.equals(frame.index) or (by_position and in_time)):
            raise UserError(
                "prices has another index than the frame, so its rows cannot be matched. Give "
                "both the same, or pass an array in the frame's order."
            )
    return table


def _by_date(
    table: DataFrame, price_dates: pd.Index, frame: DataFrame, dates: pd.Index
) -> DataFrame:
    """Return the row of prices that has the date, and the pair, of each of the frame's rows."""
    price_pairs = _key("pair", table)
    pairs = _key("pair", frame)
    offered = price_dates
    wanted = dates
    if price_pairs is not None and pairs is not None:
        offered = pd.MultiIndex.from_arrays([price_pairs.astype(str), price_dates])
        wanted = pd.MultiIndex.from_arrays([pairs.astype(str), dates])
    if len(offered) == len(wanted) and (offered == wanted).all():
        return table
    if offered.has_duplicates or wanted.has_duplicates:
        raise UserError(
            "prices cannot be matched to the frame's rows, since a date is there twice. Give both "
            "a `pair` column, or put the prices in the frame and pass their column's name."
        )
    return _quotes(table).set_axis(offered).reindex(wanted).reset_index(drop=True)


def _floats(values: Series) -> NDArray:
    """Return the values, with NaN for what is no number."""
    if values.dtype.kind in "mM":
        return np.full(len(values), np.nan)
    return pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)


def _text(date: Any) -> str:
    return f"{moment(date)} UTC" if isinstance(date, pd.Timestamp) else str(date)
