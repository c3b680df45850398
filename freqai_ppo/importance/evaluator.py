"""An agent's importance tables: on its validation rows, and on the candles that it then traded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.agent.reasons import Reasons
from freqai_ppo.agent.record import Groups, Importance, Record, Response
from freqai_ppo.config import keys
from freqai_ppo.data.columns import Column
from freqai_ppo.data.groups import NAME_PARTS, Features, Grouping, by_correlation, grouping, sampled
from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Panel
from freqai_ppo.evaluation.out_of_sample import OutOfSample, out_of_sample
from freqai_ppo.hashing import digest
from freqai_ppo.importance.engine import by_value, measure, scaled, with_significance
from freqai_ppo.importance.panel import Draw, PanelPolicy, PrunedPolicy
from freqai_ppo.importance.pooled import USED
from freqai_ppo.market.ledger import UNREWARDED
from freqai_ppo.market.table import LONG, SHORT, sides_of
from freqai_ppo.threads import in_parallel

METHOD = 1  # raise this when the same agent and rows would give other figures
RESPONSES = 4  # features whose response is recorded
_RESPONSE_ROWS = 256
_QUANTILES = np.array([0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98])  # of a response's readings
Group = tuple[int, ...]  # the columns that are perturbed together


@dataclass(frozen=True)
class Evaluator:
    """Measures the importance of one agent's columns, alone and in groups."""

    columns: Sequence[Column]
    settings: keys.ImportanceSettings

    @cached_property
    def method(self) -> str:
        """A digest of all that the figures depend on, besides the agent and the rows."""
        settings = self.settings
        return digest(METHOD, settings.repeats, settings.correlation, self._grouping)

    def validated(self, agent: Agent, panel: Panel, earlier: NDArray) -> Record:
        """Return the agent's record, with importance on these validation rows.

        `earlier` is a sample of the training features, by which correlated columns are grouped.
        """
        record = agent.record
        # Trees that have learnt these rows would make noise look valuable on them.
        agent = replace(agent, trees=agent.trees_before_refit or agent.trees)
        groups = self._rank(
            _priced(agent, agent.measured, panel),
            earlier,
            seed=int(record.fingerprint[:8], 16),
            others=[partial(_unpriced, agent, member, panel) for member in agent.others],
            is_member=len(agent.others) < len(agent.members),
        )
        if record.validation.verdict != "edge":
            # A lucky winner flatters whatever it used.
            groups = _mapped(groups, lambda entry: replace(entry, significant=False))
        columns = groups.pop("column")
        longest = max(panel, key=lambda data: data.usable.sum())
        return replace(
            record,
            importance=columns,
            groups=groups,
            responses=_responses(agent, longest, columns),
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
        """Return what the agent did in each pair from `start` to `until`, with its importance.

        The panel's rows begin before `start`. `tables` are, by pair, what a bot chose. Importance
        is measured on all pairs at once, and the first pair holds it, as their sum.
        """
        panel = panel.each(lambda data: data.cut(0, data.before(until) + UNREWARDED))
        windows = []
        # Of the pairs that have enough candles to earn anything
        policies = []
        earning = []
        for data in panel:
            first = data.before(start)
            later = data.cut(first, len(data.dates)).at_costs(data.spec.costs.booked)
            pruned = PrunedPolicy(agent, agent.policy, data.features, data.complete, past=first)
            if tables:
                table = tables[data.spec.pair]
            else:
                table = agent.table(later.cut(0, later.before(until)).features)
            window = out_of_sample(agent.record, data, start, table, agent.policy.levels)
            windows.append(window)
            if len(later.dates) > UNREWARDED:
                policies.append(pruned)
                earning.append(later)
                for member in agent.others:
                    net, _ = _priced(agent, member, Panel(later)).earned
                    window.log_returns.append(float(net.sum()))
        if not earning:
            return windows

        markets = [(data.prices, data.spec.costs) for data in earning]
        subject = PanelPolicy(policies).priced(markets, Panel(*earning).ledger_dates)
        earlier = np.concatenate([sampled(data.features[: data.before(start)]) for data in panel])
        seed = int(digest(agent.record.fingerprint, start.timestamp())[:8], 16)
        groups = self._rank(subject, earlier, seed)
        # A column's key is the same in every pair, so that the pairs' agents can be pooled.
        key_of = {column.name: column.key for column in self.columns}
        groups["column"] = [
            replace(entry, feature=key_of[entry.feature]) for entry in groups["column"]
        ]
        if len(earning) > 1:
            groups = _mapped(groups, lambda entry: scaled(entry, len(earning)))
        return [replace(windows[0], groups=groups), *windows[1:]]

    def reasons(self, agent: Agent, data: PairData, window: OutOfSample) -> Reasons:
        """Explain each decision that can open or close a trade, whatever the gate and stops do."""
        table = window.table[:, : SHORT + 1]
        changes = sides_of(table) != np.arange(SHORT + 1)
        # A trade is closed by the first candle that says so, but any candle can open one.
        changes[1:, LONG:] &= ~changes[:-1, LONG:]
        rows, held = np.nonzero(changes[:, : agent.policy.actions])
        features = data.between(window.start, window.until).features
        strongest = agent.reasons(features, rows, held, table[rows, held])
        labels = [column.label for column in self.columns]
        return Reasons(labels, window.times[rows], held, *strongest)

    def _rank(
        self,
        subject: PanelPolicy,
        earlier: NDArray,
        seed: int,
        others: Sequence[Callable[[], PanelPolicy]] = (),
        is_member: bool = False,
    ) -> Groups:
        """Measure every group, and every column under the kind "column", and sort them by value.

        `others` make the members whose agreement is asked. `is_member` says whether the subject
        is a member too, and not their mean.
        """
        kinds = self._kinds(earlier)
        every = [(kind, tuple(group)) for kind in kinds for group in kinds[kind].values()]
        draws = subject.shifts(self.settings.repeats, seed)
        measured = _measured(subject, [group for _, group in every], draws)

        def asks_agreement(kind: str, group: Group) -> bool:
            # A whole timeframe or pair is too broad for agreement to say much.
            return kind not in NAME_PARTS and measured[group].reliance >= USED

        asked = [group for kind, group in every if asks_agreement(kind, group)]
        middle_draw = draws[len(draws) // 2]
        # One after another, since each holds its first layer on every row.
        by_member = [_measured(make(), asked, [middle_draw]) for make in others]

        def entry_of(kind: str, name: str, group: Group) -> Importance:
            entry = replace(measured[group], feature=name, columns=len(group))
            if others and asks_agreement(kind, group):
                agree = [theirs[group].reliance >= entry.reliance / 2 for theirs in by_member]
                if is_member:
                    agree.append(True)
                entry = replace(entry, agreement=sum(agree) / len(agree))
            if entry.reliance and len(group) > 1:
                lead = max(group, key=lambda column: measured[(column,)].reliance)
                detail = self.columns[lead].detail or self.columns[lead].name
                entry = replace(entry, direction=measured[(lead,)].direction, strongest=detail)
            return entry

        ranked = {}
        for kind, groups in kinds.items():
            entries = [entry_of(kind, name, tuple(group)) for name, group in groups.items()]
            ranked[kind] = by_value(with_significance(entries, 1 + len(others)))
        return ranked

    def _kinds(self, earlier: NDArray) -> Grouping:
        """Return all that is measured: groups by name and by correlation, and single columns."""
        kinds = dict(self._grouping)
        if self.settings.correlation:
            names = [column.key for column in self.columns]
            kinds["correlation"] = by_correlation(earlier, names, self.settings.correlation)
        kinds["column"] = {column.name: [place] for place, column in enumerate(self.columns)}
        return kinds

    @cached_property
    def _grouping(self) -> Grouping:
        return grouping(self.columns, self.settings.patterns)


def evaluator_of(features: Features, agent: Agent) -> Evaluator:
    """Return the evaluator for this agent's columns, under the run's settings."""
    columns = features.columns(agent.record.pair, agent.features)
    return Evaluator(columns, features.settings.importance)


def _measured(
    subject: PanelPolicy, groups: Sequence[Group], draws: Sequence[Draw]
) -> dict[Group, Importance]:
    """Measure each group. Most columns have no weight, so many groups come to the same few."""
    distinct = list({subject.active(group) for group in groups})
    entries = in_parallel(lambda columns: measure(subject, columns, draws), distinct)
    by_active = dict(zip(distinct, entries, strict=True))
    return {group: by_active[subject.active(group)] for group in groups}


def _mapped(groups: Groups, change: Callable[[Importance], Importance]) -> Groups:
    return {kind: [change(entry) for entry in entries] for kind, entries in groups.items()}


def _unpriced(agent: Agent, policy: MlpPolicy, panel: Panel) -> PanelPolicy:
    """Return one of the agent's policies on a panel's rows, for its reliance alone."""
    pairs = [PrunedPolicy(agent, policy, data.features, data.complete) for data in panel]
    return PanelPolicy(pairs)


def _priced(agent: Agent, policy: MlpPolicy, panel: Panel) -> PanelPolicy:
    """Return one of the agent's policies on a panel's rows, with their prices and costs."""
    markets = [(data.prices, data.spec.costs) for data in panel]
    return _unpriced(agent, policy, panel).priced(markets, panel.ledger_dates)


def _responses(agent: Agent, data: PairData, entries: Sequence[Importance]) -> list[Response]:
    """Return what the agent does from flat while a leading feature is held at several readings."""
    whole = PrunedPolicy(agent, agent.measured, data.features, data.complete)
    last_rows = data.features[-_RESPONSE_ROWS - agent.conv_width :]
    recent = PanelPolicy([PrunedPolicy(agent, agent.measured, last_rows)])
    usable = recent.inputs.usable
    responses = []
    for entry in sorted(entries, key=lambda entry: -entry.reliance)[:RESPONSES]:
        if entry.reliance < USED or not usable.any():
            break
        column = agent.features.index(entry.feature)
        place = recent.places[column]
        readings = np.unique(np.quantile(whole.raw[:, place], _QUANTILES))
        held_at = (np.full((recent.inputs.complete.sum(), 1), reading) for reading in readings)
        tables = (each.actions for each in recent.given([column], held_at))
        exposure = [float(recent.exposure(table)[usable].mean()) for table in tables]
        responses.append(Response(entry.feature, readings.tolist(), exposure))
    return responses
