"""A data folder, played as if it were happening now."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.errors import UserError
from freqai_ppo.replay.folder import CandleFile, candle_files

_DAY, _WEEK = 86400, 604800


class NotInFeedError(LookupError):
    pass


class CandleFeed:
    """Every stored time is `shift` seconds later here. Nothing after the clock is ever shown."""

    def __init__(
        self, folder: Path, shift: int = 0, clock: Callable[[], float] = time.time
    ) -> None:
        self.files = candle_files(folder)
        if not any(file.kind in ("spot", "futures") for file in self.files):
            raise UserError(
                f"{folder} holds no candles. Name an exchange's own folder, such as "
                "user_data/data/binance."
            )
        self.shift = shift
        self.clock = clock
        self._loaded: dict[CandleFile, NDArray] = {}

    @property
    def span(self) -> tuple[float, float]:
        """When the stored candles begin and end, before any shift."""
        ends = [
            (file, file.read()[:, :1]) for file in self.files if file.kind in ("spot", "futures")
        ]
        ends = [(file, times) for file, times in ends if len(times)]
        return min(t[0, 0] for _, t in ends), max(t[-1, 0] + file.seconds for file, t in ends)

    def shift_for(self, start: float) -> int:
        """What makes about this stored moment the present, and keeps candles on their grid.

        Whole weeks or days keep the weekday and the hour too, where the feed is long enough.
        """
        first, last = self.span
        longest = max(file.seconds for file in self.files if file.kind in ("spot", "futures"))
        fitting = [unit for unit in (_WEEK, _DAY) if unit <= (last - first) / 20]
        unit = max([longest, *fitting])
        return math.ceil((self.clock() - start) / unit) * unit

    def markets(self, kind: str) -> list[tuple[str, str]]:
        return sorted({(file.base, file.quote) for file in self.files if file.kind == kind})

    def candles(self, symbol: str, kind: str, seconds: int) -> NDArray:
        """(candles, 6) up to now. The last may still be forming."""
        file = self._file(symbol, kind, seconds)
        rows, now = self._until_now(file), self.clock()
        if len(rows) and now < rows[-1, 0] + file.seconds:
            rows = np.vstack([rows[:-1], _forming(rows[-1], (now - rows[-1, 0]) / file.seconds)])
        return rows if file.seconds == seconds else _resampled(rows, seconds)

    def has_begun(self, symbol: str, kind: str) -> bool:
        return len(self._until_now(self._finest(symbol, kind))) > 0

    def price(self, symbol: str, kind: str) -> float:
        finest = self._finest(symbol, kind)
        rows = self._until_now(finest)
        if not len(rows):
            raise NotInFeedError(f"{symbol} has no candles yet")
        return float(_forming(rows[-1], (self.clock() - rows[-1, 0]) / finest.seconds)[4])

    def last_day(self, symbol: str, kind: str) -> NDArray:
        """Return the shortest candles that reach into the last 24 hours, as (candles, 6)."""
        seconds = self._finest(symbol, kind).seconds
        rows = self.candles(symbol, kind, seconds)
        return rows[rows[:, 0] + seconds > self.clock() - _DAY]

    def funding(self, symbol: str) -> NDArray:
        """(payments, 2): Unix time and rate."""
        try:
            return self._until_now(self._files(symbol, "funding_rate")[0])[:, :2]
        except NotInFeedError:
            return np.zeros((0, 2))

    def _files(self, symbol: str, kind: str) -> list[CandleFile]:
        files = [f for f in self.files if f.base + f.quote == symbol and f.kind == kind]
        if not files and kind == "mark":
            return self._files(symbol, "futures")
        if not files:
            raise NotInFeedError(f"the data folder has no {kind} candles of {symbol}")
        return files

    def _finest(self, symbol: str, kind: str) -> CandleFile:
        return min(self._current(self._files(symbol, kind)), key=lambda file: file.seconds)

    def _file(self, symbol: str, kind: str, seconds: int) -> CandleFile:
        fitting = [file for file in self._files(symbol, kind) if seconds % file.seconds == 0]
        if not fitting:
            raise NotInFeedError(f"the data folder has no {seconds // 60}m candles of {symbol}")
        return max(self._current(fitting), key=lambda file: file.seconds)

    def _current(self, files: list[CandleFile]) -> list[CandleFile]:
        """Those that reach nearest to now: timeframes are seldom stored for the same dates."""
        now, reach = self.clock(), {}
        for file in files:
            times = self._rows(file)[:, 0]
            begun = len(times) and times[0] <= now
            reach[file] = min(times[-1] + file.seconds, now) if begun else -math.inf
        return [file for file in files if reach[file] == max(reach.values())]

    def _rows(self, file: CandleFile) -> NDArray:
        if file not in self._loaded:
            rows = file.read()
            rows[:, 0] += self.shift
            self._loaded[file] = rows
        return self._loaded[file]

    def _until_now(self, file: CandleFile) -> NDArray:
        rows = self._rows(file)
        return rows[: np.searchsorted(rows[:, 0], self.clock(), side="right")]


def _forming(candle: NDArray, elapsed: float) -> NDArray:
    """A candle after this share of its time: it visits both extremes, so that stops can fire."""
    start, first, high, low, close, volume = candle
    path = np.array([first, low, high, close] if close >= first else [first, high, low, close])
    # It rests at the open for a moment, so that a prompt order fills where a backtest's does.
    times = np.array([0.2, 0.45, 0.75, 1.0])
    seen = np.append(path[times <= elapsed], np.interp(elapsed, times, path))
    return np.array([start, first, seen.max(), seen.min(), seen[-1], volume * min(elapsed, 1)])


def _resampled(rows: NDArray, seconds: int) -> NDArray:
    if not len(rows):
        return rows
    monday = 4 * _DAY if seconds % _WEEK == 0 else 0  # Unix time began on a Thursday
    starts, first = np.unique(
        (rows[:, 0] - monday) // seconds * seconds + monday, return_index=True
    )
    return np.column_stack(
        [
            starts,
            rows[first, 1],
            np.maximum.reduceat(rows[:, 2], first),
            np.minimum.reduceat(rows[:, 3], first),
            rows[np.append(first[1:], len(rows)) - 1, 4],
            np.add.reduceat(rows[:, 5], first),
        ]
    )
