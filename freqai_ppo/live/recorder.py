"""A bot's track record: what it chose on each candle, at the costs and permission of the time."""

import threading
from dataclasses import replace
from datetime import UTC, datetime

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.record import Record
from freqai_ppo.data.pair import MarketSpec, PairData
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
                self._keep(pair, [OpenStretch(since, latest, levels, rule)])

    def note(self, spec: MarketSpec, agent: Agent, candle: datetime) -> None:
        """This agent decides on this candle."""
        pair, costs, rule = spec.pair, spec.costs, self._settings.trade_when
        with self._lock:
            known = self._open[pair]
            terms = [(s.record.fingerprint, s.record.costs, s.trade_when) for s in known[-1:]]
            if terms != [(agent.record.fingerprint, costs, rule)]:
                record = replace(agent.record, costs=costs, importance=[])
                since = max([candle, *(stretch.since for stretch in known)])
                self._keep(pair, [*known, OpenStretch(since, record, agent.policy.levels, rule)])

    def since(self, pair: str) -> datetime | None:
        """The first candle that is not yet in the track record."""
        return self._open[pair][0].since if self._open[pair] else None

    def close(self, agent: Agent | None, data: PairData, end: datetime) -> None:
        """Add the candles up to `end`. If that fails, they stay open for the next time."""
        pair = data.spec.pair
        # A start can wait for this very retrain, and then its candle has not been decided yet.
        end = min(end, datetime.fromtimestamp(self._log.last(pair) + data.spec.candle_seconds, UTC))
        begun = [stretch for stretch in self._open[pair] if stretch.since < end]
        try:
            for stretch, until in zip(begun, [*(s.since for s in begun[1:]), end], strict=False):
                self._store(stretch, agent, data.at_costs(stretch.record.costs), until)
        except Exception:
            logger.exception("%s: its last window cannot be measured. Retraining goes on.", pair)
            return
        with self._lock:
            later = self._open[pair][len(begun) :]
            self._keep(pair, [*(replace(stretch, since=end) for stretch in begun[-1:]), *later])

    def _store(
        self, stretch: OpenStretch, agent: Agent | None, data: PairData, until: datetime
    ) -> None:
        record, start, pair = stretch.record, stretch.since, data.spec.pair
        if record.timeframe != data.spec.timeframe:
            logger.warning("%s: what it traded on another timeframe is not recorded.", pair)
        elif len(times := data.between(start, until).dates.asi8):
            table = self._log.table(pair, times, stretch.levels)
            if agent and agent.record.fingerprint == record.fingerprint:
                evaluator = evaluator_of(self._features, agent)
                traded = evaluator.traded(agent, data.in_order(agent.features), start, until, table)
            else:  # that agent is gone, so what it relied on cannot be measured
                traded = out_of_sample(record, data, start, table, stretch.levels)
            path = self._tracks.traded_path(pair, start, record.fingerprint, bot=True)
            self._tracks.save_traded(path, replace(traded, trade_when=stretch.trade_when))

    def _keep(self, pair: str, stretches: list[OpenStretch]) -> None:
        self._open[pair] = stretches
        try:
            self._tracks.save_open(pair, stretches)
        except OSError as error:
            logger.warning("%s: its track record cannot be saved, for now: %s", pair, error)
