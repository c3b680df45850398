"""Predicting on each new candle.

FreqAI's own path answers its first candle with zeros, so that a restart closes every trade.
"""

import atexit
import logging
import os
import time
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, NoReturn

import numpy as np
import pandas as pd
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.persistence import Trade
from freqtrade.strategy import IStrategy
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.predictions import EXPIRED, prediction_columns, predictions, with_predictions
from freqai_ppo.data.window import feature_array, rows_of
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.bot.retraining import Retraining, Seat
from freqai_ppo.freqai.features import feature_frame, refuse_huge
from freqai_ppo.freqai.history import with_true_dates
from freqai_ppo.freqai.market import spec_of
from freqai_ppo.market.table import FLAT, LONG, SHORT
from freqai_ppo.storage.fingerprint import changes, setup_parts
from freqai_ppo.storage.prediction_log import PredictionLog
from freqai_ppo.text import listed, moment

if TYPE_CHECKING:
    from freqai_ppo.freqai.model import PPOModel

logger = logging.getLogger("freqai_ppo")

PATIENCE = 60  # seconds that a start waits for agents, where trades would else be closed


class Bot:
    def __init__(self, model: "PPOModel", strategy: IStrategy) -> None:
        self._model, self._strategy = model, strategy
        self._levels = model.settings.learning.levels
        self._log = PredictionLog(model.full_path, model.dd.historic_predictions, self._levels)
        model.dd.historic_predictions = {}
        if "start_dry_live_date" not in model.metadata:
            model.update_metadata(model.metadata | {"start_dry_live_date": int(time.time())})
        model.workshop.store.sweep()
        self._retraining = Retraining(model, strategy, self._log)
        self._idle: dict[str, str | None] = {}  # by pair, the reason that was last logged
        self._compared: dict[str, Agent] = {}  # by pair, the agent whose inputs have been checked
        self._patience = float(PATIENCE)

    def predict(self, candles: DataFrame, dk: FreqaiDataKitchen) -> tuple[DataFrame, DataFrame]:
        """A pair's frame with the prediction columns, and the features that it is to keep."""
        frames = self.answer(dk.pair, feature_frame(with_true_dates(candles), dk, self._strategy))
        # Only now, since that thread would compete for the interpreter.
        self._retraining.wake()
        return frames

    def answer(self, pair: str, frame: DataFrame) -> tuple[DataFrame, DataFrame]:
        times = pd.DatetimeIndex(frame["date"]).as_unit("s").asi8
        values, kept = np.zeros((1, len(prediction_columns(self._levels)))), DataFrame()
        try:
            self._model.check_strategy(self._strategy)
            seat = self._seat(pair, frame, int(times[-1]))
            values, reason = self._decide(seat, frame, times)
            kept = self._model.features.kept(pair, frame)
        except UserError as error:
            if not self._retraining.seats:
                _stop_bot(error)
            reason = str(error)
        self._log.add(pair, times, values)
        if reason != self._idle.get(pair) and reason:
            logger.info("%s is idle: %s", pair, reason)
        self._idle[pair] = reason
        return with_predictions(frame, self._log.at(pair, times), self._levels), kept

    def stop(self) -> None:
        self._retraining.stop()
        self._log.save()

    def _seat(self, pair: str, frame: DataFrame, last: int) -> Seat:
        seat = self._retraining.seats.get(pair)
        spec = seat.spec if seat else spec_of(pair, self._strategy, self._model.settings)
        now = datetime.fromtimestamp(last + spec.candle_seconds, UTC)
        if seat:
            seat.now = now
            return seat
        seat = Seat(spec, now)
        self._resume(seat, frame)
        self._retraining.seats[pair] = seat
        if not self._can_trade(seat) and _position(pair) != FLAT:
            logger.info("%s has an open trade, so the start waits for its new agent.", pair)
            self._retraining.wake()
            began = time.monotonic()
            seat.settled.wait(self._patience)
            self._patience = max(self._patience - (time.monotonic() - began), 0)
        return seat

    def _resume(self, seat: Seat, frame: DataFrame) -> None:
        model, pair = self._model, seat.spec.pair
        learning, shaping = model.settings.learning, model.workshop.shaping
        names = model.features.names(pair, frame)
        days = model.freqai_info["train_period_days"]
        refuse_huge(days * 86400 // seat.spec.candle_seconds, len(names), pair)
        rows_of(frame.tail(1), names, 1, None, shaping.columns)  # refuses what is not numbers
        if model.frozen:
            seat.agent = model.frozen.agent(seat.spec, names, seat.now)
            return
        if not (agent := model.workshop.store.newest_agent(pair)):
            return
        seat.before = self._compared[pair] = agent
        if misfit := agent.misfit(seat.spec, names, learning.conv_width):
            logger.info("%s: retraining, since the stored agent does not fit: %s.", pair, misfit)
            return
        changed = changes(
            agent.record.fingerprint_parts, setup_parts(seat.spec, names, learning, shaping)
        )
        if moved := self._drifted(agent, frame):
            changed = changed or f"the values of {listed(moved)}"
        elif agent.record.window.end > seat.now:
            changed = changed or "the clock"
        else:
            seat.agent = agent
        seat.stale = bool(changed)
        if changed:
            logger.info("%s: retraining, since %s changed.", pair, changed)
        else:
            logger.info("%s: going on with the agent of %s.", pair, moment(agent.record.window.end))

    def _decide(self, seat: Seat, frame: DataFrame, times: NDArray) -> tuple[NDArray, str | None]:
        """The last candle's prediction, and why the pair is idle if it is."""
        pair, agent = seat.spec.pair, seat.agent
        values = self._log.at(pair, times[-1:])
        # After a restart, what was decided on this candle stands.
        if values[0, -1] != 1:
            values = np.zeros_like(values)
            if not agent:
                return values, "no model yet. It trades from the candle after its first training."
            if not self._can_trade(seat):
                values[0, -1] = EXPIRED
                return values, "its model has expired (expiration_hours), and awaits a retrain."
            self._compare(agent, frame)
            features = feature_array(
                frame.iloc[-agent.conv_width :], agent.features, agent.conv_width
            )
            features = features[-agent.conv_width :]
            values = predictions(agent, features)
            if values[0, -1] != 1:
                missing = [
                    agent.features[c] for c in np.flatnonzero(~np.isfinite(features).all(axis=0))
                ]
                return values, f"rows rejected, as {listed(missing, 3)} is NaN or infinite."
        trade_when = self._model.settings.trade_when
        if agent and not agent.record.validation.may_trade(trade_when):
            verdict = agent.record.validation.verdict.replace("_", " ")
            return (
                values,
                f'the verdict ({verdict}) forbids trading, as trade_when is "{trade_when}".',
            )
        # The database is slow to ask, and most rows have one answer for every position.
        flat = values[0, : SHORT + 1] == FLAT
        stays_flat = flat.all() or (flat.any() and flat[_position(pair)])
        return values, "the agent chooses flat." if stays_flat else None

    def _can_trade(self, seat: Seat) -> bool:
        hours = self._model.settings.bot.expiration_hours
        if not seat.agent or not hours or self._model.frozen:
            return bool(seat.agent)
        return seat.now - seat.agent.record.window.end <= timedelta(hours=hours)

    def _compare(self, agent: Agent, frame: DataFrame) -> None:
        """Warn, once for each agent, if the bot's inputs are not those that it was trained on."""
        pair = agent.record.pair
        if self._compared.get(pair) is not agent:
            self._compared[pair] = agent
            if moved := self._drifted(agent, frame):
                logger.warning(
                    "%s: the bot has other values of %s than the training had, on the same candle. "
                    "Such a feature depends on where the history starts, or on later candles.",
                    pair,
                    listed(moved),
                )

    def _drifted(self, agent: Agent, frame: DataFrame) -> list[str]:
        row = int((frame["date"] < agent.record.window.end).sum()) - 1
        # Early in the frame, indicators are still warming up.
        if row < len(frame) // 2 or frame["date"].iat[-1] < agent.record.window.end - _candle(
            frame
        ):
            return []
        return agent.drifted(feature_array(frame.iloc[row : row + 1], agent.features, 1)[0])


def _stop_bot(error: UserError) -> NoReturn:
    """freqtrade turns any Exception into a warning on each candle, and SystemExit into status 0."""
    logger.error(error)
    atexit.register(os._exit, 2)
    atexit.register(logging.shutdown)  # the last to be registered runs first
    raise SystemExit


def _candle(frame: DataFrame) -> timedelta:
    return frame["date"].iat[-1] - frame["date"].iat[-2] if len(frame) > 1 else timedelta(0)


def _position(pair: str) -> int:
    trades = Trade.get_trades_proxy(pair=pair, is_open=True)
    return FLAT if not trades else SHORT if trades[0].is_short else LONG
