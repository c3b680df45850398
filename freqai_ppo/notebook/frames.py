"""A user's DataFrames, checked, and as freqtrade would hand them over."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas import DataFrame, Series

from freqai_ppo.data.pair import refuse_huge
from freqai_ppo.errors import UserError
from freqai_ppo.market.candles import timeframe_name
from freqai_ppo.storage.formats import check_version
from freqai_ppo.text import moment, printable

ATTRS = "freqai_ppo"
# What a long pays for each coin: since the open before, and at this very open
FUNDING = ["funding_before_open", "funding_at_open"]
_PRICES = ["open", "high", "low"]


def by_pair(frames: Mapping[str, DataFrame] | DataFrame) -> dict[str, DataFrame]:
    if isinstance(frames, DataFrame):
        frames = (
            dict(iter(frames.groupby("pair", sort=False))) if "pair" in frames else {"pair": frames}
        )
    if not (isinstance(frames, Mapping) and frames) or not all(
        isinstance(frame, DataFrame) for frame in frames.values()
    ):
        raise UserError("frames must be a DataFrame, or a dict that has one for each pair.")
    return {str(pair): frame for pair, frame in frames.items()}


def about(frames: Mapping[str, DataFrame]) -> dict[str, dict[str, Any]]:
    """By pair, what `load_frames` has noted. A frame without it takes another's costs."""
    found = {pair: frame.attrs.get(ATTRS, {}) for pair, frame in frames.items()}
    first: dict[str, Any] = next(filter(None, found.values()), {})
    check_version("frames", first.get("version", 0))
    return {pair: own or first for pair, own in found.items()}


def dated(frame: DataFrame, pair: str) -> DataFrame:
    """Indexed by its dates, in UTC and in order."""
    name = printable(pair)
    dates = frame.get("date", frame.index)
    if "open" not in frame or pd.api.types.is_numeric_dtype(dates) or len(frame) < 2:
        raise UserError(
            f"{name} needs rows with an `open` column, and with a `date` column or an index of "
            "dates. Convert numbers with pandas.to_datetime."
        )
    if not any("%" in str(column) for column in frame):
        raise UserError(f'{name} has no features. As in FreqAI, their names begin with "%-".')
    try:
        index = pd.DatetimeIndex(pd.to_datetime(dates, utc=True)).as_unit("s")
        frame = frame.astype({column: float for column in _PRICES if column in frame})
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} has dates or prices that cannot be read: {error}") from error
    if index.hasnans or index.has_duplicates:
        raise UserError(f"{name} has a date that is missing, or there twice. Drop those rows.")
    frame = frame.drop(columns="date", errors="ignore").set_axis(index).rename(columns=str)
    frame.attrs = {}
    return frame.sort_index()


def timeframe_of(frames: Mapping[str, DataFrame]) -> tuple[str, int]:
    """With its seconds."""
    steps = {pair: int(Series(np.diff(f.index.asi8)).mode()[0]) for pair, f in frames.items()}
    step = min(steps.values())
    for pair, frame in frames.items():
        if (odd := frame.index[(frame.index.asi8 - frame.index.asi8[0]) % step > 0]).size:
            raise UserError(
                f"{printable(pair)} has a row at {moment(odd[0])}, between candles. Resample it."
            )
        if steps[pair] != step:
            raise UserError(f"{printable(pair)} has longer candles than another pair. Resample it.")
    return timeframe_name(step), step


def unbroken(frame: DataFrame, pair: str, step: int) -> DataFrame:
    """A missing candle is flat, as in freqtrade, and has no features."""
    refuse_huge((frame.index.asi8[-1] - frame.index.asi8[0]) // step, frame.shape[1], pair)
    dates = pd.date_range(frame.index[0], frame.index[-1], freq=f"{step}s", unit="s")
    if len(dates) > len(frame):
        missing, frame = ~dates.isin(frame.index), frame.reindex(dates)
        last = frame["close" if "close" in frame else "open"].ffill()
        for column in frame.columns.intersection(_PRICES):
            frame[column] = frame[column].mask(missing, last)
    return pd.concat([DataFrame({"date": dates}), frame.reset_index(drop=True)], axis=1)


def funding_of(frame: DataFrame) -> Series | None:
    """By the date of each payment."""
    moments = frame["date"] - pd.Timedelta(seconds=1), frame["date"]
    own = [frame[n].set_axis(at) for n, at in zip(FUNDING, moments, strict=True) if n in frame]
    return pd.concat(own).dropna().sort_index() if own else None
