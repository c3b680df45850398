"""What a bot's agents chose on past candles, and what of it the signals carried out."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.predictions import may_trade
from freqai_ppo.agent.record import Record
from freqai_ppo.data.pair import PairData
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.out_of_sample import BotTerms, OutOfSample, out_of_sample, terms_of
from freqai_ppo.live.host import Host
from freqai_ppo.market.table import FLAT, with_sides, without_entries
from freqai_ppo.storage.prediction_log import PredictionLog
from freqai_ppo.walkforward.frozen import Frozen
from freqai_ppo.walkforward.loop import WalkForward
from freqai_ppo.walkforward.paper import unfit


@dataclass
class PastDecisions:
    """Turn the logged predictions into windows of the track record."""

    loop: WalkForward
    host: Host
    log: PredictionLog
    frozen: Frozen | None
    # By pair, the Unix time of the last candle that was decided too late for an entry
    late: dict[str, int] = field(default_factory=dict)
    # By pair and Unix time, the strategy's final signals while trading is allowed
    signals: dict[str, dict[int, NDArray]] = field(default_factory=dict)

    def note_signals(self, pair: str, times: NDArray, signals: NDArray) -> None:
        """Keep a frame's signals, and those of as many candles before it. The first word counts."""
        known = self.signals.get(pair, {})
        oldest = 2 * times[0] - times[-1]
        earlier = {time: row for time, row in known.items() if oldest <= time < times[-1]}
        self.signals[pair] = dict(zip(times.tolist(), signals.copy(), strict=True)) | earlier

    def window(
        self, terms: BotTerms, data: PairData, times: NDArray, spare: OutOfSample | None
    ) -> OutOfSample:
        """Return the window that the bot traded on the candles at these Unix times.

        `spare` is the stored copy of the latest candles, in case the log has lost them.
        """
        pair = terms.record.pair
        table = self.log.table(pair, times, terms.levels)
        missed = self.log.missed(pair, times)
        logged = self.log.at(pair, times)
        allowed = may_trade(terms.trade_when, logged.verdict, logged.gate_open)

        start = datetime.fromtimestamp(times[0], UTC)
        window = out_of_sample(terms.record, data, start, table, terms.levels)
        signals = window.final_signals
        claims = logged.claims
        noted = self.signals.get(pair, {})
        for row in np.flatnonzero(~missed):
            signals[row] = noted.get(int(times[row]), signals[row])

        # On a candle that the bot missed, nothing closed its trade: the table there keeps it.
        followed = np.where((allowed | missed)[:, None], with_sides(table, signals), FLAT)
        late = times == self.late.get(pair)
        followed[late] = without_entries(followed[late])

        if spare and spare.followed is not None and terms_of(spare) == terms_of(terms):
            # After a restart, only the frame's candles have their signals in memory.
            unnoted = ~np.isin(times, list(noted)) & (spare.signals is not None)
            lost = (missed | unnoted) & np.isin(times, spare.decision_times)
            spare_rows = np.searchsorted(spare.decision_times, times[lost])
            table[lost] = spare.table[spare_rows]
            signals[lost] = spare.final_signals[spare_rows]
            followed[lost] = spare.followed[spare_rows]
            claims[lost] = spare.final_claims[spare_rows]

        followed = followed.astype(np.int8)
        window = replace(window, trade_when=terms.trade_when, followed=followed, claims=claims)
        return window.with_table(table).with_signals(signals)

    def with_paper_trades(self, window: OutOfSample) -> OutOfSample:
        """Return the window with its agent's choices where the bot was away or idle.

        On paper an agent trades those candles too, as it does in a backtest.
        """
        idle = ~self.log.at(window.record.pair, window.decision_times).usable
        on_paper = self._predicted_anew(window) if idle.any() else None
        if not on_paper:
            return window
        table = np.where(idle[:, None], on_paper.table, window.table)
        signals = np.where(idle[:, None], on_paper.final_signals, window.final_signals)
        claims = np.where(idle, on_paper.final_claims, window.final_claims)
        return replace(window, claims=claims).with_table(table).with_signals(signals)

    def _predicted_anew(self, window: OutOfSample) -> OutOfSample | None:
        """Decide a window again. Return None if its agent, candles or features are gone."""
        agent = self._agent_of(window.record)
        if not agent:
            return None
        start = min(self.loop.settings.window_start(agent.record.window.end), window.start)
        try:
            data = self.host.load(self.host.spec(window.record.pair), start, window.until)
            traded = data.between(window.start, window.until)
            if len(traded.dates) != len(window.table) or unfit(agent, data):
                return None
            predictions = agent.predict_between(data, window.start, window.until)
            anew = replace(window, table=predictions.table, claims=predictions.claims, signals=None)
            return self.host.with_signals(anew, agent)
        except UserError:
            return None

    def _agent_of(self, record: Record) -> Agent | None:
        """Return the frozen or stored agent that has this record, if there still is one."""
        if self.frozen:
            for agent in self.frozen.agents.values():
                if agent.record.fingerprint == record.fingerprint:
                    return agent
        store = self.loop.store
        return store.agent(store.path_of(record)) if store else None
