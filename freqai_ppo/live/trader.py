"""Predicting on each new candle.

FreqAI's own path answers its first candle with zeros, so that a restart closes every trade.
"""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.predictions import (
    EXPIRED,
    GATE_COLUMN,
    Predictions,
    prediction_columns,
    with_predictions,
)
from freqai_ppo.config.keys import RECORD, WHITELIST
from freqai_ppo.data.gaps import Gap, feeding
from freqai_ppo.data.pair import MarketSpec, feature_array, pair_data, refuse_huge
from freqai_ppo.errors import StoppedError, UserError, logger
from freqai_ppo.live.alerts import Alerts
from freqai_ppo.live.background import in_thread
from freqai_ppo.live.decisions import Decisions
from freqai_ppo.live.gatekeeper import Gatekeeper
from freqai_ppo.live.handover import Handover
from freqai_ppo.live.host import Host
from freqai_ppo.live.narrator import MODEL_EXPIRED, NO_MODEL, Narrator
from freqai_ppo.live.recorder import Recorder
from freqai_ppo.live.scheduler import AgentState, PairState, Scheduler
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.table import FLAT, SHORT
from freqai_ppo.storage.bot_record import BotRecord
from freqai_ppo.storage.fingerprint import changes, setup_parts
from freqai_ppo.storage.prediction_log import PredictionLog
from freqai_ppo.text import listed, moment
from freqai_ppo.walkforward.frozen import Frozen
from freqai_ppo.walkforward.loop import WalkForward

PATIENCE = 60  # seconds that a start waits for agents, where trades would else be closed


class _Decision(NamedTuple):
    values: NDArray  # the last candle's prediction
    agent: Agent | None = None
    obstacle: str = ""  # what keeps the pair idle
    chooses_flat: bool = False
    features: NDArray | None = None  # that the agent has just seen


class Trader:
    def __init__(
        self,
        loop: WalkForward,
        host: Host,
        stored: Mapping[str, DataFrame],
        frozen: Frozen | None = None,
    ) -> None:
        """`stored` holds the bot's earlier predictions."""
        assert loop.store
        self._loop, self._store, self._host, self._frozen = loop, loop.store, host, frozen
        self._levels = loop.settings.training.levels
        folder = self._store.records_root
        self._log = PredictionLog(folder, stored, self._levels, self._store.root)
        record = BotRecord(folder)
        gated = loop.settings.rl.trade_when == RECORD
        with suppress(OSError):  # the other copy serves, and the next write will say so
            record.mend()
        self._recorder = Recorder(record, Decisions(loop, host, self._log, frozen))
        self._gatekeeper = Gatekeeper(self._recorder, host) if gated else None
        self._handover = Handover(loop, host, self._recorder, frozen)
        if record.trials or not gated:
            self._handover.done.set()
        self.scheduler = Scheduler(loop, host, self._log, self._recorder, self._handover)
        self._idle: dict[str, str | None] = {}  # by pair, the reason that was last logged
        self._mistaken: set[str] = set()
        self._compared: dict[str, Agent] = {}  # by pair, the agent whose inputs have been checked
        self._patience = float(PATIENCE)
        self._alerts = Alerts(host.tell)
        self._store.sweep()
        self.narrator = Narrator(loop, host, self._agent_of)
        self.scheduler.on_new_agent = self.narrator.save_soon

    def answer(
        self, pair: str, frame: DataFrame, gaps: Sequence[Gap] = ()
    ) -> tuple[DataFrame, DataFrame]:
        """A pair's frame with the prediction columns, and the features that it is to keep.

        A user's mistake makes the pair idle. It is raised only if it leaves the bot nothing to do.
        """
        times = frame["date"].to_numpy("datetime64[s]").view(np.int64)
        values = np.zeros((1, len(prediction_columns(self._levels))))
        agent, chooses_flat, features = None, False, None
        try:
            names = self._loop.features.names(pair, frame)
            state = self._state(pair, frame, names, int(times[-1]))
            values, agent, obstacle, chooses_flat, features = self._decide(
                state, frame, names, times
            )
            stale = [gap for gap in feeding(gaps, pair, names) if gap.covers(times[-1])]
            if stale and values[0, -1] != 1:
                obstacle = f"{stale[0].lack}, and {stale[0].reach}."
            kept = self._loop.features.kept(pair, frame)
            self._mistaken.discard(pair)
        except UserError as error:
            self._mistaken.add(pair)
            if self._mistaken.issuperset(self._host.whitelist()) and not self._host.has_trades():
                raise
            obstacle, kept = str(error), DataFrame()
        columns = DataFrame(values, columns=prediction_columns(self._levels))
        self._log.add(pair, times, Predictions.from_frame(columns, self._levels))
        self._recorder.saw(pair, frame)
        reason = obstacle or ("the agent chooses flat." if chooses_flat else None)
        self.narrator.decided(pair, int(times[-1]), features, values, agent, obstacle)
        if reason != self._idle.get(pair) and reason:
            level = logging.ERROR if pair in self._mistaken else logging.INFO
            logger.log(level, "%s is idle: %s", pair, reason)
        self._idle[pair] = reason
        self._alert(pair, reason if values[0, -1] != 1 else None)
        return with_predictions(frame, self._log.at(pair, times), self._levels), kept

    def interrupt(self) -> None:
        """Before workers and downloads are ended, so that nothing is decided without them."""
        self.scheduler.stopping = True

    def stop(self) -> None:
        self.scheduler.stop()
        self._log.save(rewrite_at=0)
        self.narrator.stop()

    def _agent_of(self, pair: str) -> Agent | None:
        state = self.scheduler.pairs.get(pair)
        return state.own.agent if state else None

    def _alert(self, pair: str, trouble: str | None) -> None:
        """`trouble` is why it has no prediction."""
        if not trouble:
            self._alerts.set(pair, None)
        elif self._host.position(pair) != FLAT:
            self._alerts.set(pair, f"{pair} has no prediction, so its trade is closed: {trouble}")
        if state := self.scheduler.pairs.get(pair):
            self._alerts.set((state.own.name, "overdue"), self.scheduler.overdue(state))

    def _state(self, pair: str, frame: DataFrame, names: tuple[str, ...], last: int) -> PairState:
        state = self.scheduler.pairs.get(pair)
        spec = state.spec if state else self._host.spec(pair)
        now = datetime.fromtimestamp(last + spec.candle_seconds, UTC)
        if state:
            if state.now != now:
                state.moved, state.now = time.time(), now
            return state
        loop, frame = self._loop, self._loop.features.as_known(pair, frame)
        days = loop.settings.freqai.train_period_days
        refuse_huge(days * 86400 // spec.candle_seconds, len(names), pair)
        pair_data(frame.tail(1), spec, names, 1, None, loop.trainer.reward.columns)  # only numbers
        name = WHITELIST if loop.settings.training.shared else pair
        is_new = name not in self.scheduler.agents
        state = PairState(
            spec, now, own := self.scheduler.agents.setdefault(name, AgentState(name))
        )
        if self._frozen:
            own.agent = self._frozen.agent(spec, names, now)
        elif is_new:
            self._resume(state, frame, names)
        known = own.previous or own.agent
        records = [known.record] if known else self._store.records(name)
        self._recorder.resume(pair, records[-1] if records else None)
        self.scheduler.pairs[pair] = state
        self._wait(self._handover.done)
        if not self._can_trade(state) and self._host.position(pair) != FLAT:
            logger.info("%s has an open trade, so the start waits for its new agent.", pair)
            self._wait(own.settled)
        return state

    def _wait(self, event: threading.Event) -> None:
        if not event.is_set():
            self.scheduler.wake()
        while self._patience > 0 and not self.scheduler.stopping and not event.wait(0.1):
            self._patience -= 0.1
        if self.scheduler.stopping:
            raise StoppedError

    def _resume(self, state: PairState, frame: DataFrame, names: tuple[str, ...]) -> None:
        loop, spec, own, name = self._loop, state.spec, state.own, state.own.name
        config, reward = loop.settings.training, loop.trainer.reward
        if not (agent := self._store.newest_agent(name)):
            return
        own.previous = agent
        if misfit := agent.misfit(spec, names, config.conv_width):
            logger.info("%s: retraining, since the stored agent does not fit: %s.", name, misfit)
            return
        # Pairs that have joined or left the whitelist wait for the next retrain.
        specs = [
            self._listed_spec(pair) or replace(spec, pair=pair, costs=costs)
            for pair, costs in agent.record.pairs.items()
        ]
        parts = setup_parts(specs or [spec], names, config, reward, loop.code)
        changed = changes(agent.record.fingerprint_parts, parts)
        if edited := self._edited(state, agent, _drifted(agent, spec.pair, frame)):
            changed = changed or f"the values of {listed(edited)}"
        elif agent.record.window.end > state.now:
            changed = changed or "the clock"
        else:
            own.agent = agent
        own.stale = bool(changed)
        if changed:
            logger.info("%s: retraining, since %s changed.", name, changed)
        else:
            logger.info("%s: going on with the agent of %s.", name, moment(agent.record.window.end))

    def _listed_spec(self, pair: str) -> MarketSpec | None:
        with suppress(UserError):  # that pair's own mistake
            return self._host.spec(pair) if pair in self._host.whitelist() else None
        return None

    def _edited(self, state: PairState, agent: Agent, moved: list[str]) -> list[str]:
        """Of the features that moved, not those that only depend on where their history starts."""
        if not moved:
            return []
        try:
            window = agent.record.window
            start = (
                self._loop.settings.window_start(window.end)
                if self._loop.settings.training.history_days
                else window.start
            )
            data = in_thread(lambda: self._host.load(state.spec, start, window.end)).result(
                PATIENCE
            )
        except (UserError, OSError):
            return moved
        return agent.drifted(state.spec.pair, data.in_order(agent.features).features[-1])

    def _decide(
        self, state: PairState, frame: DataFrame, names: tuple[str, ...], times: NDArray
    ) -> _Decision:
        pair = state.spec.pair
        values = np.array(self._log.at(pair, times[-1:]))
        undecided = values[0, -1] != 1  # after a restart, what was decided on this candle stands
        opened = bool(undecided and self._gatekeeper and self._gatekeeper.allows(state.now))
        agent = state.own.agent  # only now, since a retrain may end while the gate waits
        features = None
        if undecided:
            values, features, reason = self._predict(state, agent, frame, names, int(times[-1]))
            values[0, GATE_COLUMN] = opened
            if reason:
                return _Decision(values, agent, reason)
        elif agent and set(agent.features).issubset(names):
            features = self._loop.features.latest(pair, frame, agent.features, agent.conv_width)
        decision = _Decision(values, agent, features=features)
        if self._gatekeeper and not values[0, GATE_COLUMN]:
            return decision._replace(obstacle="the gate is closed, so it trades on paper only.")
        rule = self._loop.settings.rl.trade_when
        if agent and not agent.record.validation.may_trade(rule):
            verdict = agent.record.validation.verdict.replace("_", " ")
            reason = f'the verdict ({verdict}) forbids trading, as trade_when is "{rule}".'
            return decision._replace(obstacle=reason)
        # The database is slow to ask, and most rows have one answer for every position.
        flat = values[0, : SHORT + 1] == FLAT
        stays_flat = flat.all() or (flat.any() and flat[self._host.position(pair)])
        return decision._replace(chooses_flat=bool(stays_flat))

    def _predict(
        self,
        state: PairState,
        agent: Agent | None,
        frame: DataFrame,
        names: tuple[str, ...],
        candle: int,
    ) -> tuple[NDArray, NDArray | None, str | None]:
        """The prediction, its features, and why there is none."""
        values = np.zeros((1, len(prediction_columns(self._levels))))
        if not agent:
            return values, None, NO_MODEL
        if not self._can_trade(state):
            values[0, -1] = EXPIRED
            return values, None, MODEL_EXPIRED
        self._compare(agent, state.spec, frame, names)
        late = self._host.is_late(state.now)
        self._recorder.note(state.spec, agent, datetime.fromtimestamp(candle, UTC), late=late)
        pair, width = state.spec.pair, agent.conv_width
        features = self._loop.features.latest(pair, frame, agent.features, width)
        values = np.array(agent.predict(features))
        if values[0, -1] != 1:
            missing = [agent.features[c] for c in np.flatnonzero(~np.isfinite(features).all(0))]
            return values, None, f"rows rejected, as {listed(missing, 3)} is NaN or infinite."
        return values, features, None

    def _can_trade(self, state: PairState) -> bool:
        hours, agent = self._loop.settings.freqai.expiration_hours, state.own.agent
        if not agent or not hours or self._frozen:
            return bool(agent)
        return state.now - agent.record.window.end <= timedelta(hours=hours)

    def _compare(
        self, agent: Agent, spec: MarketSpec, frame: DataFrame, names: tuple[str, ...]
    ) -> None:
        """Warn, once for each agent, if the bot's inputs are not those that it was trained on."""
        pair = spec.pair
        if self._compared.get(pair) is not agent:
            if misfit := agent.misfit(spec, names, agent.conv_width):
                raise UserError(f"the agent cannot trade it: {misfit}.")
            self._compared[pair] = agent
            if moved := _drifted(agent, pair, self._loop.features.as_known(pair, frame)):
                logger.warning(
                    "%s: the bot has other values of %s than the training had, on the same candle. "
                    "Such a feature depends on where the history starts, or on later candles.",
                    pair,
                    listed(moved),
                )


def _drifted(agent: Agent, pair: str, frame: DataFrame) -> list[str]:
    """The features whose values on the window's last candle are not those of the training."""
    candle = timedelta(seconds=seconds_of(agent.record.timeframe))
    row = int((frame["date"] < agent.record.window.end).sum()) - 1
    # Early in the frame, indicators are still warming up.
    if row < len(frame) // 2 or frame["date"].iat[-1] < agent.record.window.end - candle:
        return []
    return agent.drifted(pair, feature_array(frame.iloc[row : row + 1], agent.features, 1)[0])
