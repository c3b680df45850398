"""The fast path for our own agents, which need not copy the frame or redo their first layer."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.data.scaling import complete_rows
from freqai_ppo.importance.engine import Subject, Trial
from freqai_ppo.importance.perturbations import Perturbation
from freqai_ppo.market.ledger import simulate
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import FLAT, Table, exposures


class PrunedPolicy(Subject[Perturbation]):
    """One of an agent's policies on some rows, cut down to the columns that it has any weight for.

    The first `past` rows of `features` only lend their values to the perturbations.
    """

    def __init__(self, agent: Agent, policy: MlpPolicy, features: NDArray, past: int = 0) -> None:
        width, self._scaling, self._features = agent.conv_width, agent.scaling, features
        if agent.scaling.components is not None:
            policy = policy.behind(agent.scaling.components, width)
        active = policy.active(width)
        active = active[agent.scaling.gain[active] > 0]
        self.own = {column: index for index, column in enumerate(active.tolist())}
        self.policy = policy.only(active, width)
        self.inputs = agent.scaling.standardise(features[past:], width, active)
        self.complete = np.append(complete_rows(features[:past]), self.inputs.complete)
        self.earlier = int(self.complete[:past].sum())
        self._candles = max(int(self.inputs.usable.sum()), 1)
        self._held = np.flatnonzero((exposures(policy.levels) >= 0) | (policy.actions > 2))

    def priced(self, prices: Prices, costs: Costs) -> "PrunedPolicy":
        from freqai_ppo.kernels.booking import simulate_settled

        levels = self.policy.levels
        book = partial(simulate, levels=levels) if levels else simulate_settled
        self.simulate = partial(book, prices=prices, costs=costs)
        return self

    @cached_property
    def table_with(self) -> Callable[[NDArray, NDArray], Table]:
        from freqai_ppo.kernels.tables import CompiledPolicy

        own = self.policy if self.policy.levels else CompiledPolicy(self.policy)
        return own.with_columns(self.inputs)

    @cached_property
    def actions(self) -> Table:  # type: ignore[override]
        """Rounded as in its trials, so that only a perturbation can make them differ."""
        return self.table_with(np.zeros(0, int), self.inputs.values[:, :0])

    def active(self, columns: Sequence[int]) -> tuple[int, ...]:
        return tuple(column for column in columns if column in self.own)

    def trials(
        self, columns: Sequence[int], draws: Sequence[Perturbation], rng: np.random.Generator
    ) -> Iterator[Trial]:
        at, own = np.array(columns), np.array([self.own[column] for column in columns])
        raw, true = self._raw[:, own], self.inputs.values[:, own]
        rows = np.s_[:] if self.inputs.complete.all() else self.inputs.complete
        for draw in draws:
            values = np.zeros_like(true)
            values[rows] = self._scaling.standardised(draw(raw, rng)[self.earlier :], at)
            moved = (values - true)[self.inputs.width - 1 :, 0] if len(own) == 1 else None
            yield self.table_with(own, values), moved

    def change(self, actions: NDArray) -> float:
        changed = sum(np.count_nonzero(self.actions[:, p] != actions[:, p]) for p in self._held)
        return changed / (len(self._held) * self._candles)

    def exposure(self, actions: NDArray) -> NDArray:
        return exposures(self.policy.levels)[actions[:, FLAT]]

    @property
    def means(self) -> NDArray:
        """Of the active columns, on the earlier rows if there are any. NaN without rows."""
        rows = self._raw[: self.earlier or None]
        return rows.mean(axis=0, dtype=float) if len(rows) else np.full(len(self.own), np.nan)

    @cached_property
    def _raw(self) -> NDArray:  # (complete rows, active columns), unscaled
        return np.asfortranarray(self._features[:, list(self.own)][self.complete])
