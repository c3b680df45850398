"""Walking forward through a pair's windows.

FreqAI's own loop caches failed trainings, reuses stale ones, and predicts without the rows before
a window. Here agents are stored by fingerprint, and predictions are always made afresh.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from freqtrade.enums import OPTIMIZE_MODES
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.strategy import IStrategy
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.errors import UserError
from freqai_ppo.freqai.columns import PREDICTIONS, predictions
from freqai_ppo.freqai.config import terms_of
from freqai_ppo.freqai.features import feature_frame, feature_names, refuse_stock_actions
from freqai_ppo.market.ledger import UNREWARDED, play
from freqai_ppo.report.summary import Traded, summary
from freqai_ppo.report.text import moment
from freqai_ppo.training.agent import Agent
from freqai_ppo.training.fingerprint import changes, digest, window_parts
from freqai_ppo.training.trainer import Run
from freqai_ppo.training.window import Rows, Terms, TooEarlyError, Window, make_window, rows_of

if TYPE_CHECKING:
    from freqai_ppo.freqai.model import PPOModel

logger = logging.getLogger("freqai_ppo")


@dataclass(frozen=True)
class _Step:
    window: Window
    until: datetime  # the end of its trading
    label: str


class Backtest:
    def __init__(self, model: "PPOModel") -> None:
        self._model = model
        self._began = time.monotonic()
        self._traded: list[Traded] = []
        self._too_early: UserError | None = None

    def predict(self, candles: DataFrame, dk: FreqaiDataKitchen, strategy: IStrategy) -> DataFrame:
        """A pair's frame with the prediction columns, each window's from its own agent."""
        settings = self._model.settings
        frame = feature_frame(candles, dk, strategy)
        refuse_stock_actions(frame.tail(), dk.pair, strategy)
        rows = rows_of(frame, feature_names(frame, settings), settings.learning.conv_width)
        frame = dk.remove_features_from_df(frame).drop(columns=PREDICTIONS, errors="ignore")

        values = np.zeros((len(frame), len(PREDICTIONS)))
        trains = strategy.dp.runmode in OPTIMIZE_MODES
        try:
            spans = self._walk(rows, dk, strategy) if trains else self._stored(rows, dk.pair)
            for agent, start, until in spans:
                inside = (rows.dates >= start) & (rows.dates < until)
                if inside.any():
                    values[inside] = predictions(agent, rows.between(start, until).features)
        except BaseException:
            self._model.stop_workers()
            raise
        if trains and _is_last(dk.pair, strategy):
            self._finish()
        return _with_columns(frame, values)

    def _walk(
        self, rows: Rows, dk: FreqaiDataKitchen, strategy: IStrategy
    ) -> Iterator[tuple[Agent, datetime, datetime]]:
        model = self._model
        steps = deque(self._steps(rows, dk, terms_of(dk.pair, strategy, live=False)))
        # Enough windows are queued to keep every worker busy while this process runs the hooks.
        ahead = 1 + math.ceil(model.settings.cpu_count / model.settings.learning.agents)
        queued: deque[tuple[_Step, Agent | Run]] = deque()
        while steps or queued:
            while steps and len(queued) < ahead:
                step = steps.popleft()
                queued.append((step, self._reusable(step) or model.queue(step.window)))
            step, source = queued.popleft()
            if isinstance(source, Run):
                agent = model.fit({"window": step.window, "label": step.label, "run": source}, dk)
            else:
                agent = source
                model.run_hooks(agent, step.window, f"{step.label} (reused)")
            self._traded.append(_traded(agent, rows, step, reused=agent is source))
            yield agent, step.window.end, step.until

    def _steps(self, rows: Rows, dk: FreqaiDataKitchen, terms: Terms) -> Iterator[_Step]:
        ranges = list(zip(dk.training_timeranges, dk.backtesting_timeranges, strict=True))
        for number, (training, trading) in enumerate(ranges, 1):
            label = f"window {number}/{len(ranges)}"
            if not len(rows.between(trading.startdt, trading.stopdt).dates):
                logger.info("%s %s: no candles to trade.", terms.pair, label)
                continue
            try:
                learning = self._model.settings.learning
                window = make_window(rows, training.startdt, training.stopdt, terms, learning)
            except TooEarlyError as error:
                self._too_early = error
                logger.info("%s %s: too few candles yet, so it stays flat.", terms.pair, label)
            else:
                yield _Step(window, trading.stopdt, label)

    def _reusable(self, step: _Step) -> Agent | None:
        store, pair, end = self._model.store, step.window.terms.pair, step.window.end
        parts = window_parts(step.window, self._model.settings.learning)
        agent = store.agent(store.agent_path(pair, end, digest(parts)))
        record = store.record(pair, end)
        if record and record.fingerprint == digest(parts):
            return agent and replace(agent, record=record)
        if record and not agent:
            changed = changes(record.fingerprint_parts, parts)
            logger.info("%s %s: retraining, since %s changed.", pair, step.label, changed)
        return agent

    def _stored(self, rows: Rows, pair: str) -> Iterator[tuple[Agent, datetime, datetime]]:
        """The last backtest's agents. A plot may show part of its range, and must not train."""
        store = self._model.store
        period = timedelta(days=self._model.freqai_info["backtest_period_days"])
        found = False
        for record in store.records(pair):
            start, until = record.window.end, record.window.end + period
            if len(rows.between(start, until).dates):
                agent = store.agent(store.path_of(record))
                if agent and (agent.features, agent.conv_width) == (rows.names, rows.width):
                    found = True
                    yield agent, start, until
        if not found:
            logger.warning(
                "%s has no stored agent with these features from %s on. Run a backtest first.",
                pair,
                moment(rows.dates[0]),
            )

    def _finish(self) -> None:
        self._model.stop_workers()
        traded, self._traded = self._traded, []
        if not traded:
            reason = self._too_early or "Download candles for the timerange."
            raise UserError(f"No window could be trained. {reason}")
        logger.info(summary(traded, self._model.settings, time.monotonic() - self._began))


def _traded(agent: Agent, rows: Rows, step: _Step, *, reused: bool) -> Traded:
    first, stop = (int((rows.dates < date).sum()) for date in (step.window.end, step.until))
    rows = rows.cut(first, stop + UNREWARDED)
    if len(rows.dates) <= UNREWARDED:
        return Traded(agent.record, reused, 0.0, 0)
    ledger = play(agent.network.table(agent.inputs(rows.features)), rows.opens, agent.record.fee)
    return Traded(agent.record, reused, ledger.log_return, ledger.trades)


def _is_last(pair: str, strategy: IStrategy) -> bool:
    """FreqAI has no call at the end of a backtest, and skips the pairs that have no candles."""
    pairs = strategy.dp.current_whitelist()
    later = pairs[pairs.index(pair) + 1 :] if pair in pairs else []
    return all(strategy.dp.historic_ohlcv(p, strategy.timeframe).empty for p in later)


def _with_columns(frame: DataFrame, values: NDArray) -> DataFrame:
    return pd.concat([frame, DataFrame(values, frame.index, PREDICTIONS)], axis=1)
