"""A data folder, played as if it were happening now.

Candles are arrays of (candles, 6): Unix time, then open, high, low, close and volume.
"""

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.errors import UserError
from freqai_ppo.market.candles import DAY
from freqai_ppo.market.ticks import ticks_per_unit
from freqai_ppo.replay.folder import CandleFile, candle_files
from freqai_ppo.replay.path import PricePath, forming

_WEEK = 7 * DAY
_TIME, _OPEN, _HIGH, _LOW, _CLOSE, _VOLUME = range(6)


class NotInFeedError(LookupError):
    """A request for something that the data folder does not hold."""


class CandleFeed:
    """A folder's candles, each `shift` seconds later than stored, and none after the clock.

    A `symbol` is Binance's name of a pair, such as BTCUSDT, and a `kind` is a `CandleFile`'s.
    """

    def __init__(
        self, folder: Path, shift: int = 0, clock: Callable[[], float] = time.time
    ) -> None:
        self.files = candle_files(folder)
        self._traded_files = [file for file in self.files if file.kind in ("spot", "futures")]
        if not self._traded_files:
            raise UserError(
                f"{folder} holds no candles. Name an exchange's own folder, such as "
                "user_data/data/binance."
            )
        self.shift = shift
        self.clock = clock
        self._loaded: dict[CandleFile, NDArray] = {}
        self._ticks: dict[CandleFile, NDArray] = {}  # as `ticks_per_unit` gives them

    @property
    def span(self) -> tuple[float, float]:
        """The Unix times at which the stored candles begin and end, before any shift."""
        starts = []
        ends = []
        for file in self._traded_files:
            rows = file.read()
            if len(rows):
                starts.append(rows[0, _TIME])
                ends.append(rows[-1, _TIME] + file.seconds)
        return min(starts), max(ends)

    def shift_for(self, start: float) -> int:
        """Return the shift that makes about this stored moment the present.

        It keeps candles on their grid, and the weekday and the hour too if the feed is long enough.
        """
        first, last = self.span
        longest_candle = max(file.seconds for file in self._traded_files)
        fitting = [unit for unit in (_WEEK, DAY) if unit <= (last - first) / 20]
        unit = max([longest_candle, *fitting])
        return math.ceil((self.clock() - start) / unit) * unit

    def markets(self, kind: str) -> list[tuple[str, str]]:
        """Return the base and the quote currency of each pair that has candles of this kind."""
        return sorted({(file.base, file.quote) for file in self.files if file.kind == kind})

    def candles(self, symbol: str, kind: str, seconds: int) -> NDArray:
        """Return a pair's candles of this length, up to now. The last may still be forming."""
        file = self._file_for(symbol, kind, seconds)
        rows = self._until_now(file)
        now = self.clock()
        if len(rows) and now < rows[-1, _TIME] + file.seconds:
            elapsed = (now - rows[-1, _TIME]) / file.seconds
            rows = np.vstack([rows[:-1], forming(rows[-1], elapsed)])
        return rows if file.seconds == seconds else _resampled(rows, seconds)

    def has_begun(self, symbol: str, kind: str) -> bool:
        """Say whether a pair's first candle has opened."""
        return len(self._until_now(self._finest_file(symbol, kind))) > 0

    def price(self, symbol: str, kind: str) -> float:
        """Return a pair's price now, or its last close once its candles have ended."""
        file = self._finest_file(symbol, kind)
        rows = self._until_now(file)
        if not len(rows):
            raise NotInFeedError(f"{symbol} has no candles yet")
        elapsed = (self.clock() - rows[-1, _TIME]) / file.seconds
        return float(forming(rows[-1], elapsed)[_CLOSE])

    def path(self, symbol: str, kind: str, since: float, until: float) -> PricePath:
        """Return the way of a pair's price between two opens, also where that is still to come."""
        file = self._finest_file(symbol, kind)
        rows = self._shifted(file)
        first, last = np.searchsorted(rows[:, _TIME], [since, until])
        return PricePath.through(rows[first:last], file.seconds)

    def tick(self, symbol: str, kind: str, seconds: int) -> float | None:
        """Return the price step that this month's candles of this length show, if they show one."""
        try:
            file = self._file_for(symbol, kind, seconds)
        except NotInFeedError:
            return None
        rows = self._shifted(file)
        opened = len(self._until_now(file))
        if opened and file not in self._ticks:
            times = rows[:, _TIME].astype(np.int64)
            self._ticks[file] = ticks_per_unit(times, rows[:, _OPEN:_VOLUME])
        per_unit = self._ticks[file][opened - 1] if opened else 0
        return 1 / float(per_unit) if per_unit else None

    def last_day(self, symbol: str, kind: str) -> NDArray:
        """Return the shortest candles that reach into the last 24 hours."""
        seconds = self._finest_file(symbol, kind).seconds
        rows = self.candles(symbol, kind, seconds)
        return rows[rows[:, _TIME] + seconds > self.clock() - DAY]

    def funding(self, symbol: str) -> NDArray:
        """Return a pair's funding up to now, as (payments, 2): Unix time and rate."""
        try:
            return self._until_now(self._files_of(symbol, "funding_rate")[0])[:, :2]
        except NotInFeedError:
            return np.zeros((0, 2))

    def _files_of(self, symbol: str, kind: str) -> list[CandleFile]:
        """Return a pair's files in all timeframes. Futures candles stand in for mark prices."""
        files = [
            file for file in self.files if file.base + file.quote == symbol and file.kind == kind
        ]
        if not files and kind == "mark":
            return self._files_of(symbol, "futures")
        if not files:
            raise NotInFeedError(f"the data folder has no {kind} candles of {symbol}")
        return files

    def _finest_file(self, symbol: str, kind: str) -> CandleFile:
        return min(self._most_current(self._files_of(symbol, kind)), key=lambda file: file.seconds)

    def _file_for(self, symbol: str, kind: str, seconds: int) -> CandleFile:
        """Return the file with the longest candles that add up to this length."""
        fitting = [file for file in self._files_of(symbol, kind) if seconds % file.seconds == 0]
        if not fitting:
            raise NotInFeedError(f"the data folder has no {seconds // 60}m candles of {symbol}")
        return max(self._most_current(fitting), key=lambda file: file.seconds)

    def _most_current(self, files: list[CandleFile]) -> list[CandleFile]:
        """Return the files that reach nearest to now. Timeframes seldom cover the same dates."""
        now = self.clock()
        reach = {}
        for file in files:
            times = self._shifted(file)[:, _TIME]
            has_begun = len(times) and times[0] <= now
            reach[file] = min(times[-1] + file.seconds, now) if has_begun else -math.inf
        return [file for file in files if reach[file] == max(reach.values())]

    def _shifted(self, file: CandleFile) -> NDArray:
        if file not in self._loaded:
            rows = file.read()
            rows[:, _TIME] += self.shift
            self._loaded[file] = rows
        return self._loaded[file]

    def _until_now(self, file: CandleFile) -> NDArray:
        rows = self._shifted(file)
        return rows[: np.searchsorted(rows[:, _TIME], self.clock(), side="right")]


def _resampled(rows: NDArray, seconds: int) -> NDArray:
    """Add candles up to longer ones. A week begins on Monday."""
    if not len(rows):
        return rows
    offset = 4 * DAY if seconds % _WEEK == 0 else 0  # Unix time began on a Thursday
    grid_times = (rows[:, _TIME] - offset) // seconds * seconds + offset
    starts, first_rows = np.unique(grid_times, return_index=True)
    last_rows = np.append(first_rows[1:], len(rows)) - 1
    return np.column_stack(
        [
            starts,
            rows[first_rows, _OPEN],
            np.maximum.reduceat(rows[:, _HIGH], first_rows),
            np.minimum.reduceat(rows[:, _LOW], first_rows),
            rows[last_rows, _CLOSE],
            np.add.reduceat(rows[:, _VOLUME], first_rows),
        ]
    )
