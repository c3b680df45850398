"""Permutation importance: what changes when features no longer line up with the candles."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.record import Importance
from freqai_ppo.importance.perturbations import Perturbation
from freqai_ppo.importance.scores import with_value
from freqai_ppo.market.ledger import Ledger

Trial = tuple[NDArray, NDArray | None]  # the actions, and how far a lone column was moved


class Subject(ABC):
    """A policy on some rows."""

    actions: NDArray  # (candles, ...), on the true rows
    simulate: Callable[[NDArray], Ledger] | None = None  # where there are prices

    @cached_property
    def ledger(self) -> Ledger | None:
        return self.simulate(self.actions) if self.simulate else None

    def active(self, columns: Sequence[int]) -> tuple[int, ...]:
        """Those of these columns that can change an action."""
        return tuple(columns)

    @abstractmethod
    def trials(
        self, columns: Sequence[int], draws: Sequence[Perturbation], rng: np.random.Generator
    ) -> Iterator[Trial]: ...

    @abstractmethod
    def change(self, actions: NDArray) -> float:
        """How far these are from its own: the reliance."""

    @abstractmethod
    def exposure(self, actions: NDArray) -> NDArray:
        """(candles,), for the direction."""


def measure(
    subject: Subject, columns: Sequence[int], draws: Sequence[Perturbation], seed: int = 0
) -> Importance:
    """Every group meets the same draws, whatever the order and the number of threads."""
    if not (columns := subject.active(columns)):
        return Importance("")
    reliance, totals, pulls = [], [], np.zeros(2)
    lost: NDArray | float = 0.0  # (net, gross) by candle
    held, true = subject.exposure(subject.actions), subject.ledger
    for actions, moved in subject.trials(columns, draws, np.random.default_rng(seed)):
        reliance.append(subject.change(actions))
        if moved is not None:
            pushed = subject.exposure(actions) - held
            pulls += moved @ pushed, np.abs(moved) @ np.abs(pushed)
        if true and subject.simulate:
            other = subject.simulate(actions) if reliance[-1] else true
            gaps = np.array([true.returns - other.returns, true.gross - other.gross])
            totals.append(gaps.sum(axis=1))
            lost = lost + gaps
    repeats = {"reliance": reliance, "value": [float(net) for net, _ in totals]}
    direction = float(pulls[0] / (pulls[1] or 1))
    entry = Importance("", float(np.mean(reliance)), direction=direction, repeats=repeats)
    if not totals:
        return entry
    variance = _luck(np.asarray(lost) / len(totals))
    if len(totals) > 1:
        variance += np.var(totals, axis=0, ddof=1) / len(totals)
    return with_value(entry, np.mean(totals, axis=0), variance)


def _luck(series: NDArray) -> NDArray:
    """The variance of each row's sum, from blocks that are long enough to hold its memory."""
    candles = series.shape[1]
    if candles < 2:
        return np.square(series).sum(axis=1)
    starts = np.arange(0, candles, math.ceil(candles ** (1 / 3)))
    blocks = np.add.reduceat(series - series.mean(axis=1, keepdims=True), starts, axis=1)
    return np.square(blocks).sum(axis=1) * len(starts) / max(len(starts) - 1, 1)
