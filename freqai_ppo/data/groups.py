"""The groups of columns that are perturbed together."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from freqai_ppo.config.fields import suggestion
from freqai_ppo.data.columns import Column, Naming
from freqai_ppo.errors import UserError

Members = dict[str, list[int]]  # by a group's name, its columns
Grouping = dict[str, Members]  # by kind

_SAMPLE = 2000  # rows for correlations


def grouping(columns: Sequence[Column], patterns: Mapping[str, Sequence[str]]) -> Grouping:
    groups = {"indicator": _by(column.indicator for column in columns)}
    for kind in ("timeframe", "period", "shift", "pair"):
        members = _by(_label(column, kind) for column in columns)
        if len(members) > 1:  # with one, there is nothing to choose between
            groups[kind] = members
    if patterns:
        groups["pattern"] = {
            name: [i for i, column in enumerate(columns) if any(matches(p, column) for p in wanted)]
            for name, wanted in patterns.items()
        }
    return groups


def sampled(rows: NDArray) -> NDArray:
    return rows[:: max(len(rows) // _SAMPLE, 1)]


def correlations(features: NDArray) -> NDArray:
    """Between columns, on a sample of the complete rows. Zero for a constant one."""
    rows = sampled(features).astype(np.float64)
    rows = rows[np.isfinite(rows).all(axis=1)]
    if not len(rows):
        return np.zeros((features.shape[1],) * 2)
    rows -= rows[0]
    rows -= rows.mean(axis=0)
    rows /= np.maximum(np.linalg.norm(rows, axis=0), 1e-300)
    return rows.T @ rows


def by_correlation(features: NDArray, names: Sequence[str], least: float) -> Members:
    """Clusters whose columns correlate this much on average, each named after its first."""
    labels = np.zeros(1, int)
    if len(names) > 1:
        distances = squareform(np.clip(1 - np.abs(correlations(features)), 0, 1), checks=False)
        labels = fcluster(linkage(distances, "average"), 1 - least, "distance")
    return {f"like {names[members[0]]}": members for members in _by(map(str, labels)).values()}


def matches(wanted: str, column: Column) -> bool:
    """Whether this is a name that the tables print for the column, or a pattern for one."""
    labels = (_label(column, kind) for kind in ("timeframe", "period", "shift", "pair"))
    names = [column.name, column.key, column.indicator, *filter(None, labels)]
    return wanted in names or any(fnmatchcase(name, wanted) for name in names[:3])


def select(
    setting: str,
    wanted: Sequence[str],
    names: Sequence[str],
    pair: str,
    naming: Naming,
    patterns: Mapping[str, Sequence[str]],
) -> set[str]:
    """The columns that a setting names. An entry must name one of this pair's, or of another's."""
    if not wanted:
        return set()
    columns = [naming.parse(name, pair) for name in names]
    chosen = set()
    for entry in wanted:
        found = {c.name for c in columns for p in patterns.get(entry, [entry]) if matches(p, c)}
        elsewhere = (naming.parse(entry, other).key for other in naming.traded if other != pair)
        if not found and not {c.key for c in columns}.intersection(elsewhere):
            indicators = sorted({column.indicator for column in columns})
            fix = suggestion(entry, indicators) or f"The indicators are: {', '.join(indicators)}."
            raise UserError(f'rl_config.{setting} has "{entry}", which matches no feature. {fix}')
        chosen |= found
    return chosen


def _label(column: Column, kind: str) -> str | None:
    value = getattr(column, kind)
    return None if value is None else f"{kind} {value}"


def _by(labels: Iterable[str | None]) -> Members:
    members = defaultdict(list)
    for index, label in enumerate(labels):
        if label is not None:
            members[label].append(index)
    return dict(members)
