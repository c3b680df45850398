"""The candles that a bot trains on: freqtrade's files, its newest, and the pages that both lack."""

import shutil
import threading
import time
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
from freqtrade.candle_columns import get_candle_columns
from freqtrade.configuration import TimeRange
from freqtrade.constants import PairWithTimeframe
from freqtrade.data.history import get_datahandler
from freqtrade.enums import CandleType
from freqtrade.strategy import IStrategy
from numpy.typing import NDArray
from pandas import DataFrame, Series

from freqai_ppo.config.settings import BEGINNING
from freqai_ppo.data.data_warnings import FUNDING_SPACING, DataWarnings
from freqai_ppo.files import sweep, write_atomically
from freqai_ppo.freqai.bot.history_client import Pages
from freqai_ppo.freqai.internals import candle_file, exchange_of, read_candle_file
from freqai_ppo.freqai.market import TRADED, funding_series, payments
from freqai_ppo.live.series import Fetcher, joined, within
from freqai_ppo.market.candles import DAY, seconds_of
from freqai_ppo.replay.limits import limits_of
from freqai_ppo.storage.candle_log import CandleLog

REWRITE_AT = 0.1  # a log's size over its file's, from which writing the file again pays


class History:
    """Serve any series' candles, and keep those that were fetched for the next time."""

    def __init__(self, strategy: IStrategy, folder: Path, data_warnings: DataWarnings) -> None:
        exchange = exchange_of(strategy)
        self._strategy = strategy
        self._data_warnings = data_warnings
        self._folder = folder / exchange.id
        self._pages = Pages(strategy.config, exchange)
        self._series: dict[PairWithTimeframe, _Series] = {}

    def candles(
        self, pair: str, timeframe: str, kind: CandleType, start: datetime, end: datetime
    ) -> DataFrame:
        """Return the candles from `start` on that have closed by `end`. None is made up."""
        series = self._series_of((pair, timeframe, kind))
        rows = series.closed_between(start, end)
        if kind in TRADED and len(rows) and rows[0, 0] - start.timestamp() >= series.fetcher.step:
            refusal = series.fetcher.refusal_before(rows[0, 0])
            # With all history asked for, a later beginning is as a rule the pair's listing.
            is_bounded = start > BEGINNING or limits_of(self._strategy.config).candles
            if is_bounded or refusal:
                self._data_warnings.history(pair, timeframe, rows[0, 0], refusal)
        return series.frame(rows)

    def any_candles(
        self, pair: str, timeframe: str, kind: CandleType, start: datetime, *, end: datetime
    ) -> DataFrame:
        """Return `candles`, for a reader to whom it is no trouble if they begin later."""
        series = self._series_of((pair, timeframe, kind))
        return series.frame(series.closed_between(start, end))

    def payments(self, pair: str, start: datetime, end: datetime) -> Series | None:
        """Return what a long pays in funding for each coin, by date. On spot, return None.

        A payment needs only its mark candle's open, so that candle may still be forming.
        """
        kinds = funding_series(self._strategy)
        if not kinds:
            return None
        rates, marks = (self._series_of((pair, timeframe, kind)) for timeframe, kind in kinds)
        first = start.timestamp()
        stop = end.timestamp() + 1
        rate_rows = rates.between(first, stop)
        # Unless the config gives a rate for those that are missing, only these need a mark price.
        if self._strategy.config.get("futures_funding_rate") is None:
            if len(rate_rows):
                first = rate_rows[0, 0] - FUNDING_SPACING
                stop = rate_rows[-1, 0] + 1
            else:
                first = stop
        mark_rows = marks.between(first, stop)
        paid = payments(self._strategy, [rates.frame(rate_rows), marks.frame(mark_rows)])
        self._data_warnings.funding(pair, paid, start, end)
        return paid

    def keep(self) -> None:
        """Log each series' new candles, since some exchanges serve only their last few hundred."""
        for key in self._strategy.dp.available_pairs:
            self._series_of(key).keep()

    def store(self) -> None:
        """Move each log that has grown enough into freqtrade's file of its series."""
        for series in list(self._series.values()):
            series.store(REWRITE_AT, may_ask=True)

    def stop(self) -> None:
        """End the downloads. Whoever awaits a page gets a `StoppedError`."""
        self._pages.close()

    def close(self) -> None:
        """Store every log that can be stored without a download."""
        self.keep()
        for series in list(self._series.values()):
            series.store(0, may_ask=False)

    def _series_of(self, key: PairWithTimeframe) -> "_Series":
        if key not in self._series:  # of two threads that get here, the first one's stands
            self._series.setdefault(key, _Series(key, self._strategy, self._pages, self._folder))
        return self._series[key]


class _Series:
    """One pair's candles of one timeframe and kind, as rows: Unix time, then freqtrade's columns.

    It holds no rows between calls, so that a bot's memory does not grow with them.
    """

    def __init__(
        self, key: PairWithTimeframe, strategy: IStrategy, pages: Pages, folder: Path
    ) -> None:
        pair, timeframe, kind = key
        step = seconds_of(timeframe)
        self._key = key
        self._provider = strategy.dp
        self._pages = pages
        self._datadir = Path(strategy.config["datadir"])
        self._format = strategy.config.get("dataformat_ohlcv")
        self._columns = get_candle_columns(kind)
        self._log = CandleLog(folder, pair, step, str(kind), len(self._columns))
        self._last_kept = 0.0  # the Unix time of the last candle that `keep` has logged
        self._lock = threading.Lock()
        is_sparse = kind in (CandleType.FUNDING_RATE, CandleType.MARK)
        spacing = max(step, FUNDING_SPACING) if is_sparse else step
        self.fetcher = Fetcher(self._fetch_page, lambda: pages.limit(key), step, spacing)

    def closed_between(self, start: datetime, end: datetime) -> NDArray:
        """Return the rows from `start` on that have closed by `end`."""
        _, _, kind = self._key
        duration = 0 if kind == CandleType.FUNDING_RATE else self.fetcher.step
        return self.between(start.timestamp(), end.timestamp() - duration + 1)

    def between(self, start: float, end: float) -> NDArray:
        """Return the rows of this span of Unix times, fetching those that are not at hand."""
        with self._lock:
            rows = self._newest()
            if not len(rows) or rows[0, 0] > start:
                rows = joined(self._log.rows(), rows)
                if not self._spans(rows, start, end):
                    span = TimeRange("date", "date", int(max(start, 1)), int(end))
                    rows = joined(self._stored(span), rows)
            return self.fetcher.completed(rows, start, end)

    def frame(self, rows: NDArray) -> DataFrame:
        """Return rows as freqtrade's frame of candles."""
        dates = pd.to_datetime(rows[:, 0].astype(np.int64), unit="s", utc=True).as_unit("ms")
        return DataFrame(rows, columns=self._columns).assign(date=dates)

    def keep(self) -> None:
        """Log the candles that have come since the last call."""
        with self._lock:
            rows = within(self._newest(), self._last_kept + 1, np.inf)
            if len(rows):
                self._log.append(rows)
                self._last_kept = rows[-1, 0]

    def store(self, share: float, *, may_ask: bool) -> None:
        """Move the log into freqtrade's file, if it has this share of the file's size.

        It stays a log while it would add a hole that is not the exchange's own: freqtrade's
        download never fills a hole, and its backtest makes up candles there.
        """
        path = candle_file(get_datahandler(self._datadir, self._format), self._datadir, self._key)
        with self._lock:
            file_size = path.stat().st_size if path.exists() else 0
            if self._log.size <= share * file_size:
                return
            stored = self._stored()
            rows = joined(stored, self._log.rows())
            # Only what the log adds before and after the file is checked. With no file, all is.
            old_times = stored[:, 0] if len(stored) else rows[:1, 0]
            for start, end in ((rows[0, 0], old_times[0]), (old_times[-1], rows[-1, 0])):
                if may_ask:
                    rows = self.fetcher.bridged(rows, start, end)
                if self.fetcher.doubtful(rows, start, end):
                    return
            sweep(path)
            write_atomically(path, self._file_content(rows))
            self._log.clear()
            self.fetcher.forget_outages()

    def _spans(self, rows: NDArray, start: float, end: float) -> bool:
        """Say whether the file need not be read: these rows lack at most the last day's."""
        if not len(rows) or self.fetcher.doubtful(rows, -np.inf, np.inf):
            return False
        still_served = time.time() - DAY
        reaches_end = rows[-1, 0] + self.fetcher.step >= min(end, still_served)
        return rows[0, 0] <= start <= rows[-1, 0] and reaches_end

    def _file_content(self, rows: NDArray) -> bytes:
        """Have freqtrade write these rows in a folder apart, and return the file's bytes.

        It writes in place, where a kill would cost the whole series.
        """
        pair, timeframe, kind = self._key
        folder = self._log.path.with_suffix(".partial")
        folder.mkdir(exist_ok=True)
        try:
            handler = get_datahandler(folder, self._format)
            handler.ohlcv_store(pair, timeframe, self.frame(rows), kind)
            return candle_file(handler, folder, self._key).read_bytes()
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _stored(self, span: TimeRange | None = None) -> NDArray:
        """Return the rows in freqtrade's file."""
        handler = get_datahandler(self._datadir, self._format)
        return self._rows_of(read_candle_file(handler, self._key, span))

    def _newest(self) -> NDArray:
        """Return the rows that freqtrade holds, without the flat ones that it fills holes with."""
        pair, timeframe, kind = self._key
        rows = self._rows_of(self._provider.ohlcv(pair, timeframe, copy=False, candle_type=kind))
        self.fetcher.served(rows)
        if len(rows) and "volume" in self._columns:
            prices = rows[1:, 1:5]
            closes_before = rows[:-1, 4:5]
            volumes = rows[1:, 5]
            is_made_up = (prices == closes_before).all(axis=1) & (volumes == 0)
            rows = rows[np.append(True, ~is_made_up)]
        return rows

    def _fetch_page(self, since: float) -> NDArray:
        """Fetch one page from this Unix time on, and log those of its rows that are final."""
        asked_at = time.time()
        step = self.fetcher.step
        rows = np.array(self._pages.page(self._key, since), float).reshape(-1, len(self._columns))
        rows[:, 0] //= 1000
        if self._key[2] == CandleType.FUNDING_RATE:
            rows[:, 0] -= rows[:, 0] % step  # a payment can be stamped a little late
            final_before = np.inf
        else:
            final_before = asked_at - step + 1  # the last candle may still be forming
        self._log.append(within(rows, 0, final_before))
        return joined(rows)

    def _rows_of(self, frame: DataFrame) -> NDArray:
        if frame.empty:
            return np.zeros((0, len(self._columns)))
        dates = pd.DatetimeIndex(pd.to_datetime(frame["date"], utc=True, cache=False))
        return np.column_stack([dates.as_unit("s").asi8, frame[self._columns[1:]].to_numpy(float)])
