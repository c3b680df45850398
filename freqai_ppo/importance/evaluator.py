"""An agent's importance tables: on its validation rows, and on the candles that it then traded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.record import Groups, Importance, Record, Response
from freqai_ppo.config import keys
from freqai_ppo.data.columns import Column
from freqai_ppo.data.groups import Features, Grouping, by_correlation, grouping
from freqai_ppo.data.pair import PairData
from freqai_ppo.evaluation.track_record import OutOfSample, out_of_sample
from freqai_ppo.hashing import digest
from freqai_ppo.importance.engine import by_value, measure, with_significance
from freqai_ppo.importance.perturbations import shifts
from freqai_ppo.importance.pooled import USED
from freqai_ppo.importance.pruned import PrunedPolicy
from freqai_ppo.market.ledger import UNREWARDED, simulate

METHOD = 1  # raise this when the same agent and rows would give other figures
RESPONSES = 4  # features whose response is recorded
_RESPONSE_ROWS = 256
_QUANTILES = np.array([0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98])
_SLICES = ("timeframe", "period", "shift", "pair")  # too broad for agreement to say much


@dataclass(frozen=True)
class Evaluator:
    """For one pair's columns."""

    columns: Sequence[Column]
    settings: keys.Importance

    @cached_property
    def method(self) -> str:
        """Stored with a record. Add a setting to it only where that is not at its default."""
        own = self.settings
        named = {"repeats": own.repeats, "correlation": own.correlation, "patterns": own.patterns}
        return digest(METHOD, named | {"top": 0}, self._grouping)

    def validated(self, agent: Agent, data: PairData, earlier: NDArray) -> Record:
        """The agent's record, with importance on these rows. `earlier` are training features."""
        record = agent.record
        own = PrunedPolicy(agent, agent.policy, data.features)
        others = [PrunedPolicy(agent, other, data.features) for other in agent.others]
        seed = int(record.fingerprint[:8], 16)
        groups = self._rank(own.priced(data.prices, record.costs), earlier, seed, others)
        if record.validation.verdict != "edge":
            # A lucky winner flatters whatever it used.
            groups = {k: [replace(e, significant=False) for e in v] for k, v in groups.items()}
        columns = groups.pop("column")
        return replace(
            record,
            importance=columns,
            groups=groups,
            responses=_responses(agent, own, data.features, columns),
            importance_method=self.method,
        )

    def traded(
        self,
        agent: Agent,
        data: PairData,
        start: datetime,
        until: datetime,
        table: NDArray | None = None,
    ) -> OutOfSample:
        """`data` begins earlier than `start`. `table` is what a bot really chose."""
        first, stop = data.before(start), data.before(until)
        data, levels = data.cut(0, stop + UNREWARDED), agent.policy.levels
        later, costs = data.cut(first, len(data.dates)), data.spec.costs.booked
        own = PrunedPolicy(agent, agent.policy, data.features, past=first)
        table = own.actions[: stop - first] if table is None else table
        traded = out_of_sample(agent.record, data, start, table, levels)
        if len(later.dates) <= UNREWARDED:
            return traded
        seed = int(digest(agent.record.fingerprint, start.timestamp())[:8], 16)
        groups = self._rank(own.priced(later.prices, costs), data.features[:first], seed)
        keys = {column.name: column.key for column in self.columns}
        groups["column"] = [replace(e, feature=keys[e.feature]) for e in groups["column"]]
        tables = (PrunedPolicy(agent, other, later.features).actions for other in agent.others)
        others = [simulate(table, later.prices, costs, levels).log_return for table in tables]
        return replace(traded, log_returns=traded.log_returns + others, groups=groups)

    def _rank(
        self, own: PrunedPolicy, earlier: NDArray, seed: int, others: Sequence[PrunedPolicy] = ()
    ) -> Groups:
        """Every group and every column, the last under "column"."""
        draws = shifts(int(own.complete.sum()), own.earlier, self.settings.repeats, seed)

        # Most columns have no weight, so many groups come to the same few.
        @cache
        def cached(subject: PrunedPolicy, active: tuple[int, ...]) -> Importance:
            return measure(subject, active, draws if subject is own else [draws[len(draws) // 2]])

        def measured(members: Sequence[int], subject: PrunedPolicy = own) -> Importance:
            return cached(subject, subject.active(members))

        def entry(kind: str, name: str, members: Sequence[int]) -> Importance:
            result = replace(measured(members), feature=name, columns=len(members))
            if others and result.reliance >= USED and kind not in _SLICES:
                agree = sum(measured(members, o).reliance >= result.reliance / 2 for o in others)
                result = replace(result, agreement=(1 + agree) / (1 + len(others)))
            if result.reliance and len(members) > 1:
                lead = max(members, key=lambda column: measured([column]).reliance)
                detail = self.columns[lead].detail or self.columns[lead].name
                result = replace(result, direction=measured([lead]).direction, strongest=detail)
            return result

        kinds = dict(self._grouping)
        if least := self.settings.correlation:
            kinds["correlation"] = by_correlation(earlier, [c.key for c in self.columns], least)
        kinds["column"] = {column.name: [index] for index, column in enumerate(self.columns)}
        found = {k: [entry(k, *group) for group in groups.items()] for k, groups in kinds.items()}
        return {k: by_value(with_significance(v, 1 + len(others))) for k, v in found.items()}

    @cached_property
    def _grouping(self) -> Grouping:
        return grouping(self.columns, self.settings.patterns)


def evaluator_of(features: Features, agent: Agent) -> Evaluator:
    columns = features.columns(agent.record.pair, agent.features)
    return Evaluator(columns, features.settings.importance)


def _responses(
    agent: Agent, whole: PrunedPolicy, features: NDArray, ranked: Sequence[Importance]
) -> list[Response]:
    """What the agent does from flat when one of its leading features is held at some reading."""
    last = PrunedPolicy(agent, agent.policy, features[-_RESPONSE_ROWS - agent.conv_width :])
    found = []
    for entry in sorted(ranked, key=lambda entry: -entry.reliance)[:RESPONSES]:
        column = agent.features.index(entry.feature)
        if entry.reliance < USED or not last.inputs.usable.any():
            break
        own = last.own[column]
        levels = np.unique(np.quantile(whole.inputs.values[whole.complete, own], _QUANTILES))
        held = (np.full((len(last.inputs.values), 1), level, np.float32) for level in levels)
        tables = (last.table_with(np.array([own]), values) for values in held)
        exposure = [float(last.exposure(table)[last.inputs.usable].mean()) for table in tables]
        readings = levels / agent.scaling.gain[column] + agent.scaling.mean[column]
        found.append(Response(entry.feature, readings.tolist(), exposure))
    return found
