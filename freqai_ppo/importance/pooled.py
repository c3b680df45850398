"""One ranking from many traded windows, whose rows chose nothing and never overlap."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from freqai_ppo.agent.record import Importance
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.importance.engine import by_evidence, with_significance, with_value

USED = 0.02  # the reliance from which an agent is said to use something


@dataclass(frozen=True)
class Pooled:
    entry: Importance  # its value is the sum over time, and the mean over pairs
    used_in: int  # windows
    windows: int
    most: float  # the highest reliance in any window


def pool(windows: Sequence[tuple[Hashable, Sequence[Importance]]], pairs: int) -> list[Pooled]:
    """Each window comes with its time, which the windows of several pairs may share."""
    found = defaultdict(list)
    for time, entries in windows:
        for entry in entries:
            found[entry.feature].append((time, entry))
    totals = with_significance([_pooled(parts, pairs) for parts in found.values()])
    results = []
    for entry in by_evidence(totals):
        reliances = [part.reliance for _, part in found[entry.feature]]
        used_in = sum(reliance >= USED for reliance in reliances)
        results.append(Pooled(entry, used_in, len(reliances), max(reliances)))
    return results


def kinds_of(track: TrackRecord) -> list[str]:
    return list(dict.fromkeys(kind for window in track.windows for kind in window.groups))


def pooled(track: TrackRecord, kind: str) -> list[Pooled]:
    windows = [(window.start, window.groups.get(kind, [])) for window in track.windows]
    return pool(windows, len(track.pairs))


def idle(track: TrackRecord, kind: str) -> list[Pooled]:
    """What no window's agent used, on its validation rows or on those that it traded."""
    validated = (entry for w in track.windows for entry in w.record.groups.get(kind, []))
    used = {entry.feature for entry in validated if entry.reliance >= USED}
    results = pooled(track, kind)
    unused = [r for r in results if not r.used_in and r.entry.feature not in used]
    # Agents that use nothing say nothing about what is worth having.
    return unused if len(unused) < len(results) else []


def _pooled(parts: Sequence[tuple[Hashable, Importance]], pairs: int) -> Importance:
    entries = [entry for _, entry in parts]
    by_time: dict[Hashable, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for time, entry in parts:
        by_time[time] += entry.value, entry.gross
    totals = np.array(list(by_time.values()))
    variances = np.square([(entry.error, entry.gross_error) for entry in entries]).sum(axis=0)
    if len(totals) > 1:
        # Pairs move together, and windows differ by more than luck. Their spread shows both.
        variances = np.maximum(variances, len(totals) * totals.var(axis=0, ddof=1))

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
    return with_value(pooled, totals.sum(axis=0) / pairs, variances / pairs**2)
