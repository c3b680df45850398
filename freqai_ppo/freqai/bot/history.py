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
from freqai_ppo.data.data_warnings import FUNDING_SPACING, Lacks
from freqai_ppo.files import sweep, write_atomically
from freqai_ppo.freqai.bot.history_client import Pages
from freqai_ppo.freqai.market import TRADED, exchange_of, funding_series, payments
from freqai_ppo.live.series import Fetcher, joined, within
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.replay.limits import limits_of
from freqai_ppo.storage.candle_log import CandleLog

REWRITE_AT = 0.1  # a log's size over its file's, from which writing the file again pays


class History:
    def __init__(self, strategy: IStrategy, folder: Path, lacks: Lacks) -> None:
        self._strategy, self._lacks, exchange = strategy, lacks, exchange_of(strategy)
        self._folder, self._pages = folder / exchange.id, Pages(strategy.config, exchange)
        self._series: dict[PairWithTimeframe, _Series] = {}

    def candles(
        self, pair: str, timeframe: str, kind: CandleType, start: datetime, end: datetime
    ) -> DataFrame:
        """Those from `start` on that have closed by `end`. None is made up."""
        series = self._get((pair, timeframe, kind))
        first, step = start.timestamp(), series.fetcher.step
        closing = 0 if kind == CandleType.FUNDING_RATE else step
        rows = series.between(first, end.timestamp() - closing + 1)
        # With all history asked for, a later beginning is as a rule the pair's listing.
        bounded = start > BEGINNING or limits_of(self._strategy.config).candles
        if kind in TRADED and len(rows) and rows[0, 0] - first >= step:
            refusal = series.fetcher.refusal_before(rows[0, 0])
            if bounded or refusal:
                self._lacks.history(pair, timeframe, rows[0, 0], refusal)
        return series.frame(rows)

    def payments(self, pair: str, start: datetime, end: datetime) -> Series | None:
        """A payment needs only its mark candle's open, so that candle may still be forming."""
        if not (kinds := funding_series(self._strategy)):
            return None
        rates, marks = (self._get((pair, *each)) for each in kinds)
        first, stop = start.timestamp(), end.timestamp() + 1
        paid = rates.between(first, stop)
        if self._strategy.config.get("futures_funding_rate") is None:  # only those that it needs
            first = paid[0, 0] - FUNDING_SPACING if len(paid) else stop
            stop = paid[-1, 0] + 1 if len(paid) else stop
        found = payments(
            self._strategy, [rates.frame(paid), marks.frame(marks.between(first, stop))]
        )
        self._lacks.funding(pair, found, start, end)
        return found

    def keep(self) -> None:
        """Each candle as it comes, since some exchanges serve only their last few hundred."""
        for key in self._strategy.dp.available_pairs:
            self._get(key).keep()

    def store(self) -> None:
        for series in list(self._series.values()):
            series.store(REWRITE_AT, may_ask=True)

    def stop(self) -> None:
        self._pages.close()

    def close(self) -> None:
        self.keep()
        for series in list(self._series.values()):
            series.store(0, may_ask=False)

    def _get(self, key: PairWithTimeframe) -> "_Series":
        found = self._series.get(key)
        return found or self._series.setdefault(
            key, _Series(key, self._strategy, self._pages, self._folder)
        )


class _Series:
    """It holds no candles between calls, so that a bot's memory does not grow with them."""

    def __init__(
        self, key: PairWithTimeframe, strategy: IStrategy, pages: Pages, folder: Path
    ) -> None:
        (pair, timeframe, kind), config = key, strategy.config
        self._key, self._dp, self._pages = key, strategy.dp, pages
        self._datadir, self._format = Path(config["datadir"]), config.get("dataformat_ohlcv")
        self._columns, step = get_candle_columns(kind), seconds_of(timeframe)
        self._log = CandleLog(folder, pair, step, str(kind), len(self._columns))
        sparse = kind in (CandleType.FUNDING_RATE, CandleType.MARK)
        spacing = max(step, FUNDING_SPACING) if sparse else step
        self.fetcher = Fetcher(self._page, lambda: pages.limit(key), step, spacing)
        self._lock, self._kept = threading.Lock(), 0.0  # the last candle that was kept

    def between(self, start: float, end: float) -> NDArray:
        with self._lock:
            rows = self._newest()
            if not (len(rows) and rows[0, 0] <= start):
                span = TimeRange("date", "date", int(max(start, 1)), int(end))
                rows = joined(self._stored(span), self._log.rows(), rows)
            return self.fetcher.completed(rows, start, end)

    def frame(self, rows: NDArray) -> DataFrame:
        dates = pd.to_datetime(rows[:, 0].astype(np.int64), unit="s", utc=True).as_unit("ms")
        return DataFrame(rows, columns=self._columns).assign(date=dates)

    def keep(self) -> None:
        with self._lock:
            if len(rows := within(self._newest(), self._kept + 1, np.inf)):
                self._log.append(rows)
                self._kept = rows[-1, 0]

    def store(self, share: float, *, may_ask: bool) -> None:
        """Move the log into freqtrade's file, if it has this share of the file's size.

        It stays a log while it would add a hole that is not the exchange's own: freqtrade's
        download never fills a hole, and its backtest makes up candles there.
        """
        handler = get_datahandler(self._datadir, self._format)
        path = handler._pair_data_filename(self._datadir, *self._key)
        with self._lock:
            if self._log.size <= share * (path.stat().st_size if path.exists() else 0):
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
            write_atomically(path, self._written(rows))
            self._log.clear()
            self.fetcher.forget_outages()

    def _written(self, rows: NDArray) -> bytes:
        """freqtrade writes in place, where a kill would cost the whole series."""
        pair, timeframe, kind = self._key
        (folder := self._log.path.with_suffix(".partial")).mkdir(exist_ok=True)
        try:
            handler = get_datahandler(folder, self._format)
            handler.ohlcv_store(pair, timeframe, self.frame(rows), kind)
            return handler._pair_data_filename(folder, *self._key).read_bytes()
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _stored(self, span: TimeRange | None = None) -> NDArray:
        pair, timeframe, kind = self._key
        handler = get_datahandler(self._datadir, self._format)
        return self._rows(handler._ohlcv_load(pair, timeframe, span, kind))

    def _newest(self) -> NDArray:
        """The bot's own few hundred, without the flat ones that freqtrade fills holes with."""
        pair, timeframe, kind = self._key
        rows = self._rows(self._dp.ohlcv(pair, timeframe, copy=False, candle_type=kind))
        self.fetcher.served(rows)
        if len(rows) and "volume" in self._columns:
            still = (rows[1:, 1:5] == rows[:-1, 4:5]).all(axis=1) & (rows[1:, 5] == 0)
            rows = rows[np.append(True, ~still)]
        return rows

    def _page(self, since: float) -> NDArray:
        asked, step = time.time(), self.fetcher.step
        rows = np.array(self._pages.page(self._key, since), float).reshape(-1, len(self._columns))
        funding = self._key[2] == CandleType.FUNDING_RATE
        rows[:, 0] //= 1000
        rows[:, 0] -= rows[:, 0] % (step if funding else 1)  # a payment can be stamped a bit late
        self._log.append(within(rows, 0, np.inf if funding else asked - step + 1))
        return joined(rows)

    def _rows(self, frame: DataFrame) -> NDArray:
        if frame.empty:
            return np.zeros((0, len(self._columns)))
        dates = pd.DatetimeIndex(pd.to_datetime(frame["date"], utc=True, cache=False))
        return np.column_stack([dates.as_unit("s").asi8, frame[self._columns[1:]].to_numpy(float)])
