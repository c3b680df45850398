"""A bot's taking over the paper trades of its backtest, and catching up on the candles since."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from freqai_ppo.agent.agent import Agent
from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.errors import TrainingError, UserError, logger
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.live.alerts import LONGEST
from freqai_ppo.live.background import pause_after
from freqai_ppo.live.host import Host
from freqai_ppo.live.recorder import TrackRecorder
from freqai_ppo.storage.fingerprint import changes, differing, setup_parts
from freqai_ppo.storage.store import Store
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.text import duration, listed, moment, wrapped
from freqai_ppo.walkforward.frozen import Frozen
from freqai_ppo.walkforward.loop import WalkForward
from freqai_ppo.walkforward.paper import paper_traded, unfit
from freqai_ppo.walkforward.progress import Progress

TRIES_BEFORE_TRAINING = 5  # which span a quarter of an hour
_RUN_ONE = "To continue a backtest's, run one with the same strategy, config and identifier"
_RUN_IT_AGAIN = "To continue that backtest's, run it once more as it is"


class _UnusableBacktestError(Exception):
    """No stored backtest can be continued. The message says why, and `fix` what to do."""

    def __init__(self, reason: str, fix: str = _RUN_ONE) -> None:
        super().__init__(reason)
        self.fix = fix


class _LastAgent(NamedTuple):
    """An agent that ended a backtest, and its pairs' rows from its window's start until now."""

    agent: Agent
    panel: Panel


class Handover:
    """Finds the backtest that has the bot's setup, and makes it the start of the bot's record."""

    def __init__(
        self, loop: WalkForward, host: Host, recorder: TrackRecorder, frozen: Frozen | None
    ) -> None:
        assert loop.store
        self.done = threading.Event()  # the first try has ended, or none is needed
        self._loop = loop
        self._host = host
        self._recorder = recorder
        self._frozen = frozen
        self._store = loop.store
        self._backtest_store = Store(
            loop.store.root, bot=False, records_root=loop.store.records_root
        )
        self._runs = TrackStore(loop.store.records_root)
        self._period = timedelta(days=loop.settings.freqai.backtest_period_days)
        self._failures = 0  # in a row, of a fault that may pass
        self._next_try = math.inf  # Unix time
        self._is_announced = False
        self._is_new = True  # the bot has decided no candle yet

    @property
    def is_due(self) -> bool:
        """Whether it is time for the first try, or for another after a fault."""
        return not self.done.is_set() or time.time() >= self._next_try

    @property
    def has_failed(self) -> bool:
        """Whether the last try met a fault, so that another is to come."""
        return self._failures > 0

    @property
    def holds_up_training(self) -> bool:
        """Whether a first training must wait: its window would not be one of the backtest's."""
        return self._is_new and 0 < self._failures < TRIES_BEFORE_TRAINING

    def run(self, candle: datetime, progress: Progress) -> dict[str, Agent]:
        """Catch up to the candle that is now to be decided, and return the agents to go on with.

        A bot that has traded before catches up only to its own first candle, and keeps its agents.
        """
        record = self._recorder.record
        starts = [window.start for window in record.windows()]
        starts += [stretches[0].since for stretches in list(record.terms.values()) if stretches]
        self._is_new = not starts
        agents: dict[str, Agent] = {}
        try:
            agents = self._take_over(min([candle, *starts]), progress)
        except _UnusableBacktestError as error:
            self._say(
                f"This bot {'starts' if self._is_new else 'keeps'} a track record of its own: "
                f"{error}. {error.fix}, and restart the bot."
            )
        self._failures = 0
        self._next_try = math.inf
        return agents

    def try_later(self, error: Exception) -> None:
        """Report a fault of `run` that may pass, as in a download, a training or the disk."""
        self._failures += 1
        pause = pause_after(self._failures)
        self._next_try = time.time() + pause
        text = (
            "Taking over the backtest's track record failed, and is tried again in "
            f"{duration(pause)}. The gate is judged without it meanwhile. {error}"
        )
        is_expected = isinstance(error, UserError | TrainingError | OSError)
        logger.error("\n".join(wrapped(text)), exc_info=not is_expected)
        if self._failures == 1:
            self._host.tell(text[:LONGEST])

    def _take_over(self, until: datetime, progress: Progress) -> dict[str, Agent]:
        """Store the backtest's paper trades, continued up to `until`, in the bot's record."""
        track, windows, last_agents = self._matching_backtest(until)
        if not self._is_announced:
            self._say(
                f"The track record continues the backtest's, which begins on "
                f"{moment(min(window.start for window in windows))}. It catches up from "
                f"{moment(max(window.until for window in windows))} to {moment(until)}."
            )
        self._is_announced = True

        reached = {window.record.pair: window.until for window in _by_start(windows)}
        progress.windows = sum(len(self._splits(last.agent, until)) for last in last_agents)
        agents = {}
        for last in last_agents:
            agents[last.panel.name], later = self._catch_up(last, reached, until, progress)
            windows += later
        self._recorder.record.save_earlier(
            [replace(window, groups={}, reasons=None, solos={}) for window in windows],
            self._runs.most_trials(),
            track.shortfall.before(until.timestamp()),
        )
        if self.has_failed:
            self._say("The backtest's track record has now been taken over.")
        if not self._is_new:
            return {}
        for _, panel in last_agents:
            for data in panel:
                self._recorder.note(data.spec, agents[panel.name], until)
        return agents

    def _catch_up(
        self, last: _LastAgent, reached: dict[str, datetime], until: datetime, progress: Progress
    ) -> tuple[Agent, list[OutOfSample]]:
        """Walk a panel on as its backtest would have, from where each pair has `reached`.

        Return its newest agent, and the paper trades up to `until`.
        """
        agent, panel = last
        splits = self._splits(agent, until)
        next_training = splits[0].end if splits else until
        windows = []
        for data in panel:
            rest_of_window = Split(until, reached[data.spec.pair], next_training)
            windows += self._paper_traded(agent, Panel(data), rest_of_window)
        if self._is_new and not self._frozen:
            self._store.copy(agent.record, self._backtest_store)
            self._store.save_record(agent.record)

        folds = []
        for split in splits:
            if split.end < until:
                folds.append((panel, replace(split, until=min(split.until, until))))
            elif self._is_new:  # it has no candles to catch up on, and its agent is to trade now
                folds.append((panel, Split(split.start, split.end)))
        # A bot that has agents keeps them, so these are not stored.
        loop = self._loop if self._is_new else replace(self._loop, store=None)
        with closing(loop.walk(folds, self._host.fit, progress, {panel.name: agent})) as trained:
            for agent, _, split in trained:
                windows += self._paper_traded(agent, panel, split)
        return agent, windows

    def _paper_traded(self, agent: Agent, panel: Panel, split: Split) -> list[OutOfSample]:
        """Return what an agent does after its training, with the strategy's signals."""
        windows = paper_traded(agent, panel, split)
        return [self._host.with_signals(window, agent) for window in windows]

    def _splits(self, agent: Agent, until: datetime) -> list[Split]:
        """Return the splits that would have followed this agent's, had the backtest gone on."""
        if self._frozen:
            return []
        splits = []
        end = agent.record.window.end + self._period
        while end <= until:
            start = self._loop.settings.window_start(end)
            splits.append(Split(start, end, end + self._period, "catching up"))
            end += self._period
        return splits

    def _matching_backtest(
        self, until: datetime
    ) -> tuple[TrackRecord, list[OutOfSample], list[_LastAgent]]:
        """Return the first fitting backtest, its windows before `until`, and its last agents."""

        @cache  # runs often end on the same date
        def load(pair: str, window_end: datetime) -> PairData:
            start = self._loop.settings.window_start(window_end)
            return self._host.load(self._host.spec(pair), start, until)

        refusals = []
        for track in self._runs.backtests():
            try:
                windows = self._usable_windows(track, until)
                last_agents = self._last_agents(windows, load)
                self._check_rules(track, windows, last_agents)
                return track, windows, last_agents
            except _UnusableBacktestError as error:
                refusals.append(error)
        raise (
            refusals[0] if refusals else _UnusableBacktestError("its identifier holds no backtest")
        )

    def _check_rules(
        self, track: TrackRecord, windows: Sequence[OutOfSample], last_agents: Sequence[_LastAgent]
    ) -> None:
        """Refuse a backtest whose record leaves out rules that the bot's strategy has."""
        if track.origin.rules not in (None, self._host.rules):
            raise _other_setup("the strategy's signals or callbacks changed")
        lacks_rules = track.booked is None and self._host.has_code_rules
        if track.origin.rules is None and not lacks_rules:
            # It has the agents' own signals. The bot's may still be the same.
            last_windows = {window.record.pair: window for window in _by_start(windows)}
            lacks_rules = any(
                self._host.with_signals(last_windows[data.spec.pair], agent).signals is not None
                for agent, panel in last_agents
                for data in panel
            )
        if lacks_rules:
            reason = "the backtest is on paper only, without the strategy's own rules"
            raise _UnusableBacktestError(reason, _RUN_IT_AGAIN)

    def _usable_windows(self, track: TrackRecord, until: datetime) -> list[OutOfSample]:
        """Return a backtest's windows up to `until`, if it has the bot's pairs and schedule."""
        if track.doubts:  # its paper profit would open the gate, and no bot can repeat it
            doubt = track.doubts[0].name
            raise _UnusableBacktestError(f"the backtest is no evidence, for its {doubt}")
        windows = [
            window.cut(until) if window.until > until else window
            for window in track.windows
            if window.start < until
        ]
        if not windows:
            raise _other_setup("it begins after the bot did")
        odd_pairs = {window.record.pair for window in windows} ^ set(self._host.whitelist())
        if odd_pairs:
            raise _other_setup(f"only one of the two trades {listed(sorted(odd_pairs))}")
        ends = sorted({window.record.window.end for window in windows})
        period = min((later - end for end, later in pairwise(ends)), default=self._period)
        if period != self._period and not self._frozen:
            raise _other_setup("backtest_period_days changed")
        return windows

    def _last_agents(
        self, windows: Sequence[OutOfSample], load: Callable[[str, datetime], PairData]
    ) -> list[_LastAgent]:
        """Return the last agent of each of a backtest's panels, if all have the bot's setup."""
        by_owner: dict[str, list[OutOfSample]] = {}
        for window in windows:
            by_owner.setdefault(window.record.owner, []).append(window)
        # All are looked for first, since candles can take long to download.
        agents = {owner: self._last_agent(traded) for owner, traded in by_owner.items()}
        last_agents = []
        for owner, agent in agents.items():
            costs = {window.record.pair: window.record.costs for window in by_owner[owner]}
            rows = [load(pair, agent.record.window.end) for pair in costs]
            panel = Panel(*rows, shared=bool(agent.record.pairs))
            if not self._frozen:
                self._check_setup(agent, panel)
            for data in panel:
                difference = unfit(agent, data)
                if difference:
                    raise _other_setup(difference)
                if data.spec.costs != costs[data.spec.pair]:
                    raise _other_setup("the costs differ")
            last_agents.append(_LastAgent(agent, panel))
        return last_agents

    def _last_agent(self, windows: Sequence[OutOfSample]) -> Agent:
        """Return the agent that traded the last of one panel's windows."""
        record = _by_start(windows)[-1].record
        if self._frozen:
            agent = self._frozen.agents.get(record.owner)
            fingerprints = {window.record.fingerprint for window in windows}
            if not agent or fingerprints != {agent.record.fingerprint}:
                raise _other_setup("it did not trade the frozen agent")
            return agent
        agent = self._backtest_store.agent(self._backtest_store.find(record))
        if not agent:
            raise _other_setup("its last agent is not stored")
        return agent

    def _check_setup(self, agent: Agent, panel: Panel) -> None:
        """Refuse an agent that was not trained as the bot would train it, in whichever release."""
        loop = self._loop
        record = agent.record
        specs = [data.spec for data in panel if data.spec.pair in (record.pairs or [record.pair])]
        names = panel.pairs[0].names
        parts = setup_parts(specs, names, loop.settings.training, loop.trainer.reward, loop.code)
        differences = differing(record.fingerprint_parts, parts)
        if differences in ([], ["learner"]):
            return
        if "learner" in differences:  # the upgrade alone can explain the others
            raise _UnusableBacktestError(
                "another release of freqai-ppo ran the backtest, and this one cannot tell whether "
                "it had the bot's setup",
                _RUN_IT_AGAIN,
            )
        raise _other_setup(f"{changes(record.fingerprint_parts, parts)} changed")

    def _say(self, text: str) -> None:
        """Log a sentence, and send it to the user's chat."""
        logger.info("\n".join(wrapped(text)))
        self._host.tell(text)


def _other_setup(difference: str) -> _UnusableBacktestError:
    """Return the refusal of a backtest that differs from the bot in this."""
    return _UnusableBacktestError(f"the backtest is of another setup ({difference})")


def _by_start(windows: Sequence[OutOfSample]) -> list[OutOfSample]:
    """Return the windows, oldest first."""
    return sorted(windows, key=lambda window: window.start)
