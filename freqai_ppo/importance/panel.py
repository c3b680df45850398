"""The quick way to perturb our own agents, which copies no frame and keeps their first layer.

All pairs are measured as one array. Every pair meets the same draw, and a date counts once.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.agent.vote import Opinions, Vote, agents_opinion
from freqai_ppo.data.scaling import complete_rows
from freqai_ppo.importance.engine import Perturbed, PolicyOnRows
from freqai_ppo.importance.perturbations import Perturbation, shifts
from freqai_ppo.kernels.tables import CompiledPolicy
from freqai_ppo.market.candles import Inputs
from freqai_ppo.market.ledger import Books
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import FLAT, exposures, holdable


class PrunedPolicy:
    """A policy and one pair's rows, both cut down to the active columns: those that are read.

    The first `past` rows of `features` only lend their values to the perturbations.
    """

    def __init__(
        self,
        agent: Agent,
        policy: MlpPolicy,
        features: NDArray,
        complete: NDArray | None = None,
        past: int = 0,
    ) -> None:
        width = agent.conv_width
        self.scaling = agent.scaling
        self._features = features
        if self.scaling.components is not None:
            policy = policy.behind(self.scaling.components, width)
        active = policy.active(width)
        active = active[self.scaling.gain[active] > 0]
        self.weighted = set(active.tolist())  # the columns that the network reads
        self.vote = agent.vote
        if self.vote:
            active = np.union1d(active, self.vote.active)
            self.vote = self.vote.only(active)
        # By the agent's column, its place among the active ones
        self.places = {column: place for place, column in enumerate(active.tolist())}
        self.policy = policy.only(active, width)
        self.complete = complete_rows(features) if complete is None else complete
        self.inputs = self.scaling.standardise(features[past:], width, active, self.complete[past:])
        self.earlier = int(self.complete[:past].sum())  # the complete ones of the past rows

    @property
    def means(self) -> NDArray:
        """The active columns' means, on the earlier rows if there are any. NaN without rows."""
        rows = self.raw[: self.earlier or None]
        if not len(rows):
            return np.full(len(self.places), np.nan)
        return rows.mean(axis=0, dtype=float)

    @cached_property
    def raw(self) -> NDArray:
        """The unscaled features: (complete rows, active columns)."""
        return np.asfortranarray(self._features.take(list(self.places), axis=1)[self.complete])


class Draw(NamedTuple):
    """What stands in for a panel's features, in one repeat."""

    by_pair: Sequence[Perturbation]
    turn: int  # each pair takes the means of the pair this many places on


class PanelPolicy(PolicyOnRows[Draw]):
    """One policy on the rows of all pairs, with any voters beside it.

    Its action table holds each pair's in turn. Between two pairs lie flat rows, as many as the
    later one looks back on.
    """

    def __init__(self, pairs: Sequence[PrunedPolicy]) -> None:
        self.pairs = pairs
        self.places = pairs[0].places
        policy = pairs[0].policy
        self._levels = policy.levels

        by_pair = [pair.inputs for pair in pairs]
        lengths = [len(inputs.values) for inputs in by_pair]
        width = by_pair[0].width
        values = np.empty((sum(lengths), len(self.places)), np.float32, "F")
        np.concatenate([inputs.values for inputs in by_pair], out=values)
        self.inputs = Inputs(values, np.concatenate([inputs.complete for inputs in by_pair]), width)
        self._firsts = np.cumsum([0, *lengths[:-1]])
        for first in self._firsts[1:]:
            self.inputs.usable[first - width + 1 : first] = False

        network = policy if policy.levels else CompiledPolicy(policy)
        self._network_table = network.with_changes(self.inputs)
        # By the same arithmetic as with a change, so that only a perturbation makes tables differ.
        self._agents_table = self._network_table(np.zeros(0, int), values[:, :0])
        self.actions = self._agents_table
        self._vote = pairs[0].vote
        if self._vote:
            self._readings = self._by_candle(
                np.vstack([pair.raw[pair.earlier :] for pair in pairs])
            )
            self._opinions = self._vote.opinions(self._readings)
            self.actions = self._voted(self._vote, self.actions, self._opinions)
        self._positions = holdable(policy.levels, policy.actions)
        self._decisions = len(self._positions) * max(int(self.inputs.usable.sum()), 1)

    def priced(self, markets: Sequence[tuple[Prices, Costs]], dates: NDArray | None) -> Self:
        """Give it each pair's prices and costs, and return it. `dates` are as in `Markets`."""
        self.earn = Books(markets, self._firsts, dates, self._levels).earned
        return self

    def shifts(self, repeats: int, seed: int) -> list[Draw]:
        """Return draws that shift the features in time, by the same share in every pair."""
        by_pair = [
            shifts(int(pair.complete.sum()), pair.earlier, repeats, seed) for pair in self.pairs
        ]
        return self.turned(list(zip(*by_pair, strict=True)))

    def turned(self, repeats: Sequence[Sequence[Perturbation]]) -> list[Draw]:
        """Return draws of these perturbations, in which the pairs' means change places too.

        A shift in time would leave alone a feature that only tells the pairs apart.
        """
        others = max(len(self.pairs) - 1, 1)
        return [Draw(by_pair, 1 + number % others) for number, by_pair in enumerate(repeats)]

    def active(self, columns: Sequence[int]) -> tuple[int, ...]:
        """Return those of these columns that are read."""
        return tuple(column for column in columns if column in self.places)

    def perturbed(
        self, columns: Sequence[int], draws: Sequence[Draw], rng: np.random.Generator
    ) -> Iterator[Perturbed]:
        """Yield the action table when each draw stands in for these active columns."""
        return self.given(columns, self._stand_ins(columns, draws, rng))

    def given(self, columns: Sequence[int], stand_ins: Iterable[NDArray]) -> Iterator[Perturbed]:
        """Yield the action table with each of these other values of these active columns.

        Each of `stand_ins` is (complete rows, columns), unscaled.
        """
        places = np.array([self.places[column] for column in columns])
        network_reads = self.pairs[0].weighted.intersection(columns)
        voted = self._vote and self._vote_with(self._vote, places)
        for values in stand_ins:
            moved = self._moved(columns, values)
            table = self._network_table(places, moved) if network_reads else self._agents_table
            if voted:
                table = voted(table, values)
            yield Perturbed(table, moved[self.inputs.width - 1 :, 0] if len(places) == 1 else None)

    def change(self, actions: NDArray) -> float:
        """Return the share of the usable candles' decisions that differ in this table."""
        changed = sum(
            np.count_nonzero(self.actions[:, position] != actions[:, position])
            for position in self._positions
        )
        return changed / self._decisions

    def exposure(self, actions: NDArray) -> NDArray:
        """Return the exposure that this table takes from flat: (candles,)."""
        return exposures(self._levels).take(actions[:, FLAT])

    def _moved(self, columns: Sequence[int], values: NDArray) -> NDArray:
        """Return by how much these unscaled values move the inputs: (rows, columns)."""
        scaling = self.pairs[0].scaling
        moved = np.zeros((len(self.inputs.values), len(columns)), np.float32, "F")
        # Column by column, since a wide group's copies would be a backtest's peak of memory.
        for number, column in enumerate(columns):
            scaled = scaling.standardised(values[:, number], np.array([column]))
            moved[self._complete, number] = scaled
            moved[:, number] -= self.inputs.values[:, self.places[column]]
        return moved

    def _stand_ins(
        self, columns: Sequence[int], draws: Sequence[Draw], rng: np.random.Generator
    ) -> Iterator[NDArray]:
        """Yield each draw's values of these active columns, as `given` takes them."""
        places = np.array([self.places[column] for column in columns])
        means = self._means[:, places]
        raws = [pair.raw[:, places] for pair in self.pairs]
        lengths = [len(pair.raw) - pair.earlier for pair in self.pairs]
        rngs = [deepcopy(rng) for _ in self.pairs]  # every pair meets the same draw
        for draw in draws:
            parts = zip(draw.by_pair, raws, rngs, strict=True)
            # (columns, complete rows), so that each column lies together in memory
            stand_ins = np.hstack([perturb(raw, pair_rng).T for perturb, raw, pair_rng in parts])
            offsets = np.nan_to_num(np.roll(means, -draw.turn, axis=0) - means)
            if offsets.any():
                stand_ins = offsets.T.repeat(lengths, axis=1) + stand_ins
            yield stand_ins.T

    def _voted(self, vote: Vote, agents: NDArray, others: Opinions) -> NDArray:
        """Return the vote's table, from the agents' table and the other voters' opinions."""
        return vote.table(agents_opinion(agents) | others, self.inputs.usable)

    def _vote_with(self, vote: Vote, places: NDArray) -> Callable[[NDArray, NDArray], NDArray]:
        """Return a function from the agents' table and other values at these places to the vote's.

        Only the rules and the trees that read those places are asked again.
        """
        touched = vote.using(places)
        read = np.union1d(touched.active, places)
        touched = touched.only(read)
        readings = self._readings[read]
        before = touched.opinions(readings)

        def voted(agents: NDArray, values: NDArray) -> NDArray:
            for number, row in enumerate(read.searchsorted(places)):
                readings[row] = self._by_candle(values[:, number : number + 1])
            after = touched.opinions(readings)
            changes = {voter: now - before[voter] for voter, now in after.items()}
            others = {voter: true + changes.get(voter, 0) for voter, true in self._opinions.items()}
            return self._voted(vote, agents, others)

        return voted

    def _by_candle(self, complete_values: NDArray) -> NDArray:
        """Return the complete rows' values as the voters read them: (columns, candles)."""
        readings = np.zeros((complete_values.shape[1], len(self.inputs.values)))
        readings[:, self._complete] = self.pairs[0].scaling.rounded(complete_values).T
        return np.ascontiguousarray(readings[:, self.inputs.width - 1 :])

    @cached_property
    def _complete(self) -> NDArray | slice:
        """The rows that have every feature. A slice is quicker, where all do."""
        return np.s_[:] if self.inputs.complete.all() else self.inputs.complete

    @cached_property
    def _means(self) -> NDArray:
        """The features' means: (pairs, active columns)."""
        return np.array([pair.means for pair in self.pairs])
