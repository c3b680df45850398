"""Keeping each pair's agent fresh, in a background thread."""

import gc
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Protocol

from rich.console import Console

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.record import Record
from freqai_ppo.data.pair import MarketSpec, PairData
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.errors import TrainingError, UserError, logger
from freqai_ppo.live.recorder import Recorder
from freqai_ppo.storage.prediction_log import PredictionLog
from freqai_ppo.text import duration
from freqai_ppo.walkforward.loop import Fit, WalkForward
from freqai_ppo.walkforward.progress import Progress

FIRST_PAUSE, LONGEST_PAUSE = 60, 3600  # seconds after a failure, doubling
IDLE_WORKERS = 1  # hours between retrains from which workers are not kept waiting


@dataclass
class PairState:
    spec: MarketSpec
    now: datetime  # when its latest candle closed
    agent: Agent | None = None  # the one that trades
    previous: Agent | None = None  # the last that was trained, even if it no longer fits
    stale: bool = False  # whether something has changed since
    recorded: datetime | None = None  # when its track record was last brought up to date
    failures: int = 0
    not_before: float = 0.0  # Unix time
    settled: threading.Event = field(default_factory=threading.Event)  # a training has ended


class Host(Protocol):
    """What a bot needs of the program that it runs in: see `freqai/host.py`."""

    fit: Fit

    def whitelist(self) -> list[str]: ...
    def spec(self, pair: str) -> MarketSpec: ...
    def position(self, pair: str) -> int: ...
    def has_trades(self) -> bool: ...
    def load(self, spec: MarketSpec, start: datetime, end: datetime) -> PairData: ...
    def announce(self, record: Record) -> None: ...


class Scheduler:
    def __init__(
        self, loop: WalkForward, host: Host, log: PredictionLog, recorder: Recorder
    ) -> None:
        self.pairs: dict[str, PairState] = {}
        self._loop, self._host, self._log, self._recorder = loop, host, log, recorder
        self._settings, self._frozen = loop.settings, bool(loop.settings.rl.frozen)
        self._console: Console | None = None
        self._woken, self._stopping = threading.Event(), False
        self.wake = self._woken.set
        self._trouble = ""  # what was last said of a failure outside a retrain
        self._thread = threading.Thread(target=self._work, name="retraining", daemon=True)

    def start(self, console: Console | None = None) -> None:
        self._console = console
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self.wake()
        self._thread.join(timeout=10)

    def due(self) -> list[PairState]:
        """The pairs that await a retrain, those without an agent first."""
        listed = [self.pairs[pair] for pair in self._host.whitelist() if pair in self.pairs]
        return sorted(filter(self._is_due, listed), key=lambda state: state.agent is not None)

    def run_due(self) -> None:
        """Nothing that goes wrong in one round may end the next."""
        try:
            for state in (due := self.due()):
                with suppress(OSError):  # the last save of the round will say so
                    self._log.save()
                if not self._stopping:
                    self._attempt(state)
            if due and self._settings.retrain_hours >= IDLE_WORKERS:
                self._loop.trainer.stop_workers()
            self._log.save()
            self._trouble = ""
        except Exception as error:
            if self._trouble != (trouble := f"{type(error).__name__} {error.args[:2]}"):
                logger.warning("Background work failed, and is tried again: %r", error)
            self._trouble = trouble

    def _work(self) -> None:
        while not self._stopping:
            self._woken.wait(timeout=1)
            self._woken.clear()
            self.run_due()

    def _is_due(self, state: PairState) -> bool:
        if time.time() < state.not_before:
            return False
        if state.stale or not state.agent:
            return not self._frozen
        last = (self._frozen and state.recorded) or state.agent.record.window.end
        hours = (state.now - last).total_seconds() / 3600
        return hours > 0 and hours >= self._settings.retrain_hours

    def _attempt(self, state: PairState) -> None:
        try:
            self._retrain(state)
            state.failures = 0
        except Exception as error:
            if self._stopping:
                return
            pause = min(FIRST_PAUSE * 2 ** min(state.failures, 10), LONGEST_PAUSE)
            state.failures, state.not_before = state.failures + 1, time.time() + pause
            logger.error(
                "%s: retraining failed, and is tried again in %s. %s %s",
                state.spec.pair,
                duration(pause),
                "The last agent goes on trading." if state.agent else "It has no agent meanwhile.",
                error,
                exc_info=not isinstance(error, UserError | TrainingError),
            )
        finally:
            state.settled.set()
            gc.collect()  # else memory creeps with each retrain

    def _retrain(self, state: PairState) -> None:
        pair, end = state.spec.pair, state.now
        split = Split(end - timedelta(days=self._settings.freqai.train_period_days), end)
        data = self._host.load(state.spec, split.start, end)
        if (since := self._recorder.since(pair)) and since < end:
            # Importance needs rows from before the stretch. The window's own must not change with
            # them, since a feature may depend on where its history starts.
            start = since - (end - split.start) / 2
            traded = data if start >= split.start else self._host.load(state.spec, start, end)
            self._recorder.close(state.agent, traded.between(min(start, split.start), end), end)
        state.recorded = end
        if self._frozen:
            return
        progress = Progress(self._console)
        previous = {pair: state.previous} if state.previous else {}
        for agent, _ in self._loop.walk([(Panel(data), split)], self._host.fit, progress, previous):
            state.agent, state.previous, state.stale = agent, agent, False
            if store := self._loop.store:
                store.purge(pair, self._settings.kept_agents)
            self._host.announce(agent.record)
        if progress.too_early:
            raise progress.too_early
