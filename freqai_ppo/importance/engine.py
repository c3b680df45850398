"""Permutation importance: what changes when features no longer line up with the candles."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from freqai_ppo.agent.record import SIGNIFICANCE, Importance

Z = 1.96  # of a 95% interval
D = TypeVar("D")  # a draw: what stands in for a feature
Trial = tuple[NDArray, NDArray | None]  # the actions, and how far a lone column was moved


class Subject(ABC, Generic[D]):
    """A policy on some rows."""

    actions: NDArray  # (candles, ...), on the true rows
    earn: Callable[[NDArray], NDArray] | None = None  # `Ledger.earned`, where there are prices

    @cached_property
    def earned(self) -> NDArray:
        return self.earn(self.actions) if self.earn else np.zeros((2, 0))

    def active(self, columns: Sequence[int]) -> tuple[int, ...]:
        """Those of these columns that can change an action."""
        return tuple(columns)

    @abstractmethod
    def trials(
        self, columns: Sequence[int], draws: Sequence[D], rng: np.random.Generator
    ) -> Iterator[Trial]: ...

    @abstractmethod
    def change(self, actions: NDArray) -> float:
        """How far these are from its own: the reliance."""

    @abstractmethod
    def exposure(self, actions: NDArray) -> NDArray:
        """(candles,), for the direction."""


def measure(
    subject: Subject[D], columns: Sequence[int], draws: Sequence[D], seed: int = 0
) -> Importance:
    """Every group meets the same draws, whatever the order and the number of threads."""
    if not (columns := subject.active(columns)):
        return Importance("")
    reliance, totals, pulls = [], [], np.zeros(2)
    lost: NDArray | float = 0.0  # (net, gross) by candle
    held, true = subject.exposure(subject.actions), subject.earned
    for actions, moved in subject.trials(columns, draws, np.random.default_rng(seed)):
        reliance.append(subject.change(actions))
        if moved is not None:
            pull = moved * (subject.exposure(actions) - held)
            pulls += pull.sum(), np.abs(pull).sum()
        if subject.earn:
            gaps = true - (subject.earn(actions) if reliance[-1] else true)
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


def with_value(entry: Importance, totals: NDArray, variances: NDArray) -> Importance:
    """Both arrays hold a figure after costs, and then one before them."""
    (value, gross), (error, gross_error) = totals.tolist(), np.sqrt(variances).tolist()
    return replace(
        entry,
        value=value,
        value_low=value - Z * error,
        value_high=value + Z * error,
        gross=gross,
        fees=value - gross,
        error=error,
        gross_error=gross_error,
    )


def scaled(entry: Importance, factor: float) -> Importance:
    totals, errors = factor * np.array(
        [(entry.value, entry.gross), (entry.error, entry.gross_error)]
    )
    return with_value(entry, totals, errors**2)


def with_significance(entries: Sequence[Importance], agents: int = 1) -> list[Importance]:
    """Holm's procedure, over the entries that the policy relies on at all.

    The gross value must pass too, or a feature would seem to help merely by saving fees. Where
    these rows chose among `agents`, it pays for that: the winner's noise was the luckiest.
    """
    p_values = {
        index: float(ndtr(-min(e.value / e.error, e.gross / e.gross_error)))
        for index, e in enumerate(entries)
        if e.reliance and e.error and e.gross_error
    }
    passed = set()
    for rank, index in enumerate(sorted(p_values, key=p_values.__getitem__)):
        if p_values[index] > SIGNIFICANCE / agents / (len(p_values) - rank):
            break
        passed.add(index)
    return [replace(entry, significant=index in passed) for index, entry in enumerate(entries)]


def by_value(entries: Iterable[Importance]) -> list[Importance]:
    return sorted(entries, key=lambda entry: (-entry.value, -entry.reliance))


def by_evidence(entries: Iterable[Importance]) -> list[Importance]:
    """What is shown to help, by value, and then the rest, by reliance."""
    return sorted(entries, key=lambda e: (-e.value * e.significant, -e.reliance))
