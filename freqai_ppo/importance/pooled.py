"""One ranking from many traded windows, whose rows chose nothing and never overlap."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from freqai_ppo.agent.record import SIGNIFICANCE, Importance
from freqai_ppo.evaluation.out_of_sample import overlap, periods
from freqai_ppo.evaluation.track_record import TrackRecord, once
from freqai_ppo.importance.engine import by_evidence, with_value
from freqai_ppo.screening.screen import Relation

MANY_PERIODS = 8  # from which their spread alone gives the error
USED = 0.02  # the reliance from which an agent is said to use something
_SPARED = 2  # the screen's score from which nothing is advised against


@dataclass(frozen=True)
class Pooled:
    entry: Importance  # its value is the sum over time, and the mean over pairs
    used_in: int  # windows
    windows: int
    most: float  # the highest reliance in any window


def pool(times: Sequence[Sequence[Importance]], pairs: int, inflation: float = 1) -> list[Pooled]:
    """For each period, all its windows' entries. Overlapping periods inflate the variance."""
    found: dict[str, dict[int, list[Importance]]] = defaultdict(lambda: defaultdict(list))
    for time, entries in enumerate(times):
        for entry in entries:
            found[entry.feature][time].append(entry)
    reliances = {
        feature: [entry.reliance for own in parts.values() for entry in own]
        for feature, parts in found.items()
    }
    # Bonferroni's correction, over what is relied on at all
    tail = SIGNIFICANCE / max(sum(map(any, reliances.values())), 2)
    totals = [_pooled([*parts.values()], pairs, inflation, tail) for parts in found.values()]
    results = []
    for entry in by_evidence(totals):
        own = reliances[entry.feature]
        results.append(Pooled(entry, sum(share >= USED for share in own), len(own), max(own)))
    return results


def kinds_of(track: TrackRecord) -> list[str]:
    return list(dict.fromkeys(kind for window in track.windows for kind in window.groups))


@once
def pooled(track: TrackRecord, kind: str) -> list[Pooled]:
    found = periods(track.windows)
    times = [[entry for w in period for entry in w.groups.get(kind, [])] for period in found]
    return pool(times, len(track.pairs), overlap(found))


def relations_of(track: TrackRecord, kind: str) -> dict[str, Relation]:
    """By each group of this kind, its strongest column in the screen."""
    return track.screen.strongest(kind) if track.screen else {}


def learned_something(track: TrackRecord) -> bool:
    """Whether at least half of the agents did other than hold one position."""
    stayed = [bool(window.record.validation.stayed) for window, *_ in track.trainings]
    return 2 * sum(stayed) <= len(stayed)


def idle(track: TrackRecord, kind: str) -> list[Pooled]:
    """What no agent used, on its validation rows or after them, and the screen has no hint of."""
    validated = (entry for w in track.windows for entry in w.record.groups.get(kind, []))
    used = {entry.feature for entry in validated if entry.reliance >= USED}
    results = pooled(track, kind)
    unused = [r for r in results if not r.used_in and r.entry.feature not in used]
    # Agents that use nothing say nothing about what is worth having.
    if len(unused) == len(results) or not learned_something(track):
        return []
    # Deleting a faint signal costs more than keeping noise. The kind's best is always kept.
    weaker = list(relations_of(track, kind).items())[1:]
    noise = {name for name, own in weaker if abs(own.score) < _SPARED and not own.found}
    return [result for result in unused if result.entry.feature in noise]


def _pooled(
    times: Sequence[Sequence[Importance]], pairs: int, inflation: float, tail: float
) -> Importance:
    """It helps exactly if its interval lies above zero."""
    entries = [entry for own in times for entry in own]
    totals = np.array([np.sum([(e.value, e.gross) for e in own], axis=0) for own in times])
    errors = [np.array([(e.error, e.gross_error) for e in own]) for own in times]
    if len(times) >= MANY_PERIODS:
        variances = np.square(np.concatenate(errors)).sum(axis=0)
        quantile = stats.t.isf(tail, len(times) - 1)
    else:  # too few to show how far pairs move together, so they are taken to move as one
        variances = np.square([own.sum(axis=0) for own in errors]).sum(axis=0)
        quantile = stats.norm.isf(tail)
    if len(times) > 1:
        variances = np.maximum(variances, len(times) * totals.var(axis=0, ddof=1))

    reliance = sum(entry.reliance for entry in entries)
    strongest: Counter[str] = Counter()
    for entry in entries:
        strongest.update({entry.strongest: entry.reliance})
    pooled = Importance(
        feature=entries[0].feature,
        reliance=reliance / len(entries),
        direction=sum(entry.direction * entry.reliance for entry in entries) / (reliance or 1),
        columns=max(entry.columns for entry in entries),
        strongest=strongest.most_common(1)[0][0],
    )
    pooled = with_value(pooled, totals.sum(axis=0) / pairs, inflation * variances / pairs**2)
    # The lower end gives no credit for saved fees.
    low = min(pooled.value - quantile * pooled.error, pooled.gross - quantile * pooled.gross_error)
    high = pooled.value + quantile * pooled.error
    return replace(pooled, value_low=float(low), value_high=float(high), significant=bool(low > 0))
