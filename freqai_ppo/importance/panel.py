"""The fast path for our own agents, which need not copy the frame or redo their first layer.

All pairs are measured as one array. Every pair meets the same draw, and a date counts once.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.importance.engine import Subject, Trial
from freqai_ppo.importance.perturbations import Perturbation, shifts
from freqai_ppo.importance.pruned import PrunedPolicy
from freqai_ppo.market.candles import Inputs
from freqai_ppo.market.ledger import Books
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import FLAT, exposures


class Draw(NamedTuple):
    each: Sequence[Perturbation]  # by pair
    turn: int  # each pair takes the means of the pair this many places on


class PanelPolicy(Subject[Draw]):
    """Its actions are each pair's in turn, with a flat row for each that the next looks back on."""

    def __init__(self, pairs: Sequence[PrunedPolicy]) -> None:
        from freqai_ppo.kernels.tables import CompiledPolicy

        self.pairs, self.own, self._policy = pairs, pairs[0].own, pairs[0].policy
        each, policy = [pair.inputs for pair in pairs], self._policy
        values = np.empty((sum(len(own.values) for own in each), len(self.own)), np.float32, "F")
        np.concatenate([own.values for own in each], out=values)
        self.inputs = Inputs(values, np.concatenate([own.complete for own in each]), each[0].width)
        self._firsts = np.cumsum([0, *(len(own.values) for own in each[:-1])])
        for first in self._firsts[1:]:
            self.inputs.usable[first - self.inputs.width + 1 : first] = False
        own = policy if policy.levels else CompiledPolicy(policy)
        self.table_with = own.with_changes(self.inputs)
        # Rounded as in its trials, so that only a perturbation can make them differ.
        self.actions = self.table_with(np.zeros(0, int), values[:, :0])
        self._held = np.flatnonzero((exposures(policy.levels) >= 0) | (policy.actions > 2))
        self._decisions = len(self._held) * max(int(self.inputs.usable.sum()), 1)

    def priced(self, markets: Sequence[tuple[Prices, Costs]], dates: NDArray | None) -> Self:
        """`dates` are as in `Markets`."""
        self.earn = Books(markets, self._firsts, dates, self._policy.levels).earned
        return self

    def shifts(self, repeats: int, seed: int) -> list[Draw]:
        each = [shifts(int(p.complete.sum()), p.earlier, repeats, seed) for p in self.pairs]
        return self.turned(list(zip(*each, strict=True)))

    def turned(self, draws: Sequence[Sequence[Perturbation]]) -> list[Draw]:
        """A shift in time leaves alone what only tells pairs apart. So means change places too."""
        others = max(len(self.pairs) - 1, 1)
        return [Draw(each, 1 + number % others) for number, each in enumerate(draws)]

    def active(self, columns: Sequence[int]) -> tuple[int, ...]:
        return tuple(column for column in columns if column in self.own)

    def trials(
        self, columns: Sequence[int], draws: Sequence[Draw], rng: np.random.Generator
    ) -> Iterator[Trial]:
        at, own = np.array(columns), np.array([self.own[column] for column in columns])
        inputs, means = self.inputs, self._means[:, own]
        raws, true = [pair.raw[:, own] for pair in self.pairs], inputs.values[:, own]
        counts = [len(pair.raw) - pair.earlier for pair in self.pairs]
        rows = np.s_[:] if inputs.complete.all() else inputs.complete
        rngs = [deepcopy(rng) for _ in self.pairs]
        for draw in draws:
            others = np.concatenate(
                [each(raw, r).T for each, raw, r in zip(draw.each, raws, rngs, strict=True)], axis=1
            )
            if (gaps := np.nan_to_num(np.roll(means, -draw.turn, axis=0) - means)).any():
                others = others + gaps.T.repeat(counts, axis=1)
            moved = np.zeros_like(true)
            moved[rows] = self.pairs[0].scaling.standardised(others.T, at)
            moved -= true
            lone = moved[inputs.width - 1 :, 0] if len(own) == 1 else None
            yield self.table_with(own, moved), lone

    def change(self, actions: NDArray) -> float:
        changed = sum(np.count_nonzero(self.actions[:, p] != actions[:, p]) for p in self._held)
        return changed / self._decisions

    def exposure(self, actions: NDArray) -> NDArray:
        return exposures(self._policy.levels).take(actions[:, FLAT])

    @cached_property
    def _means(self) -> NDArray:  # (pairs, active columns)
        return np.array([pair.means for pair in self.pairs])
