"""The thread that retrains a bot's agents on schedule, and stores what the bot has done."""

import gc
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

from rich.console import Console

from freqai_ppo.agent.agent import Agent
from freqai_ppo.config.keys import RECORD
from freqai_ppo.data.pair import MarketSpec, PairData, refuse_huge
from freqai_ppo.data.window import Panel, Split, TooEarlyError
from freqai_ppo.errors import TrainingError, UserError, logger
from freqai_ppo.live.alerts import LONGEST, Alerts
from freqai_ppo.live.background import pause_after
from freqai_ppo.live.handover import Handover
from freqai_ppo.live.host import Host
from freqai_ppo.live.recorder import TrackRecorder
from freqai_ppo.report.window_table import message
from freqai_ppo.storage.prediction_log import PredictionLog
from freqai_ppo.text import duration, moment
from freqai_ppo.walkforward.loop import WalkForward
from freqai_ppo.walkforward.progress import Progress

IDLE_WORKERS = 1  # hours between retrains from which workers are not kept waiting
LATE_PAIRS = 60  # seconds that a shared retrain waits for every pair to have decided its candle
OVERDUE = timedelta(days=1)  # that a running bot may be late with a retrain, before it says so


@dataclass(eq=False)
class AgentState:
    """A pair's agent, or the one that all pairs share, and how its retraining stands."""

    name: str  # the pair, or "whitelist"
    agent: Agent | None = None  # the one that trades
    previous: Agent | None = None  # the last that was trained, even if it no longer fits
    stale: bool = False  # whether a setting or a feature has changed since its training
    recorded: datetime | None = None  # when its track record was last brought up to date
    due_since: datetime | None = None  # the candle on which this run first saw it too old
    has_been_tried: bool = False  # whether a training has ended in this run, well or not
    failures: int = 0  # in a row
    not_before: float = 0.0  # Unix time of the next try


@dataclass
class PairState:
    """A pair that the bot has met, and how far it has come."""

    spec: MarketSpec
    now: datetime  # when its last decided candle closed, or at first the one that it came with
    agent_state: AgentState
    advanced_at: float = field(default_factory=time.time)  # when `now` last changed, in Unix time

    def advance(self, now: datetime) -> None:
        """Note that the candle which closed at this time is decided."""
        if now != self.now:
            self.advanced_at = time.time()
            self.now = now


class Scheduler:
    """Retrain each agent when it is due, and save the predictions and the track record.

    The deciding thread adds to `pairs` and `agents`, and advances the pairs. This thread replaces
    the agents.
    """

    def __init__(
        self,
        loop: WalkForward,
        host: Host,
        log: PredictionLog,
        recorder: TrackRecorder,
        handover: Handover,
    ) -> None:
        self.pairs: dict[str, PairState] = {}
        self.agents: dict[str, AgentState] = {}  # by name
        self.stopping = False
        self.on_new_agent: Callable[[], None] = lambda: None
        self._loop = loop
        self._host = host
        self._log = log
        self._recorder = recorder
        self._handover = handover
        self._settings = loop.settings
        self._is_frozen = bool(loop.settings.rl.frozen)
        self._alerts = Alerts(host.tell)
        self._kept_candles: set[datetime] = set()  # each pair's `now`, when they were last kept
        self._saved_on = date.min
        self._console: Console | None = None
        self._woken = threading.Event()
        self._thread = threading.Thread(target=self._work, name="retraining", daemon=True)

    def start(self, console: Console | None = None) -> None:
        """Start the thread. With a console, trainings show their progress on it."""
        self._console = console
        self._thread.start()

    def wake(self) -> None:
        """Have the thread begin its next round now, and not within a second."""
        self._woken.set()

    def stop(self) -> None:
        """End the thread, and save the candles that were decided since its last round."""
        self.stopping = True
        self.wake()
        self._thread.join(timeout=10)
        if not self._thread.is_alive():
            with suppress(OSError):
                self._recorder.save_latest()

    def due(self) -> list[AgentState]:
        """Return what awaits a retrain, beginning with what has no agent at all."""
        listed = dict.fromkeys(pair.agent_state for pair in self._listed_pairs())
        due = [state for state in listed if self._is_due(state)]
        return sorted(due, key=lambda state: state.agent is not None)

    def overdue_warning(self, pair: PairState) -> str | None:
        """Return a warning if a pair's retrain has been due for a day of this run.

        The deciding thread asks, since this one may be stuck.
        """
        state = pair.agent_state
        if self._is_frozen or not state.agent:
            return None
        trained_until = state.agent.record.window.end
        if pair.now <= trained_until + timedelta(hours=self._settings.retrain_hours):
            return None
        state.due_since = state.due_since or pair.now
        if pair.now - state.due_since < OVERDUE:
            return None
        return (
            f"{state.name}: retraining is long overdue. Its agent is still that of "
            f"{moment(trained_until)}. The log says what holds it up."
        )

    def run_due(self) -> None:
        """Do one round of the thread's work. What goes wrong is reported, and never raised."""
        try:
            self._run_round()
        except Exception as error:
            if not self.stopping:
                text = f"Background work failed, and is tried again: {error!r}"
                self._alerts.report("background", text)
        else:
            self._alerts.clear("background")

    def _work(self) -> None:
        while not self.stopping:
            self._woken.wait(timeout=1)
            self._woken.clear()
            self.run_due()

    def _run_round(self) -> None:
        pairs = list(self.pairs.values())
        if not pairs:
            self._log.save()
            return
        newest = max(pair.now for pair in pairs)
        saves = self._host.may_be_resumed or newest.date() != self._saved_on
        self._saved_on = newest.date()
        if saves:
            self._keep_candles(pairs)
        self._take_over_backtest(pairs)

        due = self.due()
        for state in due:
            with suppress(OSError):  # the last save of the round will say so
                self._log.save()
            if not self.stopping:
                self._try_retraining(state)
        if due and self._settings.retrain_hours >= IDLE_WORKERS:
            self._loop.trainer.stop_workers()

        if saves:
            self._log.save()
        self._recorder.complete(max(pair.now for pair in pairs))
        if self._host.may_be_resumed:
            self._recorder.save_latest()
        self._send_data_warnings()
        if due and not self.stopping:
            self._host.store_candles()

    def _keep_candles(self, pairs: list[PairState]) -> None:
        """Have the newest candles logged, if any pair has advanced since the last time."""
        candles = {pair.now for pair in pairs}
        if candles != self._kept_candles:
            with suppress(OSError):  # the last save of the round will say so
                self._host.keep_candles()
                self._kept_candles = candles

    def _send_data_warnings(self) -> None:
        lines = self._loop.data_warnings.say()
        if lines:
            self._host.tell("\n".join(lines)[:LONGEST])

    def _take_over_backtest(self, pairs: list[PairState]) -> None:
        """Run the handover if it is due, and go on with the agents that it returns."""
        # After a long outage, the handover gets its turn before the bot's first training does.
        goes_first = self._handover.has_failed and any(not state.agent for state in self.due())
        if self.stopping or not (self._handover.is_due or goes_first):
            return
        try:
            candle = max(pair.now - timedelta(seconds=pair.spec.candle_seconds) for pair in pairs)
            agents = self._handover.run(candle, Progress(self._console))
            for name, agent in agents.items():
                self._adopt(self.agents.setdefault(name, AgentState(name)), agent)
        except Exception as error:
            if not self.stopping:
                self._handover.try_later(error)
        finally:
            self._handover.done.set()

    def _adopt(self, state: AgentState, agent: Agent) -> None:
        """Let a new agent make the next decisions."""
        state.agent = agent
        state.previous = agent
        state.stale = False
        self.on_new_agent()

    def _listed_pairs(self) -> list[PairState]:
        """Return the whitelist's pairs that the bot has met."""
        return [self.pairs[pair] for pair in self._host.whitelist() if pair in self.pairs]

    def _pairs_of(self, state: AgentState) -> list[PairState]:
        """Return the whitelist's pairs that this agent decides for."""
        return [pair for pair in self._listed_pairs() if pair.agent_state is state]

    def _is_due(self, state: AgentState) -> bool:
        pairs = self._pairs_of(state)
        if time.time() < state.not_before or not pairs:
            return False
        if not self._handover.done.is_set():
            return True
        if not state.agent:
            return not (self._is_frozen or self._handover.holds_up_training)
        if _awaits_late_pair(pairs):
            return False
        if state.stale:
            return not self._is_frozen
        # A frozen agent is never retrained, but its windows end on the same schedule.
        if self._is_frozen and state.recorded:
            window_began = state.recorded
        else:
            window_began = state.agent.record.window.end
        hours = (max(pair.now for pair in pairs) - window_began).total_seconds() / 3600
        return hours > 0 and hours >= self._settings.retrain_hours

    def _try_retraining(self, state: AgentState) -> None:
        try:
            self._retrain(state)
            state.failures = 0
            state.due_since = None
        except Exception as error:
            if not self.stopping:
                self._retry_later(state, error)
        finally:
            state.has_been_tried = True
            gc.collect()  # reference cycles hold a training's frames

    def _retry_later(self, state: AgentState, error: Exception) -> None:
        """Log a failed retrain, and pause before the next. The user hears of the first."""
        state.failures += 1
        pause = pause_after(state.failures)
        state.not_before = time.time() + pause
        meanwhile = "The last agent goes on trading" if state.agent else "It has no agent meanwhile"
        text = (
            f"{state.name}: retraining failed, and is tried again in {duration(pause)}. "
            f"{meanwhile}. {error}"
        )
        logger.error(text, exc_info=not isinstance(error, UserError | TrainingError))
        if state.failures == 1:
            self._host.tell(text[:LONGEST])

    def _retrain(self, state: AgentState) -> None:
        """End the agent's window in the track record, then train the next unless it is frozen."""
        pairs = self._pairs_of(state)
        if not pairs:
            return
        now = max(pair.now for pair in pairs)
        end = self._window_end(state, now)
        split = Split(self._settings.window_start(end), end)
        panel = self._load_panel(state, split)
        self._send_data_warnings()
        traded = panel.each(lambda data: self._traded_rows(data, state.agent, split, now))
        self._recorder.end_window(state.agent, traded, now)
        del traded  # it may be a second copy of the rows, and the training needs the memory
        state.recorded = now
        if not self._is_frozen:
            self._train(state, panel, split)

    def _train(self, state: AgentState, panel: Panel, split: Split) -> None:
        progress = Progress(self._console)
        previous = {state.name: state.previous} if state.previous else {}
        for agent, _, _ in self._loop.walk([(panel, split)], self._host.fit, progress, previous):
            self._adopt(state, agent)
            if self._loop.store:
                self._loop.store.purge(state.name, self._settings.kept_agents)
            self._loop.trainer.purge_curves(state.name, self._settings.kept_agents)
            self._host.tell(message(agent.record, self._settings.rl.trade_when))
        if progress.too_early:
            raise progress.too_early

    def _window_end(self, state: AgentState, now: datetime) -> datetime:
        """Return the date up to which the next agent learns.

        For the gate to be its backtest's, a late retrain keeps the date that a backtest would have.
        """
        period = timedelta(days=self._settings.freqai.backtest_period_days)
        follows_backtest = (
            self._settings.rl.trade_when == RECORD
            and timedelta(hours=self._settings.retrain_hours) == period
            and not self._is_frozen
        )
        if follows_backtest and state.agent and not state.stale:
            return now - (now - state.agent.record.window.end) % period
        return now

    def _load_panel(self, state: AgentState, split: Split) -> Panel:
        """Load the candles and features that an agent learns from."""
        is_shared = self._settings.training.shared
        pairs = self._host.whitelist() if is_shared else [state.name]
        loaded: list[PairData] = []
        errors: dict[str, UserError] = {}
        for pair in pairs:
            try:
                spec = self.pairs[pair].spec if pair in self.pairs else self._host.spec(pair)
                loaded.append(self._host.load(spec, split.start, split.end))
            except UserError as error:
                # A fault may pass, so only a second try goes on without the pair.
                if not (state.failures or isinstance(error, TooEarlyError)):
                    raise
                errors[pair] = error
        for pair, problem in errors.items():
            if not loaded:
                raise problem
            logger.warning("%s is left out of this training. %s", pair, problem)
        refuse_huge(sum(len(data.dates) for data in loaded), len(loaded[0].names), state.name)
        return Panel(*loaded, shared=is_shared)

    def _traded_rows(
        self, data: PairData, agent: Agent | None, split: Split, now: datetime
    ) -> PairData:
        """Return a pair's rows on which the importance of the last agent is measured.

        Those are the candles that it traded, and some before them. If the next window lacks any,
        they are loaded apart from it, since a feature may depend on where its history starts.
        """
        since = self._recorder.unmeasured_since(data.spec.pair, agent) if agent else None
        if not since:
            return data
        lead_in = timedelta(days=self._settings.freqai.train_period_days / 2)
        start = min(since - lead_in, split.start)
        if start < split.start or now > split.end:
            data = self._host.load(data.spec, start, now)
        return data.between(start, now)


def _awaits_late_pair(pairs: list[PairState]) -> bool:
    """Return whether some of a shared agent's pairs may yet decide on the others' last candle.

    They must not do so with an agent that has learnt from that candle.
    """
    now = max(pair.now for pair in pairs)
    first_decided = min(pair.advanced_at for pair in pairs if pair.now == now)
    patience = min(LATE_PAIRS, pairs[0].spec.candle_seconds / 4)
    return any(pair.now < now for pair in pairs) and time.time() < first_decided + patience
