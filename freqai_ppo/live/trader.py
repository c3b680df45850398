"""A bot's decisions: on each new candle, one call predicts for all pairs.

FreqAI's own path answers its first candle with zeros, so that a restart closes every trade.
"""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.predictions import EXPIRED, Predictions, may_trade
from freqai_ppo.agent.record import VERDICTS, bot_mode
from freqai_ppo.config.keys import RECORD, WHITELIST
from freqai_ppo.data.gaps import Gap, feeding
from freqai_ppo.data.pair import MarketSpec, pair_data, refuse_huge
from freqai_ppo.errors import StoppedError, UserError, logger
from freqai_ppo.evaluation.booked import BookedTrade
from freqai_ppo.live.alerts import Alerts
from freqai_ppo.live.background import Background
from freqai_ppo.live.decisions import PastDecisions
from freqai_ppo.live.gatekeeper import Gatekeeper
from freqai_ppo.live.handover import Handover
from freqai_ppo.live.host import Host
from freqai_ppo.live.narrator import MODEL_EXPIRED, NO_MODEL, Choice, Narrator
from freqai_ppo.live.recorder import TrackRecorder
from freqai_ppo.live.resuming import drifted_features, resume_agent
from freqai_ppo.live.scheduler import AgentState, PairState, Scheduler
from freqai_ppo.market.candles import DAY, seconds_of
from freqai_ppo.market.risk import recent_volatility
from freqai_ppo.market.table import FLAT
from freqai_ppo.storage.bot_record import BotRecord
from freqai_ppo.storage.prediction_log import PredictionLog
from freqai_ppo.text import listed
from freqai_ppo.walkforward.frozen import Frozen
from freqai_ppo.walkforward.loop import WalkForward

PATIENCE = 60  # seconds that a start waits for agents, where trades would else be closed


@dataclass(eq=False)
class PairFrame:
    """A pair's recent candles with their features. The last candle is the one to decide on."""

    pair: str
    frame: DataFrame
    gaps: Sequence[Gap] = ()  # in the other series that its features are made from

    @cached_property
    def times(self) -> NDArray:
        """(candles,): the Unix time of each candle's open."""
        return self.frame["date"].to_numpy("datetime64[s]").view(np.int64)

    @property
    def candle(self) -> datetime:
        """When the last candle opened."""
        return datetime.fromtimestamp(int(self.times[-1]), UTC)

    @property
    def volatility(self) -> float:
        """The pair's recent volatility on the last candle."""
        return recent_volatility(self.times, self.frame["open"].to_numpy(float))[-1]


class Answer(NamedTuple):
    """What the strategy gets for one pair."""

    predictions: Predictions  # for each candle of its frame
    kept: DataFrame  # the features that `keep_features` names


Answers = dict[str, Answer]  # by pair


class Trader:
    """Decide for a bot's pairs, and hold the parts that train, record and explain.

    Three threads run: the trading loop, `background` for `decide`, and the scheduler's.
    """

    def __init__(
        self,
        loop: WalkForward,
        host: Host,
        stored: Mapping[str, DataFrame],
        frozen: Frozen | None = None,
    ) -> None:
        """Open the bot's files. `stored` holds its earlier predictions, by pair."""
        assert loop.store
        self._loop = loop
        self._store = loop.store
        self._host = host
        self._frozen = frozen
        self._levels = loop.settings.training.levels
        self._trade_when = loop.settings.rl.trade_when
        self._step = timedelta(seconds=seconds_of(host.timeframe))

        self._log = PredictionLog(self._store.records_root, stored, self._levels, self._store.root)
        record = BotRecord(self._store.records_root)
        with suppress(OSError):  # the other copy serves, and the next write will say so
            record.mend()
        self._store.sweep()

        is_gated = self._trade_when == RECORD
        self.decisions = PastDecisions(loop, host, self._log, frozen)
        self._recorder = TrackRecorder(record, self.decisions)
        self._gatekeeper = Gatekeeper(self._recorder, host) if is_gated else None
        self._handover = Handover(loop, host, self._recorder, frozen)
        if record.trials or not is_gated:  # it has taken over a backtest, or needs none
            self._handover.done.set()
        self.background: Background[Answers] = Background()
        self.narrator = Narrator(loop, host, self._agent_of, self.background.add_chore)
        self.scheduler = Scheduler(loop, host, self._log, self._recorder, self._handover)
        self.scheduler.on_new_agent = self.narrator.save_soon

        self._alerts = Alerts(host.tell)
        # All by pair
        self._mistakes: dict[str, UserError] = {}  # that keep it idle
        self._idle_reasons: dict[str, str] = {}  # as last logged
        self._checked_agents: dict[str, Agent] = {}  # whose inputs have been compared
        self._deadlines: dict[str, float] = {}  # of its wait for an agent, in `time.monotonic`

    def decide(self, frames: Sequence[PairFrame]) -> Answers:
        """Decide on the last candle of each of these pairs, and log and record the decisions.

        A pair is left out of the result, to be asked for again, while its open trade awaits a first
        agent or if it fails unexpectedly. A user's mistake makes its pair idle, and is raised only
        if such mistakes leave the bot nothing to do.
        """
        for pair_frame in frames:
            self._mistakes.pop(pair_frame.pair, None)
        self._welcome([each for each in frames if each.pair not in self.scheduler.pairs])

        choices: dict[PairFrame, Choice] = {}
        for pair_frame in frames:
            with self._sparing_others(pair_frame.pair):
                if pair_frame.pair in self.scheduler.pairs and not self._must_wait(pair_frame):
                    choices[pair_frame] = self._choose(pair_frame)
            if pair_frame.pair in self._mistakes:
                mistake = str(self._mistakes[pair_frame.pair])
                choices[pair_frame] = Choice(Predictions.idle(1, self._levels), obstacle=mistake)

        # Here all pairs' predictions of the candle are at hand, and none is stored or traded yet.
        self._raise_if_nothing_to_do(frames)
        answers = {}
        for pair_frame, choice in choices.items():
            with self._sparing_others(pair_frame.pair):
                answers[pair_frame.pair] = self._carry_out(pair_frame, choice)
        return answers

    def note_trades(self, trades: Sequence[BookedTrade]) -> None:
        """Take all trades of the bot's database, and have them stored in the background."""
        self._recorder.record.note_trades(bot_mode(self._loop.trainer.mode), trades)
        self.background.add_chore(self._save_trades)

    def interrupt(self) -> None:
        """End every wait. Call it before the workers and downloads are ended."""
        self.scheduler.stopping = True

    def stop(self) -> None:
        """End both threads, and store what is not yet stored."""
        self.background.close()
        self.scheduler.stop()
        self._log.save(rewrite_at=0)
        self._save_trades()
        self.narrator.stop()

    def _save_trades(self) -> None:
        try:
            self._recorder.record.save_trades(bot_mode(self._loop.trainer.mode))
        except OSError as error:
            logger.warning("The bot's trades cannot be noted for its report, for now: %s", error)

    @contextmanager
    def _sparing_others(self, pair: str) -> Iterator[None]:
        """Keep an error in one pair's work from costing the other pairs their decisions."""
        try:
            yield
        except UserError as error:
            self._mistakes[pair] = error.with_traceback(None)  # which would keep frames alive
        except StoppedError:
            raise
        except Exception:
            logger.exception("%s: its decision failed, and is tried again.", pair)

    def _raise_if_nothing_to_do(self, frames: Sequence[PairFrame]) -> None:
        """Raise a user's mistake if every listed pair has one, and no trade is open."""
        mistakes = [self._mistakes[each.pair] for each in frames if each.pair in self._mistakes]
        if not mistakes or self._host.has_trades():
            return
        if all(pair in self._mistakes for pair in self._host.whitelist()):
            raise mistakes[-1]

    def _welcome(self, newcomers: Sequence[PairFrame]) -> None:
        """Set up the pairs that the bot meets for the first time, and await the handover."""
        states = {}
        for newcomer in newcomers:
            with self._sparing_others(newcomer.pair):
                states[newcomer.pair] = self._new_state(newcomer)
        is_start = not self.scheduler.pairs
        self.scheduler.pairs.update(states)  # all at once, since the scheduler begins on any
        deadline = time.monotonic() + PATIENCE  # only now, since resuming can take as long
        if is_start and states:
            self._await_handover(deadline)

        for pair, state in states.items():
            has_trade = self._host.position(pair) != FLAT
            if has_trade and not self._is_fresh(state.agent_state.agent, state.now):
                logger.info("%s has an open trade, so the start waits for its new agent.", pair)
                self._deadlines[pair] = deadline
                self.scheduler.wake()

    def _new_state(self, newcomer: PairFrame) -> PairState:
        """Check a new pair's features, and find the agent and the track record to go on with."""
        loop = self._loop
        pair = newcomer.pair
        names = loop.features.names(pair, newcomer.frame)
        spec = self._host.spec(pair)
        frame = loop.features.as_known(pair, newcomer.frame)
        training_rows = loop.settings.freqai.train_period_days * DAY // spec.candle_seconds
        refuse_huge(training_rows, len(names), pair)
        # This raises if a feature, or a column that the reward reads, holds no numbers.
        pair_data(frame.tail(1), spec, names, 1, None, loop.trainer.reward.columns)

        name = WHITELIST if loop.settings.training.shared else pair
        is_first_of_agent = name not in self.scheduler.agents
        agent_state = self.scheduler.agents.setdefault(name, AgentState(name))
        state = PairState(spec, newcomer.candle + self._step, agent_state)
        if self._frozen:
            agent_state.agent = self._frozen.agent(spec, names, state.now)
        elif is_first_of_agent:
            resume_agent(state, frame, names, loop, self._host)

        last_agent = agent_state.previous or agent_state.agent
        records = [last_agent.record] if last_agent else self._store.records(name)
        self._recorder.resume(pair, records[-1] if records else None)
        return state

    def _await_handover(self, deadline: float) -> None:
        """Wait for the backtest's agents and track record, which all pairs need."""
        done = self._handover.done
        if not done.is_set():
            self.scheduler.wake()
        while not (done.is_set() or self.scheduler.stopping) and time.monotonic() < deadline:
            done.wait(0.1)
        if self.scheduler.stopping:
            raise StoppedError

    def _must_wait(self, pair_frame: PairFrame) -> bool:
        """Return whether a pair's open trade still awaits its first agent, and would be closed."""
        agent_state = self.scheduler.pairs[pair_frame.pair].agent_state
        has_patience = time.monotonic() < self._deadlines.get(pair_frame.pair, 0)
        has_agent = self._is_fresh(agent_state.agent, pair_frame.candle + self._step)
        if has_patience and not has_agent and not agent_state.has_been_tried:
            return True
        self._deadlines.pop(pair_frame.pair, None)
        return False

    def _choose(self, pair_frame: PairFrame) -> Choice:
        """Return a pair's prediction on its last candle, and what keeps it from trading."""
        pair = pair_frame.pair
        state = self.scheduler.pairs[pair]
        names = self._loop.features.names(pair, pair_frame.frame)
        logged = self._log.at(pair, pair_frame.times[-1:])
        if logged.usable[0]:  # what was decided on this candle before a restart stands
            choice = Choice(logged, state.agent_state.agent)
            if choice.agent and set(choice.agent.features).issubset(names):
                choice.rows = self._last_rows(pair_frame, choice.agent)
        else:
            now = pair_frame.candle + self._step
            gate_open = self._gatekeeper is not None and self._gatekeeper.allows(now)
            # The agent is read only now, since a retrain may end while the gate waits.
            choice = self._predict(pair_frame, state.spec, state.agent_state.agent, names)
            choice.prediction.gate_open[:] = gate_open

        if choice.has_prediction:
            choice.obstacle = self._prohibition(choice)
        else:
            gaps = feeding(pair_frame.gaps, pair, names)
            gap = next((gap for gap in gaps if gap.covers(pair_frame.times[-1])), None)
            if gap:
                choice.obstacle = f"{gap.lack}, and {gap.reach}."
        return choice

    def _predict(
        self, pair_frame: PairFrame, spec: MarketSpec, agent: Agent | None, names: tuple[str, ...]
    ) -> Choice:
        """Ask an agent for its prediction. Where there is none, the obstacle says why."""
        idle = Predictions.idle(1, self._levels)
        if not agent:
            return Choice(idle, obstacle=NO_MODEL)
        if not self._is_fresh(agent, pair_frame.candle + self._step):
            idle.do_predict[:] = EXPIRED
            return Choice(idle, agent, obstacle=MODEL_EXPIRED)
        self._check_inputs(pair_frame, spec, agent, names)
        rows = self._last_rows(pair_frame, agent)
        choice = Choice(agent.predict(rows), agent, rows, is_new=True)
        choice.prediction.volatility[:] = pair_frame.volatility
        if not choice.has_prediction:
            missing = np.array(agent.features)[~np.isfinite(rows).all(axis=0)].tolist()
            choice.obstacle = f"rows rejected, as {listed(missing, 3)} is NaN or infinite."
        return choice

    def _prohibition(self, choice: Choice) -> str:
        """Return why `trade_when` does not let a prediction be traded, or "" if it does."""
        verdict = choice.prediction.verdict[0]
        if may_trade(self._trade_when, verdict, choice.prediction.gate_open[0]):
            return ""
        if self._gatekeeper:
            return "the gate is closed, so it trades on paper only."
        words = VERDICTS[verdict].replace("_", " ")
        return f'the verdict ({words}) forbids trading, as trade_when is "{self._trade_when}".'

    def _carry_out(self, pair_frame: PairFrame, choice: Choice) -> Answer:
        """Log, record and explain a choice, and return what the strategy is to get."""
        pair = pair_frame.pair
        now = pair_frame.candle + self._step
        state = self.scheduler.pairs.get(pair)
        if state and choice.agent and choice.is_new:
            self._recorder.note(state.spec, choice.agent, pair_frame.candle)
        self._log.add(pair, pair_frame.times, choice.prediction)
        is_late = choice.is_new and self._host.is_late(now)
        self._recorder.decided(pair, pair_frame.frame, late=is_late)
        self.narrator.decided(pair, int(pair_frame.times[-1]), choice)
        if state:
            state.advance(now)  # only now may a retrain learn from this candle
        self._log_idleness(pair, choice)
        self._alert(pair, choice)

        kept = DataFrame()
        if pair not in self._mistakes:
            kept = self._loop.features.kept(pair, pair_frame.frame)
        return Answer(self._log.at(pair, pair_frame.times), kept)

    def _log_idleness(self, pair: str, choice: Choice) -> None:
        """Log why a pair is idle, each time that the reason changes."""
        reason = choice.obstacle
        if not reason and choice.prediction.table[0, self._host.position(pair)] == FLAT:
            reason = "the agent chooses flat."
        if reason and reason != self._idle_reasons.get(pair):
            level = logging.ERROR if pair in self._mistakes else logging.INFO
            logger.log(level, "%s is idle: %s", pair, reason)
        self._idle_reasons[pair] = reason

    def _alert(self, pair: str, choice: Choice) -> None:
        """Tell the user of a trade that is closed for lack of a prediction, or a stuck retrain."""
        if choice.has_prediction:
            self._alerts.clear(pair)
        elif self._host.position(pair) != FLAT:
            text = f"{pair} has no prediction, so its trade is closed: {choice.obstacle}"
            self._alerts.report(pair, text)

        state = self.scheduler.pairs.get(pair)
        if state:
            trouble = (state.agent_state.name, "overdue")
            warning = self.scheduler.overdue_warning(state)
            if warning:
                self._alerts.report(trouble, warning)
            else:
                self._alerts.clear(trouble)

    def _check_inputs(
        self, pair_frame: PairFrame, spec: MarketSpec, agent: Agent, names: tuple[str, ...]
    ) -> None:
        """Check, once for each agent, that the bot's inputs are those that it was trained on."""
        pair = pair_frame.pair
        if self._checked_agents.get(pair) is agent:
            return
        misfit = agent.misfit(spec, names, agent.conv_width)
        if misfit:
            raise UserError(f"the agent cannot trade it: {misfit}.")
        self._checked_agents[pair] = agent
        frame = self._loop.features.as_known(pair, pair_frame.frame)
        drifted = drifted_features(agent, pair, frame)
        if drifted:
            logger.warning(
                "%s: the bot has other values of %s than the training had, on the same candle. "
                "Such a feature depends on where the history starts, or on later candles.",
                pair,
                listed(drifted),
            )

    def _last_rows(self, pair_frame: PairFrame, agent: Agent) -> NDArray:
        """Return what an agent sees of the last candle: (conv_width, features)."""
        return self._loop.features.latest(
            pair_frame.pair, pair_frame.frame, agent.features, agent.conv_width
        )

    def _is_fresh(self, agent: Agent | None, now: datetime) -> bool:
        """Return whether there is an agent, and it has not expired by this time."""
        if not agent:
            return False
        hours = self._loop.settings.freqai.expiration_hours
        if self._frozen or not hours:
            return True
        return now - agent.record.window.end <= timedelta(hours=hours)

    def _agent_of(self, pair: str) -> Agent | None:
        """Return the agent that will make a pair's next decision."""
        state = self.scheduler.pairs.get(pair)
        return state.agent_state.agent if state else None
