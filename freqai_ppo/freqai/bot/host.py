"""What a bot needs of freqtrade."""

import atexit
import logging
import os
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

import pandas as pd
from freqtrade.data.converter import clean_ohlcv_dataframe
from freqtrade.enums import CandleType
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.data.gaps import Gap
from freqai_ppo.data.pair import MarketSpec, PairData, pair_data
from freqai_ppo.errors import StoppedError, UserError, logger
from freqai_ppo.evaluation.wallet import Wallet
from freqai_ppo.freqai.bot.history import History
from freqai_ppo.freqai.bot.loop_state import Held, open_trades, tell
from freqai_ppo.freqai.features.correlated import Correlated
from freqai_ppo.freqai.features.frame import frame_since
from freqai_ppo.freqai.features.other_series import NoSeriesError, find_gaps, is_awaited
from freqai_ppo.freqai.market import spec_of
from freqai_ppo.freqai.wallet import wallet_of
from freqai_ppo.live.alerts import Alerts
from freqai_ppo.live.background import NotYet
from freqai_ppo.market.table import FLAT, LONG, SHORT
from freqai_ppo.text import printable
from freqai_ppo.walkforward.loop import Fit, WalkForward


class FreqtradeHost:
    def __init__(self, strategy: IStrategy, loop: WalkForward, fit: Fit, folder: Path) -> None:
        self._strategy, self._loop, self.fit = strategy, loop, fit
        self.timeframe = strategy.timeframe
        self.history = History(strategy, folder / "candles", loop.lacks)
        self._wallet, self._alerts = wallet_of(strategy), Alerts(self.tell)
        self._correlated = Correlated()
        self._trades: dict[str, Held] = {}
        self._leverages: dict[str, float] = {}  # by pair, its agent's

    def read_trades(self) -> None:
        """In the trading loop, whose database session no other thread may share."""
        self._trades = open_trades()
        for pair, trade in self._trades.items():
            # freqtrade rounds it down to a tenth.
            if abs(trade.leverage - (own := self._leverages.get(pair, trade.leverage))) >= 0.1:
                self._alerts.set(
                    "leverage",
                    f"{pair} is traded at leverage {trade.leverage:g}, but its agent is trained "
                    f"and judged at {own:g}. Stops and results will differ from its track record.",
                )

    def gaps(self, candles: DataFrame, pair: str) -> list[Gap]:
        try:
            gaps = find_gaps(candles, pair, self._strategy)
        except NoSeriesError as error:
            name = printable(error.pair)
            if self._strategy.dp.market(error.pair):  # freqtrade logs it, and asks again
                raise ValueError(f"{name} has no candles yet, and features need them.") from None
            text = f"The exchange does not list {name}. Take it off include_corr_pairlist."
            raise (ValueError if self._trades else UserError)(text) from None
        if is_awaited(gaps, candles, self._strategy.timeframe):
            raise NotYet
        return gaps

    def whitelist(self) -> list[str]:
        return self._strategy.dp.current_whitelist()

    def spec(self, pair: str) -> MarketSpec:
        spec = spec_of(pair, self._strategy, self._loop.settings)
        self._leverages[pair] = spec.costs.leverage
        return spec

    def position(self, pair: str) -> int:
        trade = self._trades.get(pair)
        return FLAT if not trade else SHORT if trade.is_short else LONG

    def has_trades(self) -> bool:
        return bool(self._trades)

    def wallet(self) -> Wallet:
        return replace(self._wallet, pairs=list(self.whitelist()))

    def is_late(self, closed: datetime) -> bool:
        limit = self._strategy.ignore_buying_expired_candle_after
        return 0 < limit < (datetime.now(UTC) - closed).total_seconds()

    def load(self, spec: MarketSpec, start: datetime, end: datetime) -> PairData:
        def candles(pair: str, timeframe: str, kind: CandleType, since: datetime) -> DataFrame:
            return self.history.candles(pair, timeframe, kind, since, end)

        dk = FreqaiDataKitchen(self._strategy.config, True, spec.pair)
        try:
            _, frame, gaps = frame_since(start, candles, dk, self._strategy, self._correlated)
        except (UserError, StoppedError, OSError):
            raise
        except Exception as error:  # so that it costs only this pair
            logger.exception("%s: the strategy fails on its history.", spec.pair)
            raise UserError(f"The strategy fails on {spec.pair}'s history: {error!r}") from error
        listed = frame["date"].iat[0].to_pydatetime()
        funding = self.history.payments(spec.pair, max(start, listed), end)
        data = self._loop.pair_data(frame, spec, funding, gaps)
        self._loop.lacks.gaps(data, start)
        return data

    def prices(self, spec: MarketSpec, start: datetime, end: datetime) -> PairData:
        pair, kind = spec.pair, self._strategy.config["candle_type_def"]
        if (candles := self.history.candles(pair, spec.timeframe, kind, start, end)).empty:
            raise UserError(f"The exchange has no {spec.timeframe} candles of it.")
        # As in a backtest, a trade is carried over a hole at its last price.
        whole = clean_ohlcv_dataframe(
            candles, spec.timeframe, pair, fill_missing=True, drop_incomplete=False
        )
        return pair_data(whole, spec, (), 1, self.history.payments(pair, start, end))

    def keep_candles(self) -> None:
        self.history.keep()

    def store_candles(self) -> None:
        self.history.store()

    def tell(self, text: str) -> None:
        tell(self._strategy, text)


def stop_bot(error: UserError) -> NoReturn:
    """freqtrade turns any Exception into a warning on each candle, and SystemExit into status 0."""
    logger.error(error)
    atexit.register(os._exit, 2)
    atexit.register(logging.shutdown)  # the last to be registered runs first
    raise SystemExit


def with_true_dates(candles: DataFrame) -> DataFrame:
    """Once a live candle has been joined on, `date` can be a column of objects."""
    if candles["date"].dtype != object:
        return candles
    return candles.assign(date=pd.to_datetime(candles["date"], utc=True))
