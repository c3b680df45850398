"""One ranking from many traded windows, whose rows chose nothing and never overlap."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri, stdtrit

from freqai_ppo.agent.record import SIGNIFICANCE, Importance
from freqai_ppo.data.columns import Naming
from freqai_ppo.evaluation.out_of_sample import overlap, periods
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.importance.engine import by_evidence, with_value
from freqai_ppo.screening.screen import Relation

MANY_PERIODS = 8  # from which their spread alone gives the error
USED = 0.02  # the reliance from which an agent is said to use something
_SPARED = 2  # the screen's score from which nothing is advised against


@dataclass(frozen=True)
class Pooled:
    """The importance of a feature, or of a group, over many windows."""

    entry: Importance  # its value is the sum over time, and the mean over pairs
    used_in: int  # windows
    windows: int
    most: float  # the highest reliance in any window


def pool(
    by_period: Sequence[Sequence[Importance]], pairs: int, inflation: float = 1
) -> list[Pooled]:
    """Rank the features over all periods, each of which holds all its windows' entries.

    `inflation` multiplies the variance, for periods that overlap.
    """
    by_feature: dict[str, dict[int, list[Importance]]] = defaultdict(lambda: defaultdict(list))
    reliances = defaultdict(list)  # by feature, each window's
    for period, entries in enumerate(by_period):
        for entry in entries:
            by_feature[entry.feature][period].append(entry)
            reliances[entry.feature].append(entry.reliance)
    # Bonferroni's correction, over what is relied on at all
    relied_on = sum(any(by_window) for by_window in reliances.values())
    tail = SIGNIFICANCE / max(relied_on, 2)
    totals = [_total(list(parts.values()), pairs, inflation, tail) for parts in by_feature.values()]
    results = []
    for entry in by_evidence(totals):
        by_window = reliances[entry.feature]
        used_in = sum(reliance >= USED for reliance in by_window)
        results.append(Pooled(entry, used_in, len(by_window), max(by_window)))
    return results


def kinds_of(track: TrackRecord) -> list[str]:
    """Return the kinds of group that any window has measured, such as "indicator"."""
    return list(dict.fromkeys(kind for window in track.windows for kind in window.groups))


def pooled(track: TrackRecord, kind: str) -> list[Pooled]:
    """Rank the groups of this kind over all the windows of a track record."""
    windows_by_period = periods(track.windows)
    by_period = [
        [entry for window in windows for entry in window.groups.get(kind, [])]
        for windows in windows_by_period
    ]
    return pool(by_period, len(track.pairs), overlap(windows_by_period))


def relations_of(track: TrackRecord, kind: str) -> dict[str, Relation]:
    """Return, for each group of this kind, its strongest column in the screen."""
    return track.screen.strongest(kind) if track.screen else {}


def learned_something(track: TrackRecord) -> bool:
    """Say whether at least half of the agents did other than hold one position."""
    stayed = [bool(window.record.validation.stayed) for window, *_ in track.trainings]
    return 2 * sum(stayed) <= len(stayed)


def idle(track: TrackRecord, kind: str) -> list[Pooled]:
    """Return the groups that no agent has used, and in which the screen finds no hint."""
    validated = [entry for window in track.windows for entry in window.record.groups.get(kind, [])]
    used = {entry.feature for entry in validated if entry.reliance >= USED}
    results = pooled(track, kind)
    used |= {result.entry.feature for result in results if result.used_in}
    # A voter that has lost its say may win it back, and cannot be deleted while it is listed.
    voters = {voter.feature for window in track.windows for voter in window.record.voters}
    used |= {Naming().parse(voter, "").indicator for voter in voters if voter}
    unused = [result for result in results if result.entry.feature not in used]
    # Agents that use nothing say nothing about what is worth having.
    if len(unused) == len(results) or not learned_something(track):
        return []
    # Deleting a faint signal costs more than keeping noise. The kind's best is always kept.
    weaker = list(relations_of(track, kind).items())[1:]
    noise = {
        name
        for name, relation in weaker
        if abs(relation.score) < _SPARED and not relation.informative
    }
    return [result for result in unused if result.entry.feature in noise]


def _total(
    by_period: Sequence[Sequence[Importance]], pairs: int, inflation: float, tail: float
) -> Importance:
    """Add up one feature's entries. It is significant exactly if its interval lies above zero.

    `tail` is the probability that lies beyond each end of that interval.
    """
    entries = [entry for period in by_period for entry in period]
    # After costs and before them: (periods, 2), and for each period (windows, 2)
    totals = np.array([np.sum([(e.value, e.gross) for e in part], axis=0) for part in by_period])
    errors = [np.array([(e.error, e.gross_error) for e in part]) for part in by_period]
    if len(by_period) >= MANY_PERIODS:
        variances = np.square(np.concatenate(errors)).sum(axis=0)
        quantile = -stdtrit(len(by_period) - 1, tail)  # Student's t
    else:  # too few to show how far pairs move together, so they are taken to move as one
        variances = np.square([part.sum(axis=0) for part in errors]).sum(axis=0)
        quantile = -ndtri(tail)  # the normal distribution
    if len(by_period) > 1:
        variances = np.maximum(variances, len(by_period) * totals.var(axis=0, ddof=1))

    reliance = sum(entry.reliance for entry in entries)
    strongest: dict[str, float] = defaultdict(float)  # by column, the reliance where it led
    for entry in entries:
        strongest[entry.strongest] += entry.reliance
    total = Importance(
        feature=entries[0].feature,
        reliance=reliance / len(entries),
        direction=sum(entry.direction * entry.reliance for entry in entries) / (reliance or 1),
        columns=max(entry.columns for entry in entries),
        strongest=max(strongest, key=strongest.__getitem__),
    )
    total = with_value(total, totals.sum(axis=0) / pairs, inflation * variances / pairs**2)
    # The lower end is the smaller of those after and before costs, so saved fees earn no credit.
    low = min(total.value - quantile * total.error, total.gross - quantile * total.gross_error)
    high = total.value + quantile * total.error
    return replace(total, value_low=float(low), value_high=float(high), significant=bool(low > 0))
