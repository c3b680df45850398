"""An agent's importance tables: on its validation rows, and on the candles that it then traded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, partial
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.agent.reasons import Reasons
from freqai_ppo.agent.record import Groups, Importance, Record, Response
from freqai_ppo.config import keys
from freqai_ppo.data.columns import Column
from freqai_ppo.data.groups import Features, Grouping, by_correlation, grouping, sampled
from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Panel
from freqai_ppo.evaluation.out_of_sample import OutOfSample, out_of_sample
from freqai_ppo.hashing import digest
from freqai_ppo.importance.engine import by_value, measure, scaled, with_significance
from freqai_ppo.importance.panel import Draw, PanelPolicy
from freqai_ppo.importance.pooled import USED
from freqai_ppo.importance.pruned import PrunedPolicy
from freqai_ppo.market.candles import numbered
from freqai_ppo.market.ledger import UNREWARDED
from freqai_ppo.market.table import LONG, SHORT, sides_of
from freqai_ppo.threads import in_parallel

METHOD = 1  # raise this when the same agent and rows would give other figures
RESPONSES = 4  # features whose response is recorded
_RESPONSE_ROWS = 256
_QUANTILES = np.array([0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98])
_SLICES = ("timeframe", "period", "shift", "pair")  # too broad for agreement to say much
Places = tuple[int, ...]  # of a group's columns


@dataclass(frozen=True)
class Evaluator:
    """For one agent's columns."""

    columns: Sequence[Column]
    settings: keys.Importance

    @cached_property
    def method(self) -> str:
        """Stored with a record. Add a setting to it only where that is not at its default."""
        own = self.settings
        named = {"repeats": own.repeats, "correlation": own.correlation, "patterns": own.patterns}
        return digest(METHOD, named | {"top": 0}, self._grouping)

    def validated(self, agent: Agent, panel: Panel, earlier: NDArray) -> Record:
        """The agent's record, with importance on these rows. `earlier` are training features."""
        record = agent.record
        own = _priced(agent, agent.judged, panel)
        others = [partial(_unpriced, agent, other, panel) for other in agent.others]
        groups = self._rank(
            own, earlier, int(record.fingerprint[:8], 16), others, len(agent.members)
        )
        if record.validation.verdict != "edge":
            # A lucky winner flatters whatever it used.
            groups = {k: [replace(e, significant=False) for e in v] for k, v in groups.items()}
        columns = groups.pop("column")
        return replace(
            record,
            importance=columns,
            groups=groups,
            responses=_responses(agent, max(panel, key=lambda data: data.usable.sum()), columns),
            importance_method=self.method,
        )

    def traded(
        self,
        agent: Agent,
        panel: Panel,
        start: datetime,
        until: datetime,
        tables: Mapping[str, NDArray] | None = None,
    ) -> list[OutOfSample]:
        """For each pair, whose rows begin earlier than `start`. `tables` are what a bot chose.

        Importance is measured on all pairs at once. The first holds it, as their sum.
        """
        panel = panel.each(lambda data: data.cut(0, data.before(until) + UNREWARDED))
        found, subjects, markets, times = [], [], [], []
        for data in panel:
            first, levels, costs = data.before(start), agent.policy.levels, data.spec.costs.booked
            later = data.cut(first, len(data.dates))
            own = PrunedPolicy(agent, agent.policy, data.features, data.complete, past=first)
            table = tables[data.spec.pair] if tables else own.policy.table(own.inputs)
            table = table if tables else table[: later.before(until)]
            found.append(traded := out_of_sample(agent.record, data, start, table, levels))
            if len(later.dates) > UNREWARDED:
                subjects.append(own)
                markets.append((later.prices, costs))
                times.append(later.dates.asi8)
                alone = Panel(later.at_costs(costs))
                for other in agent.others:
                    traded.log_returns.append(float(_priced(agent, other, alone).earned[0].sum()))
        if not subjects:
            return found
        seed = int(digest(agent.record.fingerprint, start.timestamp())[:8], 16)
        earlier = np.concatenate([sampled(data.features[: data.before(start)]) for data in panel])
        groups = self._rank(PanelPolicy(subjects).priced(markets, numbered(times)), earlier, seed)
        keys = {column.name: column.key for column in self.columns}
        groups["column"] = [replace(e, feature=keys[e.feature]) for e in groups["column"]]
        if len(subjects) > 1:
            groups = {k: [scaled(e, len(subjects)) for e in v] for k, v in groups.items()}
        return [replace(found[0], groups=groups), *found[1:]]

    def reasons(self, agent: Agent, data: PairData, window: OutOfSample) -> Reasons:
        """For each decision that can open or close a trade, whatever the gate and the stops do."""
        table = window.table[:, : SHORT + 1]
        changes = sides_of(table) != np.arange(SHORT + 1)
        # A trade is closed by the first candle that says so, but any candle can open one.
        changes[1:, LONG:] &= ~changes[:-1, LONG:]
        rows, held = np.nonzero(changes[:, : agent.policy.actions])
        features = data.between(window.start, window.until).features
        found = agent.explainer.strongest(features, rows, held, table[rows, held])
        return Reasons([column.label for column in self.columns], window.times[rows], held, *found)

    def _rank(
        self,
        own: PanelPolicy,
        earlier: NDArray,
        seed: int,
        others: Sequence[Callable[[], PanelPolicy]] = (),
        trained: int = 0,
    ) -> Groups:
        """Every group and every column, the last under "column". `trained` counts the members."""
        draws = own.shifts(self.settings.repeats, seed)
        among = int(len(others) < trained)  # whether `own` is one of them
        kinds = dict(self._grouping)
        if least := self.settings.correlation:
            kinds["correlation"] = by_correlation(earlier, [c.key for c in self.columns], least)
        kinds["column"] = {column.name: [index] for index, column in enumerate(self.columns)}
        every = [(k, name, tuple(m)) for k, groups in kinds.items() for name, m in groups.items()]
        measured = _measured(own, [members for *_, members in every], draws)
        used = [m for kind, _, m in every if kind not in _SLICES and measured[m].reliance >= USED]
        # One after another, since each holds its first layer on every row.
        theirs = [_measured(other(), used, [draws[len(draws) // 2]]) for other in others]

        def entry(kind: str, name: str, members: Places) -> Importance:
            result = replace(measured[members], feature=name, columns=len(members))
            if others and result.reliance >= USED and kind not in _SLICES:
                agree = sum(each[members].reliance >= result.reliance / 2 for each in theirs)
                result = replace(result, agreement=(among + agree) / (among + len(others)))
            if result.reliance and len(members) > 1:
                lead = max(members, key=lambda column: measured[(column,)].reliance)
                detail = self.columns[lead].detail or self.columns[lead].name
                result = replace(result, direction=measured[(lead,)].direction, strongest=detail)
            return result

        entries = (entry(*group) for group in every)
        found = {k: list(islice(entries, len(groups))) for k, groups in kinds.items()}
        return {k: by_value(with_significance(v, 1 + len(others))) for k, v in found.items()}

    @cached_property
    def _grouping(self) -> Grouping:
        return grouping(self.columns, self.settings.patterns)


def evaluator_of(features: Features, agent: Agent) -> Evaluator:
    columns = features.columns(agent.record.pair, agent.features)
    return Evaluator(columns, features.settings.importance)


def _measured(
    subject: PanelPolicy, groups: Sequence[Places], draws: Sequence[Draw]
) -> dict[Places, Importance]:
    """Most columns have no weight, so many groups come to the same few."""
    active = list({subject.active(members) for members in groups})
    results = in_parallel(lambda columns: measure(subject, columns, draws), active)
    found = dict(zip(active, results, strict=True))
    return {members: found[subject.active(members)] for members in groups}


def _unpriced(agent: Agent, policy: MlpPolicy, panel: Panel) -> PanelPolicy:
    return PanelPolicy([PrunedPolicy(agent, policy, d.features, d.complete) for d in panel])


def _priced(agent: Agent, policy: MlpPolicy, panel: Panel) -> PanelPolicy:
    markets = [(data.prices, data.spec.costs) for data in panel]
    return _unpriced(agent, policy, panel).priced(markets, panel.ledger_dates)


def _responses(agent: Agent, data: PairData, ranked: Sequence[Importance]) -> list[Response]:
    """What the agent does from flat when one of its leading features is held at some reading."""
    whole = PrunedPolicy(agent, agent.judged, data.features, data.complete)
    rows = data.features[-_RESPONSE_ROWS - agent.conv_width :]
    last = PanelPolicy([PrunedPolicy(agent, agent.judged, rows)])
    found = []
    for entry in sorted(ranked, key=lambda entry: -entry.reliance)[:RESPONSES]:
        column = agent.features.index(entry.feature)
        if entry.reliance < USED or not last.inputs.usable.any():
            break
        own = last.own[column]
        levels = np.unique(np.quantile(whole.inputs.values[whole.complete, own], _QUANTILES))
        true = last.inputs.values[:, [own]]
        tables = (last.table_with(np.array([own]), np.float32(level) - true) for level in levels)
        exposure = [float(last.exposure(table)[last.inputs.usable].mean()) for table in tables]
        readings = levels / agent.scaling.gain[column] + agent.scaling.mean[column]
        found.append(Response(entry.feature, readings.tolist(), exposure))
    return found
