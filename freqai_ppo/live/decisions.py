"""What a bot's agent chose on past candles, and what of it the signals carried out."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.predictions import DO_PREDICT, allowed
from freqai_ppo.agent.record import Record
from freqai_ppo.data.pair import PairData
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.out_of_sample import OpenStretch, OutOfSample, out_of_sample, terms_of
from freqai_ppo.live.host import Host
from freqai_ppo.market.table import without_entries
from freqai_ppo.storage.prediction_log import PredictionLog
from freqai_ppo.walkforward.frozen import Frozen
from freqai_ppo.walkforward.loop import WalkForward
from freqai_ppo.walkforward.paper import unfit


@dataclass
class Decisions:
    loop: WalkForward
    host: Host
    log: PredictionLog
    frozen: Frozen | None
    late: dict[str, int] = field(default_factory=dict)  # by pair, a candle that could not enter

    def window(
        self, stretch: OpenStretch, data: PairData, times: NDArray, spare: OutOfSample | None
    ) -> OutOfSample:
        """Of these candles. `spare` is a copy of the latest, in case the log has lost them."""
        pair, levels = stretch.record.pair, stretch.levels
        table, missed = self.log.table(pair, times, levels), self.log.missed(pair, times)
        permitted = allowed(stretch.trade_when, partial(self.log.column, pair, times))
        followed = table * (permitted | missed)[:, None]
        late = times == self.late.get(pair)
        followed[late] = without_entries(followed[late], levels)
        if spare and spare.followed is not None and terms_of(spare) == terms_of(stretch):
            lost = missed & np.isin(times, spare.own_times)
            rows = np.searchsorted(spare.own_times, times[lost])
            table[lost], followed[lost] = spare.table[rows], spare.followed[rows]
        start = datetime.fromtimestamp(times[0], UTC)
        window = out_of_sample(stretch.record, data, start, table, levels)
        return replace(window, trade_when=stretch.trade_when, followed=followed)

    def with_paper(self, window: OutOfSample) -> OutOfSample:
        """Where the bot was away or idle, the agent still trades on paper, as in a backtest."""
        pair, table = window.record.pair, window.table.copy()
        idle = self.log.column(pair, window.own_times, DO_PREDICT) != 1
        if idle.any() and (agent := self._agent(window.record)):
            settings = self.loop.settings
            start = min(settings.window_start(agent.record.window.end), window.start)
            with suppress(UserError):
                data = self.host.load(self.host.spec(pair), start, window.until)
                own = data.between(window.start, window.until)
                if len(own.dates) == len(table) and not unfit(agent, data):
                    inputs = agent.inputs(own.in_order(agent.features).features)
                    table[idle] = agent.policy.table(inputs)[idle]
        return window.with_table(table)

    def _agent(self, record: Record) -> Agent | None:
        for agent in self.frozen.agents.values() if self.frozen else ():
            if agent.record.fingerprint == record.fingerprint:
                return agent
        store = self.loop.store
        return store.agent(store.path_of(record)) if store else None
