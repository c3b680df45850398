"""Checks that a strategy's methods add columns, and leave the rows as they are."""

from collections.abc import Callable
from typing import Any

from freqtrade.exchange import timeframe_to_resample_freq
from freqtrade.strategy import IStrategy
from pandas import DataFrame, Index, Series, Timestamp, date_range

from freqai_ppo.agent.predictions import labels
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.features.strategy_copy import Overlay
from freqai_ppo.freqai.users_code import FEATURE_METHODS, TARGETS
from freqai_ppo.text import count, moment, printable

_MERGE = 'If it merges a table, pass how="left", and drop_duplicates("date") from that table first.'


class StrategyCodeError(UserError):
    """The strategy's code makes a frame that no agent can use."""


def with_row_checks(strategy: IStrategy) -> Any:
    """Return the strategy, with methods for FreqAI that raise if they change the rows."""
    names = (*FEATURE_METHODS, TARGETS)
    return Overlay(strategy, **{name: _checked(getattr(strategy, name), name) for name in names})


def row_dates(frame: DataFrame) -> Index:
    """Return a frame's dates, which a later change of that frame leaves alone."""
    return Index(frame["date"], copy=True)


def check_rows(method: str, candles: str, given: Index, returned: object) -> None:
    """Raise unless what a method returned has one row for each given date, in their order.

    `candles` says whose rows they are, such as "ETH/USDT 1h".
    """
    fault = _fault(given, returned)
    if fault:
        raise StrategyCodeError(f"On {printable(candles)}, {method} {fault}")


def check_handed(strategy: IStrategy, pair: str, frame: DataFrame) -> None:
    """Raise unless the frame that `freqai.start` gets has one row for each candle, in order.

    The original rows are not known here, but freqtrade leaves no candle out between two others.
    """
    dates = frame.get("date")
    expected = Index([])
    if isinstance(dates, Series) and dates.notna().any():
        expected = Index(dates).dropna().unique().sort_values()
        if not strategy.disable_dataframe_checks:
            candle = timeframe_to_resample_freq(strategy.timeframe)
            expected = date_range(expected[0], expected[-1], freq=candle)
    check_rows("populate_indicators", pair, expected, frame)


def check_indicators(strategy: IStrategy, pair: str, given: Index, returned: object) -> None:
    """Check the rows of `populate_indicators`, unless the strategy has turned such checks off."""
    if not strategy.disable_dataframe_checks:
        check_rows("populate_indicators", pair, given, returned)


def check_started(strategy: IStrategy, pair: str, frame: DataFrame) -> None:
    """Raise if what `populate_indicators` returned has none of the agent's columns."""
    if not any(name in frame for name in labels(0)):
        raise never_started(strategy, pair)


def never_started(strategy: IStrategy, pair: str) -> StrategyCodeError:
    """Return the error for a strategy whose `populate_indicators` passes FreqAI by."""
    text = (
        f"{strategy.get_strategy_name()} never calls self.freqai.start for {printable(pair)}, or "
        "drops what it returns, so no agent can trade it. In populate_indicators, every pair needs:"
        "\n  dataframe = self.freqai.start(dataframe, metadata, self)"
    )
    if all(getattr(type(strategy), name) is getattr(IStrategy, name) for name in FEATURE_METHODS):
        text += (
            '\nThe agent also needs features: columns whose names start with "%-". Add a '
            "feature_engineering_standard method that makes them."
        )
    return StrategyCodeError(text)


def _checked(method: Callable[..., DataFrame], name: str) -> Callable[..., DataFrame]:
    def checked(dataframe: DataFrame, *args: Any, metadata: dict) -> DataFrame:
        given = row_dates(dataframe)
        candles = " ".join(metadata.values())  # the pair, and for some methods the timeframe
        returned = method(dataframe, *args, metadata=metadata)
        check_rows(name, candles, given, returned)
        return returned

    return checked


def _fault(given: Index, returned: object) -> str | None:
    """Say how the rows were changed, and what to do about it."""
    if not isinstance(returned, DataFrame):
        return "returns no DataFrame. End it with: return dataframe"
    dates = returned.get("date")
    if not isinstance(dates, Series):
        return "returns no single `date` column. Keep that one, as with reset_index()."
    returned_dates = Index(dates)
    if returned_dates.equals(given):
        return None
    lost = given[~given.isin(returned_dates)]
    added = returned_dates[~returned_dates.isin(given)]
    if len(lost) and len(added):
        return (
            f"changes the dates: {lost[0]} is missing, and {added[0]} is new. Leave the `date` "
            "column as it is, and convert a copy."
        )
    if len(added):
        return f"adds {_rows(added)}. {_MERGE}"
    if returned_dates.has_duplicates:
        return f"repeats {_rows(returned_dates[returned_dates.duplicated()])}. {_MERGE}"
    if len(lost):
        return (
            f"drops {_rows(lost)}. Keep them all: a row with NaN is left out of training anyway. "
            'Remove any dropna() or filter, and merge with how="left".'
        )
    return 'reorders the rows. End it with: return dataframe.sort_values("date", ignore_index=True)'


def _rows(dates: Index) -> str:
    first = moment(dates[0]) if isinstance(dates[0], Timestamp) else dates[0]
    return f"{count(len(dates), 'row')}, the first at {first}"
