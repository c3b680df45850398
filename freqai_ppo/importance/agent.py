"""Importance for our own agents, which need not copy the frame or redo their first layer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.mlp import MlpPolicy
from freqai_ppo.agent.record import Groups, Importance, Response
from freqai_ppo.data.columns import Column
from freqai_ppo.data.groups import Grouping
from freqai_ppo.importance.perturbations import shifted_rows
from freqai_ppo.importance.pooled import USED
from freqai_ppo.importance.scores import Conduct, by_value, score, with_significance
from freqai_ppo.market.candles import Inputs
from freqai_ppo.market.ledger import simulate
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.sized_table import exposures
from freqai_ppo.market.table import FLAT

_SLICES = ("timeframe", "period", "shift", "pair")  # too broad for agreement to say much
RESPONSES = 4  # features whose response is recorded
_RESPONSE_ROWS = 256
_QUANTILES = np.array([0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98])


class Probe:
    """One network on some rows, cut down to the columns that it has any weight for.

    The first `past` rows of `features` only lend their values to the perturbations.
    """

    def __init__(self, agent: Agent, policy: MlpPolicy, features: NDArray, past: int = 0) -> None:
        width = agent.conv_width
        if agent.scaling.components is not None:
            policy = policy.behind(agent.scaling.components, width)
        heard = policy.heard(width)
        self.heard = heard[agent.scaling.gain[heard] > 0]
        self.policy = policy.only(self.heard, width)
        self.history = agent.scaling.standardise(features, width, self.heard)
        self.inputs = Inputs(self.history.values[past:], self.history.complete[past:], width)
        self.table = self.policy.table(self.inputs)
        self.table_with = self.policy.with_columns(self.inputs)
        self._own = {column: index for index, column in enumerate(self.heard.tolist())}
        held = exposures(policy.levels)
        self._held = np.flatnonzero((held >= 0) | (policy.actions > 2))
        self._exposures = held

    def own(self, columns: Sequence[int]) -> tuple[int, ...]:
        """Which of its inputs these columns of the frame are."""
        return tuple(self._own[column] for column in columns if column in self._own)

    def conduct(self, prices: Prices | None = None, costs: Costs | None = None) -> Conduct:
        conduct = Conduct(self.table, self._change, self.exposure)
        if prices is None or costs is None:
            return conduct
        levels = self.policy.levels
        earned = simulate(self.table, prices, costs, levels)
        return replace(
            conduct, simulate=lambda t: simulate(t, prices, costs, levels), earned=earned
        )

    def exposure(self, table: NDArray) -> NDArray:
        return self._exposures[table[:, FLAT]]

    def trial(self, own: Sequence[int], values: NDArray) -> tuple[NDArray, NDArray | None]:
        moved = None
        if len(own) == 1:
            moved = (values[:, 0] - self.inputs.values[:, own[0]])[self.inputs.width - 1 :]
        return self.table_with(np.array(own), values), moved

    def trials(
        self, own: Sequence[int], orders: Sequence[NDArray]
    ) -> Iterator[tuple[NDArray, NDArray | None]]:
        values = self.history.values[:, own]
        return (self.trial(own, values[order]) for order in orders)

    def _change(self, table: NDArray, other: NDArray) -> float:
        changed = sum(np.count_nonzero(table[:, held] != other[:, held]) for held in self._held)
        return changed / (len(self._held) * max(int(self.inputs.usable.sum()), 1))


def measure(
    probe: Probe,
    conduct: Conduct,
    columns: Sequence[Column],
    grouping: Grouping,
    *,
    repeats: int,
    seed: int,
    rivals: Sequence[Probe] = (),
) -> Groups:
    """Every group and every column, the last under "column"."""
    past = len(probe.history.complete) - len(probe.inputs.complete)
    orders = shifted_rows(probe.history.complete, past, repeats, seed)

    # Most columns have no weight, so many groups come to the same few.
    @cache
    def measured(own: tuple[int, ...]) -> Importance:
        return score(conduct, probe.trials(own, orders)) if own else Importance("")

    @cache
    def reliance_of(rival: Probe, own: tuple[int, ...]) -> float:
        middle = orders[len(orders) // 2 :][:1]
        return score(rival.conduct(), rival.trials(own, middle)).reliance if own else 0.0

    def entry(kind: str, name: str, members: Sequence[int]) -> Importance:
        result = replace(measured(probe.own(members)), feature=name, columns=len(members))
        if rivals and result.reliance >= USED and kind not in _SLICES:
            agree = sum(reliance_of(r, r.own(members)) >= result.reliance / 2 for r in rivals)
            result = replace(result, agreement=(1 + agree) / (1 + len(rivals)))
        if result.reliance and len(members) > 1:
            lead = max(members, key=lambda column: measured(probe.own([column])).reliance)
            direction = measured(probe.own([lead])).direction
            detail = columns[lead].detail or columns[lead].name
            result = replace(result, direction=direction, strongest=detail)
        return result

    alone = {column.name: [index] for index, column in enumerate(columns)}
    return {
        kind: by_value(
            with_significance([entry(kind, *group) for group in members.items()], 1 + len(rivals))
        )
        for kind, members in (grouping | {"column": alone}).items()
    }


def responses(agent: Agent, features: NDArray, ranked: Sequence[Importance]) -> list[Response]:
    """What the agent does from flat when one of its leading features is held at some reading."""
    whole = Probe(agent, agent.policy, features).history
    probe = Probe(agent, agent.policy, features[-_RESPONSE_ROWS - agent.conv_width :])
    leading = sorted(ranked, key=lambda entry: -entry.reliance)[:RESPONSES]
    found = []
    for entry in leading:
        column = agent.features.index(entry.feature)
        if entry.reliance < USED or not probe.inputs.usable.any():
            break
        (own,) = probe.own([column])
        levels = np.unique(np.quantile(whole.values[whole.complete, own], _QUANTILES))
        held = (np.full((len(probe.inputs.values), 1), level, np.float32) for level in levels)
        tables = (probe.table_with(np.array([own]), values) for values in held)
        exposure = [float(probe.exposure(table)[probe.inputs.usable].mean()) for table in tables]
        readings = levels / agent.scaling.gain[column] + agent.scaling.mean[column]
        found.append(Response(entry.feature, readings.tolist(), exposure))
    return found
