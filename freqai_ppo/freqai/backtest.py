"""Walking forward through a pair's windows.

FreqAI's own loop caches failed trainings, reuses stale ones, and predicts without the rows before
a window. Here agents are stored by fingerprint, and predictions are always made afresh.
"""

import logging
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.predictions import prediction_columns, predictions, with_predictions
from freqai_ppo.data.window import MarketSpec, PairData, TooEarlyError, make_window, rows_of
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.track_record import OutOfSample
from freqai_ppo.files import write_atomically
from freqai_ppo.freqai.features import check_size, feature_frame, refuse_huge
from freqai_ppo.freqai.frozen import Frozen
from freqai_ppo.freqai.market import READ_ONLY, spec_of, stored_payments
from freqai_ppo.freqai.workshop import Order, windows_at_once
from freqai_ppo.report.page import track_page
from freqai_ppo.report.summary import summary
from freqai_ppo.report.window_table import change_of_lead
from freqai_ppo.storage.fingerprint import changes, digest, window_parts
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.text import duration, listed, moment
from freqai_ppo.walkforward.progress import Pace

if TYPE_CHECKING:
    from freqai_ppo.freqai.model import PPOModel

logger = logging.getLogger("freqai_ppo")

FULL_TABLES = 8  # a backtest of more windows logs a line for each


@dataclass(frozen=True)
class Turn:
    """The dates of one of FreqAI's windows."""

    since: datetime  # its rows begin
    start: datetime  # it trades from here
    until: datetime
    label: str


def turns_of(dk: FreqaiDataKitchen) -> list[Turn]:
    ranges = list(zip(dk.training_timeranges, dk.backtesting_timeranges, strict=True))
    return [
        Turn(training.startdt, trading.startdt, trading.stopdt, f"window {number}/{len(ranges)}")
        for number, (training, trading) in enumerate(ranges, 1)
    ]


def pair_rows(
    model: "PPOModel", candles: DataFrame, dk: FreqaiDataKitchen, strategy: IStrategy
) -> tuple[DataFrame, PairData]:
    check_size(candles, dk.pair, strategy)
    frame = feature_frame(candles, dk, strategy)
    names = model.features.names(dk.pair, frame)
    refuse_huge(len(frame), len(names), dk.pair)
    width, columns = model.settings.learning.conv_width, model.workshop.shaping.columns
    return frame, rows_of(frame, names, width, stored_payments(dk.pair, strategy), columns)


class Backtest:
    def __init__(self, model: "PPOModel") -> None:
        self._model, self._workshop = model, model.workshop
        self._tracks = TrackStore(model.full_path)
        self._pace = Pace()
        self._traded: dict[Path, OutOfSample] = {}
        self._too_early: UserError | None = None

    def predict(
        self, candles: DataFrame, dk: FreqaiDataKitchen, strategy: IStrategy
    ) -> tuple[DataFrame, DataFrame]:
        """A pair's frame with the prediction columns, and the features that it is to keep."""
        model, levels = self._model, self._model.settings.learning.levels
        frame, rows = pair_rows(model, candles, dk, strategy)
        values = np.zeros((len(frame), len(prediction_columns(levels))))
        kept = model.features.kept(dk.pair, frame)
        frame = dk.remove_features_from_df(frame)
        spec, turns = spec_of(dk.pair, strategy, model.settings), turns_of(dk)
        if trains := strategy.dp.runmode not in READ_ONLY:
            self._pace.windows = len(turns) * len(strategy.dp.current_whitelist())

        if model.frozen:
            spans = self._frozen(model.frozen, rows, spec, turns)
        elif not trains:
            spans = self._stored(rows, spec)
        else:
            spans = self._walk(rows, spec, turns, dk)
        try:
            for agent, turn in spans:
                own = rows.between(
                    turn.since, turn.until + timedelta(seconds=2 * spec.candle_seconds)
                )
                own = own.in_order(agent.features)
                inside = np.s_[rows.before(turn.start) : rows.before(turn.until)]
                values[inside] = predictions(agent, own.between(turn.start, turn.until).features)
                if trains:
                    self._review(agent, own, turn, spec)
        except BaseException:
            self._workshop.stop_workers()
            raise
        if trains and _is_last(dk.pair, strategy):
            self._finish()
        return with_predictions(frame, values, levels), kept

    def _walk(
        self, rows: PairData, spec: MarketSpec, turns: list[Turn], dk: FreqaiDataKitchen
    ) -> Iterator[tuple[Agent, Turn]]:
        settings, workshop = self._model.settings, self._workshop
        orders = self._orders(rows, spec, turns)
        ahead = 1 if settings.learning.continual else windows_at_once(settings)
        queued: deque[tuple[Order, Turn, Agent | None]] = deque()
        last: Agent | None = None
        while True:
            while len(queued) < ahead and (upcoming := next(orders, None)):
                order, turn = upcoming
                workshop.check(order.window)
                order.before = workshop.continuable(last, order.window)
                if not (stored := self._reusable(order)):
                    workshop.queue(order)
                queued.append((order, turn, stored))
            if not queued:
                return
            order, turn, stored = queued.popleft()
            agent = stored or self._model.fit({"order": order}, dk)
            if stored:
                workshop.run_hooks(agent, order)
            self._pace.done += 1
            self._pace.trained += not stored
            if last and not order.brief and (note := change_of_lead(last.record, agent.record)):
                logger.info(note)
            last = agent
            yield agent, turn

    def _orders(
        self, rows: PairData, spec: MarketSpec, turns: list[Turn]
    ) -> Iterator[tuple[Order, Turn]]:
        learning, brief = self._model.settings.learning, self._pace.windows > FULL_TABLES
        for turn in turns:
            if rows.before(turn.start) == rows.before(turn.until):
                logger.info("%s %s: no candles to trade.", spec.pair, turn.label)
                self._pace.done += 1
                continue
            try:
                window = make_window(rows, turn.since, turn.start, spec, learning)
            except TooEarlyError as error:
                self._too_early = error
                logger.info("%s %s: too few candles yet, so it stays flat.", spec.pair, turn.label)
                self._pace.done += 1
            else:
                yield Order(window, turn.label, pace=self._pace, brief=brief), turn

    def _reusable(self, order: Order) -> Agent | None:
        store, pair, end = self._workshop.store, order.window.spec.pair, order.window.end
        before = order.before.record.fingerprint if order.before else None
        parts = window_parts(
            order.window, self._model.settings.learning, self._workshop.shaping, before
        )
        agent = store.agent(store.agent_path(pair, end, digest(parts)))
        record = None if agent else store.record(pair, end)
        if record and (changed := changes(record.fingerprint_parts, parts)):
            logger.info("%s %s: retraining, since %s changed.", pair, order.label, changed)
        return agent

    def _frozen(
        self, frozen: Frozen, rows: PairData, spec: MarketSpec, turns: list[Turn]
    ) -> Iterator[tuple[Agent, Turn]]:
        agent = frozen.agent(spec, rows.names, turns[0].start)
        last = agent.record.window.end - timedelta(seconds=spec.candle_seconds)
        seen = rows.between(last, agent.record.window.end).in_order(agent.features)
        # Only past the warm-up can a difference be blamed on the formula.
        if (
            len(seen.dates)
            and last >= turns[0].since
            and (moved := agent.drifted(seen.features[-1]))
        ):
            logger.warning(
                "%s: %s had other values when the frozen agent was trained. Has a formula changed?",
                spec.pair,
                listed(moved),
            )
        return ((agent, t) for t in turns if rows.before(t.start) < rows.before(t.until))

    def _stored(self, rows: PairData, spec: MarketSpec) -> Iterator[tuple[Agent, Turn]]:
        """The last backtest's agents. A plot may show part of its range, and must not train."""
        store, found = self._workshop.store, False
        try:
            windows = self._tracks.backtest().windows
        except UserError:
            windows = []
        for window in (window for window in windows if window.record.pair == spec.pair):
            if rows.before(window.start) < rows.before(window.until):
                agent = store.agent(store.path_of(window.record))
                if agent and not agent.misfit(spec, rows.names, rows.width):
                    found = True
                    yield agent, Turn(window.start, window.start, window.until, "")
        if not found:
            logger.warning(
                "%s has no stored agent with these features from %s on. Run a backtest first.",
                spec.pair,
                moment(rows.dates[0]),
            )

    def _review(self, agent: Agent, rows: PairData, turn: Turn, spec: MarketSpec) -> None:
        evaluator = self._model.features.evaluator(spec.pair, agent.features)
        about = (agent, rows, turn.start, turn.until, spec.costs)
        path = self._tracks.traded_path(spec.pair, turn.start, evaluator.key(*about), bot=False)
        if not (traded := self._tracks.traded(path)):
            traded = self._workshop.pool().call(partial(evaluator.traded, *about))
            write_atomically(path, traded.to_bytes())
        self._traded[path] = traded

    def _finish(self) -> None:
        self._workshop.stop_workers()
        settings, pace = self._model.settings, self._pace
        traded, self._traded, self._pace = self._traded, {}, Pace()
        if not traded:
            reason = self._too_early or "Download candles for the timerange."
            raise UserError(f"No window could be trained. {reason}")
        tuned = settings.learning.tuned
        tuning = tuned.trials_at(min(window.start for window in traded.values()))
        if tuning > 1:
            logger.warning(
                "The settings were tuned on candles up to %s, so earlier results flatter them.",
                tuned.until,
            )
        track = self._tracks.save_backtest(
            traded, settings.trade_when, self._workshop.checks or [], tuning
        )
        work = (
            "a frozen agent"
            if self._model.frozen
            else f"{pace.trained} trained, {len(traded) - pace.trained} reused"
        )
        logger.info(
            summary(
                track,
                settings.importance.top,
                f"{work}, in {duration(time.monotonic() - pace.began)}",
            )
        )
        report = self._model.full_path / "report.html"
        write_atomically(report, track_page(track))
        logger.info("Report: %s", report)


def _is_last(pair: str, strategy: IStrategy) -> bool:
    """FreqAI has no call at the end of a backtest, and skips the pairs that have no candles."""
    pairs = strategy.dp.current_whitelist()
    later = pairs[pairs.index(pair) + 1 :] if pair in pairs else []
    return all(strategy.dp.historic_ohlcv(p, strategy.timeframe).empty for p in later)
