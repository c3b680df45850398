"""What a bot needs of freqtrade: its pairs, open trades, candles and messages."""

import atexit
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from freqtrade.data.converter import clean_ohlcv_dataframe
from freqtrade.enums import CandleType
from pandas import DataFrame

from freqai_ppo.agent.agent import Agent
from freqai_ppo.config.keys import RECORD
from freqai_ppo.data.pair import MarketSpec, PairData, pair_data
from freqai_ppo.data.schedule import times_of
from freqai_ppo.data.window import OPEN
from freqai_ppo.errors import FAILED, StoppedError, UserError, logger
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.freqai.bot.history import History
from freqai_ppo.freqai.bot.loop_state import OpenTrade, open_trades, tell
from freqai_ppo.freqai.checks.signals import has_custom_signals, indicators_with
from freqai_ppo.freqai.checks.strategy import with_kept
from freqai_ppo.freqai.features.maker import CandleReader, FeatureMaker
from freqai_ppo.freqai.features.strategy_copy import detach_containers, with_provider
from freqai_ppo.freqai.market import spec_of
from freqai_ppo.freqai.rehearsal.terms import Terms
from freqai_ppo.freqai.rule_memory import REMEMBERED
from freqai_ppo.freqai.rules import rules_of
from freqai_ppo.freqai.wallet import wallet_of
from freqai_ppo.live.alerts import Alerts
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.table import FLAT, LONG, SHORT
from freqai_ppo.market.wallet import Wallet
from freqai_ppo.walkforward.loop import Fit, WalkForward

_LEVERAGE_STEP = 0.1  # to which freqtrade rounds a trade's leverage down


class FreqtradeHost:
    """The `Host` of a bot that runs in freqtrade."""

    def __init__(self, strategy: Any, loop: WalkForward, fit: Fit, folder: Path) -> None:
        self.fit = fit
        self.timeframe = strategy.timeframe
        self.rules = strategy.rules_digest
        self.has_code_rules = bool(rules_of(strategy))
        self.may_be_resumed = not Terms.of(strategy.config).is_rehearsal
        self.history = History(strategy, folder / "candles", loop.data_warnings)
        self._strategy = strategy
        self._loop = loop
        self._wallet = wallet_of(strategy)
        self._alerts = Alerts(self.tell)
        self._trades: dict[str, OpenTrade] = {}  # by pair, as last read
        self._leverages: dict[str, float] = {}  # by pair, its agent's
        self._makers: dict[tuple[datetime, datetime], FeatureMaker] = {}  # of the last load's dates

    def read_trades(self) -> None:
        """Read the open trades for the other threads, and warn of a leverage that is not ours.

        Only the trading loop may call this, since no other thread may share its database session.
        """
        self._trades = open_trades()
        for pair, trade in self._trades.items():
            trained_at = self._leverages.get(pair, trade.leverage)
            if abs(trade.leverage - trained_at) >= _LEVERAGE_STEP:
                self._alerts.report(
                    "leverage",
                    f"{pair} is traded at leverage {trade.leverage:g}, but its agent is trained "
                    f"and judged at {trained_at:g}. Stops and results will differ from its track "
                    "record.",
                )

    def whitelist(self) -> list[str]:
        """Return the pairs that the bot trades at present."""
        return self._strategy.dp.current_whitelist()

    def spec(self, pair: str) -> MarketSpec:
        """Return a pair's timeframe, sides and costs."""
        spec = spec_of(pair, self._strategy, self._loop.settings)
        self._leverages[pair] = spec.costs.leverage
        return spec

    def position(self, pair: str) -> int:
        """Return the side of the pair's open trade, as of the last `read_trades`."""
        trade = self._trades.get(pair)
        if not trade:
            return FLAT
        return SHORT if trade.is_short else LONG

    def has_trades(self) -> bool:
        """Return whether any trade was open at the last `read_trades`."""
        return bool(self._trades)

    def wallet(self) -> Wallet:
        """Return the wallet of the bot's start, with the pairs that it trades at present."""
        return replace(self._wallet, pairs=list(self.whitelist()))

    def is_late(self, closed: datetime) -> bool:
        """Return whether freqtrade now ignores an entry on the candle that closed at this time."""
        limit = self._strategy.ignore_buying_expired_candle_after
        return 0 < limit < (datetime.now(UTC) - closed).total_seconds()

    def load(self, spec: MarketSpec, start: datetime, end: datetime) -> PairData:
        """Return a pair's candles that have closed by `end`, with their features and funding."""
        # The pairs of one training share a maker, and so their correlated pairs' features.
        maker = self._makers.get((start, end)) or FeatureMaker(with_provider(self._strategy))
        self._makers = {(start, end): maker}
        with _costing_only(spec.pair):
            features = maker.from_history(self._reader(end), spec.pair, start)
        first_candle = features.frame["date"].iat[0].to_pydatetime()
        funding = self.history.payments(spec.pair, max(start, first_candle), end)
        data = self._loop.pair_data(features.frame, spec, funding, features.gaps)
        self._loop.data_warnings.gaps(data, start)
        return data

    def prices(self, spec: MarketSpec, start: datetime, end: datetime) -> PairData:
        """Return a pair's candles that have closed by `end`, with their funding but no features."""
        kind = self._strategy.config["candle_type_def"]
        candles = self.history.candles(spec.pair, spec.timeframe, kind, start, end)
        if candles.empty:
            raise UserError(f"The exchange has no {spec.timeframe} candles of it.")
        if (np.diff(times_of(candles)) != spec.candle_seconds).any():
            # As in a backtest, a trade is carried over a hole at its last price.
            candles = clean_ohlcv_dataframe(
                candles, spec.timeframe, spec.pair, fill_missing=True, drop_incomplete=False
            )
        return pair_data(candles, spec, (), 1, self.history.payments(spec.pair, start, end))

    def with_signals(self, window: OutOfSample, agent: Agent) -> OutOfSample:
        """Return a window with the signals that the strategy makes of this agent's predictions."""
        if not has_custom_signals(self._strategy):
            return window
        pair = window.record.pair
        read = self._reader(window.until)
        maker = FeatureMaker(with_provider(self._strategy))
        with _costing_only(pair):
            features = maker.from_history(read, pair, window.start)
            data = self._loop.pair_data(features.frame, self.spec(pair), None, features.gaps)
            predictions = agent.predict_between(data, data.dates[0], OPEN)
            predictions.gate_open[:] = self._loop.settings.rl.trade_when == RECORD
            kept = self._loop.features.kept(pair, features.frame)
            predicted = with_kept(predictions.added_to(features.frame), kept)
            with maker.on_history(read, window.start) as strategy_copy:
                frame = indicators_with(predicted, pair, strategy_copy)
                signals = strategy_copy.paper_signals(frame, pair)
        return window.with_signals_at(times_of(frame), signals)

    def recall_rule(self, pairs: list[str], now: datetime) -> None:
        """Give a `RuleStrategy` its signals on earlier candles than freqtrade holds."""
        start = now - timedelta(seconds=REMEMBERED * seconds_of(self.timeframe))
        maker = FeatureMaker(with_provider(self._strategy))
        read = partial(self.history.any_candles, end=now)
        for pair in pairs:
            rows = DataFrame()
            try:
                with (
                    _costing_only(pair),
                    maker.on_history(read, start) as strategy_copy,
                ):
                    detach_containers(strategy_copy)
                    rows = strategy_copy.with_rule_signals(strategy_copy.dp.ohlcv(pair), pair)
            except (UserError, OSError) as error:
                text = "%s: your rule's older trades are not known on this candle. %s"
                logger.warning(text, pair, error)
            self._strategy.rule_memory.keep(pair, rows)

    def _reader(self, end: datetime) -> CandleReader:
        """Return a reader of the candles that have closed by this time."""

        def read(pair: str, timeframe: str, kind: CandleType, since: datetime) -> DataFrame:
            return self.history.candles(pair, timeframe, kind, since, end)

        return read

    def keep_candles(self) -> None:
        """Log the newest candles, which the exchange may not serve again."""
        self.history.keep()

    def store_candles(self) -> None:
        """Add the logged candles to the data folder, where enough have gathered."""
        self.history.store()

    def tell(self, text: str) -> None:
        """Send the user a message."""
        tell(self._strategy, text)


@contextmanager
def _costing_only(pair: str) -> Iterator[None]:
    """Turn a failure of the strategy's code on a pair's history into a mistake of that pair's."""
    try:
        yield
    except (UserError, StoppedError, OSError):
        raise
    except Exception as error:
        logger.exception("%s: the strategy fails on its history.", pair)
        raise UserError(f"The strategy fails on {pair}'s history: {error!r}") from error


def stop_bot(error: UserError) -> NoReturn:
    """End freqtrade with status 2 from within a strategy's callback.

    There it turns any Exception into a warning, and SystemExit into status 0. The price is that
    exit handlers which were registered earlier do not run.
    """
    logger.error(error)
    atexit.register(os._exit, FAILED)
    atexit.register(logging.shutdown)  # the last to be registered runs first
    raise SystemExit
