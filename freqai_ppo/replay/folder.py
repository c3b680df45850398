"""Reading candles from freqtrade's data folder, and writing generated ones to it."""

import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.files import write_atomically
from freqai_ppo.market.candles import seconds_of

COLUMNS = ["date", "open", "high", "low", "close", "volume"]
# How pandas adds candles up to longer ones
SUMMED = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}
_FILE_NAME = re.compile(
    r"(?P<base>[^_]+)_(?P<quote>[^_-]+)(_(?P=quote))?-(?P<timeframe>\d+[mhdw])"
    r"(-(?P<kind>futures|mark|funding_rate))?\.(feather|parquet|json|json\.gz)"
)


@dataclass(frozen=True)
class CandleFile:
    """One series in a data folder."""

    base: str
    quote: str
    kind: str  # spot, futures, mark or funding_rate
    seconds: int  # of one candle
    path: Path

    def read(self) -> NDArray:
        """Return (candles, 6): Unix time, open, high, low, close, volume. A rate is an open."""
        if ".json" in self.path.suffixes:
            rows = pd.read_json(self.path, convert_dates=False).to_numpy(float, copy=True)
            rows[:, :1] /= 1000  # from milliseconds
            return rows
        read_frame = pd.read_feather if self.path.suffix == ".feather" else pd.read_parquet
        frame = read_frame(self.path)
        times = pd.DatetimeIndex(frame.iloc[:, 0]).as_unit("s").asi8
        return np.column_stack([times, frame.iloc[:, 1:6].to_numpy(float)])


def candle_files(folder: Path) -> list[CandleFile]:
    """List the spot and futures series in an exchange's data folder."""
    files = []
    for path in sorted([*folder.glob("*"), *folder.glob("futures/*")]):
        name = _FILE_NAME.fullmatch(path.name)
        if name:
            kind = name["kind"] or "spot"
            seconds = seconds_of(name["timeframe"])
            files.append(CandleFile(name["base"], name["quote"], kind, seconds, path))
    return files


def reverting_prices(
    seed: int, candles: int, *, correlation: float, volatility: float = 0.003, lookback: int = 12
) -> NDArray:
    """Generate prices whose next return leans against the last `lookback` returns.

    At a correlation of 0 they are a random walk.
    The result is (candles + 1,): candle t opens at price t and closes at price t + 1.
    """
    returns = volatility * np.random.default_rng(seed).standard_normal(candles)
    pull = correlation / np.sqrt(lookback)
    for candle in range(lookback, candles):
        returns[candle] -= pull * returns[candle - lookback : candle].sum()
    return 100 * np.exp(np.concatenate([[0.0], returns.cumsum()]))


def candles_of(prices: NDArray, start: pd.Timestamp, timeframe: str, seed: int) -> DataFrame:
    """Generate candles that run from each price to the next, with random wicks and volume."""
    rng = np.random.default_rng(seed)
    opens = prices[:-1]
    closes = prices[1:]
    wicks = 0.5 * np.diff(np.log(prices)).std() * np.abs(rng.standard_normal((2, len(opens))))
    dates = pd.date_range(start, periods=len(opens), freq=f"{seconds_of(timeframe)}s", unit="ms")
    columns = {
        "date": dates,
        "open": opens,
        "high": np.maximum(opens, closes) * np.exp(wicks[0]),
        "low": np.minimum(opens, closes) * np.exp(-wicks[1]),
        "close": closes,
        "volume": rng.lognormal(7, 0.5, len(opens)),
    }
    return DataFrame(columns).round(dict.fromkeys(COLUMNS[1:], 4))


def write_pair(folder: Path, pair: str, timeframe: str, candles: DataFrame) -> None:
    """Store a pair's candles. Futures also get mark prices, and a funding rate of zero."""
    name = re.sub("[/:]", "_", pair)
    if ":" not in pair:
        _write(folder / f"{name}-{timeframe}.feather", candles)
        return
    hourly = candles.resample("1h", on="date").agg(SUMMED).ffill().reset_index()
    funding = hourly[hourly["date"].dt.hour % 8 == 0].assign(**dict.fromkeys(COLUMNS[1:], 0.0))
    _write(folder / "futures" / f"{name}-{timeframe}-futures.feather", candles)
    _write(folder / "futures" / f"{name}-1h-mark.feather", hourly)
    _write(folder / "futures" / f"{name}-1h-funding_rate.feather", funding)


def _write(path: Path, frame: DataFrame) -> None:
    content = io.BytesIO()
    frame.reset_index(drop=True).to_feather(content)
    write_atomically(path, content.getvalue())
