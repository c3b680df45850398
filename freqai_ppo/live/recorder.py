"""A bot's track record: each candle is added once, at the costs and permission of its time."""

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
from freqai_ppo.evaluation.out_of_sample import OpenStretch, OutOfSample, terms_of
from freqai_ppo.importance.evaluator import evaluator_of
from freqai_ppo.live.decisions import Decisions
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.table import FLAT
from freqai_ppo.storage.bot_record import BotRecord


class Recorder:
    """Candles are settled once a day, with their funding. Until then they are the latest."""

    def __init__(self, record: BotRecord, decisions: Decisions) -> None:
        self.record, self._decisions = record, decisions
        self._loop, self._host, self._log = decisions.loop, decisions.host, decisions.log
        self._mode = bot_mode(self._loop.trainer.mode)
        self._frames: dict[str, DataFrame] = {}  # by pair, candles that are not yet stored
        self._day: date | None = None  # on which every pair was last settled
        self._tried: datetime | None = None
        self._trouble: dict[str, str] = {}  # by pair, what was last said
        # The first is held only briefly, since the trading loop takes it on every candle.
        self._noting, self._settling = threading.Lock(), threading.RLock()

    def resume(self, pair: str, latest: Record | None) -> None:
        """Candles that no file of open stretches covers were traded by `latest`."""
        if not latest or pair in self.record.open:
            return
        last = self.record.last(pair)
        since = last.until if last else latest.window.end
        if first := self._log.first_prediction(pair, since.timestamp()):
            levels = (latest.settings["sizing"] or {}).get("levels", 0)
            rule = (last and last.trade_when) or self._loop.settings.rl.trade_when
            mode = last.record.mode if last else self._mode
            record = replace(latest, pair=pair, costs=latest.costs_of(pair), mode=mode)
            self._keep(
                pair, [OpenStretch(datetime.fromtimestamp(first, UTC), record, levels, rule)]
            )

    def note(self, spec: MarketSpec, agent: Agent, candle: datetime, *, late: bool = False) -> None:
        """This agent decides from this candle on."""
        record = replace(
            agent.record, pair=spec.pair, costs=spec.costs, importance=[], mode=self._mode
        )
        new = OpenStretch(candle, record, agent.policy.levels, self._loop.settings.rl.trade_when)
        with self._noting:
            known = self.record.open.get(spec.pair, [])
            if not known or terms_of(known[-1]) != terms_of(new):
                since = max(stretch.since for stretch in (new, *known))
                self._keep(spec.pair, [*known, replace(new, since=since)])
                if known and known[-1].record.mode != self._mode:
                    self._keep_wallet(since + _step(new))
        if late:
            self._decisions.late[spec.pair] = int(candle.timestamp())

    def saw(self, pair: str, frame: DataFrame) -> None:
        self._frames[pair] = frame

    def is_settled(self, now: datetime) -> bool:
        """Whether every pair's candles up to this day are in."""
        return self._day is not None and self._day >= now.date()

    def settle(self, now: datetime) -> None:
        if not self.is_settled(now):
            with self._settling:
                if not self.is_settled(now) and now != self._tried:
                    self._tried = now
                    self._day = now.date() if self._settle_all(now) else None

    def save_latest(self) -> None:
        with self._settling:
            for pair in list(self._frames):
                frame = self._frames.pop(pair)
                if self.record.open.get(pair):
                    if not self.record.wallets:  # else its first day would have none
                        self.record.save_wallet(self._host.wallet())
                    self._save_latest(pair, frame)

    def since(self, pair: str, agent: Agent) -> datetime | None:
        """The first candle of this agent's whose importance is still to be measured."""
        stretches, own = self.record.open.get(pair, []), agent.record.fingerprint
        return next((s.since for s in stretches if s.record.fingerprint == own), None)

    def close(self, agent: Agent | None, panel: Panel, now: datetime) -> None:
        """Before a retrain: measure what the agent relied on. The panel's rows begin earlier."""
        with self._settling:
            self._settle_all(now)
            try:
                if agent:
                    self._measure(agent, panel)
            except Exception:
                text = "%s: its last window cannot be measured. Retraining goes on."
                logger.exception(text, panel.name)
            with self._noting:
                for data in panel:
                    self._prune(data.spec.pair)

    def _settle_all(self, now: datetime) -> bool:
        settled = [self._tries(pair, now) for pair in list(self.record.open)]
        return all(settled)

    def _tries(self, pair: str, now: datetime) -> bool:
        try:
            self.record.save_wallet(replace(self._host.wallet(), since=int(now.timestamp())))
            self._settle(pair, now)
        except (UserError, OSError) as error:
            if self._trouble.get(pair) != str(error):
                logger.warning("%s: its track record cannot be added to, for now: %s", pair, error)
            self._trouble[pair] = str(error)
            return False
        self._trouble.pop(pair, None)
        return True

    def _settle(self, pair: str, now: datetime) -> None:
        if not (stretches := self.record.open[pair]):
            return
        listed = pair in self._host.whitelist() or self._host.position(pair) != FLAT
        step, last = _step(stretches[-1]), datetime.fromtimestamp(self._log.last(pair), UTC)
        # A restart may still decide the last candle, and that is left out unless it was too late.
        end = now if self._decisions.late.get(pair) == (now - step).timestamp() else now - step
        end = end if listed else min(last + step, now)
        try:
            for stretch, until in zip(
                stretches, [*(s.since for s in stretches[1:]), end], strict=True
            ):
                self._add_candles(stretch, min(until, end), now)
        except UserError:
            if listed:
                raise
            # The exchange may have dropped it, and then the bot's own copy is all there is.
            if (latest := self.record.latest(pair)) and latest.start >= self._next(stretches[-1]):
                self._add(stretches[-1], latest)
        if not listed:
            with self._noting:
                self._keep(pair, [])

    def _add_candles(self, stretch: OpenStretch, until: datetime, now: datetime) -> None:
        if (start := self._next(stretch)) >= until:
            return
        step = _step(stretch)
        data = self._host.prices(_spec(stretch), start - step, min(until + 2 * step, now))
        if len(times := data.between(start, until).dates.asi8):
            window = self._decisions.window(
                stretch, data, times, self.record.latest(data.spec.pair)
            )
            self._add(stretch, self._decisions.with_paper(window))

    def _add(self, stretch: OpenStretch, window: OutOfSample) -> None:
        last = self.record.last(window.record.pair)
        joins = last and last.start >= stretch.since and last.is_continued_by(window)
        self.record.save(last.extended(window) if last and joins else window)

    def _next(self, stretch: OpenStretch) -> datetime:
        """Its first candle that is not settled."""
        last = self.record.last(stretch.record.pair)
        return max(stretch.since, last.until) if last else stretch.since

    def _save_latest(self, pair: str, frame: DataFrame) -> None:
        *before, stretch = self.record.open[pair]
        first, last = (frame["date"].iat[row].to_pydatetime() for row in (0, -1))
        now = last + _step(stretch)
        gap = self._next(stretch) < first or any(self._next(s) < stretch.since for s in before)
        if gap or self._decisions.late.get(pair) == last.timestamp():
            with suppress(StoppedError):  # the next start does it
                gap &= not self._tries(pair, now)
        if gap:  # the latest so far are the only copy of what would be missing
            return
        rows = frame.loc[
            frame["date"] >= self._next(stretch), ["date", "open", "high", "low", "close"]
        ]
        if len(rows):
            # The open that fills the last decision is the last close.
            filling = dict.fromkeys(rows, rows["close"].iat[-1]) | {"date": [now]}
            data = pair_data(pd.concat([rows, DataFrame(filling)]), _spec(stretch), (), 1)
            times, spare = data.dates.asi8[:-1], self.record.latest(pair)
            self.record.save_latest(self._decisions.window(stretch, data, times, spare))

    def _measure(self, agent: Agent, panel: Panel) -> None:
        together: dict[tuple[datetime, datetime], dict[str, OutOfSample]] = defaultdict(dict)
        since = {data.spec.pair: self.since(data.spec.pair, agent) for data in panel}
        for window in self.record.windows():
            pair, own = window.record.pair, window.record.fingerprint == agent.record.fingerprint
            if own and (first := since.get(pair)) and window.start >= first:
                together[window.start, window.until][pair] = window
        evaluator = evaluator_of(self._loop.features, agent)
        for (start, until), windows in together.items():
            pairs = [
                data.in_order(agent.features).at_costs(windows[data.spec.pair].record.costs)
                for data in panel
                if data.spec.pair in windows
            ]
            tables = {pair: window.table for pair, window in windows.items()}
            for found in evaluator.traded(agent, Panel(*pairs), start, until, tables):
                window = windows[found.record.pair]
                self.record.save(
                    replace(window, groups=found.groups, log_returns=found.log_returns)
                )

    def _prune(self, pair: str) -> None:
        if not (stretches := self.record.open.get(pair)):
            return
        if self._decisions.frozen:  # no other agent will end its window
            stretches = [*stretches, replace(stretches[-1], since=self._next(stretches[-1]))]
        unsettled = [own for own, later in pairwise(stretches) if self._next(own) < later.since]
        self._keep(pair, [*unsettled, stretches[-1]])

    def _keep_wallet(self, since: datetime) -> None:
        """Store the wallet at once, so that a live total never starts from a dry-run's balance."""
        with suppress(OSError):  # the track record's other saves will say so
            self.record.save_wallet(replace(self._host.wallet(), since=int(since.timestamp())))

    def _keep(self, pair: str, stretches: list[OpenStretch]) -> None:
        try:
            self.record.save_open(pair, stretches)
        except OSError as error:
            logger.warning("%s: its track record cannot be saved, for now: %s", pair, error)


def _step(stretch: OpenStretch) -> timedelta:
    return timedelta(seconds=seconds_of(stretch.record.timeframe))


def _spec(stretch: OpenStretch) -> MarketSpec:
    own = stretch.record
    return MarketSpec(own.pair, own.timeframe, own.trading_mode, own.costs, 3, stretch.levels)
