"""The background thread that keeps each pair's agent fresh."""

import gc
import logging
import threading
import time
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from freqtrade.exceptions import FreqtradeException
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.strategy import IStrategy

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.predictions import table_of
from freqai_ppo.data.window import MarketSpec, PairData, make_window, rows_of
from freqai_ppo.errors import TrainingError, UserError
from freqai_ppo.files import write_atomically
from freqai_ppo.freqai.history import History
from freqai_ppo.freqai.workshop import Order
from freqai_ppo.report.window_table import change_of_lead, message
from freqai_ppo.storage.prediction_log import PredictionLog
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.text import duration

if TYPE_CHECKING:
    from freqai_ppo.freqai.model import PPOModel

logger = logging.getLogger("freqai_ppo")

FIRST_PAUSE, LONGEST_PAUSE = 60, 3600  # seconds after a failure, doubling
IDLE_WORKERS = 1  # hours between retrains from which workers are not kept waiting


@dataclass
class Seat:
    """One pair's place in the bot."""

    spec: MarketSpec
    now: datetime  # when its latest candle closed
    agent: Agent | None = None  # the one that trades
    before: Agent | None = None  # the last that was trained, even if it no longer fits
    stale: bool = False  # whether something has changed since
    reviewed: datetime | None = None  # its trading has been measured up to here
    failures: int = 0
    not_before: float = 0.0  # Unix time
    settled: threading.Event = field(default_factory=threading.Event)  # a training has ended


class Retraining:
    def __init__(self, model: "PPOModel", strategy: IStrategy, log: PredictionLog) -> None:
        self.seats: dict[str, Seat] = {}
        self._model, self._strategy, self._log = model, strategy, log
        self._history = History(strategy)
        self._tracks = TrackStore(model.full_path)
        self._woken, self._stopping = threading.Event(), False
        self._thread = threading.Thread(
            target=self._work, name="freqai-ppo-retraining", daemon=True
        )
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopping = True
        self.wake()
        self._thread.join(timeout=10)

    def _work(self) -> None:
        while not self._stopping:
            self._woken.wait(timeout=1)
            self._woken.clear()
            due = [seat for seat in list(self.seats.values()) if self._is_due(seat)]
            for seat in sorted(due, key=lambda seat: seat.agent is not None):
                self._save_predictions()
                if not self._stopping:
                    self._attempt(seat)
            if due and self._model.settings.bot.retrain_hours >= IDLE_WORKERS:
                self._model.workshop.stop_workers()
            self._save_predictions()

    def _save_predictions(self) -> None:
        try:
            self._log.save()
        except OSError as error:
            logger.warning("The predictions cannot be saved: %s. Trading goes on.", error)

    def _is_due(self, seat: Seat) -> bool:
        if (
            time.time() < seat.not_before
            or seat.spec.pair not in self._strategy.dp.current_whitelist()
        ):
            return False
        if seat.stale or not seat.agent:
            return not self._model.frozen
        last = (
            seat.reviewed if self._model.frozen and seat.reviewed else seat.agent.record.window.end
        )
        hours = (seat.now - last).total_seconds() / 3600
        return hours > 0 and hours >= self._model.settings.bot.retrain_hours

    def _attempt(self, seat: Seat) -> None:
        try:
            self._retrain(seat)
            seat.failures = 0
        except Exception as error:
            if self._stopping:
                return
            pause = min(FIRST_PAUSE * 2 ** min(seat.failures, 10), LONGEST_PAUSE)
            seat.failures, seat.not_before = seat.failures + 1, time.time() + pause
            logger.error(
                "%s: retraining failed, and is tried again in %s. %s %s",
                seat.spec.pair,
                duration(pause),
                "The last agent goes on trading." if seat.agent else "It has no agent meanwhile.",
                error,
                exc_info=not isinstance(error, UserError | TrainingError | FreqtradeException),
            )
        finally:
            seat.settled.set()
            gc.collect()  # else memory creeps with each retrain

    def _retrain(self, seat: Seat) -> None:
        model, workshop, pair, end = self._model, self._model.workshop, seat.spec.pair, seat.now
        period = timedelta(days=model.freqai_info["train_period_days"])
        traded_from = self._traded_from(seat)
        since = min(end - period, (traded_from or end) - period / 2)
        dk = FreqaiDataKitchen(model.config, True, pair)
        frame = self._history.feature_frame(dk, since, end)
        names, width = model.features.names(pair, frame), model.settings.learning.conv_width
        funding = self._history.payments(pair, since, end)
        rows = rows_of(frame, names, width, funding, workshop.shaping.columns)
        del frame

        if seat.agent and traded_from and traded_from < end:
            self._review(seat, seat.agent, rows.between(since, end), traded_from, end)
        seat.reviewed = end
        if model.frozen:
            return
        window = make_window(rows, end - period, end, seat.spec, model.settings.learning)
        workshop.check(window)
        agent = model.fit(
            {"order": Order(window, "", workshop.continuable(seat.before, window))}, dk
        )
        if seat.before and (note := change_of_lead(seat.before.record, agent.record)):
            logger.info(note)
        seat.agent, seat.before, seat.stale = agent, agent, False
        workshop.store.purge(pair, model.settings.bot.keep)
        markdown = bool(model.config.get("telegram", {}).get("enabled"))
        text = message(agent.record, model.settings.trade_when, markdown=markdown)
        self._strategy.dp.send_msg(text, always_send=True)

    def _traded_from(self, seat: Seat) -> datetime | None:
        """The first candle that the bot has predicted on and that is not yet in its journal."""
        if not seat.agent:
            return None
        pair = seat.spec.pair
        seat.reviewed = (
            seat.reviewed or self._tracks.bot_until(pair) or seat.agent.record.window.end
        )
        first = self._log.first_prediction(pair, seat.reviewed.timestamp())
        return None if first is None else datetime.fromtimestamp(first, UTC)

    def _review(
        self, seat: Seat, agent: Agent, rows: PairData, start: datetime, end: datetime
    ) -> None:
        pair, levels = seat.spec.pair, seat.spec.levels
        try:
            table = table_of(self._log.at(pair, rows.between(start, end).dates.asi8), levels)
            evaluator = self._model.features.evaluator(pair, agent.features)
            traded = evaluator.traded(
                agent, rows.in_order(agent.features), start, end, seat.spec.costs, table
            )
            path = self._tracks.traded_path(pair, start, agent.record.fingerprint, bot=True)
            write_atomically(
                path, replace(traded, trade_when=self._model.settings.trade_when).to_bytes()
            )
        except Exception:
            logger.exception("%s: its last window cannot be measured. Retraining goes on.", pair)
