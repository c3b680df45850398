"""Permutation importance: what changes when features no longer line up with the candles."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from freqai_ppo.agent.record import SIGNIFICANCE, Importance

Z = 1.96  # of a 95% interval
DrawT = TypeVar("DrawT")  # what stands in for the features, in one repeat


class Perturbed(NamedTuple):
    """What a policy does under one draw."""

    actions: NDArray
    moved: NDArray | None  # (candles,), how far the feature was moved; None for a group


class PolicyOnRows(ABC, Generic[DrawT]):
    """A policy and the rows that its features are measured on."""

    actions: NDArray  # (candles, ...), on the true rows
    # From actions to `Ledger.earned`, where there are prices
    earn: Callable[[NDArray], NDArray] | None = None

    @cached_property
    def earned(self) -> NDArray:
        """The log returns on the true rows, after costs and before them: (2, dates)."""
        return self.earn(self.actions) if self.earn else np.zeros((2, 0))

    def active(self, columns: Sequence[int]) -> tuple[int, ...]:
        """Return those of these columns that can change an action."""
        return tuple(columns)

    @abstractmethod
    def perturbed(
        self, columns: Sequence[int], draws: Sequence[DrawT], rng: np.random.Generator
    ) -> Iterator[Perturbed]:
        """Yield what the policy does when each draw stands in for these columns."""

    @abstractmethod
    def change(self, actions: NDArray) -> float:
        """Return how far these actions are from those on the true rows: the reliance."""

    @abstractmethod
    def exposure(self, actions: NDArray) -> NDArray:
        """Return each candle's action as one number, higher for long: (candles,)."""


def measure(
    subject: PolicyOnRows[DrawT], columns: Sequence[int], draws: Sequence[DrawT], seed: int = 0
) -> Importance:
    """Return the importance of these columns together, still without a name.

    Every group meets the same draws, whatever the order and the number of threads.
    """
    columns = subject.active(columns)
    if not columns:
        return Importance("")
    true_exposure = subject.exposure(subject.actions)
    reliances = []  # by draw
    losses = []  # by draw, the log return that is lost after costs and before them
    lost_by_date = np.zeros_like(subject.earned)
    pull = 0.0  # the sum of the feature's move times the exposure's
    absolute_pull = 0.0
    for actions, moved in subject.perturbed(columns, draws, np.random.default_rng(seed)):
        reliance = subject.change(actions)
        reliances.append(reliance)
        if moved is not None:
            pulls = moved * (subject.exposure(actions) - true_exposure)
            pull += float(pulls.sum())
            absolute_pull += float(np.abs(pulls).sum())
        if subject.earn:
            lost = subject.earned - (subject.earn(actions) if reliance else subject.earned)
            losses.append(lost.sum(axis=1))
            lost_by_date += lost

    entry = Importance(
        feature="",
        reliance=float(np.mean(reliances)),
        direction=pull / (absolute_pull or 1),
        repeats={"reliance": reliances, "value": [float(net) for net, _ in losses]},
    )
    if not losses:
        return entry
    variance = _variance_of_sum(lost_by_date / len(losses))
    if len(losses) > 1:
        variance += np.var(losses, axis=0, ddof=1) / len(losses)
    return with_value(entry, np.mean(losses, axis=0), variance)


def _variance_of_sum(series: NDArray) -> NDArray:
    """Estimate the variance of each row's sum, from blocks that outlast its autocorrelation."""
    candles = series.shape[1]
    if candles < 2:
        return np.square(series).sum(axis=1)
    starts = np.arange(0, candles, math.ceil(candles ** (1 / 3)))
    blocks = np.add.reduceat(series - series.mean(axis=1, keepdims=True), starts, axis=1)
    return np.square(blocks).sum(axis=1) * len(starts) / max(len(starts) - 1, 1)


def with_value(entry: Importance, totals: NDArray, variances: NDArray) -> Importance:
    """Return the entry with its value, errors and interval filled in.

    Both arrays hold a figure after costs, and then one before them.
    """
    value, gross = totals.tolist()
    error, gross_error = np.sqrt(variances).tolist()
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
    """Return the entry with its value and its errors multiplied by a factor."""
    totals = factor * np.array([entry.value, entry.gross])
    errors = factor * np.array([entry.error, entry.gross_error])
    return with_value(entry, totals, errors**2)


def with_significance(entries: Sequence[Importance], members: int = 1) -> list[Importance]:
    """Mark the entries that pass Holm's procedure, among those that are relied on at all.

    The gross value must pass too, or a feature would seem to help merely by saving fees. Where
    these rows chose among `members`, the level is divided by their number, since the winner's
    noise was the luckiest.
    """
    p_values = {
        index: float(ndtr(-min(entry.value / entry.error, entry.gross / entry.gross_error)))
        for index, entry in enumerate(entries)
        if entry.reliance and entry.error and entry.gross_error
    }
    passed = set()
    for rank, index in enumerate(sorted(p_values, key=p_values.__getitem__)):
        if p_values[index] > SIGNIFICANCE / members / (len(p_values) - rank):
            break
        passed.add(index)
    return [replace(entry, significant=index in passed) for index, entry in enumerate(entries)]


def by_value(entries: Iterable[Importance]) -> list[Importance]:
    """Sort by falling value, and then by falling reliance."""
    return sorted(entries, key=lambda entry: (-entry.value, -entry.reliance))


def by_evidence(entries: Iterable[Importance]) -> list[Importance]:
    """Sort what is shown to help by its value, and after it the rest by its reliance."""

    def order(entry: Importance) -> tuple[float, float]:
        return -entry.value if entry.significant else 0.0, -entry.reliance

    return sorted(entries, key=order)
