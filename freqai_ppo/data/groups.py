"""Columns by the names that the tables print: their groups, and those that settings select."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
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
from freqai_ppo.config.keys import LIGHTGBM, WHITELIST, RLConfig
from freqai_ppo.data.columns import Column, Naming, spellings
from freqai_ppo.data.pair import feature_array
from freqai_ppo.errors import UserError
from freqai_ppo.text import printable

Members = dict[str, list[int]]  # by a group's name, its columns
Grouping = dict[str, Members]  # by kind

NAME_PARTS = ("timeframe", "period", "shift", "pair")  # kinds of group, and fields of `Column`
_RAW_PRICES = ("%-raw_open", "%-raw_high", "%-raw_low", "%-raw_close")
_SAMPLE = 2000  # rows for correlations


def grouping(columns: Sequence[Column], patterns: Mapping[str, Sequence[str]]) -> Grouping:
    """Group the columns by indicator, by the parts of their names, and by the user's patterns."""
    groups = {"indicator": _by(column.indicator for column in columns)}
    for kind in NAME_PARTS:
        members = _by(_label(column, kind) for column in columns)
        if len(members) > 1:  # with one, there is nothing to choose between
            groups[kind] = members
    if patterns:
        groups["pattern"] = {name: _matching(wanted, columns) for name, wanted in patterns.items()}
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
    """Return the columns' correlations on a sample of the complete rows, or zero if constant."""
    rows = sampled(features).astype(np.float64)
    rows = rows[np.isfinite(rows).all(axis=1)]
    if not len(rows):
        return np.zeros((features.shape[1],) * 2)
    rows -= rows[0]
    rows -= rows.mean(axis=0)
    rows /= np.maximum(np.linalg.norm(rows, axis=0), 1e-300)
    return rows.T @ rows


def by_correlation(features: NDArray, names: Sequence[str], least: float) -> Members:
    """Cluster the columns that correlate by `least` on average. Name each after its first."""
    labels = np.zeros(1, int)
    if len(names) > 1:
        distances = squareform(np.clip(1 - np.abs(correlations(features)), 0, 1), checks=False)
        labels = fcluster(linkage(distances, "average"), 1 - least, "distance")
    return {f"like {names[members[0]]}": members for members in _by(map(str, labels)).values()}


def matches(wanted: str, column: Column) -> bool:
    """Say whether this is a name that the tables print for the column, or a pattern for one."""
    names = [column.name, column.key, column.indicator]
    labels = [_label(column, kind) for kind in NAME_PARTS]
    return wanted in names or wanted in labels or any(fnmatchcase(name, wanted) for name in names)


def select(
    setting: str,
    wanted: Sequence[str],
    names: Sequence[str],
    pair: str,
    naming: Naming,
    patterns: Mapping[str, Sequence[str]],
) -> set[str]:
    """Return the names that a setting's entries match.

    An entry is refused unless it names a column of this pair, or of another traded one.
    """
    if not wanted:
        return set()
    columns = [naming.parse(name, pair) for name in names]
    chosen = set()
    for entry in wanted:
        matching = {names[at] for at in _matching(patterns.get(entry, [entry]), columns)}
        keys = {naming.parse(entry, other).key for other in naming.traded if other != pair}
        # The entry may name what is this column in another pair's frame.
        counterparts = {column.name for column in columns if column.key in keys}
        if not matching and not counterparts:
            indicators = sorted({column.indicator for column in columns})
            fix = suggestion(entry, indicators) or f"The indicators are: {', '.join(indicators)}."
            raise UserError(f'rl_config.{setting} has "{entry}", which matches no feature. {fix}')
        if pair == WHITELIST:  # what is said of one pair's column holds for its role
            matching = matching or counterparts
        chosen |= matching
    return chosen


def _matching(wanted: Sequence[str], columns: Sequence[Column]) -> list[int]:
    """Return the places of the columns that any of these names or patterns matches."""
    return [
        place
        for place, column in enumerate(columns)
        if any(matches(pattern, column) for pattern in wanted)
    ]


def _label(column: Column, kind: str) -> str | None:
    """Return the name of the column's group of this kind, such as "period 14"."""
    value = getattr(column, kind)
    return None if value is None else f"{kind} {value}"


def _by(labels: Iterable[str | None]) -> Members:
    """Return the places of each label but None."""
    members = defaultdict(list)
    for index, label in enumerate(labels):
        if label is not None:
            members[label].append(index)
    return dict(members)


def _no_voter(voter: str, pair: str, names: Sequence[str], matching: int) -> str:
    """Return the message for a voter that names no column, or several."""
    problem = (
        f'The voter "{printable(voter)}" names {matching or "none"} of the features of '
        f"{printable(pair)}."
    )
    if matching:
        return f"{problem} Make it in feature_engineering_standard, which FreqAI does not repeat."
    fix = suggestion(voter, [*names, LIGHTGBM]) or (
        "Make it in feature_engineering_standard, and keep it off exclude_features. Or take it "
        "off `voters`, in rl_config or in the strategy."
    )
    return f"{problem} {fix}"


class _Chosen(NamedTuple):
    """What the settings make of one pair's columns."""

    names: tuple[str, ...]  # the agent's features, as it knows them
    renamed: dict[str, str]  # by such a name, the frame's own, where they differ
    kept: list[str]  # the frame's names of those that stay in the strategy's frame


class Features:
    """Chooses an agent's features from a frame's columns, as the settings say.

    It remembers its choices, since they parse every name, and a shared agent's may look at other
    pairs' frames.
    """

    def __init__(self, settings: RLConfig, naming: Naming, *, shared: bool = False) -> None:
        self.settings = settings
        self.trained_roles: Collection[str] = ()  # a frozen shared agent's features
        self._naming = naming
        self._shared = shared
        self._categorical: dict[str, set[str]] = {}  # by pair
        self._pairs: Sequence[str] = ()
        self._columns_of: Callable[[str], Collection[str]] = lambda _: ()
        self._choices: dict[tuple[str, tuple[str, ...]], _Chosen] = {}  # by pair and columns
        self._parsed: dict[tuple[str, tuple[str, ...]], list[Column]] = {}  # by pair and names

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
        """Return the features that the agent gets, by the names that it knows."""
        return self._chosen(pair, frame).names

    def as_known(self, pair: str, frame: DataFrame) -> DataFrame:
        """Return the frame, with a copy of each column that the agent knows by another name."""
        renamed = self._chosen(pair, frame).renamed
        if not renamed:
            return frame
        copies = frame[list(renamed.values())].set_axis(list(renamed), axis=1)
        return concat([frame, copies], axis=1)

    def latest(self, pair: str, frame: DataFrame, names: tuple[str, ...], width: int) -> NDArray:
        """Return the features that the last candle sees: (width, columns)."""
        renamed = self._chosen(pair, frame).renamed
        columns = tuple(renamed.get(name, name) for name in names)
        return feature_array(frame.iloc[-width:], columns, width)[-width:]

    def kept(self, pair: str, frame: DataFrame) -> DataFrame:
        """Return the features that `keep_features` leaves in the strategy's frame."""
        if not self.settings.keep_features:
            return DataFrame()
        return frame[self._chosen(pair, frame).kept]

    def categorical(self, pair: str, names: tuple[str, ...]) -> list[int]:
        """Return the places in `names` of the features that LightGBM treats as categories."""
        categorical = self._categorical.get(pair, ())
        return [column for column, name in enumerate(names) if name in categorical]

    def rules(self, pair: str, names: tuple[str, ...], voters: Sequence[str]) -> dict[str, int]:
        """Return the place in `names` of each voter but LightGBM, or refuse one that has none."""
        places = {}
        for voter in voters:
            if voter == LIGHTGBM:
                continue
            columns = self.columns(pair, names)
            chosen = [names.index(voter)] if voter in names else _matching([voter], columns)
            if len(chosen) != 1:
                raise UserError(_no_voter(voter, pair, names, len(chosen)))
            places[voter] = chosen[0]
        return places

    def columns(self, pair: str, names: tuple[str, ...]) -> list[Column]:
        """Parse the names of this pair's agent."""
        if (pair, names) not in self._parsed:
            owner = WHITELIST if self._shared else pair
            self._parsed[pair, names] = [self._naming.parse(name, owner) for name in names]
        return self._parsed[pair, names]

    def _chosen(self, pair: str, frame: DataFrame) -> _Chosen:
        columns = tuple(frame.columns.tolist())
        if (pair, columns) not in self._choices:
            self._choices[pair, columns] = self._choose(pair, columns)
        return self._choices[pair, columns]

    def _choose(self, pair: str, columns: tuple[str, ...]) -> _Chosen:
        """Apply the settings to these columns, and refuse a setting that names none of them."""
        settings = self.settings
        patterns = settings.importance.patterns
        made = [name for name in columns if "%" in name]
        if not made:
            raise UserError(
                'The strategy makes no features. Add a column whose name starts with "%-" in one '
                "of its feature_engineering_* methods."
            )
        if self._shared:
            owner = WHITELIST
            sources = self._naming.roles(made, pair, partial(self._others_have, pair))
        else:
            owner = pair
            sources = {name: name for name in made}
        known = list(sources)

        def named(setting: str, wanted: Sequence[str]) -> set[str]:
            return select(setting, wanted, known, owner, self._naming, patterns)

        named("importance.patterns", list(patterns))  # only to refuse one that matches nothing
        self._categorical[pair] = named("categorical_features", settings.categorical_features)
        dropped = named("exclude_features", settings.exclude_features)
        if settings.drop_ohlc_from_features:
            dropped.update(_RAW_PRICES)
        names = tuple(name for name in known if name not in dropped)
        if not names:
            raise UserError("rl_config.exclude_features leaves no feature. Take one off the list.")
        kept = {sources[name] for name in named("keep_features", settings.keep_features)}
        renamed = {name: sources[name] for name in names if name != sources[name]}
        return _Chosen(names, renamed, [name for name in made if name in kept])

    def _others_have(self, pair: str, role: str) -> bool:
        """Say whether the frozen agent, or else the first other pair with rows, has this role."""
        if role in self.trained_roles:
            return True
        for other in self._pairs:
            if other != pair and self._columns_of(other):
                return any(name in self._columns_of(other) for name in spellings(role, other))
        return False
