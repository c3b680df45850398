"""Reliance and value: what changes when features no longer line up with the candles."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from freqai_ppo.agent.record import SIGNIFICANCE, Importance

Z = 1.96  # of a 95% interval


class Earnings(Protocol):
    @property
    def returns(self) -> NDArray: ...
    @property
    def gross(self) -> NDArray: ...


@dataclass(frozen=True)
class Conduct:
    """What a policy does on the true rows, and how to compare other conduct with it."""

    actions: NDArray  # (candles, ...)
    change: Callable[[NDArray, NDArray], float]  # from two such arrays to the reliance
    exposure: Callable[[NDArray], NDArray]  # (candles,), for the direction
    simulate: Callable[[NDArray], Earnings] | None = None
    earned: Earnings | None = None


def score(conduct: Conduct, trials: Iterable[tuple[NDArray, NDArray | None]]) -> Importance:
    """Each trial has the actions under one perturbation, and how far it moved a lone column."""
    reliance, totals, pulls = [], [], np.zeros(2)
    lost: NDArray | float = 0.0  # (net, gross) by candle
    true = conduct.exposure(conduct.actions)
    for actions, moved in trials:
        reliance.append(conduct.change(conduct.actions, actions))
        if moved is not None:
            pushed = conduct.exposure(actions) - true
            pulls += moved @ pushed, np.abs(moved) @ np.abs(pushed)
        if conduct.simulate and conduct.earned:
            other = conduct.simulate(actions) if reliance[-1] else conduct.earned
            gaps = np.array(
                [conduct.earned.returns - other.returns, conduct.earned.gross - other.gross]
            )
            totals.append(gaps.sum(axis=1))
            lost = lost + gaps
    entry = Importance("", float(np.mean(reliance)), direction=float(pulls[0] / (pulls[1] or 1)))
    if not totals:
        return entry
    variance = _luck(np.asarray(lost) / len(totals))
    if len(totals) > 1:
        variance += np.var(totals, axis=0, ddof=1) / len(totals)
    return with_value(entry, np.mean(totals, axis=0), variance)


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


def _luck(series: NDArray) -> NDArray:
    """The variance of each row's sum, from blocks that are long enough to hold its memory."""
    candles = series.shape[1]
    if candles < 2:
        return np.square(series).sum(axis=1)
    starts = np.arange(0, candles, math.ceil(candles ** (1 / 3)))
    blocks = np.add.reduceat(series - series.mean(axis=1, keepdims=True), starts, axis=1)
    return np.square(blocks).sum(axis=1) * len(starts) / max(len(starts) - 1, 1)
