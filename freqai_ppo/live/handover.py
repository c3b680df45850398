"""A bot's taking over the paper trades of its backtest, and catching up on the candles since."""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache
from itertools import count, takewhile

import numpy as np

from freqai_ppo.agent.agent import Agent
from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.errors import TrainingError, UserError, logger
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.live.alerts import LONGEST
from freqai_ppo.live.backoff import pause_after
from freqai_ppo.live.host import Host
from freqai_ppo.live.recorder import Recorder
from freqai_ppo.storage.fingerprint import changes, setup_parts
from freqai_ppo.storage.store import Store
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.text import duration, listed, moment, wrapped
from freqai_ppo.walkforward.frozen import Frozen
from freqai_ppo.walkforward.loop import WalkForward
from freqai_ppo.walkforward.paper import paper_traded, unfit
from freqai_ppo.walkforward.progress import Progress

TRIES_BEFORE_TRAINING = 5  # which span a quarter of an hour


class _OtherBacktestError(Exception):
    """It is not this bot's. The message says what differs."""


class Handover:
    def __init__(
        self, loop: WalkForward, host: Host, recorder: Recorder, frozen: Frozen | None
    ) -> None:
        assert loop.store
        self._loop, self._host, self._recorder, self._frozen = loop, host, recorder, frozen
        self._store = loop.store
        self._backtests = Store(loop.store.root, bot=False, records_root=loop.store.records_root)
        self._period = timedelta(days=loop.settings.freqai.backtest_period_days)
        self.done = threading.Event()  # the first try has ended, or none is needed
        self._failures = 0  # in a row, of a fault that may pass
        self._next_try = math.inf  # Unix time
        self._is_announced = False
        self._is_new = True  # the bot has decided no candle yet

    @property
    def is_due(self) -> bool:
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
        """Catch up to the candle that is now to be decided, and return the agents to go on with."""
        record = self._recorder.record
        starts = [w.start for w in record.windows()]
        starts += [stretches[0].since for stretches in list(record.open.values()) if stretches]
        self._is_new = not starts
        agents: dict[str, Agent] = {}
        try:
            agents = self._take_over(min([candle, *starts]), progress)
        except _OtherBacktestError as error:
            self._say(
                f"This bot {'keeps' if starts else 'starts'} a track record of its own: "
                f"{str(error).rstrip('.')}. To continue a backtest's, run one with the same "
                "strategy, config and identifier, and restart the bot."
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
        windows, lasts = self._matching(until)
        if not self._is_announced:
            self._say(
                f"The track record continues the backtest's, which begins on "
                f"{moment(min(w.start for w in windows))}. It catches up from "
                f"{moment(max(w.until for w in windows))} to {moment(until)}."
            )
        self._is_announced = True
        # A bot that has its own agents keeps them.
        loop = self._loop if self._is_new else replace(self._loop, store=None)
        reached = {w.record.pair: w.until for w in sorted(windows, key=lambda w: w.start)}
        agents, progress.windows = {}, sum(len(self._splits(a, until)) for a, _ in lasts)
        for agent, panel in lasts:
            splits = self._splits(agent, until)
            for data in panel:
                rest = Split(until, reached[data.spec.pair], splits[0].end if splits else until)
                windows += paper_traded(agent, Panel(data), rest)
            if self._is_new and not self._frozen:
                self._store.copy(agent.record, self._backtests)
                self._store.save_record(agent.record)
            agents[panel.name] = agent
            folds = [
                (panel, replace(s, until=min(s.until, until))) for s in splits if s.end < until
            ]
            folds += [
                (panel, Split(s.start, s.end)) for s in splits if s.end == until and self._is_new
            ]
            with closing(loop.walk(folds, self._host.fit, progress, agents)) as trained:
                for later, split in trained:
                    agents[panel.name] = later
                    windows += paper_traded(later, panel, split)
        trials = TrackStore(self._store.records_root).most_trials()
        self._recorder.record.save_earlier(
            [replace(w, groups={}, reasons=None) for w in windows], trials
        )
        if self.has_failed:
            self._say("The backtest's track record has now been taken over.")
        if not self._is_new:
            return {}
        for _, panel in lasts:
            for data in panel:
                self._recorder.note(data.spec, agents[panel.name], until)
        return agents

    def _splits(self, agent: Agent, until: datetime) -> list[Split]:
        """The backtest's, had it gone on."""
        if self._frozen:
            return []
        ends = (agent.record.window.end + n * self._period for n in count(1))
        return [
            Split(self._loop.settings.window_start(end), end, end + self._period, "catching up")
            for end in takewhile(lambda end: end <= until, ends)
        ]

    def _matching(self, until: datetime) -> tuple[list[OutOfSample], list[tuple[Agent, Panel]]]:
        """The windows of the first backtest that fits, and its last agents with their candles."""

        @cache
        def load(pair: str, end: datetime) -> PairData:
            return self._host.load(
                self._host.spec(pair), self._loop.settings.window_start(end), until
            )

        reasons = []
        for track in TrackStore(self._store.records_root).backtests():
            if track.doubts:  # its paper profit would open the gate, and no bot can repeat it
                reasons.append(f"the backtest is no evidence, for its {track.doubts[0].name}")
                continue
            windows = [
                w.cut(until) if w.until > until else w for w in track.windows if w.start < until
            ]
            try:
                lasts = []
                for agent, pairs in self._last_agents(windows):
                    found = (load(pair, agent.record.window.end) for pair in pairs)
                    lasts.append((agent, Panel(*found, shared=bool(agent.record.pairs))))
                    self._check(*lasts[-1], windows)
                return windows, lasts
            except _OtherBacktestError as error:
                reasons.append(f"the backtest is of another setup ({error})")
        raise _OtherBacktestError(reasons[0] if reasons else "its identifier holds no backtest")

    def _last_agents(self, windows: Sequence[OutOfSample]) -> list[tuple[Agent, list[str]]]:
        if not windows:
            raise _OtherBacktestError("it begins after the bot did")
        if odd := sorted({w.record.pair for w in windows} ^ set(self._host.whitelist())):
            raise _OtherBacktestError(f"only one of the two trades {listed(odd)}")
        ends = np.unique([w.record.window.end.timestamp() for w in windows])
        if (
            not self._frozen
            and len(ends) > 1
            and np.diff(ends).min() != self._period.total_seconds()
        ):
            raise _OtherBacktestError("backtest_period_days changed")
        found = []
        latest = {w.record.owner: w.record for w in sorted(windows, key=lambda w: w.start)}
        for owner, record in latest.items():
            own = [w for w in windows if w.record.owner == owner]
            if self._frozen:
                agent = self._frozen.agents.get(owner)
                if not agent or any(w.record.fingerprint != agent.record.fingerprint for w in own):
                    raise _OtherBacktestError("it did not trade the frozen agent")
            elif not (agent := self._backtests.agent(self._backtests.find(record))):
                raise _OtherBacktestError("its last agent is not stored")
            found.append((agent, list(dict.fromkeys(w.record.pair for w in own))))
        return found

    def _check(self, agent: Agent, panel: Panel, windows: Sequence[OutOfSample]) -> None:
        loop, record = self._loop, agent.record
        specs = [d.spec for d in panel if d.spec.pair in (record.pairs or [record.pair])]
        names, costs = panel.pairs[0].names, {w.record.pair: w.record.costs for w in windows}
        parts = setup_parts(specs, names, loop.settings.training, loop.trainer.reward, loop.code)
        if not self._frozen and (changed := changes(record.fingerprint_parts, parts)):
            raise _OtherBacktestError(f"{changed} changed")
        for data in panel:
            if difference := unfit(agent, data) or "the costs differ" * (
                costs[data.spec.pair] != data.spec.costs
            ):
                raise _OtherBacktestError(difference)

    def _say(self, text: str) -> None:
        logger.info("\n".join(wrapped(text)))
        self._host.tell(text)
