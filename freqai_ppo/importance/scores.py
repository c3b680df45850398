"""Intervals, significance and order of importances."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from freqai_ppo.agent.record import SIGNIFICANCE, Importance

Z = 1.96  # of a 95% interval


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
