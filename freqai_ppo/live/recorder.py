"""A bot's track record: each candle is added once, on the terms that held at its time.

A candle's *terms* are its agent, its costs, its mode and its `trade_when`. It goes two steps:

1. As soon as it is decided, it joins its pair's *latest* candles, which are written anew each time.
2. Once a day, and before a retrain, it is *recorded* for good, with its funding.
"""

import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import pandas as pd
from pandas import DataFrame

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.record import Record, bot_mode
from freqai_ppo.data.pair import MarketSpec, pair_data
from freqai_ppo.data.window import Panel
from freqai_ppo.errors import StoppedError, UserError, logger
from freqai_ppo.evaluation.out_of_sample import BotTerms, OutOfSample, terms_of
from freqai_ppo.importance.evaluator import evaluator_of
from freqai_ppo.live.decisions import PastDecisions
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.table import FLAT
from freqai_ppo.storage.bot_record import BotRecord

_PRICES = ["open", "high", "low", "close"]


class TrackRecorder:
    """Add a bot's decided candles to its track record.

    The deciding thread calls `resume`, `note` and `decided`, which download nothing.
    """

    def __init__(self, record: BotRecord, decisions: PastDecisions) -> None:
        self.record = record
        self._decisions = decisions
        self._loop = decisions.loop
        self._host = decisions.host
        self._log = decisions.log
        self._mode = bot_mode(self._loop.trainer.mode)
        self._unsaved: dict[str, DataFrame] = {}  # by pair, the frame of its last decision
        self._completed: date | None = None  # the day on which every pair was last recorded
        self._last_try: datetime | None = None  # the candle on which that was last tried
        self._trouble: dict[str, str] = {}  # by pair, the error that was last logged
        self._terms_lock = threading.Lock()  # held only briefly, since every decision takes it
        self._recording_lock = threading.RLock()  # held during downloads too

    def resume(self, pair: str, latest: Record | None) -> None:
        """If a pair has no stored terms, credit its unrecorded predictions to its latest agent."""
        if not latest or pair in self.record.terms:
            return
        last = self.record.last(pair)
        recorded_until = last.until if last else latest.window.end
        first = self._log.first_prediction(pair, recorded_until.timestamp())
        if not first:
            return
        mode = last.record.mode if last else self._mode
        terms = BotTerms(
            since=datetime.fromtimestamp(first, UTC),
            record=replace(latest, pair=pair, costs=latest.costs_of(pair), mode=mode),
            levels=(latest.settings["sizing"] or {}).get("levels", 0),
            trade_when=(last and last.trade_when) or self._loop.settings.rl.trade_when,
        )
        self._save_terms(pair, [terms])

    def note(self, spec: MarketSpec, agent: Agent, candle: datetime) -> None:
        """Store the terms on which this agent decides from this candle on, if they are new."""
        record = replace(
            agent.record, pair=spec.pair, costs=spec.costs, importance=[], mode=self._mode
        )
        new = BotTerms(candle, record, agent.policy.levels, self._loop.settings.rl.trade_when)
        with self._terms_lock:
            earlier = self.record.terms.get(spec.pair, [])
            if earlier and terms_of(earlier[-1]) == terms_of(new):
                return
            since = max(terms.since for terms in (new, *earlier))
            self._save_terms(spec.pair, [*earlier, replace(new, since=since)])
            if earlier and earlier[-1].record.mode != self._mode:
                # At once, so that a live total never starts from a dry-run's balance.
                with suppress(OSError):  # the track record's other saves will say so
                    self._save_wallet(since + _step(new))

    def decided(self, pair: str, frame: DataFrame, *, late: bool) -> None:
        """Take note that a frame's last candle is logged. `late` is too late for an entry."""
        if late:
            self._decisions.late[pair] = int(frame["date"].iat[-1].timestamp())
        self._unsaved[pair] = frame

    def save_latest(self) -> None:
        """Write the latest candles of each pair that has had a decision since the last call."""
        with self._recording_lock:
            for pair in list(self._unsaved):
                frame = self._unsaved.pop(pair)
                if not self.record.terms.get(pair):
                    continue
                if not self.record.wallets:  # else its first day would have none
                    self.record.save_wallet(self._host.wallet())
                if self._make_way_for(pair, frame):
                    self._write_latest(pair, frame)

    def is_complete(self, now: datetime) -> bool:
        """Return whether every pair's candles up to this day are recorded."""
        return self._completed is not None and self._completed >= now.date()

    def complete(self, now: datetime) -> None:
        """Record every pair's candles up to this day. After a failure, try once for each candle."""
        if self.is_complete(now):
            return
        with self._recording_lock:
            if not self.is_complete(now) and now != self._last_try:
                self._last_try = now
                self._completed = now.date() if self._record_all(now) else None

    def unmeasured_since(self, pair: str, agent: Agent) -> datetime | None:
        """Return the first candle of this agent's on which importance is still to be measured."""
        for terms in self.record.terms.get(pair, []):
            if terms.record.fingerprint == agent.record.fingerprint:
                return terms.since
        return None

    def end_window(self, agent: Agent | None, panel: Panel, now: datetime) -> None:
        """Record what an agent has traded, and measure its importance there, before a retrain.

        The panel holds the traded candles, and some before them.
        """
        with self._recording_lock:
            self._record_all(now)
            try:
                if agent:
                    self._measure_importance(agent, panel)
            except Exception:
                text = "%s: its last window cannot be measured. Retraining goes on."
                logger.exception(text, panel.name)
            with self._terms_lock:
                for data in panel:
                    self._drop_recorded_terms(data.spec.pair)

    def _record_all(self, now: datetime) -> bool:
        """Try to record each pair, and return whether all went well."""
        successes = [self._try_recording(pair, now) for pair in list(self.record.terms)]
        return all(successes)

    def _try_recording(self, pair: str, now: datetime) -> bool:
        """Record a pair's candles, and return whether that went well. An error is logged once."""
        try:
            self._save_wallet(now)
            self._record_pair(pair, now)
        except (UserError, OSError) as error:
            if self._trouble.get(pair) != str(error):
                logger.warning("%s: its track record cannot be added to, for now: %s", pair, error)
            self._trouble[pair] = str(error)
            return False
        self._trouble.pop(pair, None)
        return True

    def _record_pair(self, pair: str, now: datetime) -> None:
        """Record a pair's candles under each of its terms, which end if it is no longer traded."""
        all_terms = self.record.terms[pair]
        if not all_terms:
            return
        current = all_terms[-1]
        step = _step(current)
        is_traded = pair in self._host.whitelist() or self._host.position(pair) != FLAT
        if not is_traded:
            last_logged = datetime.fromtimestamp(self._log.last(pair), UTC)
            end = min(last_logged + step, now)
        elif self._decisions.late.get(pair) == (now - step).timestamp():
            end = now
        else:
            end = now - step  # a restart may still decide the last candle

        ends = [*(terms.since for terms in all_terms[1:]), end]
        try:
            for terms, until in zip(all_terms, ends, strict=True):
                self._record_candles(terms, min(until, end), now)
        except UserError:
            if is_traded:
                raise
            # The exchange may have dropped the pair, and then the bot's copy is all there is.
            latest = self.record.latest(pair)
            if latest and latest.start >= self._first_unrecorded(current):
                self._append(current, latest)
        if not is_traded:
            with self._terms_lock:
                self._save_terms(pair, [])

    def _record_candles(self, terms: BotTerms, until: datetime, now: datetime) -> None:
        """Record the candles before `until` that were traded on these terms."""
        start = self._first_unrecorded(terms)
        if start >= until:
            return
        step = _step(terms)
        # A decision is filled at the next open, and its result is known at the one after.
        data = self._host.prices(_spec(terms), start - step, min(until + 2 * step, now))
        times = data.between(start, until).dates.asi8
        if len(times):
            spare = self.record.latest(data.spec.pair)
            window = self._decisions.window(terms, data, times, spare)
            self._append(terms, self._decisions.with_paper_trades(window))

    def _append(self, terms: BotTerms, window: OutOfSample) -> None:
        """Store a window, as part of the pair's last one if it continues that on these terms."""
        last = self.record.last(window.record.pair)
        if last and last.start >= terms.since and last.is_continued_by(window):
            window = last.extended(window)
        self.record.save(window)

    def _first_unrecorded(self, terms: BotTerms) -> datetime:
        """Return the first candle on these terms that is not yet recorded."""
        last = self.record.last(terms.record.pair)
        return max(terms.since, last.until) if last else terms.since

    def _make_way_for(self, pair: str, frame: DataFrame) -> bool:
        """Record what this frame cannot replace as the latest, and return whether none is left.

        That is candles before the frame or on earlier terms: the latest are their only copy.
        """
        *earlier, current = self.record.terms[pair]
        first = frame["date"].iat[0].to_pydatetime()
        last = frame["date"].iat[-1].to_pydatetime()
        leaves_gap = self._first_unrecorded(current) < first or any(
            self._first_unrecorded(terms) < current.since for terms in earlier
        )
        was_late = self._decisions.late.get(pair) == last.timestamp()  # no restart would know
        if leaves_gap or was_late:
            with suppress(StoppedError):  # the next start does it
                if self._try_recording(pair, last + _step(current)):
                    return True
        return not leaves_gap

    def _write_latest(self, pair: str, frame: DataFrame) -> None:
        """Store a frame's unrecorded candles as the pair's latest."""
        terms = self.record.terms[pair][-1]
        rows = frame.loc[frame["date"] >= self._first_unrecorded(terms), ["date", *_PRICES]]
        if rows.empty:
            return
        # The open that fills the last decision is taken to be the last close.
        now = rows["date"].iat[-1].to_pydatetime() + _step(terms)
        filling = DataFrame({"date": [now]} | dict.fromkeys(_PRICES, rows["close"].iat[-1]))
        data = pair_data(pd.concat([rows, filling]), _spec(terms), (), 1)
        times = data.dates.asi8[:-1]
        spare = self.record.latest(pair)
        self.record.save_latest(self._decisions.window(terms, data, times, spare))

    def _measure_importance(self, agent: Agent, panel: Panel) -> None:
        """Add importance to the agent's recorded windows. Those of the same dates go together."""
        since = {data.spec.pair: self.unmeasured_since(data.spec.pair, agent) for data in panel}
        by_dates: dict[tuple[datetime, datetime], dict[str, OutOfSample]] = defaultdict(dict)
        for window in self.record.windows():
            pair = window.record.pair
            first = since.get(pair)
            is_agents = window.record.fingerprint == agent.record.fingerprint
            if is_agents and first and window.start >= first:
                by_dates[window.start, window.until][pair] = window

        evaluator = evaluator_of(self._loop.features, agent)
        for (start, until), windows in by_dates.items():
            pairs = [
                data.in_order(agent.features).at_costs(windows[data.spec.pair].record.costs)
                for data in panel
                if data.spec.pair in windows
            ]
            tables = {pair: window.table for pair, window in windows.items()}
            for measured in evaluator.traded(agent, Panel(*pairs), start, until, tables):
                window = windows[measured.record.pair]
                self.record.save(
                    replace(window, groups=measured.groups, log_returns=measured.log_returns)
                )

    def _drop_recorded_terms(self, pair: str) -> None:
        """Forget a pair's earlier terms whose candles are all recorded."""
        all_terms = self.record.terms.get(pair)
        if not all_terms:
            return
        if self._decisions.frozen:  # no other agent will begin the next window
            renewed = replace(all_terms[-1], since=self._first_unrecorded(all_terms[-1]))
            all_terms = [*all_terms, renewed]
        unrecorded = [
            terms
            for terms, later in pairwise(all_terms)
            if self._first_unrecorded(terms) < later.since
        ]
        self._save_terms(pair, [*unrecorded, all_terms[-1]])

    def _save_wallet(self, since: datetime) -> None:
        self.record.save_wallet(replace(self._host.wallet(), since=int(since.timestamp())))

    def _save_terms(self, pair: str, all_terms: list[BotTerms]) -> None:
        try:
            self.record.save_terms(pair, all_terms)
        except OSError as error:
            logger.warning("%s: its track record cannot be saved, for now: %s", pair, error)


def _step(terms: BotTerms) -> timedelta:
    """Return the length of a candle."""
    return timedelta(seconds=seconds_of(terms.record.timeframe))


def _spec(terms: BotTerms) -> MarketSpec:
    """Return the market as it was on these terms. Either side may be held in it."""
    record = terms.record
    return MarketSpec(
        record.pair,
        record.timeframe,
        record.trading_mode,
        record.costs,
        actions=3,
        levels=terms.levels,
    )
