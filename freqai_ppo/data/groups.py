"""Columns by the names that the tables print: their groups, and those that settings select."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, concat
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from freqai_ppo.config.fields import suggestion
from freqai_ppo.config.keys import WHITELIST, RLConfig
from freqai_ppo.data.columns import Column, Naming, spellings
from freqai_ppo.data.pair import column_names, feature_array, within_range
from freqai_ppo.errors import UserError

Members = dict[str, list[int]]  # by a group's name, its columns
Grouping = dict[str, Members]  # by kind

_RAW_PRICES = ("%-raw_open", "%-raw_high", "%-raw_low", "%-raw_close")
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
    """Return a few thousand of these rows, in order. Arrays of one length give the same rows."""
    stride = len(rows) // _SAMPLE
    if stride < 2:
        return rows
    # Evenly spaced rows could all be those on which a slower timeframe's candle closes.
    starts = stride * np.arange(len(rows) // stride)
    return rows[starts + np.random.default_rng(0).integers(stride, size=len(starts))]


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
        elsewhere = {naming.parse(entry, other).key for other in naming.traded if other != pair}
        if pair == WHITELIST:  # what is said of one pair's column holds for its role
            found = found or {c.name for c in columns if c.key in elsewhere}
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


class _Chosen(NamedTuple):
    names: tuple[str, ...]
    renamed: dict[str, str]  # by such a name, the frame's own, where they differ
    kept: list[str]


class Features:
    """What the settings make of a frame's columns. A bot asks on every candle, so it remembers."""

    def __init__(self, settings: RLConfig, naming: Naming, *, shared: bool = False) -> None:
        self.settings, self._naming, self._shared = settings, naming, shared
        self._nothing = DataFrame()
        self._categorical: dict[str, set[str]] = {}  # by pair
        self.trained_roles: Collection[str] = ()  # a frozen shared agent's features
        self._pairs: Sequence[str] = ()
        self._columns_of: Callable[[str], Collection[str]] = lambda _: ()
        self._chosen = cache(self._choose)
        self._places = cache(self._place)
        self.columns = cache(self._columns)

    def also_traded(
        self, pairs: Sequence[str], columns_of: Callable[[str], Collection[str]]
    ) -> None:
        """Note the traded pairs, since the config's own list may hold patterns.

        `columns_of` gives a pair's column names, or none if it has no candles. It is called only
        for a shared agent, and only if a feature is named after a traded pair.
        """
        self._pairs = tuple(pairs)
        self._columns_of = cache(columns_of)
        self._naming = replace(self._naming, traded=(*self._naming.traded, *pairs))

    def names(self, pair: str, frame: DataFrame) -> tuple[str, ...]:
        """Those that the agent gets, as it knows them."""
        return self._chosen(pair, column_names(frame)).names

    def as_known(self, pair: str, frame: DataFrame) -> DataFrame:
        """The frame, with those columns under those names."""
        if not (renamed := self._chosen(pair, column_names(frame)).renamed):
            return frame
        sources = frame[list(renamed.values())].set_axis(list(renamed), axis=1)
        return concat([frame, sources], axis=1)

    def latest(self, pair: str, frame: DataFrame, names: tuple[str, ...], width: int) -> NDArray:
        """The last rows of `feature_array`, which takes a bot longer than its agent does."""
        rows = frame.iloc[-width:]
        with suppress(TypeError, ValueError):  # not plain numbers
            if len(rows) == width and not frame.columns.has_duplicates:
                places = self._places(pair, column_names(frame), names)
                return within_range(rows.to_numpy()[:, places].astype(float))
        return feature_array(self.as_known(pair, rows), names, width)[-width:]

    def kept(self, pair: str, frame: DataFrame) -> DataFrame:
        """Those that stay in the strategy's frame."""
        if not self.settings.keep_features:
            return self._nothing
        return frame[self._chosen(pair, column_names(frame)).kept]

    def categorical(self, pair: str, names: tuple[str, ...]) -> list[int]:
        """Which of its `names` the baseline treats as categories."""
        return [n for n, name in enumerate(names) if name in self._categorical.get(pair, ())]

    def _columns(self, pair: str, names: tuple[str, ...]) -> list[Column]:
        return [self._naming.parse(name, WHITELIST if self._shared else pair) for name in names]

    def _place(self, pair: str, columns: tuple[str, ...], names: tuple[str, ...]) -> NDArray:
        index = {name: at for at, name in enumerate(columns)}
        renamed = self._chosen(pair, columns).renamed
        return np.array([index[renamed.get(name, name)] for name in names])

    def _others_have(self, pair: str, role: str) -> bool:
        """Say whether the frozen agent, or else the first other pair with rows, has this role."""
        if role in self.trained_roles:
            return True
        for other in self._pairs:
            if other != pair and self._columns_of(other):
                return any(name in self._columns_of(other) for name in spellings(role, other))
        return False

    def _choose(self, pair: str, columns: tuple[str, ...]) -> _Chosen:
        settings, patterns = self.settings, self.settings.importance.patterns
        made = [name for name in columns if "%" in name]
        if not made:
            raise UserError(
                'The strategy makes no features. Add a column whose name starts with "%-" in one '
                "of its feature_engineering_* methods."
            )
        sources = {name: name for name in made}
        if self._shared:
            sources = self._naming.roles(made, pair, partial(self._others_have, pair))
        known, own = list(sources), WHITELIST if self._shared else pair

        def named(setting: str, wanted: Sequence[str]) -> set[str]:
            return select(setting, wanted, known, own, self._naming, patterns)

        named("importance.patterns", list(patterns))
        self._categorical[pair] = named("categorical_features", settings.categorical_features)
        dropped = named("exclude_features", settings.exclude_features)
        dropped.update(_RAW_PRICES if settings.drop_ohlc_from_features else ())
        if not (names := tuple(name for name in known if name not in dropped)):
            raise UserError("rl_config.exclude_features leaves no feature. Take one off the list.")
        kept = {sources[name] for name in named("keep_features", settings.keep_features)}
        renamed = {name: sources[name] for name in names if name != sources[name]}
        return _Chosen(names, renamed, [name for name in made if name in kept])
