"""A policy on all pairs of a panel. Every pair meets the same draw, and a date counts once."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.importance.engine import Subject, Trial
from freqai_ppo.importance.perturbations import Perturbation, shifts
from freqai_ppo.importance.pruned import PrunedPolicy
from freqai_ppo.market.ledger import Ledger, joined


class Draw(NamedTuple):
    each: Sequence[Perturbation]  # by pair
    turn: int  # each pair takes the means of the pair this many places on


class PanelPolicy(Subject[Draw]):
    """Its actions are each pair's in turn. `dates` are as in `Markets`, for pairs with prices."""

    def __init__(self, pairs: Sequence[PrunedPolicy], dates: NDArray | None = None) -> None:
        self.pairs, self._dates = pairs, dates
        self.actions = np.concatenate([pair.actions for pair in pairs])
        self._ends = np.cumsum([len(pair.actions) for pair in pairs])[:-1]
        usable = np.array([pair.inputs.usable.sum() for pair in pairs])
        self._shares = usable / max(usable.sum(), 1)
        if pairs[0].simulate:
            self.simulate = self._simulate

    def shifts(self, repeats: int, seed: int) -> list[Draw]:
        each = [shifts(int(p.complete.sum()), p.earlier, repeats, seed) for p in self.pairs]
        return self.turned(list(zip(*each, strict=True)))

    def turned(self, draws: Sequence[Sequence[Perturbation]]) -> list[Draw]:
        """A shift in time leaves alone what only tells pairs apart. So means change places too."""
        others = max(len(self.pairs) - 1, 1)
        return [Draw(each, 1 + number % others) for number, each in enumerate(draws)]

    def active(self, columns: Sequence[int]) -> tuple[int, ...]:
        return self.pairs[0].active(columns)

    def trials(
        self, columns: Sequence[int], draws: Sequence[Draw], rng: np.random.Generator
    ) -> Iterator[Trial]:
        means = self._means[:, [self.pairs[0].own[column] for column in columns]]
        gaps = [np.nan_to_num(np.roll(means, -draw.turn, axis=0) - means) for draw in draws]
        each = []
        for n, pair in enumerate(self.pairs):
            moved = [partial(_moved, d.each[n], g[n]) for d, g in zip(draws, gaps, strict=True)]
            each.append(pair.trials(columns, moved, deepcopy(rng)))
        for parts in zip(*each, strict=True):
            actions, moves = zip(*parts, strict=True)
            yield np.concatenate(actions), None if moves[0] is None else np.concatenate(moves)

    def change(self, actions: NDArray) -> float:
        parts = zip(self.pairs, np.split(actions, self._ends), strict=True)
        return float(self._shares @ [pair.change(own) for pair, own in parts])

    def exposure(self, actions: NDArray) -> NDArray:
        return self.pairs[0].exposure(actions)

    @cached_property
    def _means(self) -> NDArray:  # (pairs, active columns)
        return np.array([pair.means for pair in self.pairs])

    def _simulate(self, actions: NDArray) -> Ledger:
        parts = zip(self.pairs, np.split(actions, self._ends), strict=True)
        return joined([p.simulate(own) for p, own in parts if p.simulate], self._dates)


def _moved(draw: Perturbation, gap: NDArray, values: NDArray, rng: np.random.Generator) -> NDArray:
    return draw(values, rng) + gap if gap.any() else draw(values, rng)
