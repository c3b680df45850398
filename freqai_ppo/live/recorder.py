"""A bot's track record: what it chose on each candle, at the costs and permission of the time."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.record import Record
from freqai_ppo.data.pair import MarketSpec, PairData
from freqai_ppo.data.window import Panel
from freqai_ppo.errors import logger
from freqai_ppo.evaluation.track_record import OpenStretch, out_of_sample
from freqai_ppo.importance.evaluator import evaluator_of
from freqai_ppo.storage.prediction_log import PredictionLog
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.walkforward.loop import WalkForward


class Recorder:
    def __init__(self, loop: WalkForward, tracks: TrackStore, log: PredictionLog) -> None:
        self._settings, self._features = loop.settings.rl, loop.features
        self._tracks, self._log = tracks, log
        self._open: dict[str, list[OpenStretch]] = {}  # by pair, oldest first
        self._lock = threading.Lock()

    def resume(self, pair: str, latest: Record | None) -> None:
        """Take up what an earlier run left open. Without its file, `latest` has traded it."""
        self._open[pair] = self._tracks.open_stretches(pair)
        if latest and not self._open[pair]:
            last = self._tracks.last_traded(pair)
            since = last.until if last else latest.window.end
            if first := self._log.first_prediction(pair, since.timestamp()):
                levels = (latest.settings["sizing"] or {}).get("levels", 0)
                rule = (last and last.trade_when) or self._settings.trade_when
                since = datetime.fromtimestamp(first, UTC)
                record = replace(latest, pair=pair, costs=latest.pairs.get(pair, latest.costs))
                self._keep(pair, [OpenStretch(since, record, levels, rule)])

    def note(self, spec: MarketSpec, agent: Agent, candle: datetime) -> None:
        """This agent decides on this candle."""
        pair, costs, rule = spec.pair, spec.costs, self._settings.trade_when
        with self._lock:
            known = self._open[pair]
            terms = [(s.record.fingerprint, s.record.costs, s.trade_when) for s in known[-1:]]
            if terms != [(agent.record.fingerprint, costs, rule)]:
                record = replace(agent.record, pair=pair, costs=costs, importance=[])
                since = max([candle, *(stretch.since for stretch in known)])
                self._keep(pair, [*known, OpenStretch(since, record, agent.policy.levels, rule)])

    def since(self, pair: str) -> datetime | None:
        """The first candle that is not yet in the track record."""
        return self._open[pair][0].since if self._open.get(pair) else None

    def close(self, agent: Agent | None, panel: Panel, end: datetime) -> None:
        """Add the candles up to `end`. If that fails, they stay open for the next time."""
        ends, together = {}, defaultdict(list)
        for data in panel:
            pair = data.spec.pair
            # A start can wait for this very retrain, and then its candle has not been decided yet.
            decided = datetime.fromtimestamp(self._log.last(pair) + data.spec.candle_seconds, UTC)
            begun = [stretch for stretch in self._open[pair] if stretch.since < min(end, decided)]
            ends[pair] = min(end, decided), begun
            for own, until in zip(
                begun, [*(s.since for s in begun[1:]), ends[pair][0]], strict=False
            ):
                key = own.record.fingerprint, own.since, until
                together[key].append((own, data.at_costs(own.record.costs)))
        try:
            for (fingerprint, start, until), parts in together.items():
                same = agent and agent.record.fingerprint == fingerprint
                self._store(parts, agent if same else None, start, until)
        except Exception:
            logger.exception(
                "%s: its last window cannot be measured. Retraining goes on.", panel.name
            )
            return
        with self._lock:
            for pair, (until, begun) in ends.items():
                later = self._open[pair][len(begun) :]
                self._keep(pair, [*(replace(each, since=until) for each in begun[-1:]), *later])

    def _store(
        self,
        parts: Sequence[tuple[OpenStretch, PairData]],
        agent: Agent | None,
        start: datetime,
        until: datetime,
    ) -> None:
        """What one agent traded on these pairs. If it is gone, its reliance cannot be measured."""
        stretches, tables, pairs = {data.spec.pair: stretch for stretch, data in parts}, {}, []
        for stretch, data in parts:
            pair = data.spec.pair
            if stretch.record.timeframe != data.spec.timeframe:
                logger.warning("%s: what it traded on another timeframe is not recorded.", pair)
            elif len(times := data.between(start, until).dates.asi8):
                tables[pair] = self._log.table(pair, times, stretch.levels)
                pairs.append(data.in_order(agent.features) if agent else data)
        if agent:
            evaluator = evaluator_of(self._features, agent)
            found = evaluator.traded(agent, Panel(*pairs), start, until, tables)
        else:
            own = ((stretches[data.spec.pair], data, tables[data.spec.pair]) for data in pairs)
            found = [
                out_of_sample(s.record, data, start, table, s.levels) for s, data, table in own
            ]
        for traded in found:
            record = traded.record
            path = self._tracks.traded_path(record.pair, start, record.fingerprint, bot=True)
            rule = stretches[record.pair].trade_when
            self._tracks.save_traded(path, replace(traded, trade_when=rule))

    def _keep(self, pair: str, stretches: list[OpenStretch]) -> None:
        self._open[pair] = stretches
        try:
            self._tracks.save_open(pair, stretches)
        except OSError as error:
            logger.warning("%s: its track record cannot be saved, for now: %s", pair, error)
