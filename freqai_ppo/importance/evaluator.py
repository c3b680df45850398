"""Measuring an agent: on its validation rows, and on the candles that it went on to trade."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.record import Groups, Record
from freqai_ppo.config.settings import ImportanceSettings
from freqai_ppo.data.columns import Column
from freqai_ppo.data.groups import Grouping, by_correlation, grouping
from freqai_ppo.data.window import PairData
from freqai_ppo.evaluation.track_record import OutOfSample
from freqai_ppo.importance.agent import Probe, measure, responses
from freqai_ppo.market.ledger import UNREWARDED, simulate
from freqai_ppo.market.prices import Costs
from freqai_ppo.storage.fingerprint import digest

METHOD = 1  # raise this when the same agent and rows would give other figures


@dataclass(frozen=True)
class Evaluator:
    """For one pair's columns."""

    columns: Sequence[Column]
    settings: ImportanceSettings

    @cached_property
    def method(self) -> str:
        return digest(METHOD, asdict(replace(self.settings, top=0)), self._grouping)

    def validated(self, agent: Agent, rows: PairData, earlier: NDArray) -> Record:
        """The agent's record, with importance on these rows. `earlier` are training features."""
        record, probe = agent.record, Probe(agent, agent.policy, rows.features)
        groups = measure(
            probe,
            probe.conduct(rows.prices, record.costs),
            self.columns,
            self._groups_in(earlier),
            repeats=self.settings.repeats,
            seed=int(record.fingerprint[:8], 16),
            rivals=[Probe(agent, rival, rows.features) for rival in agent.rivals],
        )
        if record.validation.verdict != "edge":
            # A lucky winner flatters whatever it used.
            groups = {k: [replace(e, significant=False) for e in v] for k, v in groups.items()}
        columns = groups.pop("column")
        return replace(
            record,
            importance=columns,
            groups=groups,
            responses=responses(agent, rows.features, columns),
            importance_method=self.method,
        )

    def key(
        self, agent: Agent, rows: PairData, start: datetime, until: datetime, costs: Costs
    ) -> str:
        """A digest of all that `traded` depends on."""
        rows = rows.cut(0, rows.before(until) + UNREWARDED)
        about = (agent.record.to_json(), self.method, asdict(costs), rows.before(start), str(until))
        return digest(about, rows.dates.asi8, rows.features, *rows.prices.arrays)

    def traded(
        self,
        agent: Agent,
        rows: PairData,
        start: datetime,
        until: datetime,
        costs: Costs,
        table: NDArray | None = None,
    ) -> OutOfSample:
        """`rows` begin earlier than `start`. `table` is what a bot really chose, if it is known."""
        first, stop = rows.before(start), rows.before(until)
        rows = rows.cut(0, stop + UNREWARDED)
        later, levels = rows.cut(first, len(rows.dates)), agent.policy.levels
        probe = Probe(agent, agent.policy, rows.features, past=first)
        tables = [probe.table, *(Probe(agent, r, later.features).table for r in agent.rivals)]
        log_returns, groups = [0.0] * len(tables), Groups()
        if len(later.dates) > UNREWARDED:
            log_returns = [
                simulate(t, later.prices, costs.booked, levels).log_return for t in tables
            ]
            groups = measure(
                probe,
                probe.conduct(later.prices, costs.booked),
                self.columns,
                self._groups_in(rows.features[:first]),
                repeats=self.settings.repeats,
                seed=int(digest(agent.record.fingerprint, start.timestamp())[:8], 16),
            )
            keys = {column.name: column.key for column in self.columns}
            groups["column"] = [replace(e, feature=keys[e.feature]) for e in groups["column"]]
        return OutOfSample(
            record=replace(agent.record, costs=costs, importance=[]),
            times=later.dates.asi8,
            prices=later.prices,
            table=np.array(probe.table[: stop - first] if table is None else table, np.int8),
            levels=levels,
            log_returns=log_returns,
            groups=groups,
        )

    @cached_property
    def _grouping(self) -> Grouping:
        return grouping(self.columns, self.settings.patterns)

    def _groups_in(self, features: NDArray) -> Grouping:
        if self.settings.correlation is None:
            return self._grouping
        names = [column.key for column in self.columns]
        alike = by_correlation(features, names, self.settings.correlation)
        return self._grouping | {"correlation": alike}
