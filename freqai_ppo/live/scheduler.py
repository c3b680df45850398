"""Keeping each agent fresh, in a background thread."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from rich.console import Console

from freqai_ppo.agent.agent import Agent
from freqai_ppo.config.keys import RECORD
from freqai_ppo.data.pair import MarketSpec, PairData, refuse_huge
from freqai_ppo.data.window import Panel, Split, TooEarlyError
from freqai_ppo.errors import TrainingError, UserError, logger
from freqai_ppo.live.alerts import LONGEST, Alerts
from freqai_ppo.live.backoff import pause_after
from freqai_ppo.live.handover import Handover
from freqai_ppo.live.host import Host
from freqai_ppo.live.recorder import Recorder
from freqai_ppo.memory import release_memory
from freqai_ppo.report.window_table import message
from freqai_ppo.storage.prediction_log import PredictionLog
from freqai_ppo.text import duration, moment
from freqai_ppo.walkforward.loop import WalkForward
from freqai_ppo.walkforward.progress import Progress

IDLE_WORKERS = 1  # hours between retrains from which workers are not kept waiting
STRAGGLERS = 60  # seconds that a shared retrain waits for every pair to have met its candle
OVERDUE = timedelta(days=1)  # that a running bot may be late with a retrain, before it says so


@dataclass(eq=False)
class AgentState:
    """Of one pair's agent, or of the one that all pairs share."""

    name: str
    agent: Agent | None = None  # the one that trades
    previous: Agent | None = None  # the last that was trained, even if it no longer fits
    stale: bool = False  # whether something has changed since
    recorded: datetime | None = None  # when its track record was last brought up to date
    due_since: datetime | None = None  # the candle on which this run first found it too old
    failures: int = 0
    not_before: float = 0.0  # Unix time
    settled: threading.Event = field(default_factory=threading.Event)  # a training has ended


@dataclass
class PairState:
    spec: MarketSpec
    now: datetime  # when its latest candle closed
    own: AgentState
    moved: float = field(default_factory=time.time)  # when `now` last changed, in Unix time


class Scheduler:
    def __init__(
        self,
        loop: WalkForward,
        host: Host,
        log: PredictionLog,
        recorder: Recorder,
        handover: Handover,
    ) -> None:
        self.pairs: dict[str, PairState] = {}
        self.agents: dict[str, AgentState] = {}  # by name
        self._loop, self._host, self._log, self._recorder = loop, host, log, recorder
        self._settings, self._frozen = loop.settings, bool(loop.settings.rl.frozen)
        self._handover = handover
        self._alerts = Alerts(host.tell)
        self._kept: set[datetime] = set()  # the pairs' candles, when they were last kept
        self._console: Console | None = None
        self._woken, self.stopping = threading.Event(), False
        self.wake = self._woken.set
        self.on_new_agent: Callable[[], None] = lambda: None
        self._thread = threading.Thread(target=self._work, name="retraining", daemon=True)

    def start(self, console: Console | None = None) -> None:
        self._console = console
        self._thread.start()

    def stop(self) -> None:
        self.stopping = True
        self.wake()
        self._thread.join(timeout=10)
        if not self._thread.is_alive():
            with suppress(OSError):
                self._recorder.save_latest()

    def due(self) -> list[AgentState]:
        """Those that await a retrain, those without an agent first."""
        listed = dict.fromkeys(state.own for state in self._listed())
        return sorted(filter(self._is_due, listed), key=lambda state: state.agent is not None)

    def overdue(self, pair: PairState) -> str | None:
        """Asked from outside this thread, which may be stuck."""
        state, period = pair.own, timedelta(hours=self._settings.retrain_hours)
        if self._frozen or not state.agent or pair.now <= state.agent.record.window.end + period:
            return None
        state.due_since = state.due_since or pair.now
        if pair.now - state.due_since < OVERDUE:
            return None
        return (
            f"{state.name}: retraining is long overdue. Its agent is still that of "
            f"{moment(state.agent.record.window.end)}. The log says what holds it up."
        )

    def run_due(self) -> None:
        """Nothing that goes wrong in one round may end the next."""
        try:
            if not (pairs := list(self.pairs.values())):
                self._log.save()
                return
            if self._kept != (candles := {pair.now for pair in pairs}):
                with suppress(OSError):  # the last save of the round will say so
                    self._host.keep_candles()
                    self._kept = candles
            self._take_over(pairs)
            for state in (due := self.due()):
                with suppress(OSError):  # the last save of the round will say so
                    self._log.save()
                if not self.stopping:
                    self._attempt(state)
            if due and self._settings.retrain_hours >= IDLE_WORKERS:
                self._loop.trainer.stop_workers()
            self._log.save()
            self._recorder.settle(max(pair.now for pair in pairs))
            self._recorder.save_latest()
            self._say_lacks()
            if due and not self.stopping:
                self._host.store_candles()
            self._alerts.set("background", None)
        except Exception as error:
            if not self.stopping:
                text = f"Background work failed, and is tried again: {error!r}"
                self._alerts.set("background", text)

    def _say_lacks(self) -> None:
        if lines := self._loop.lacks.say():
            self._host.tell("\n".join(lines)[:LONGEST])

    def _work(self) -> None:
        while not self.stopping:
            self._woken.wait(timeout=1)
            self._woken.clear()
            self.run_due()

    def _take_over(self, pairs: list[PairState]) -> None:
        # After a long outage, the handover gets its turn before the bot's first training does.
        goes_first = self._handover.has_failed and any(not state.agent for state in self.due())
        if self.stopping or not (self._handover.is_due or goes_first):
            return
        try:
            candle = max(p.now - timedelta(seconds=p.spec.candle_seconds) for p in pairs)
            for name, agent in self._handover.run(candle, Progress(self._console)).items():
                self._adopt(self.agents.setdefault(name, AgentState(name)), agent)
        except Exception as error:
            if not self.stopping:
                self._handover.try_later(error)
        finally:
            self._handover.done.set()

    def _adopt(self, state: AgentState, agent: Agent) -> None:
        state.agent = state.previous = agent
        state.stale = False
        self.on_new_agent()

    def _listed(self, own: AgentState | None = None) -> list[PairState]:
        found = (self.pairs[pair] for pair in self._host.whitelist() if pair in self.pairs)
        return [state for state in found if own in (None, state.own)]

    def _is_due(self, state: AgentState) -> bool:
        if time.time() < state.not_before or not (pairs := self._listed(state)):
            return False
        if not self._handover.done.is_set():
            return True
        if not state.agent:
            return not (self._frozen or self._handover.holds_up_training)
        now = max(pair.now for pair in pairs)
        first = min(pair.moved for pair in pairs if pair.now == now)
        patience = min(STRAGGLERS, pairs[0].spec.candle_seconds / 4)
        # Else the last pairs might decide on a candle with an agent that has learnt from it.
        if any(pair.now < now for pair in pairs) and time.time() < first + patience:
            return False
        if state.stale:
            return not self._frozen
        last = (self._frozen and state.recorded) or state.agent.record.window.end
        hours = (now - last).total_seconds() / 3600
        return hours > 0 and hours >= self._settings.retrain_hours

    def _attempt(self, state: AgentState) -> None:
        try:
            self._retrain(state)
            state.failures, state.due_since = 0, None
        except Exception as error:
            if self.stopping:
                return
            state.failures += 1
            pause = pause_after(state.failures)
            state.not_before = time.time() + pause
            rest = "The last agent goes on trading" if state.agent else "It has no agent meanwhile"
            text = f"{state.name}: retraining failed, and is tried again in {duration(pause)}. "
            text += f"{rest}. {error}"
            logger.error(text, exc_info=not isinstance(error, UserError | TrainingError))
            if state.failures == 1:
                self._host.tell(text[:LONGEST])
        finally:
            state.settled.set()
            release_memory()

    def _retrain(self, state: AgentState) -> None:
        if not (pairs := self._listed(state)):
            return
        now = max(pair.now for pair in pairs)
        end, name = self._window_end(state, now), state.name
        split = Split(self._settings.window_start(end), end)
        panel = self._load(state, split)
        self._say_lacks()
        self._record(state.agent, panel, split, now)
        state.recorded = now
        if self._frozen:
            return
        progress = Progress(self._console)
        previous = {name: state.previous} if state.previous else {}
        for agent, _ in self._loop.walk([(panel, split)], self._host.fit, progress, previous):
            self._adopt(state, agent)
            if store := self._loop.store:
                store.purge(name, self._settings.kept_agents)
            self._loop.trainer.purge_curves(name, self._settings.kept_agents)
            self._host.tell(message(agent.record, self._settings.rl.trade_when))
        if progress.too_early:
            raise progress.too_early

    def _window_end(self, state: AgentState, now: datetime) -> datetime:
        """For the gate to be its backtest's, a late retrain keeps the backtest's date."""
        period = timedelta(days=self._settings.freqai.backtest_period_days)
        as_backtest = timedelta(hours=self._settings.retrain_hours) == period and not self._frozen
        if not (
            state.agent
            and not state.stale
            and as_backtest
            and self._settings.rl.trade_when == RECORD
        ):
            return now
        return now - (now - state.agent.record.window.end) % period

    def _load(self, state: AgentState, split: Split) -> Panel:
        shared, found, errors = self._settings.training.shared, [], {}
        for pair in self._host.whitelist() if shared else [state.name]:
            try:
                spec = self.pairs[pair].spec if pair in self.pairs else self._host.spec(pair)
                found.append(self._host.load(spec, split.start, split.end))
            except UserError as error:
                # A fault may pass, so only a second try goes on without the pair.
                if not (state.failures or isinstance(error, TooEarlyError)):
                    raise
                errors[pair] = error
        for pair, problem in errors.items():
            if not found:
                raise problem
            logger.warning("%s is left out of this training. %s", pair, problem)
        refuse_huge(sum(len(data.dates) for data in found), len(found[0].names), state.name)
        return Panel(*found, shared=shared)

    def _record(self, agent: Agent | None, panel: Panel, split: Split, now: datetime) -> None:
        def traded(data: PairData) -> PairData:
            if not (agent and (since := self._recorder.since(data.spec.pair, agent))):
                return data
            # Importance needs rows from before the stretch. The window's own must not change with
            # them, since a feature may depend on where its history starts.
            start = since - timedelta(days=self._settings.freqai.train_period_days / 2)
            if (start := min(start, split.start)) < split.start or now > split.end:
                data = self._host.load(data.spec, start, now)
            return data.between(start, now)

        self._recorder.close(agent, panel.each(traded), now)
