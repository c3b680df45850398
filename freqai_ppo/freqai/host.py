"""What a bot needs of freqtrade, and the candles that it trains on: those on disk, carried on."""

import atexit
import logging
import os
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NoReturn

import pandas as pd
from freqtrade.data.converter import clean_ohlcv_dataframe
from freqtrade.enums import CandleType
from freqtrade.exceptions import FreqtradeException
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.persistence import Trade
from freqtrade.strategy import IStrategy
from freqtrade.util import dt_ts
from pandas import DataFrame, Series

from freqai_ppo.config.settings import BEGINNING
from freqai_ppo.data.pair import MarketSpec, PairData, pair_data
from freqai_ppo.errors import UserError, logger
from freqai_ppo.evaluation.wallet import Wallet
from freqai_ppo.freqai.features import frame_since
from freqai_ppo.freqai.market import exchange_of, funding_series, payments, spec_of, stored_candles
from freqai_ppo.freqai.wallet import wallet_of
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.table import FLAT, LONG, SHORT
from freqai_ppo.text import markdown_escaped
from freqai_ppo.walkforward.loop import Fit, WalkForward


class FreqtradeHost:
    def __init__(self, strategy: IStrategy, loop: WalkForward, fit: Fit) -> None:
        self._strategy, self._loop, self.fit = strategy, loop, fit
        self._history, self._loading = History(strategy), threading.Lock()
        self._recent = History(strategy)  # apart, since each drops what it was not last asked for
        self._wallet = wallet_of(strategy)

    def whitelist(self) -> list[str]:
        return self._strategy.dp.current_whitelist()

    def spec(self, pair: str) -> MarketSpec:
        return spec_of(pair, self._strategy, self._loop.settings)

    def position(self, pair: str) -> int:
        trades = Trade.get_trades_proxy(pair=pair, is_open=True)
        return FLAT if not trades else SHORT if trades[0].is_short else LONG

    def has_trades(self) -> bool:
        return Trade.get_open_trade_count() > 0

    def wallet(self) -> Wallet:
        return replace(self._wallet, pairs=list(self.whitelist()))

    def is_late(self, closed: datetime) -> bool:
        limit = self._strategy.ignore_buying_expired_candle_after
        return 0 < limit < (datetime.now(UTC) - closed).total_seconds()

    def load(self, spec: MarketSpec, start: datetime, end: datetime) -> PairData:
        loop, dk = self._loop, FreqaiDataKitchen(self._strategy.config, True, spec.pair)
        try:
            with self._loading:
                frame = self._history.feature_frame(dk, start, end)
                listed = frame["date"].iat[0].to_pydatetime()
                funding = self._history.payments(spec.pair, max(start, listed), end)
        except FreqtradeException as error:
            raise UserError(str(error)) from error
        return loop.pair_data(frame, spec, funding)

    def prices(self, spec: MarketSpec, start: datetime, end: datetime) -> PairData:
        pair, kind = spec.pair, self._strategy.config["candle_type_def"]
        try:
            candles = self._recent.candles(pair, spec.timeframe, kind, start, end)
            funding = self._recent.payments(pair, start, end)
        except FreqtradeException as error:
            raise UserError(str(error)) from error
        if candles.empty:
            raise UserError(f"The exchange has no {spec.timeframe} candles of it.")
        whole = clean_ohlcv_dataframe(
            candles, spec.timeframe, pair, fill_missing=True, drop_incomplete=False
        )
        return pair_data(whole, spec, (), 1, funding)

    def tell(self, text: str) -> None:
        markdown = self._strategy.config.get("telegram", {}).get("enabled")
        self._strategy.dp.send_msg(markdown_escaped(text) if markdown else text, always_send=True)


def stop_bot(error: UserError) -> NoReturn:
    """freqtrade turns any Exception into a warning on each candle, and SystemExit into status 0."""
    logger.error(error)
    atexit.register(os._exit, 2)
    atexit.register(logging.shutdown)  # the last to be registered runs first
    raise SystemExit


class History:
    def __init__(self, strategy: IStrategy) -> None:
        self._strategy = strategy
        # By pair, timeframe and kind: the date that they were wanted from, and the candles
        self._held: dict[tuple[str, str, CandleType], tuple[datetime, DataFrame]] = {}

    def feature_frame(self, dk: FreqaiDataKitchen, start: datetime, end: datetime) -> DataFrame:
        kind = self._strategy.config["candle_type_def"]

        def candles(pair: str, timeframe: str, since: datetime) -> DataFrame:
            return self.candles(pair, timeframe, kind, since, end)

        return frame_since(start, candles, dk, self._strategy)

    def payments(self, pair: str, start: datetime, end: datetime) -> Series | None:
        series = funding_series(self._strategy)
        return payments(self._strategy, [self.candles(pair, *each, start, end) for each in series])

    def candles(
        self, pair: str, timeframe: str, kind: CandleType, start: datetime, end: datetime
    ) -> DataFrame:
        """Those from `start` on that have closed by `end`."""
        key, length = (pair, timeframe, kind), timedelta(seconds=seconds_of(timeframe))
        since, held = self._held.get(key) or (None, stored_candles(self._strategy, *key))
        if since is None and len(held):
            since = held["date"].iat[0] - length
        if since is None or start < since:
            until = held["date"].iat[0] if len(held) else None
            held = _joined(self._download(*key, start, until), held)
        recent = self._strategy.dp.ohlcv(pair, timeframe, candle_type=kind)
        reach = held["date"].iat[-1] + length if len(held) else start
        # The bot holds only its last few hundred candles, and neither mark prices nor funding.
        if reach < (end - length if recent.empty else recent["date"].iat[0]):
            held = _joined(held, self._download(*key, max(reach - length, start)))
        held = _joined(held, recent)
        # A correlated pair is asked for by several pairs, whose windows need not begin together.
        keep = start - (end - start)
        held = held[held["date"] >= keep] if len(held) else held
        self._held[key] = max(min(since or start, start), keep), held
        if held.empty:
            return held
        return held[(held["date"] >= start) & (held["date"] + length <= end)].reset_index(drop=True)

    def _download(
        self,
        pair: str,
        timeframe: str,
        kind: CandleType,
        since: datetime,
        until: datetime | None = None,
    ) -> DataFrame:
        # For a new pair, freqtrade first asks when it was listed, where the exchange can say.
        return exchange_of(self._strategy).get_historic_ohlcv(
            pair, timeframe, dt_ts(since), kind, since <= BEGINNING, dt_ts(until) if until else None
        )


def with_true_dates(candles: DataFrame) -> DataFrame:
    """Once a live candle has been joined on, `date` can be a column of objects."""
    if candles["date"].dtype != object:
        return candles
    return candles.assign(date=pd.to_datetime(candles["date"], utc=True))


def _joined(earlier: DataFrame, later: DataFrame) -> DataFrame:
    if earlier.empty or later.empty:
        return earlier if later.empty else with_true_dates(later)
    shared = earlier.columns.intersection(later.columns)
    parts = [with_true_dates(part[shared]) for part in (earlier, later)]
    parts = [part.assign(date=part["date"].dt.as_unit("ms")) for part in parts]
    joined = pd.concat(parts).drop_duplicates("date", keep="last")
    return joined.sort_values("date", ignore_index=True)
